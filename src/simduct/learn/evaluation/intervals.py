"""95% confidence intervals, by Student's t."""

import math

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.values import Array, Floats

Interval = tuple[float, float]

FEWEST_BLOCKS, MOST_BLOCKS = 4, 20  # The blocks of time that an interval is computed from.

_MOST_CORRELATION = 0.8  # Between neighbouring blocks.


def interval_of_mean(values: ArrayLike) -> Interval | None:
    """Return the interval of the mean, ignoring NaN; None for fewer than two values."""
    count, mean, variance = _moments(values)
    return around(mean, variance, count - 1) if count > 1 else None


def is_clearly_worse(returns: Array, others: Array) -> bool:
    """Return whether `returns` are significantly lower than `others` on the same episodes.

    The highest of ten noisy means is mostly the luckiest, and a policy that has trained longer is
    mostly the better. So an earlier policy must win by more than chance to be preferred.
    """
    interval = interval_of_mean(returns - others)
    return interval is not None and interval[1] < 0


def interval_of_difference(values: ArrayLike, others: ArrayLike) -> Interval | None:
    """Return Welch's interval for the difference between two independent samples' means."""
    (n, mean, variance), (m, other_mean, other_variance) = _moments(values), _moments(others)
    if min(n, m) < 2:
        return None
    total = variance + other_variance
    share = variance / total if total else 0.5
    return around(mean - other_mean, total, 1 / (share**2 / (n - 1) + (1 - share) ** 2 / (m - 1)))


def block_sums(times: Floats, values: Floats) -> Floats:
    """Return the sums of `values` in up to `MOST_BLOCKS` blocks of equally many different times."""
    moments, places = np.unique(times, return_inverse=True)
    sums = np.bincount(places * min(len(moments), MOST_BLOCKS) // len(moments), values)
    return np.asarray(sums, np.float64)


def interval_of_blocks(sums: Floats, level: float = 0.95) -> Interval:
    """Return the interval of the total of `sums`, which are of consecutive blocks of time.

    The variance is widened as for an autoregression of order 1, by the correlation of each block
    with the last. The estimate of that correlation is too low by about 1 / the number of blocks.
    """
    count, offsets = len(sums), sums - sums.mean()
    correlation = offsets[1:] @ offsets[:-1] / (offsets @ offsets or 1) + 1 / count
    correlation = float(np.clip(correlation, 0, _MOST_CORRELATION))
    variance = count * sums.var(ddof=1) * (1 + correlation) / (1 - correlation)
    return around(float(sums.sum()), float(variance), count - 1, level)


def wider(first: Interval, second: Interval) -> Interval:
    """Return the wider of two intervals of the same value."""
    return max(first, second, key=lambda interval: interval[1] - interval[0])


def with_error_of(interval: Interval | None, other: Interval | None) -> Interval | None:
    """Return `interval`, widened by an independent error that has the width of `other`."""
    if interval is None or other is None:
        return None
    middle, half = sum(interval) / 2, math.hypot(interval[1] - interval[0], other[1] - other[0]) / 2
    return middle - half, middle + half


def _moments(values: ArrayLike) -> tuple[int, float, float]:
    """Return the count, the mean, and the variance of that mean, ignoring NaN."""
    known = np.asarray(values, np.float64)
    if len(known := known[~np.isnan(known)]) < 2:
        return len(known), math.nan, math.nan
    return len(known), float(known.mean()), float(known.var(ddof=1) / len(known))


def around(mean: float, variance: float, freedom: float, level: float = 0.95) -> Interval:
    """Return Student's interval, given a mean, its variance and the degrees of freedom."""
    # With t = sqrt(freedom) * tan(angle), the density of the angle is a power of its cosine.
    angles = np.linspace(0, min(math.pi / 2, 8 / math.sqrt(freedom)), 10_001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))
    t = math.sqrt(freedom) * math.tan(np.interp(level, mass / mass[-1], angles[1:]))
    return mean - t * math.sqrt(variance), mean + t * math.sqrt(variance)
