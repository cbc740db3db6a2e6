"""Declares the features of a key's past events. A feature that is not yet known is NaN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from simduct.core.errors import InputError, require_count
from simduct.core.formula import Formula, Function
from simduct.core.values import require_seconds

LONGEST_WINDOW = 100_000  # Values.
MOST_CHOICES = 10_000


@dataclass(frozen=True)
class Feature:
    """A value that is computed from the field, or the earlier feature, that `of` names."""

    of: str


@dataclass(frozen=True)
class _Counted(Feature):
    count: int = 1

    def __post_init__(self) -> None:
        require_count(f"The count of {type(self).__name__}", self.count, LONGEST_WINDOW)


class Lag(_Counted):
    """The value that `of` had `count` values before its latest."""


class Returns(Lag):
    """The relative change over the last `count` values: 0.01 is a rise of 1%."""


@dataclass(frozen=True)
class _Windowed(Feature):
    count: int
    within: float = math.inf

    def __post_init__(self) -> None:
        require_count(f"The count of {type(self).__name__}", self.count, LONGEST_WINDOW)
        if self.within != math.inf:
            require_seconds("within", self.within)


class Sum(_Windowed):
    """The sum of the last `count` values, leaving out those `within` seconds old or older."""


class Mean(_Windowed):
    """The mean of the last `count` values, leaving out those `within` seconds old or older."""


class Deviation(_Windowed):
    """The sample standard deviation of the values that `Mean` would take."""


class Ema(_Counted):
    """The exponential moving average from the first value on, at the rate 2 / (`count` + 1)."""


@dataclass(frozen=True)
class Rsi(_Counted):
    """Wilder's relative strength index, from 0 to 100, over `count` changes."""

    count: int = 14


@dataclass(frozen=True)
class Normalised(Feature):
    """The latest value's z-score among all values so far, or among about the last `count`."""

    count: int | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            require_count("The count of Normalised", self.count, 10**12)


@dataclass(frozen=True)
class Ahead(Feature):
    """The value that will apply `seconds` from now, or NaN while it is not yet published.

    `of` names a number field whose stream says, by `known_at`, that its events are known ahead.
    """

    seconds: float

    def __post_init__(self) -> None:
        require_seconds("The seconds of Ahead", self.seconds)
        object.__setattr__(self, "seconds", float(self.seconds))


@dataclass(frozen=True)
class Category(Feature):
    """The index of a text field among `choices`, ignoring case.

    Any other text has the index `len(choices)`. A policy observes the index as a one-hot vector.
    """

    choices: Sequence[str]

    def __post_init__(self) -> None:
        if isinstance(self.choices, str):
            raise InputError(f'A Category takes a list of choices: write ["{self.choices}"].')
        object.__setattr__(self, "choices", tuple(map(str, self.choices)))
        require_count("A Category's number of choices", len(self.choices), MOST_CHOICES)
        if len({choice.casefold() for choice in self.choices}) < len(self.choices):
            raise InputError(f'The choices of "{self.of}" must differ by more than their case.')


def inputs_of(name: str, feature: Feature | Function) -> set[str]:
    """Return the fields and features from which the feature called `name` is computed."""
    if isinstance(feature, Feature):
        return {feature.of}
    return set(Formula.of(f'feature "{name}"', feature, {}).reads)
