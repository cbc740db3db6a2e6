"""Records a batch's recent actions, from which an incident is made when an instance faults."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from simduct.core.task import Task
from simduct.core.values import Array, Floats
from simduct.kernel import rows
from simduct.kernel.binding import Binding
from simduct.kernel.state import Indices, StateTable

MOST_BYTES = 128 * 10**6

_DEEPEST = 1024  # Steps, where a copy of the state can replace the earlier ones.
_DEEPEST_HOSTED = 10_000
_SHALLOWEST = 64


def history_dtype(task: Task) -> np.dtype[Any]:
    """Return the type in which actions are recorded: for discrete ones, the smallest that fits."""
    levels = [len(signal.levels or ()) for signal in task.actions.values()]
    return np.min_scalar_type(max(levels) - 1) if task.discrete else np.dtype(np.float64)


class ActionHistory:
    """A ring buffer of the last actions, which the loop fills as it reads them.

    A seed and the actions since the reset give a whole episode. Where episodes can outlast the
    ring, the batch is also copied twice in each turn of it; the older copy then lies far enough
    back for a divergence not to have begun.
    """

    def __init__(self, binding: Binding, table: StateTable, *, wanted: bool) -> None:
        self._size = binding.action_size
        step = np.zeros(table.count * self._size, history_dtype(binding.task))
        depth, copies = _plan(binding, step.nbytes, table.state.nbytes) if wanted else (1, 0)
        self._depth = depth
        self._actions = np.tile(step, (depth, 1))  # Filled now, so that memory stays flat.
        self._copies = [table.state.copy() for _ in range(copies)]
        self._steps = 0
        self._copy_due = depth // 2 if copies else -1
        self._choices: dict[str, Floats] = {}
        self._chosen_for = np.zeros(0)

    def next_row(self, table: StateTable) -> Array:
        """Return the buffer for the actions of the step that is about to be taken."""
        steps = self._steps
        self._steps = steps + 1
        if steps == self._copy_due:
            self._copy(table)
        return self._actions[steps % self._depth]  # type: ignore[no-any-return]

    def reserve(self, table: StateTable) -> tuple[Array, int, int]:
        """Return the ring, the next step's row, and how many steps may be written from there on.

        The rows wrap around. Call `advance` with the number of steps that were then taken.
        """
        if self._steps == self._copy_due:
            self._copy(table)
        room = self._copy_due - self._steps if self._copies else sys.maxsize
        return self._actions, self._steps % self._depth, room

    def advance(self, steps: int) -> None:
        self._steps += steps

    def _copy(self, table: StateTable) -> None:
        self._copy_due += self._depth // 2
        self._copies.reverse()
        self._copies[1][...] = table.state

    def state(self) -> list[Any]:
        """Return what a checkpoint stores. It omits chosen starts, as training has none."""
        return [self._actions, self._copies, self._steps, self._copy_due]

    def restore(self, state: list[Any]) -> None:
        self._actions, self._copies, self._steps, self._copy_due = state
        self._depth = len(self._actions)

    def record_choices(
        self, table: StateTable, indices: Indices, choices: Mapping[str, Floats]
    ) -> None:
        """Remember the start values that were chosen for the episodes that have just begun."""
        if not self._choices:
            self._chosen_for = np.zeros(table.count)
        self._chosen_for[indices] = table.get(indices, rows.RESETS)
        for name in choices.keys() - self._choices.keys():
            self._choices[name] = np.full(choices[name].shape, math.nan)
        for name, kept in self._choices.items():
            kept[indices] = choices[name][indices] if name in choices else math.nan

    def choices(self, table: StateTable, index: int) -> dict[str, Floats]:
        """Return the start values that `reset` chose for an instance's present episode."""
        if not self._choices or self._chosen_for[index] != table.get(index, rows.RESETS):
            return {}
        own = {name: kept[index].copy() for name, kept in self._choices.items()}
        return {name: value for name, value in own.items() if not np.isnan(value).any()}

    def of_instance(self, table: StateTable, index: int) -> tuple[Floats | None, Array]:
        """Return an instance's rows at an earlier step, or None for its reset, and later actions.

        If neither reaches back far enough, these are just the last actions.
        """
        column, count = None, int(table.get(index, rows.STEP))
        if count > self._depth and self._copies:
            column = self._copies[0][index // rows.LANES, :, index % rows.LANES]
            count -= int(column[rows.STEP])
        places = np.arange(self._steps - min(count, self._depth), self._steps) % self._depth
        return column, self._actions[places, index * self._size : (index + 1) * self._size]


def _plan(binding: Binding, step_bytes: int, state_bytes: int) -> tuple[int, int]:
    """Return the number of steps in the ring buffer, and the number of copies of the state."""
    horizon = binding.task.horizon or math.inf
    affordable = max(1, MOST_BYTES // step_bytes)
    if not binding.stepper:  # A simulator's state is not in the table.
        return int(min(horizon, _DEEPEST_HOSTED, affordable)), 0
    if horizon <= min(_DEEPEST, affordable):
        return int(horizon), 0
    depth = min(_DEEPEST, (MOST_BYTES - 2 * state_bytes) // step_bytes // 2 * 2)
    return (depth, 2) if depth >= _SHALLOWEST else (1, 0)
