"""Random numbers that depend on a seed and a count alone, so that there is no generator to save."""

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.values import Array, Floats


def uniform(seeds: ArrayLike, *counts: ArrayLike) -> Floats:
    """On [0, 1), for arrays that broadcast."""
    word = _mixed(np.array(seeds, np.uint64, ndmin=1))
    for count in counts:
        word = _mixed(word ^ np.asarray(count).astype(np.uint64))
    return np.asarray((word >> 11) * 2.0**-53)


def _mixed(word: Array) -> Array:
    """A step of SplitMix64."""
    word = word + 0x9E3779B97F4A7C15
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9
    word = (word ^ word >> 27) * 0x94D049BB133111EB
    return np.asarray(word ^ word >> 31)
