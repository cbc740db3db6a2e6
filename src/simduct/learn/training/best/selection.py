"""Chooses a run's best policy among those that validation has played."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from simduct.core.values import Array
from simduct.learn.algorithms.learner import State
from simduct.learn.algorithms.ppo.budgets import broken
from simduct.learn.evaluation.intervals import is_clearly_worse
from simduct.learn.training.best.validation import Validated


@dataclasses.dataclass(frozen=True)
class Baseline:
    """The validation of a scripted controller alone, which a correction of it must beat.

    Attributes:
        mean_return: None if too many of its episodes faulted.
        failed_limits: How many limits of the problem's requirements it exceeds.
    """

    mean_return: float | None
    returns: Array
    faults: int
    failed_limits: int

    @classmethod
    def of(cls, played: Validated) -> "Baseline":
        return cls(
            played.score.mean_return, played.returns, played.score.faults, played.failed_limits
        )

    def is_beaten_by(self, played: Validated) -> bool:
        """Return whether a policy is better by more than chance, and worse in no other way.

        One that leads only by luck on these episodes would be worse than the controller on others.
        """
        score = played.score
        if (
            score.mean_return is None
            or score.faults > self.faults
            or played.failed_limits > self.failed_limits
        ):
            return False
        return self.mean_return is None or (
            score.mean_return > self.mean_return and is_clearly_worse(self.returns, played.returns)
        )


class Selection:
    """Keeps the latest policy that was not clearly worse than the one with the highest return.

    A policy that meets the problem's requirements ranks above all that do not. One that breaks a
    budget is never kept, and nor is a correction that does not beat its `baseline`.

    Attributes:
        best: The kept policy's "weights" and whether it "passes" the requirements; and the returns
            that later ones are compared with, as "top".
    """

    def __init__(
        self,
        budgets: Mapping[str, float],
        best: State | None = None,
        baseline: Baseline | None = None,
    ) -> None:
        self._budgets, self.best, self.baseline = budgets, best, baseline

    def is_valid(self, played: Validated) -> bool:
        """Return whether a validation has a mean, and kept to the budgets."""
        score = played.score
        return score.mean_return is not None and not broken(self._budgets, score.costs)

    def offer(self, weights: Mapping[str, Array], played: Validated) -> bool:
        """Keep these weights if they are the best so far, and return whether they are."""
        if not self.is_valid(played) or (self.baseline and not self.baseline.is_beaten_by(played)):
            return False
        top = played.returns
        if self.best and played.passes < self.best.get("passes", False):
            return False
        if self.best and played.passes == self.best.get("passes", False):
            top = max(top, self.best["top"], key=np.nanmean)
            if is_clearly_worse(played.returns, top):
                return False
        self.best = {"weights": dict(weights), "passes": played.passes, "top": top}
        return True
