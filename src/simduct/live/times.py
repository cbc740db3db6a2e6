"""Moments, which are seconds since 1970 in UTC, as people write them."""

import numbers
from datetime import UTC, date, datetime

import numpy as np

from simduct.core.errors import InputError
from simduct.core.times.text import as_text

__all__ = ["as_seconds", "as_text"]


def as_seconds(what: str, moment: object) -> float:
    if isinstance(moment, numbers.Real) and np.isfinite(float(moment)):
        return float(moment)
    try:
        if isinstance(moment, str | date | np.datetime64):
            given = datetime.fromisoformat(str(moment))
            return (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        pass
    raise InputError(
        f'{what} must be seconds since 1970, or a date as in "2021-06-30 12:00"; not {moment!r}.'
    )
