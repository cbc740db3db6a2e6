"""The tolerances as ranges of values, and the points within them at which cases are tried."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from simduct.core.errors import InputError
from simduct.core.units.conversion import conversion, parse_unit
from simduct.core.values import Floats
from simduct.core.verification.requirements import PERCENT, Tolerance, tolerance_ends
from simduct.kernel.binding import Binding
from simduct.learn.requirements.signals import (
    in_task_unit,
    nominal_value,
    scalar_slot,
    written,
)

Point: TypeAlias = Mapping[str, str]
"""A value with its unit for each of some parameters, as in {"inductance": "3.76e-05 H"}."""

_DIGITS = 12  # Of a value in a `Point`. Those after them are the noise of converting units.
_RESOLUTION = 1e-4  # Of a range. Drawn values are rounded to it, so that they are short to type.


@dataclass(frozen=True)
class Range:
    """The values that a parameter may have, in the task's unit.

    Attributes:
        is_relative: Whether its tolerance was given in percent, and so is best shown that way.
    """

    name: str
    unit: str | None
    low: float
    nominal: float
    high: float
    is_relative: bool

    def at(self, shares: Floats) -> Floats:
        """Return the values at these shares of the way from `low` to `high`, within the two."""
        width = self.high - self.low
        decimals = -math.floor(math.log10(width * _RESOLUTION))
        inner = np.round(self.low + shares * width, decimals).clip(self.low, self.high)
        return _shortened(np.where(shares <= 0, self.low, np.where(shares >= 1, self.high, inner)))

    def describe(self, value: float) -> str:
        if self.is_relative:
            return f"{self.name} {round(100 * (value / self.nominal - 1), 3) + 0.0:+.3g}%"
        return f"{self.name} {written(value, self.unit)}"


def read_range(binding: Binding, name: str, given: Tolerance) -> Range:
    """Return the range that a tolerance means on a model, or raise."""
    what = f'The tolerance of "{name}"'
    if name in binding.actuators:
        raise InputError(
            f'{what} would have no effect after the first step, as "{name}" is an action. Give the '
            "model a parameter for the actuator's gain or offset, and give that the tolerance."
        )
    slot, (ends, is_spread) = scalar_slot(binding, "A tolerance", name), tolerance_ends(name, given)
    nominal, is_relative = nominal_value(binding, name), ends[0][1] in PERCENT
    unit, remedy = slot.unit or "", "Give the two ends of its range, as a pair."
    if not is_spread:
        values = [in_task_unit(binding, what, name, np.array(end), own) for end, own in ends]
    elif nominal is None:
        raise InputError(f"{what} is a spread, but it has no fixed nominal value. {remedy}")
    elif not is_relative:
        values = [nominal + end * conversion(what, own or "", unit).scale for end, own in ends]
    elif nominal == 0 or parse_unit(what, unit).offset or ends[0][0] < -100:
        shown = written(float(nominal), unit)
        raise InputError(f"{what} is {given!r} of {shown}, which has no clear meaning. {remedy}")
    else:
        values = sorted(nominal * (1 + end / 100) for end, _ in ends)
    low, high = _shortened(in_task_unit(binding, what, name, np.array(values), slot.unit)).tolist()
    if low >= high:
        raise InputError(f"{what} must rise from its first end to its second, but is {given!r}.")
    centre = nominal if nominal is not None and low <= nominal <= high else (low + high) / 2
    return Range(name, slot.unit, low, float(_shortened(np.array(centre))), high, is_relative)


def corners(ranges: Sequence[Range]) -> Floats:
    """Return each combination of the ranges' ends, one in a row. There is none without ranges."""
    rows = list(itertools.product(*((each.low, each.high) for each in ranges))) if ranges else []
    return np.array(rows).reshape(len(rows), len(ranges))


def values_at(ranges: Sequence[Range], shares: Floats) -> Floats:
    """Return for each row of `shares`, which go from 0 to 1, the value in each range."""
    columns = [each.at(column) for each, column in zip(ranges, shares.T, strict=True)]
    return np.array(columns).T.reshape(shares.shape)


def as_point(ranges: Sequence[Range], values: Sequence[float]) -> dict[str, str]:
    pairs = zip(ranges, values, strict=True)
    return {each.name: written(value, each.unit, _DIGITS) for each, value in pairs}


def _shortened(values: Floats) -> Floats:
    """Return the values that remain after they are written into a `Point` and read again."""
    return np.reshape([float(f"{each:.{_DIGITS}g}") for each in values.flat], values.shape)
