"""Builds a policy's observations from signals, and turns them back for a scripted policy."""

import functools
from collections.abc import Iterable
from types import ModuleType

import numpy as np
from gymnasium import spaces

from simduct.core.errors import require_count
from simduct.core.signal import Signal
from simduct.core.values import TIME, Array
from simduct.live.deciding.functions import Signals
from simduct.live.definition.features import Category
from simduct.live.definition.task import MOST_OBSERVED, Task, memory_of
from simduct.spaces.scaling import to_physical, to_scaled


class Observer:
    """Builds observations. A row has the observed signals in order, with 0 for unknown values.

    Only what comes from events has a history. The memory and the actions are seen as they are now,
    in every row of a window.

    Attributes:
        names: The signal of each column.
        event_columns: The columns that come from events.
    """

    def __init__(self, task: Task) -> None:
        self._parts: dict[str, tuple[int, Signal | Category]] = {}
        self._scales: dict[str, tuple[float, ...]] = {}
        columns: list[tuple[str, float, float]] = []  # The signal and the bounds of each.
        for name, signal in task.observations.items():
            if isinstance(category := task.features.get(name), Category):
                self._parts[name] = len(columns), category
                columns += [(name, 0, 1)] * (len(category.choices) + 1)
            else:
                self._parts[name], self._scales[name] = (len(columns), signal), _scale(signal)
                ends = signal.seen_range if signal.clipped else ([-np.inf], [np.inf])
                columns.append((name, min(ends[0][0], 0), max(ends[1][0], 0)))
        names, low, high = zip(*columns, strict=True)
        self.names, self.width, self.depth = list(names), len(columns), task.window or 1
        require_count("The size of an observation", self.width * self.depth, MOST_OBSERVED)
        self.shape = (self.depth, self.width) if task.window else (self.width,)
        low_row, high_row = (np.full(self.shape, ends, np.float32) for ends in (low, high))
        self.space = spaces.Box(low_row, high_row)
        memory = memory_of(task)
        self._own = [name for name in self._parts if name in memory]
        self.event_columns = np.flatnonzero([name not in self._own for name in self.names])
        self._own_columns = np.array([self._parts[name][0] for name in self._own], np.intp)
        self._own_scales = np.array([self._scales[name] for name in self._own]).reshape(-1, 4)

    def rows(self, signals: Signals) -> Array:
        """Return a row for each event, with zeros in place of the memory and the actions."""
        rows = np.zeros((len(signals[TIME]), self.width), np.float32)
        for name, (column, part) in self._parts.items():
            if isinstance(part, Category):
                known = np.flatnonzero(~np.isnan(signals[name]))
                rows[known, column + signals[name][known].astype(np.intp)] = 1
            elif name not in self._own:
                middle, half, low, high = self._scales[name]
                rows[:, column] = np.nan_to_num(
                    to_scaled(signals[name], middle, half).clip(low, high)
                )
        return rows

    def observe(self, rows: Array, firsts: Array, signals: Signals) -> Array:
        """Return an observation for each of `firsts`, from the `rows` that begin there."""
        values = np.array([signals[n] for n in self._own], np.float64).reshape(-1, len(firsts))
        made = _compiled().windows(
            rows, firsts, self.depth, self._own_columns, values, self._own_scales
        )
        return np.asarray(made.reshape(-1, *self.shape))

    def physical(self, observations: Array, names: Iterable[str]) -> Signals:
        """Return the named signals from each observation's newest row, in their own units."""
        rows = (
            np.asarray(observations).reshape(-1, self.depth, self.width)[:, -1].astype(np.float64)
        )
        signals = {}
        for name in names:
            column, part = self._parts[name]
            if isinstance(part, Category):
                ones = rows[:, column : column + len(part.choices) + 1]
                signals[name] = np.where(ones.any(axis=1), ones.argmax(axis=1), np.nan)
            else:
                middle, half, *_ = self._scales[name]
                signals[name] = to_physical(rows[:, column], middle, half)
        return signals

    def present(self) -> list[tuple[str, str, float, float, list[int]]]:
        """Return each column's name, unit, middle, half range, and where its newest value is."""
        columns, size = [], self.depth * self.width
        for name, (first, part) in self._parts.items():
            newest = size - self.width + first
            if isinstance(part, Category):
                choices = enumerate([*part.choices, "other"], newest)
                columns += [(f"{name}={choice}", "", 0.0, 1.0, [at]) for at, choice in choices]
            else:
                middle, half, *_ = self._scales[name]
                places = [*range(first, size, self.width)] if name in self._own else [newest]
                columns.append((name, part.unit or "", middle, half, places))
        return columns


@functools.cache
def _compiled() -> ModuleType:
    """Return the module `windows`. It imports Numba, so it is loaded late, and only once."""
    from simduct.live.deciding import windows

    return windows


def _scale(signal: Signal) -> tuple[float, ...]:
    largest = float(np.finfo(np.float32).max)
    low, high = signal.seen_range if signal.clipped else ([-largest], [largest])
    middle, half = signal.scaling
    return float(middle[0]), float(half[0]), max(low[0], -largest), min(high[0], largest)
