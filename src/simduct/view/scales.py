"""The scale of a chart's axis: its range, and its ticks at round numbers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from simduct.core.values import Floats

_MARGIN = 0.05  # Of the values' range, at each end.
_PLAIN_POWERS = range(-3, 5)  # Labels of other magnitudes share a power of ten.

_Values = TypeVar("_Values", float, Floats)


@dataclass(frozen=True)
class Scale:
    """Maps the values from `low` to `high` onto the places from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, arrays: Iterable[Floats], start: float, end: float) -> "Scale":
        """Return a scale that holds all values except NaN, with a margin."""
        values = np.concatenate([np.empty(0), *arrays])
        known = values[~np.isnan(values)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
        if (size := max(abs(low), abs(high))) < 1e-200:
            margin = _MARGIN
        else:  # Values that differ only by rounding are drawn as one.
            margin = _MARGIN * (high - low if high - low > 1e-12 * size else size)
        return cls(low - margin, high + margin, start, end)

    def place(self, values: _Values) -> _Values:
        return self.start + (values - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self, intervals: int) -> tuple[list[tuple[float, str]], str]:
        """Return the place and label of each tick, and the labels' factor, such as "1e6", or "".

        The ticks divide the range into at most so many `intervals`.
        """
        least = (self.high - self.low) / intervals
        digit = math.floor(math.log10(least))
        multiple = next(each for each in (1, 2, 2.5, 5, 10) if each * 10.0**digit >= least)
        step = multiple * 10.0**digit
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        power = math.floor(math.log10(max(abs(counts[0]), abs(counts[-1])) * step) + 1e-9)
        power = 0 if power in _PLAIN_POWERS else power
        decimals = max(power - digit + (multiple == 2.5) - (multiple == 10), 0)
        labels = [f"{count * step / 10.0**power:.{decimals}f}" for count in counts]
        ticks = [
            (self.place(count * step), label.replace("-", "\N{MINUS SIGN}"))
            for count, label in zip(counts, labels, strict=True)
        ]
        return ticks, f"1e{power}" * bool(power)
