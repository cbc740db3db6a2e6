"""Test cases, and the steps and recorded profiles that drive a signal in them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.distributions import Distribution
from simduct.core.errors import InputError
from simduct.core.units.conversion import conversion, parse_unit, split_quantity
from simduct.core.values import as_floats, as_mapping

Amount: TypeAlias = float | str
"""A number, or a number with its unit, such as "400 us"."""


@dataclass(frozen=True, eq=False)
class Step:
    """A target or a load that jumps from `before` to `after`, as in `Step("1 A", "3 A", at=0.002)`.

    Args:
        at: The time of the jump. Leave the controller time to settle before it.
        until: The time at which it jumps back, if it does. Both responses are judged.
    """

    before: Amount
    after: Amount
    _: KW_ONLY
    at: Amount
    until: Amount | None = None

    def __post_init__(self) -> None:
        for part in ("before", "after"):
            one_quantity(f"A Step's value {part}", getattr(self, part))
        at = seconds("A Step's time", self.at)
        if self.until is not None and seconds("A Step's until", self.until) <= at:
            raise InputError(f"A Step's until ({self.until}) must come after its at ({self.at}).")


@dataclass(frozen=True, eq=False)
class Profile:
    """A target or a load that follows recorded `values`. `read_profile` reads one from a file.

    It keeps its first value before the first time, and its last value after the last. A case
    without a `Step` is measured from that first time on.

    Args:
        times: The time of each value, in seconds from the start of the case.
        unit: The unit of the values; by default the signal's.
        hold: Keep each value until the next. By default, straight lines join them.
    """

    times: ArrayLike
    values: ArrayLike
    unit: str | None = None
    _: KW_ONLY
    hold: bool = False

    def __post_init__(self) -> None:
        times = as_floats("A Profile's times", self.times)
        values = as_floats("A Profile's values", self.values)
        if times.ndim != 1 or times.shape != values.shape or len(times) < 2:
            raise InputError(
                "A Profile needs two lists of one length, with two or more numbers each. Its "
                f"times have the shape {times.shape}, and its values {values.shape}."
            )
        if times[0] < 0:
            raise InputError(f"A Profile's times count from 0, but the first is {times[0]:g} s.")
        for k in np.flatnonzero(np.diff(times) <= 0):
            raise InputError(
                f"A Profile's times must rise, but {times[k + 1]:g} s follows {times[k]:g} s. "
                "For jumps, give each time once and pass hold=True."
            )
        if not isinstance(self.unit, str | None):
            raise InputError(f'A unit is text such as "rpm", not {self.unit!r}.')
        parse_unit("A Profile", self.unit or "")


@dataclass(frozen=True, eq=False)
class Case:
    """One test of a controller: how an episode starts, what happens in it, and how long it lasts.

    Args:
        start: For a state, parameter, input or target: its value, or a `Step` or a `Profile` that
            drives it. Whatever the task would draw at random is otherwise at its nominal value.
        duration: Its length, which may exceed the task's horizon. By default it lasts until its
            profiles end, or else for the horizon.
    """

    start: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    duration: Amount | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", dict(as_mapping("A Case's start", self.start)))
        for name, given in self.start.items():
            if isinstance(given, Distribution) or callable(given):
                raise InputError(
                    f'A Case gives "{name}" a value, a Step or a Profile. To try a range of '
                    "values, put it into the problem's tolerances; a function belongs in the "
                    "task's start."
                )
            if not isinstance(given, Step | Profile):
                split_quantity(f'In a Case, the start of "{name}"', given)
        if self.duration is not None:
            seconds("A Case's duration", self.duration)


def one_quantity(what: str, given: object) -> tuple[float, str | None]:
    """Return the value and the unit of a single quantity, such as "3 A"."""
    value, unit = split_quantity(what, given)
    if value.ndim:
        raise InputError(f'{what} must be one number, such as "3 A", not {given!r:.80}.')
    parse_unit(what, unit or "")
    return float(value), unit


def seconds(what: str, given: object) -> float:
    """Return a positive time in seconds. A plain number is in seconds already."""
    value, unit = one_quantity(what, given)
    if value <= 0:
        raise InputError(f'{what} must be later than 0, such as "2 ms", not {given!r}.')
    return float(conversion(what, unit or "s", "s")(value))
