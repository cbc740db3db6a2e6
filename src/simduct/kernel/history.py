"""The recent past of a batch, from which an incident is made when an instance faults."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simduct.core.task import Task
from simduct.core.values import Array, Floats
from simduct.kernel import rows
from simduct.kernel.binding import Binding
from simduct.kernel.state import Indices, Table

MOST_BYTES = 128 * 10**6

_DEEPEST = 1024  # Steps, where a snapshot can stand for those before.
_DEEPEST_HOSTED = 10_000
_SHALLOWEST = 64


def tape_type(task: Task) -> np.dtype[Any]:
    levels = [len(signal.levels or ()) for signal in task.actions.values()]
    return np.min_scalar_type(max(levels) - 1) if task.discrete else np.dtype(np.float64)


class Tape:
    """A ring of the last actions. The loop fills it, as each action passes through it anyway.

    A seed and the actions since the reset give a whole episode. Where episodes can outlast the
    ring, the batch is also copied twice in each turn of it; the older copy then lies far enough
    back for a divergence not to have begun.
    """

    def __init__(self, binding: Binding, table: Table, *, wanted: bool) -> None:
        self._size = binding.action_size
        step = np.zeros(table.count * self._size, tape_type(binding.task))
        depth, copies = _plan(binding, step.nbytes, table.state.nbytes) if wanted else (1, 0)
        self._depth = depth
        self._actions = np.tile(step, (depth, 1))  # Filled now, so that memory stays flat.
        self._copies = [table.state.copy() for _ in range(copies)]
        self._steps = 0
        self._copy_due = depth // 2 if copies else -1
        self._choices: dict[str, Floats] = {}
        self._chosen_for = np.zeros(0)

    def next(self, table: Table) -> Array:
        """The place for the actions of the step that is about to be taken."""
        steps = self._steps
        self._steps = steps + 1
        if steps == self._copy_due:
            self._copy_due += self._depth // 2
            self._copies.reverse()
            self._copies[1][...] = table.state
        return self._actions[steps % self._depth]  # type: ignore[no-any-return]

    def state(self) -> list[Any]:
        """Without chosen starts, which training has none of."""
        return [self._actions, self._copies, self._steps, self._copy_due]

    def restore(self, state: list[Any]) -> None:
        self._actions, self._copies, self._steps, self._copy_due = state
        self._depth = len(self._actions)

    def note_choices(self, table: Table, indices: Indices, choices: Mapping[str, Floats]) -> None:
        """Remember the start values that were chosen for the episodes that have just begun."""
        if not self._choices:
            self._chosen_for = np.zeros(table.count)
        self._chosen_for[indices] = table.get(indices, rows.RESETS)
        for name in choices.keys() - self._choices.keys():
            self._choices[name] = np.full(choices[name].shape, math.nan)
        for name, kept in self._choices.items():
            kept[indices] = choices[name][indices] if name in choices else math.nan

    def choices(self, table: Table, index: int) -> dict[str, Floats]:
        if not self._choices or self._chosen_for[index] != table.get(index, rows.RESETS):
            return {}
        own = {name: kept[index].copy() for name, kept in self._choices.items()}
        return {name: value for name, value in own.items() if not np.isnan(value).any()}

    def history(self, table: Table, index: int) -> tuple[Floats | None, Array]:
        """An instance's rows at an earlier step, or None for its reset, and the actions since.

        If neither reaches back far enough, these are just the last actions.
        """
        column, count = None, int(table.get(index, rows.STEP))
        if count > self._depth and self._copies:
            column = self._copies[0][index // rows.LANES, :, index % rows.LANES]
            count -= int(column[rows.STEP])
        places = np.arange(self._steps - min(count, self._depth), self._steps) % self._depth
        return column, self._actions[places, index * self._size : (index + 1) * self._size]


def _plan(binding: Binding, step_bytes: int, state_bytes: int) -> tuple[int, int]:
    """The steps in the ring, and the number of copies."""
    horizon = binding.task.horizon or math.inf
    affordable = max(1, MOST_BYTES // step_bytes)
    if not binding.stepper:  # A simulator's state is not in the table.
        return int(min(horizon, _DEEPEST_HOSTED, affordable)), 0
    if horizon <= min(_DEEPEST, affordable):
        return int(horizon), 0
    depth = min(_DEEPEST, (MOST_BYTES - 2 * state_bytes) // step_bytes // 2 * 2)
    return (depth, 2) if depth >= _SHALLOWEST else (1, 0)
