"""Each player's worst trial for each limit, and the whole result as JSON."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from simduct.learn.requirements.limits import CAUSES, Limit
from simduct.learn.requirements.ranges import Point, as_point
from simduct.learn.requirements.signals import written
from simduct.learn.requirements.trials import Trial
from simduct.verify.verification import CaseResult, Verification

_NEGLIGIBLE = 1e-3  # Of a limit.


@dataclass(frozen=True)
class Finding:
    """The trial in which one player strains one limit most.

    Attributes:
        limit: None in a case without limits, which only has to run to its end.
        value: The metric in the limit's unit, or None if there is none.
        cause: Why there is no value, if that is a failure.
        failing: In how many trials the limit is exceeded.
    """

    player: str
    case: str
    limit: Limit | None
    trial: Trial
    point: Point
    value: float | None
    ratio: float
    cause: str
    failing: int

    @property
    def passed(self) -> bool:
        return self.ratio <= 1

    @property
    def is_negligible(self) -> bool:
        """Whether it is so far below its limit that neither its digits nor its place matter."""
        return self.ratio < _NEGLIGIBLE

    @property
    def worst(self) -> str:
        """The value with its unit, in enough digits to tell it from its limit; or the cause."""
        if self.value is None or not self.limit:
            return self.cause
        size = self.limit.size
        if self.is_negligible:
            return (
                f"< {written(size.number * _NEGLIGIBLE, size.unit)}"
                if self.value
                else written(0, size.unit)
            )
        digits = max(3, len(f"{self.value:.0f}"))
        while not self.passed and float(f"{self.value:.{digits}g}") <= size.number and digits < 12:
            digits += 1
        return written(self.value, size.unit, digits)


WatchCommand: TypeAlias = Callable[[Verification, Finding], str]
"""A function that returns the command line which shows a finding's trial."""


def findings_of(verification: Verification, result: CaseResult, player: str) -> list[Finding]:
    """Return a player's finding for each limit of a case."""
    plan, outcomes, name = verification.plan, result.outcomes[player], result.case.name
    limits: list[Limit | None] = [*plan.limits[name]]
    found = []
    for column, limit in enumerate(limits or [None]):
        ratios = outcomes.ratios[:, column]
        trial = result.trials[row := int(ratios.argmax())]
        point = as_point(plan.ranges_of(result.case), trial.values)
        measured = float(outcomes.values[row, column])
        value = measured if math.isfinite(measured) else None
        cause = outcomes.stops[row] or CAUSES.get(measured, "")
        ratio, failing = float(ratios[row]), int((ratios > 1).sum())
        found.append(Finding(player, name, limit, trial, point, value, ratio, cause, failing))
    return found


def as_json(verification: Verification, watch: WatchCommand) -> dict[str, Any]:
    """Return a verification in the form that the docs describe."""

    def of_player(each: Finding) -> dict[str, Any]:
        return {
            "passed": each.passed,
            "worst": each.value,
            "ratio": each.ratio,
            "cause": each.cause or None,
            "failing_trials": each.failing,
            "trial": each.trial.kind,
            "point": dict(each.point),
            "watch": watch(verification, each),
        }

    def of_limit(*findings: Finding) -> dict[str, Any]:
        limit = findings[0].limit
        return {
            "signal": limit and limit.signal,
            "metric": limit.metric if limit else "completion",
            "limit": limit and limit.size.number,
            "unit": limit and limit.size.unit,
            "band": str(limit.band) if limit and limit.band else None,
            "players": {each.player: of_player(each) for each in findings},
        }

    cases = {}
    for result in verification.results:
        players = [findings_of(verification, result, player) for player in result.outcomes]
        limits = list(map(of_limit, *players))
        cases[result.case.name] = {"trials": len(result.trials), "limits": limits}
    return {"model": verification.model, "passed": verification.passed, "cases": cases}
