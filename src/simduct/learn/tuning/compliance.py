"""Keeps tuned constants from breaking requirements that the given ones meet.

The highest mean return is often earned by gains that oscillate at a corner of the tolerances.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simduct.core.values import Floats
from simduct.learn.requirements.judge import Judge, Verdict
from simduct.learn.tuning.candidates import CandidatePolicy, CompiledCandidatePolicy
from simduct.learn.tuning.constants import Number
from simduct.policy.scripted import ScriptedPolicy

_WORSE = 1.1  # A limit that is missed anyway counts as broken if its value grows by this factor.


@dataclass(frozen=True)
class Compliance:
    """How the given and the found constants meet the problem's requirements at the corners.

    Attributes:
        avoided: What the constants with the highest return broke, if others were taken for that.
    """

    given: Verdict
    found: Verdict
    avoided: Sequence[str] = ()

    @property
    def broken(self) -> list[str]:
        """The limits that only the found constants exceed, or exceed much more; the worst first."""
        given, found = self.given.exceeded, self.found.exceeded
        return [each for each in reversed([*found]) if found[each] > _WORSE * given.get(each, 0)]


class ConstantsJudge:
    """Judges values of a controller's numbers, beginning with the given ones."""

    def __init__(
        self, judge: Judge, plain: ScriptedPolicy, numbers: Sequence[Number], *, compiled: bool
    ) -> None:
        kind = CompiledCandidatePolicy if compiled else CandidatePolicy
        self._judge, self._numbers = judge, numbers
        self._policy = kind(plain, numbers, judge.num_envs)
        self._given = self._verdict(np.array([each.given for each in numbers]))

    def complying(self, best: Floats, steps: int) -> tuple[Floats, Compliance]:
        """Return the first values that break nothing, in `steps` from `best` toward the given ones.

        If there are none, it returns `best`.
        """
        of_best = Compliance(self._given, self._verdict(best))
        for step in range(1, steps) if of_best.broken else ():
            pairs = zip(self._numbers, best, strict=True)
            values = np.array([_toward_given(*pair, step / steps) for pair in pairs], np.float64)
            compliance = Compliance(self._given, self._verdict(values), of_best.broken)
            if not compliance.broken:
                return values, compliance
        return best, of_best

    def _verdict(self, values: Floats) -> Verdict:
        return self._judge.verdict(functools.partial(self._started, values))

    def _started(self, values: Floats) -> CandidatePolicy:
        self._policy.start(values[None], np.zeros(self._judge.num_envs, np.intp))
        return self._policy


def _toward_given(number: Number, value: float, share: float) -> float:
    if value == number.given:
        return value  # Rounding would change it.
    start, end = number.position_of(value), number.position_of(number.given)
    return number.value_at(start + share * (end - start))
