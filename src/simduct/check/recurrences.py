"""Recognises the rule by which a number was updated, by regressing its changes on signals.

A rule need not explain every step, since anti-windup and limits suspend it. So each regression is
made by random sample consensus, and is judged by the share of the steps that it predicts.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from simduct.core.values import Array, Floats, Shape

Kind: TypeAlias = Literal["clock", "previous", "integral", "low-pass"]

_FEWEST_STEPS = 12  # With a change. Fewer could fit a rule by chance.
_LEAST_SHARE = 0.6  # Of those steps, which a rule must predict.

_NEARLY_ALL = 0.9  # Of them. As a loop settles, all of its signals move together for a while.
_TOLERANCE = 0.005  # Of a step's change.
_SLIGHT = 0.01  # Of the large changes. Rounding would blur a smaller one.
_MOST_STEPS, _TRIALS, _MOST_PAIRED = 300, 24, 12
_SAME_SHARE = 0.05  # A simpler rule is preferred if it predicts at most this much less.
# How many steps ago a source may be read. Half a step is the trapezoidal rule.
_LAGS: dict[Kind, Sequence[float]] = {
    "previous": (0, 1, 2, 3),
    "integral": (0, 0.5, 1),
    "low-pass": (0,),
}


class Source(NamedTuple):
    """One element of a signal, with its value in each step. The constant 1 has the name ""."""

    name: str
    place: Shape
    values: Floats


@dataclass(frozen=True)
class Recurrence:
    """A rule for a number's next value, from `x`, the weighted sum of `terms` `lag` steps ago.

    A "previous" value becomes `gain * x`. An "integral" grows by `gain * x`, as a "clock" does, for
    which `x` is 1. A "low-pass" filter grows by that too, and loses the share `leak` of its value.
    """

    kind: Kind
    terms: Sequence[tuple[float, Source]]
    lag: float
    gain: float
    leak: float
    share: float


class Updates:
    """A number `before` and `after` each step of some episodes, which `steps` counts from 0.

    An episode's first step is not judged, because it often sets the number up.

    Attributes:
        rows: The steps in which it changed notably, or a sample of them.
    """

    def __init__(self, before: Floats, after: Floats, steps: Array) -> None:
        self.before, self.after, self.steps = before, after, steps
        sizes = np.where(steps > 0, np.abs(after - before), 0.0)
        large = np.quantile(sizes[sizes > 0], 0.98) if sizes.any() else 0.0
        rows = np.flatnonzero(sizes > _SLIGHT * large)
        self.rows = np.random.default_rng(0).permutation(rows)[:_MOST_STEPS]
        self._changes = (after - before)[self.rows]

    def recurrences(self, read: Sequence[Source], others: Sequence[Source]) -> list[Recurrence]:
        """Return the rules that fit, with the best first. Only sources in `read` are combined."""
        found = [each for each in self._candidates(read, others) if each.share >= _LEAST_SHARE]
        best = max((each.share for each in found), default=0.0)
        return sorted(found, key=lambda each: each.share < best - _SAME_SHARE)

    def moves_with(self, values: Floats, *, before: bool) -> bool:
        """Return whether `values` change in proportion to the number, before or after each step."""
        changes = np.diff(values, append=values[-1]) if before else np.diff(values, prepend=0.0)
        return self._fit(self._changes, [changes[self.rows]])[1] >= _NEARLY_ALL

    def _candidates(self, read: Sequence[Source], others: Sequence[Source]) -> Iterator[Recurrence]:
        """Yield every rule with its fit, from the simplest on."""
        one = Source("", (), np.ones(len(self.steps)))
        yield self._fitted("clock", [one], 0)
        pairs = itertools.combinations([*read[:_MOST_PAIRED], one], 2)
        for group in ([(each,) for each in (*read, *others)], [*pairs]):
            for kind, lags in _LAGS.items():
                for lag, sources in itertools.product(lags, group):
                    rule = self._fitted(kind, sources, lag)
                    if kind != "low-pass" or 0 < rule.leak < 1 - _TOLERANCE:
                        yield rule

    def _fitted(self, kind: Kind, sources: Sequence[Source], lag: float) -> Recurrence:
        rows, ends = self.rows, (math.floor(lag), math.ceil(lag))
        late, early = (rows - np.minimum(each, self.steps[rows]) for each in ends)
        columns = [(each.values[late] + each.values[early]) / 2 for each in sources]
        columns += [-self.before[rows]] * (kind == "low-pass")
        weights, share = self._fit(
            self.after[rows] if kind == "previous" else self._changes, columns
        )
        gain, leak = weights[0], weights[-1] if kind == "low-pass" else 0.0
        terms = [(weights[k] / (gain or 1), each) for k, each in enumerate(sources)]
        return Recurrence(kind, terms, lag, gain, leak, share if gain else 0.0)

    def _fit(self, wanted: Floats, columns: Sequence[Floats]) -> tuple[list[float], float]:
        """Return the weights of `columns` that give `wanted` in the most rows, and their share."""
        table, count = np.column_stack(columns), len(wanted)
        if count < _FEWEST_STEPS or not np.isfinite(table).all():
            return [0.0] * len(columns), 0.0
        scales = np.abs(table).max(axis=0).clip(min=1e-300)
        table = table / scales
        samples = (
            np.arange(_TRIALS * len(columns)).reshape(_TRIALS, -1) % count
        )  # Rows are shuffled.
        trials = (np.linalg.pinv(table[samples]) @ wanted[samples, None])[..., 0]
        fits = np.abs(trials @ table.T - wanted) <= _TOLERANCE * np.abs(self._changes)
        fitting = fits[fits.sum(axis=1).argmax()]
        weights = np.linalg.lstsq(table[fitting], wanted[fitting], rcond=None)[0]
        return (weights / scales).tolist(), float(fitting.mean())
