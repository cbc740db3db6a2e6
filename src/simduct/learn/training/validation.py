"""Tries a policy during training, on episodes that neither training nor evaluation has."""

import dataclasses

from simduct.core.values import Array
from simduct.faults.incidents import Folder
from simduct.learn.evaluation.intervals import interval_of_mean
from simduct.learn.evaluation.scoring import Judge, Played
from simduct.learn.seeds import validation_seed
from simduct.learn.training.plan import EXPLORING, Plan
from simduct.policy.policy import Policy

_MOST_FAULTS = 0.25  # Of the episodes.
_CHEAP, _DEAR = 256, 16  # Episodes, of a cheap target and of any other.


class Validation:
    """Its environments are made when they are first needed, and then kept."""

    def __init__(self, plan: Plan, incidents: Folder) -> None:
        self._plan, self._incidents = plan, incidents
        self._judge: Judge | None = None

    def is_due(self, before: int, steps: int) -> bool:
        plan = self._plan
        if not plan.target or (plan.target.traits.peers and not plan.dataset):  # Training has them.
            return False
        return passes_mark(before, steps, plan, plan.validations)

    def require_fit(self, policy: Policy) -> None:
        """A policy that learns from a dataset may be for another task, and is untried."""
        if self._plan.target and self._plan.dataset:
            self._opened().require_exploration(*EXPLORING)
            self._opened().require_fit(policy)

    def played(self, policy: Policy) -> Played:
        """A mean leaves out what faulted, so there is none if that is too much of it."""
        score = (played := self._opened().learned(policy)).score
        if score.faults > _MOST_FAULTS * (score.faults + score.episodes):
            return Played(dataclasses.replace(score, mean_return=None), played.returns)
        return played

    def close(self) -> None:
        if self._judge:
            self._judge.close()

    def _opened(self) -> Judge:
        if not self._judge:
            target = self._plan.target
            assert target
            episodes = _CHEAP if target.traits.cheap else _DEAR
            self._judge = Judge(
                target,
                episodes,
                validation_seed(self._plan.seed),
                self._incidents,
                held_out=False,
                costs=self._plan.budgets,
            )
        return self._judge


def is_clearly_worse(returns: Array, others: Array) -> bool:
    """On the same episodes. The highest of ten noisy means is mostly the luckiest, and a policy
    that has trained longer is mostly the better; so it takes more than chance to prefer that one.
    """
    interval = interval_of_mean(returns - others)
    return interval is not None and interval[1] < 0


def passes_mark(before: float, steps: int, plan: Plan, marks: int) -> bool:
    """Whether training has passed one of so many marks, spread evenly up to its end."""
    total = plan.settings.steps
    return steps * marks // total > before * marks // total
