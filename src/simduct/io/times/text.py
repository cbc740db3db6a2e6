"""Converts a single moment between seconds since 1970 and the text that people read and write."""

import numbers
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

import numpy as np

from simduct.core.errors import InputError
from simduct.io.times.zones import zone_named

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_text(seconds: float) -> str:
    """Return the date and time in UTC; or the seconds, if they lie outside the calendar."""
    try:
        return (_EPOCH + timedelta(seconds=float(seconds))).isoformat(" ").removesuffix("+00:00")
    except (OverflowError, ValueError):
        return f"{seconds} s"


def as_seconds(what: str, moment: object, zone: str | None = None) -> float:
    """Return a moment that a user gave. A date without an offset is in `zone`, or else in UTC."""
    if isinstance(moment, numbers.Real) and np.isfinite(float(moment)):
        return float(moment)
    given = None
    if isinstance(moment, str | date | np.datetime64):
        with suppress(ValueError):
            given = datetime.fromisoformat(str(moment))
    if given is None:
        raise InputError(
            f'{what} must be seconds since 1970, or a date as in "2021-06-30 12:00"; '
            f"not {moment!r}."
        )
    if given.tzinfo:
        return given.timestamp()
    first, second = (given.replace(tzinfo=zone_named(zone or "UTC"), fold=k) for k in (0, 1))
    if first.utcoffset() != second.utcoffset() and given.time() != time():  # A day has one start.
        raise InputError(
            f"{what} is {given}, which the clock in {zone} skips or shows twice. Add its offset, "
            f'as in "{first}".'
        )
    return first.timestamp()
