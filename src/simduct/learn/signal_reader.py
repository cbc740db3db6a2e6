"""Reads named signals from a batch after each step, such as costs and what is to be forecast."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from simduct.core.errors import InputError, suggest
from simduct.core.values import Floats, read_element, split_element
from simduct.envs import vector
from simduct.envs.agents.instances import EachAgent


class SignalReader:
    """Reads signals by name: from a task in their units, or from a foreign environment's `info`."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], names: Sequence[str]) -> None:
        self._names, self._count = names, envs.num_envs
        inner = envs.unwrapped
        self._batch = inner.worlds.unwrapped if isinstance(inner, EachAgent) else inner
        slots = inner.binding.slots if isinstance(inner, vector.VectorEnv) else {}
        self._elements = {
            name
            for name, (signal, index) in zip(names, map(split_element, names), strict=True)
            if index and signal in slots and index in np.ndindex(slots[signal].shape)
        }

    def require_known(self) -> None:
        """Raise if a task lacks a name. Call it after a reset; an `info` is checked at a step."""
        if hasattr(self._batch, "signals"):
            self({}, True)

    def __call__(self, infos: Mapping[str, Any], stepped: Any) -> Floats:
        """Return the values over (instance, name), with 0 for instances that have not `stepped`."""
        values = np.zeros((self._count, len(self._names)))
        if self._names and np.any(stepped):
            known = self._batch.signals() if hasattr(self._batch, "signals") else infos
            for column, name in enumerate(self._names):
                values[:, column] = np.where(stepped, self._column(known, name), 0.0)
        return values

    def _column(self, known: Mapping[str, Any], name: str) -> Floats:
        if name in self._elements:
            return read_element(known, name)
        if name not in known:
            names = [each for each in known if not each.startswith("_")]
            raise InputError(
                f'A budget or a forecast is for "{name}", which is no signal of the task and no '
                f"key of the environment's info. {suggest(name, names)}"
            )
        values = np.asarray(known[name])
        if values.dtype.kind not in "biuf" or values.size not in (len(values), self._count):
            raise InputError(f'"{name}" must be one number, to have a budget or a forecast.')
        return values.ravel().repeat(self._count // values.size)
