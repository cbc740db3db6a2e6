"""The runner whose model is stepped from Python, between the two halves of the compiled loop."""

import contextlib
import traceback
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from simduct.core.errors import InputError
from simduct.core.model import Simulator
from simduct.core.values import Value
from simduct.engine import draws, rows
from simduct.engine.binding import Binding
from simduct.engine.loop import Array, Entries, Flags
from simduct.engine.runner import Results
from simduct.engine.table import Table

_SEED_STREAM = draws.stream_of("seed", "simulator")


class HostedRunner:
    """Holds one simulator an instance, in this process. Each is opened when first needed."""

    def __init__(self, binding: Binding, table: Table, loop: Entries) -> None:
        if table.count > 1 and not binding.interface.shares_process:
            raise InputError(
                f"This model allows one simulator in a process, but num_envs is {table.count}. "
                "Use num_envs=1."
            )
        self._binding = binding
        self._table = table
        self._loop = loop
        self._simulators: dict[int, Simulator] = {}
        self._said: dict[int, str] = {}

    def start(self, mask: Flags) -> None:
        for index in np.flatnonzero(mask & (self._table.row(rows.FAULT) == 0)).tolist():
            self._attempt(self._reset, index)

    def step(self, actions: Array, results: Results, horizon: float) -> int:
        state = self._table.state
        waiting = self._table.row(rows.ENDED) != 0
        self._loop["act"](state, actions)
        for index in np.flatnonzero(~waiting & (self._table.row(rows.FAULT) == 0)).tolist():
            self._attempt(self._advance, index)
        faults: int = self._loop["conclude"](state, *results, horizon)
        if waiting.any():
            observations, rewards, terminated, truncated = results
            self._loop["draw"](state, waiting, False)
            self.start(waiting)
            faults += self._loop["settle"](state, waiting, observations)
            rewards[waiting] = 0.0
            terminated[waiting] = truncated[waiting] = False
        return faults

    def explain(self, index: int) -> str | None:
        return self._said.pop(index, None)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._simulators:
                stack.callback(self._simulators.popitem()[1].close)

    def _reset(self, index: int) -> Mapping[str, Value]:
        if index not in self._simulators:
            self._simulators[index] = self._binding.model.open(self._binding.task.period)
        values = self._values(index, self._binding.interface.settable)
        with np.errstate(over="ignore"):
            key = draws.key_of(self._table.state[index // rows.LANES], index % rows.LANES)
            seed = int(draws.uniform(key, _SEED_STREAM) * 2**31)
        chosen = {name: value for name, value in values.items() if not np.isnan(value).any()}
        return self._simulators[index].reset(chosen, seed)

    def _advance(self, index: int) -> Mapping[str, Value]:
        return self._simulators[index].advance(self._values(index, self._binding.interface.inputs))

    def _values(self, index: int, names: Iterable[str]) -> dict[str, Value]:
        slots = {name: self._binding.slots[name] for name in names}
        return {
            name: self._table.get(index, slot.rows).reshape(slot.shape).copy()[()]
            for name, slot in slots.items()
        }

    def _attempt(self, call: Callable[[int], Mapping[str, Value]], index: int) -> None:
        try:
            outputs = call(index)
            for name in self._binding.interface.outputs:
                slot = self._binding.slots[name]
                self._table.set(index, slot.rows, np.reshape(outputs[name], slot.size))
        except Exception:
            self._said[index] = traceback.format_exc()
            self._table.set(index, rows.FAULT, rows.ERROR)
            if simulator := self._simulators.pop(index, None):
                with contextlib.suppress(Exception):
                    simulator.close()
