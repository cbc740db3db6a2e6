"""The distributions from which an episode's start is drawn."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.errors import InputError
from simduct.core.units.conversion import split_quantity
from simduct.core.values import Floats, Shape, as_floats, require_seconds


@dataclass(frozen=True, eq=False)
class Uniform:
    """A uniform distribution from `low` to `high`. Each element of an array is drawn on its own.

    Args:
        unit: The unit of the numbers; by default the signal's.
        every: Draw anew after this many seconds, again and again during the episode.
    """

    low: ArrayLike
    high: ArrayLike
    unit: str | None = None
    _: KW_ONLY
    every: float | None = None

    def __post_init__(self) -> None:
        _check(self)
        if np.any(np.greater(self.low, self.high)):
            raise InputError(f"Uniform's low ({self.low!s}) is above its high ({self.high!s}).")

    @property
    def shape(self) -> Shape:
        return _common_shape("Uniform", low=self.low, high=self.high)

    @property
    def extremes(self) -> Floats:
        """The lowest and the highest value that can be drawn."""
        return np.array([np.min(self.low), np.max(self.high)], np.float64)


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal distribution. `unit` and `every` mean the same as for `Uniform`."""

    mean: ArrayLike
    std: ArrayLike
    unit: str | None = None
    _: KW_ONLY
    every: float | None = None

    def __post_init__(self) -> None:
        _check(self)
        if np.any(np.less(self.std, 0)):
            raise InputError(f"Normal's std cannot be negative, as {self.std!s} is.")

    @property
    def shape(self) -> Shape:
        return _common_shape("Normal", mean=self.mean, std=self.std)

    @property
    def extremes(self) -> Floats:
        """The lowest and the highest value within three standard deviations."""
        reach = 3 * np.max(self.std)
        return np.array([np.min(self.mean) - reach, np.max(self.mean) + reach], np.float64)


@dataclass(frozen=True, eq=False)
class Choice:
    """A choice of one of `values`, each with equal chance.

    The values may be arrays. `unit` and `every` mean the same as for `Uniform`.
    """

    values: Sequence[ArrayLike]
    unit: str | None = None
    _: KW_ONLY
    every: float | None = None

    def __post_init__(self) -> None:
        _check(self)

    @property
    def shape(self) -> Shape:
        values = as_floats("Choice's values", self.values)
        if values.ndim == 0 or values.size == 0:
            raise InputError(f"Choice needs a list of values, not {self.values!r}.")
        return values.shape[1:]

    @property
    def extremes(self) -> Floats:
        """The lowest and the highest value that can be drawn."""
        values = as_floats("Choice's values", self.values)
        return np.array([values.min(), values.max()])


Distribution: TypeAlias = Uniform | Normal | Choice


def _check(distribution: Distribution) -> None:
    _ = distribution.shape  # Computing the shape checks the numbers.
    if not isinstance(distribution.unit, str | None):
        raise InputError(f'A unit is text such as "rpm", not {distribution.unit!r}.')
    if distribution.every is not None:
        require_seconds("every", distribution.every)


def _common_shape(kind: str, **fields: ArrayLike) -> Shape:
    shapes = [as_floats(f"{kind}'s {name}", value).shape for name, value in fields.items()]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"{kind}'s {' and '.join(fields)} differ in shape: {shapes}.") from None


def described_start(name: str, start: object) -> tuple[str | None, Shape]:
    """Return the unit and the shape that a signal's entry in a task's `start` shows."""
    if isinstance(start, Distribution):
        return start.unit, start.shape
    if callable(start):
        return None, ()
    value, unit = split_quantity(f'The start of "{name}"', start)
    return unit, value.shape
