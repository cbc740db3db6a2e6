"""Keeps of any number of trials what a chart shows: the nominal course and the envelope of all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from simduct.core.values import Floats
from simduct.learn.requirements.limits import Limit, Record

Key: TypeAlias = str | tuple[str, str | float | None]
"""A signal's name; or a signal and a reference, for the difference between them."""


@dataclass(frozen=True)
class Trace:
    """A value at each sample: in the nominal trial, and the lowest and highest in any trial."""

    nominal: Floats
    low: Floats
    high: Floats


class Traces:
    """Collects the records of one player in one case, of which the nominal trial comes first.

    Attributes:
        nominal: The record of the nominal trial alone.
    """

    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits = limits
        self._traces: dict[Key, Trace] = {}
        self.nominal: Record = {}

    def __getitem__(self, key: Key) -> Trace:
        return self._traces[key]

    def add(self, record: Record) -> None:
        self.nominal = self.nominal or {name: each[:, :1].copy() for name, each in record.items()}
        courses: dict[Key, Floats] = dict(record.items())
        for limit in self._limits:
            courses[limit.signal, limit.reference] = record[limit.signal] - limit.reference_in(
                record
            )
        for key, each in courses.items():
            first = each[:, 0].copy()
            kept = self._traces.get(key, Trace(first, first, first))
            low = np.fmin(kept.low, np.fmin.reduce(each, axis=1))
            high = np.fmax(kept.high, np.fmax.reduce(each, axis=1))
            self._traces[key] = Trace(kept.nominal, low, high)
