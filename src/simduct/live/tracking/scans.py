"""Computes each kind of feature from two compiled passes over a batch of events.

A pass goes through the events in order, with a row of `state` for each key, from the column `at`
on. A new key's row is NaN, and so is the value of an event that lacks the field. Every event gets a
result, which depends only on what its key has had so far.
"""

import math

import numba
import numpy as np

from simduct.core.values import Array, Floats
from simduct.live.definition import features

SUM, MEAN, DEVIATION, OLDEST = range(4)  # The statistics that `_recent` computes.


class Scan:
    """Runs the passes over one batch, and gives each the next free columns of the keys' state.

    Ledgers store that state, so the order and the widths of the passes must not change.

    Attributes:
        slots: The row of the state that each event uses in the next pass. The caller sets them.
        column: The first column that no pass has used yet.
    """

    def __init__(self, state: Floats, slots: Array, times: Floats) -> None:
        self.slots, self.column = slots, 1
        self._state, self._times = state, np.ascontiguousarray(times)

    def feature(self, feature: features.Feature, new: Floats, latest: Floats) -> Floats:
        """Return a feature at each event. `new` is NaN where an event leaves `latest` unchanged."""
        match feature:
            case features.Returns(count=count):
                return latest / self.recent(new, count + 1, OLDEST) - 1
            case features.Lag(count=count):
                return self.recent(new, count + 1, OLDEST)
            case features.Sum(count=count, within=within):
                return self.recent(new, count, SUM, within)
            case features.Mean(count=count, within=within):
                return self.recent(new, count, MEAN, within)
            case features.Deviation(count=count, within=within):
                return self.recent(new, count, DEVIATION, within)
            case features.Ema(count=count):
                return np.asarray(self.smooth(new, 2 / (count + 1), averaging=False)[1])
            case features.Rsi(count=count):
                change = new - self.recent(new, 2, OLDEST)
                seen, gain, _ = self.smooth(np.maximum(change, 0), 1 / count, averaging=True)
                _, size, _ = self.smooth(np.abs(change), 1 / count, averaging=True)
                return np.where(seen >= count, np.where(size > 0, 100 * gain / size, 50), np.nan)
            case features.Normalised(count=count):
                rate = 2 / (count + 1) if count else 0.0
                _, mean, variance = self.smooth(new, rate, averaging=True)
                return np.where(variance == 0, 0.0, (latest - mean) / np.sqrt(variance))
        raise NotImplementedError(feature)

    def latest(self, new: Floats) -> Floats:
        """Return, at each event, its key's last value that was not NaN."""
        return self.recent(new, 1, OLDEST)

    def recent(self, values: Floats, count: int, kind: int, within: float = math.inf) -> Floats:
        at, self.column = self.column, self.column + 1 + count * (1 + (within < math.inf))
        given = self.slots, self._times, np.ascontiguousarray(values), self._state
        return np.asarray(_recent(*given, at, int(count), float(within), kind))

    def smooth(self, values: Floats, rate: float, *, averaging: bool) -> Floats:
        at, self.column = self.column, self.column + 3
        given = self.slots, np.ascontiguousarray(values), self._state
        return np.asarray(_smooth(*given, at, float(rate), averaging))


@numba.njit(cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _recent(
    slots: Array,
    times: Floats,
    values: Floats,
    state: Floats,
    at: int,
    count: int,
    within: float,
    kind: int,
) -> Floats:
    """Return, at each event, a statistic of its key's last `count` values.

    They are summed anew each time, so that no rounding error accumulates. The state's columns are a
    ring buffer's next index, its values, and their times if `within` is finite.
    """
    results, timed = np.empty(len(slots)), within < math.inf
    for event in range(len(slots)):
        row = state[slots[event]]
        head = 0 if math.isnan(row[at]) else int(row[at])
        if not math.isnan(values[event]):
            row[at + 1 + head] = values[event]
            if timed:
                row[at + 1 + count + head] = times[event]
            row[at] = head = (head + 1) % count
        if kind == OLDEST:
            results[event] = row[at + 1 + head]
            continue
        newest = at + 1 + (head + count - 1) % count
        origin = row[newest] if kind == DEVIATION else 0.0  # Squares of prices would cancel.
        taken, total, squares = 0, 0.0, 0.0
        for place in range(at + 1, at + 1 + count):
            if not math.isnan(row[place]) and (
                not timed or row[place + count] > times[event] - within
            ):
                taken += 1
                total += row[place] - origin
                squares += (row[place] - origin) ** 2
        if kind == SUM:
            results[event] = total
        elif kind == MEAN:
            results[event] = total / taken
        else:
            spread = max(squares - total**2 / taken, 0.0) if taken > 1 else math.nan
            results[event] = math.sqrt(spread / (taken - 1))
    return results


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def _smooth(
    slots: Array, values: Floats, state: Floats, at: int, rate: float, averaging: bool
) -> Floats:
    """Return three rows: the count, and the exponential mean and variance, at each event.

    The state's columns are those three. With `averaging`, the first 1 / `rate` values weigh alike.
    """
    results = np.empty((3, len(slots)))
    for event in range(len(slots)):
        row, value = state[slots[event]], values[event]
        if not math.isnan(value):
            if math.isnan(row[at]):
                row[at], row[at + 1], row[at + 2] = 0.0, value, 0.0
            row[at] += 1
            weight, change = max(rate, averaging / row[at]), value - row[at + 1]
            row[at + 1] += weight * change
            row[at + 2] = (1 - weight) * (row[at + 2] + weight * change**2)
        for part in range(3):
            results[part, event] = row[at + part]
    return results


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def running_means(values: Floats, means: Floats, rate: float) -> None:
    """Update exponential `means` over all keys, and replace each row by the means after it."""
    for row in range(len(values)):
        for column in range(len(means)):
            means[column] += rate * (values[row, column] - means[column])
            values[row, column] = means[column]
