"""Names each number within a nested value or space, as in `action['arm'][2]`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.spaces.nesting import leaves, name_of, numbers_in

OPEN_END = 1e30  # Some environments write the largest float32 for a missing limit.


def elements(values: Mapping[str, Any], largest: float = np.inf) -> dict[str, float]:
    """Return each number in `values` by name, leaving out arrays of over `largest` elements."""
    return {
        name_of(name, place): float(number)
        for root, value in values.items()
        for name, array in numbers_in(root, value)
        if array.size <= largest and array.dtype.kind in "biuf"
        for place, number in np.ndenumerate(array)
    }


def bounds(
    root: str, space: spaces.Space[Any], largest: float = np.inf
) -> dict[str, tuple[float, float]]:
    """Return the limits of each element of each `Box` of up to `largest` elements, by name."""
    return {
        name_of(root, keys + place): (float(leaf.low[place]), float(leaf.high[place]))
        for keys, leaf in leaves(space)
        if isinstance(leaf, spaces.Box) and leaf.low.size <= largest
        for place in np.ndindex(leaf.shape)
    }


def extremes(space: spaces.Space[Any], far: float = 1.0) -> tuple[Any, Any] | None:
    """Return the lowest and highest action, or None unless `space` is a space of arrays.

    An end without a limit lies `far` from zero, or from the other end if that is beyond zero.
    """
    match space:
        case spaces.Box():
            low = np.where(space.bounded_below, space.low, np.minimum(space.high, 0) - far)
            ends = low, np.where(space.bounded_above, space.high, np.maximum(space.low, 0) + far)
        case spaces.Discrete():
            return space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            ends = space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            ends = np.zeros(space.shape), np.ones(space.shape)
        case _:
            return None
    return np.asarray(ends[0], space.dtype), np.asarray(ends[1], space.dtype)
