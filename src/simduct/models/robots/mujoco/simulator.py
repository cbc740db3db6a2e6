"""One running MuJoCo simulation."""

import copy
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import mujoco
import numpy as np
from numpy.lib.stride_tricks import as_strided

from simduct.core.errors import log
from simduct.core.values import POSE, Floats, Value
from simduct.models.robots.guards import blown_up, require_physical
from simduct.models.robots.mujoco.fields import Place, pose_of
from simduct.models.robots.ports import Wiring

_Warning = mujoco.mjtWarning
_BLOWN_UP = [_Warning.mjWARN_BADQPOS, _Warning.mjWARN_BADQVEL, _Warning.mjWARN_BADQACC]
_AFTER_CONSTRAINTS = {"cacc", "cfrc_int", "cfrc_ext"}  # A step does not compute these.

Link = tuple[Floats, Any, Any]
"""MuJoCo's memory, some of its elements, and where those lie in a vector of signals."""


class MujocoSimulator:
    """It shares `model` with all others, until a reset changes a parameter."""

    def __init__(
        self, model: Any, wiring: Wiring, places: Mapping[str, Place], substeps: int
    ) -> None:
        if mujoco.get_mju_user_warning() is None:  # It would write MUJOCO_LOG.TXT, wherever we are.
            mujoco.set_mju_user_warning(_warn)
        self._shared = self._model = model
        self._wiring, self._places, self._substeps = wiring, places, substeps
        self._data = mujoco.MjData(model)
        self._warnings = self._data.warning.number
        self._changes: dict[str, list[float]] = {}
        written, read = map(self._places_of, (wiring.interface.inputs, wiring.interface.outputs))
        self._inputs, self._outputs = self._link(written), self._link(read)
        self._flat = np.empty(sum(len(place.indices) for place in read))
        self._lagging = self._link(read, lagging=True)
        self._needs_forces = any(place.array in _AFTER_CONSTRAINTS for place in read)

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        interface, data = self._wiring.interface, self._data
        self._adopt({name: values[name] for name in interface.parameters})
        mujoco.mj_resetData(self._model, data)
        given = self._wiring.scatter(
            {n: v for n, v in values.items() if n not in interface.parameters}
        )
        # A spin is stored in the body's own frame, so it comes after the orientation.
        for address, value in sorted(given, key=lambda each: each[0].endswith(".spin")):
            place, value = self._places[address], require_physical(address, value)
            if address.endswith(".spin") and place.start:
                mujoco.mj_kinematics(self._model, data)
                value = value @ data.xmat[place.body].reshape(3, 3)
            place = place.start or place
            getattr(data, place.array).flat[place.indices] = np.ravel(value)
        mujoco.mj_forward(self._model, data)
        self._read(self._outputs)
        self._read(self._lagging)
        return interface.named(self._checked())

    def advance(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        flat = [np.ravel(inputs[name]) for name in self._wiring.interface.inputs]
        return self._wiring.interface.named(self.advance_flat(np.concatenate([*flat, []])))

    def advance_flat(self, inputs: Floats) -> Floats:
        if self._inputs:
            memory, elements, _ = self._inputs
            memory[elements] = inputs
        mujoco.mj_step(self._model, self._data, self._substeps)
        if self._needs_forces:
            mujoco.mj_rnePostConstraint(self._model, self._data)
        self._read(self._outputs)
        if self._lagging:
            mujoco.mj_forward(self._model, self._data)
            self._read(self._lagging)
        return self._checked()

    def close(self) -> None:
        """All is freed with the object."""

    def _read(self, link: Link | None) -> None:
        if link:
            memory, elements, where = link
            self._flat[where] = memory[elements]

    def _checked(self) -> Floats:
        """After a blow-up MuJoCo starts anew by itself, and only its count of warnings tells."""
        if np.count_nonzero(self._warnings):
            if self._warnings[[*map(int, _BLOWN_UP)]].any():
                reason = "MuJoCo blew up, and has started anew by itself"
                return blown_up(self._wiring.interface, reason, self._model.opt.timestep)
            kind = int(self._warnings.argmax())
            raise RuntimeError(mujoco.mju_warningText(kind, self._data.warning.lastinfo[kind]))
        return self._flat

    def _adopt(self, parameters: Mapping[str, Value]) -> None:
        defaults = dict(
            self._wiring.scatter({n: self._wiring.interface.defaults[n] for n in parameters})
        )
        changes = {
            address: np.ravel(require_physical(address, value)).tolist()
            for address, value in self._wiring.scatter(parameters)
            if np.any(value != defaults[address])
        }
        if changes == self._changes:
            return
        self._changes = changes
        self._model = model = copy.copy(self._shared) if changes else self._shared
        for address, value in changes.items():
            place = self._places[address]
            array = getattr(model.opt if address == "world.gravity" else model, place.array)
            if address.startswith("body.") and place.array == "body_mass":
                model.body_inertia[place.indices] *= value / array[place.indices]
            array.flat[place.indices] = value
        if changes:
            mujoco.mj_setConst(model, self._data)

    def _places_of(self, names: Iterable[str]) -> list[Place]:
        addresses = (address for name in names for address in self._wiring.of(name))
        each = (pose_of(self._shared) if at == POSE else [self._places[at]] for at in addresses)
        return list(itertools.chain.from_iterable(each))

    def _link(self, places: list[Place], *, lagging: bool = False) -> Link | None:
        """MuJoCo's arrays lie in one buffer. One view over them makes one call of many."""
        wanted = np.repeat([p.lags == lagging for p in places], [len(p.indices) for p in places])
        if not wanted.any():
            return None
        arrays = [getattr(self._data, place.array) for place in places]
        first = min(arrays, key=lambda array: array.ctypes.data)
        offsets = ((array.ctypes.data - first.ctypes.data) // first.itemsize for array in arrays)
        elements = np.concatenate([o + p.indices for o, p in zip(offsets, places, strict=True)])
        memory = as_strided(first, (elements.max() + 1,), (first.itemsize,))
        return memory, elements[wanted], slice(None) if wanted.all() else np.flatnonzero(wanted)


def _warn(message: str) -> None:
    log.warning("MuJoCo: %s", message)
