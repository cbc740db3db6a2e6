"""Keeps of any number of trials what a chart shows: the nominal course and the envelope of all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from simduct.core.values import Floats
from simduct.learn.requirements.cases import BoundCase
from simduct.learn.requirements.limits import Limit, Record
from simduct.learn.requirements.metrics import steady_from

Key: TypeAlias = str | int
"""A signal's name, or the place of a limit in its case.

A limit's trace is the signal minus its reference. For a ripple it is also less the trial's own mean
at the end, so that different levels do not look like a swing.
"""


@dataclass(frozen=True)
class Trace:
    """A value at each sample: in the nominal trial, and the lowest and highest in any trial."""

    nominal: Floats
    low: Floats
    high: Floats


def last_fifth(case: BoundCase) -> slice:
    """Return the samples in which the last response of a case must be steady."""
    last = case.responses[-1]
    return slice(last.first + steady_from(last.stop - last.first), None)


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
        for place, limit in enumerate(self._limits):
            courses[place] = error = record[limit.signal] - limit.reference_in(record)
            if limit.metric == "ripple":
                error -= error[last_fifth(limit.case)].mean(axis=0)
        for key, each in courses.items():
            first = each[:, 0].copy()
            kept = self._traces.get(key, Trace(first, first, first))
            low = np.fmin(kept.low, np.fmin.reduce(each, axis=1))
            high = np.fmax(kept.high, np.fmax.reduce(each, axis=1))
            self._traces[key] = Trace(kept.nominal, low, high)
