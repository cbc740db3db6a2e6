"""The compiled passes over events, from which every feature is built.

Each goes through the events in order, with a row of `state` for each key, from the column `at` on.
A new key's row is NaN, and so is the value of an event that lacks the field. Every event gets a
result, which depends only on what its key has had so far.
"""

import math

import numba
import numpy as np

from simduct.core.values import Array, Floats
from simduct.live.definition.features import DEVIATION, MEAN, OLDEST, SUM


@numba.njit(cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def recent(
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
def smooth(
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
