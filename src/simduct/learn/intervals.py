"""95% confidence intervals, by Student's t."""

import math

import numpy as np
from numpy.typing import ArrayLike

Interval = tuple[float, float]


def interval_of_mean(values: ArrayLike) -> Interval | None:
    """None for fewer than two values. NaN stands for a value that is missing."""
    count, mean, variance = _moments(values)
    return around(mean, variance, count - 1) if count > 1 else None


def interval_of_difference(values: ArrayLike, others: ArrayLike) -> Interval | None:
    """Between the means of two independent samples, whose variances may differ (Welch)."""
    (n, mean, variance), (m, other_mean, other_variance) = _moments(values), _moments(others)
    if min(n, m) < 2:
        return None
    total = variance + other_variance
    share = variance / total if total else 0.5
    return around(mean - other_mean, total, 1 / (share**2 / (n - 1) + (1 - share) ** 2 / (m - 1)))


def _moments(values: ArrayLike) -> tuple[int, float, float]:
    """The count, the mean, and the variance of that mean."""
    known = np.asarray(values, np.float64)
    if len(known := known[~np.isnan(known)]) < 2:
        return len(known), math.nan, math.nan
    return len(known), float(known.mean()), float(known.var(ddof=1) / len(known))


def around(mean: float, variance: float, freedom: float, level: float = 0.95) -> Interval:
    """`variance` is that of the mean."""
    # With t = sqrt(freedom) * tan(angle), the density of the angle is a power of its cosine.
    angles = np.linspace(0, min(math.pi / 2, 8 / math.sqrt(freedom)), 10_001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))
    t = math.sqrt(freedom) * math.tan(np.interp(level, mass / mass[-1], angles[1:]))
    return mean - t * math.sqrt(variance), mean + t * math.sqrt(variance)
