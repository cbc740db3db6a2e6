"""Scores a policy during training, on episodes that neither training nor evaluation uses."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from simduct.core.errors import InputError, log
from simduct.core.values import Array
from simduct.faults.incidents import Folder
from simduct.learn.evaluation.scoring import Evaluator, Score
from simduct.learn.requirements.judge import Judge, Verdict
from simduct.learn.requirements.ranges import Point
from simduct.learn.seeds import validation_seed
from simduct.learn.training.plan import EXPLORING, RunPlan
from simduct.policy.policy import Policy
from simduct.targets.simulated import SimulatedTarget

_MOST_FAULTS = 0.25  # The share of faulted episodes above which a validation has no mean.
_CHEAP_EPISODES, _COSTLY_EPISODES = 256, 16
_CHEAP_CONFIRMATION, _COSTLY_CONFIRMATION = 4000, 48  # Episodes.


class Validated(NamedTuple):
    """A policy's score, its episodes' returns, and its verdict if there are requirements."""

    score: Score
    returns: Array
    verdict: Verdict | None = None

    @property
    def passes(self) -> bool:
        """Whether there are requirements, and it meets them all."""
        return self.verdict is not None and not self.verdict.failed

    @property
    def failed_limits(self) -> int:
        return self.verdict.failed if self.verdict else 0

    @property
    def failing_points(self) -> list[Point]:
        return self.verdict.points if self.verdict else []


class Validation:
    """Validates a run's policies. It opens its environments when first needed, and keeps them.

    Attributes:
        points: Where an earlier policy has failed. Requirements are tried there too.
    """

    def __init__(self, plan: RunPlan, incidents: Folder, points: Sequence[Point] = ()) -> None:
        self._plan, self._incidents, self.points = plan, incidents, points
        self._evaluator: Evaluator | None = None
        self._judge: Judge | None = None
        target = plan.target
        self._has_requirements = (
            isinstance(target, SimulatedTarget)
            and bool(target.problem.requirements)
            and not (target.traits.peers or target.traits.wall_clock)
        )

    def is_due(self, before: int, steps: int) -> bool:
        plan = self._plan
        if not plan.target or (plan.target.traits.peers and not plan.dataset):  # Peers are busy.
            return False
        return passes_mark(before, steps, plan, plan.validations)

    def require_fit(self, policy: Policy) -> None:
        """Raise if a policy that learns from a dataset does not fit the plan's target."""
        if self._plan.target and self._plan.dataset:
            self._opened().require_exploration(*EXPLORING)
            self._opened().require_fit(policy)

    def played(self, policy: Policy) -> Validated:
        """Score a policy. The mean is None if too many episodes faulted to trust the rest."""
        played = _scored(self._opened(), policy)
        if played.score.mean_return is None:
            return played
        return played._replace(verdict=self._verdict(policy))

    @contextmanager
    def on_further_episodes(self) -> Iterator[Callable[[Policy], Validated]]:
        """Yield a function that scores a policy on more episodes, which no choice has rested on."""
        target = self._plan.target
        assert target
        episodes = _CHEAP_CONFIRMATION if target.traits.cheap else _COSTLY_CONFIRMATION
        seed = validation_seed(self._plan.seed) + _CHEAP_EPISODES
        with closing(Evaluator(target, episodes, seed, self._incidents)) as evaluator:
            yield functools.partial(_scored, evaluator)

    def close(self) -> None:
        for each in (self._evaluator, self._judge):
            if each:
                each.close()

    def _verdict(self, policy: Policy) -> Verdict | None:
        if not self._has_requirements:
            return None
        target = self._plan.target
        assert isinstance(target, SimulatedTarget)
        try:
            self._judge = self._judge or Judge(
                target, self._plan.seed, self.points, incidents=self._incidents
            )
            return self._judge.learned(policy)
        except InputError as error:  # A surrogate, for one, may lack a signal that a case names.
            log.warning("simduct: training cannot test the requirements on this model. %s", error)
            self._has_requirements = False
            return None

    def _opened(self) -> Evaluator:
        if not self._evaluator:
            target = self._plan.target
            assert target
            episodes = _CHEAP_EPISODES if target.traits.cheap else _COSTLY_EPISODES
            seed, costs = validation_seed(self._plan.seed), self._plan.budgets
            self._evaluator = Evaluator(
                *(target, episodes, seed, self._incidents),
                held_out=False,
                costs=costs,
                chatter=target.has_signals,
            )
        return self._evaluator


def _scored(evaluator: Evaluator, policy: Policy) -> Validated:
    score = (played := evaluator.learned(policy)).score
    if score.faults > _MOST_FAULTS * (score.faults + score.episodes):
        score = dataclasses.replace(score, mean_return=None)
    return Validated(score, played.returns)


def passes_mark(before: float, steps: int, plan: RunPlan, marks: int) -> bool:
    """Return whether the steps since `before` passed one of `marks` evenly spaced points."""
    total = plan.settings.steps
    return steps * marks // total > before * marks // total
