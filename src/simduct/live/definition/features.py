"""Features, which are computed from a key's past events. One that is not yet known is NaN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.core.values import Floats, require_seconds

LONGEST_WINDOW = 100_000  # Values.
MOST_CHOICES = 10_000
SUM, MEAN, DEVIATION, OLDEST = range(4)


class Scan(Protocol):
    """The passes of `tracking.scans` over a batch. Each call has its own state for each key."""

    def recent(self, values: Floats, count: int, kind: int, within: float = math.inf) -> Floats: ...

    def smooth(self, values: Floats, rate: float, *, averaging: bool) -> Floats: ...


@dataclass(frozen=True)
class Feature:
    """A value that is computed from the field, or the earlier feature, that `of` names."""

    of: str

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        """Return its value at each event. `new` is NaN where an event leaves `latest` unchanged."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Counted(Feature):
    count: int = 1

    def __post_init__(self) -> None:
        require_count(f"The count of {type(self).__name__}", self.count, LONGEST_WINDOW)


class Lag(_Counted):
    """The value that `of` had `count` values before its latest."""

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        return scan.recent(new, self.count + 1, OLDEST)


class Returns(Lag):
    """The relative change over the last `count` values: 0.01 is a rise of 1%."""

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        return latest / super()._compute(scan, new, latest) - 1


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

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        return scan.recent(new, self.count, SUM, self.within)


class Mean(_Windowed):
    """The mean of the last `count` values, leaving out those `within` seconds old or older."""

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        return scan.recent(new, self.count, MEAN, self.within)


class Deviation(_Windowed):
    """The sample standard deviation of the values that `Mean` would take."""

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        return scan.recent(new, self.count, DEVIATION, self.within)


class Ema(_Counted):
    """The exponential moving average from the first value on, at the rate 2 / (`count` + 1)."""

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        return np.asarray(scan.smooth(new, 2 / (self.count + 1), averaging=False)[1])


@dataclass(frozen=True)
class Rsi(_Counted):
    """Wilder's relative strength index, from 0 to 100, over `count` changes."""

    count: int = 14

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        change, rate = new - scan.recent(new, 2, OLDEST), 1 / self.count
        seen, gain, _ = scan.smooth(np.maximum(change, 0), rate, averaging=True)
        _, size, _ = scan.smooth(np.abs(change), rate, averaging=True)
        return np.where(seen >= self.count, np.where(size > 0, 100 * gain / size, 50), np.nan)


@dataclass(frozen=True)
class Normalised(Feature):
    """The latest value's z-score among all values so far, or among about the last `count`."""

    count: int | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            require_count("The count of Normalised", self.count, 10**12)

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        rate = 2 / (self.count + 1) if self.count else 0.0
        _, mean, variance = scan.smooth(new, rate, averaging=True)
        return np.where(variance == 0, 0.0, (latest - mean) / np.sqrt(variance))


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

    def _places(self, texts: Sequence[str]) -> Floats:
        known = {choice.casefold(): place for place, choice in enumerate(self.choices)}
        return np.array([known.get(text.casefold(), len(known)) for text in texts], np.float64)

    def _compute(self, scan: Scan, new: Floats, latest: Floats) -> Floats:
        return scan.recent(new, 1, OLDEST)
