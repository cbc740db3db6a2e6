"""Scores a policy during training, on episodes that neither training nor evaluation uses."""

import dataclasses

from simduct.core.values import Array
from simduct.faults.incidents import Folder
from simduct.learn.evaluation.intervals import is_clearly_worse
from simduct.learn.evaluation.scoring import Evaluator, ScoredEpisodes
from simduct.learn.seeds import validation_seed
from simduct.learn.training.plan import EXPLORING, RunPlan
from simduct.policy.policy import Policy

_MOST_FAULTS = 0.25  # The share of faulted episodes above which a validation has no mean.
_CHEAP_EPISODES, _COSTLY_EPISODES = 256, 16


@dataclasses.dataclass(frozen=True)
class Baseline:
    """The validation of a scripted controller alone, which a correction of it must beat.

    Attributes:
        mean_return: None if too many of its episodes faulted.
    """

    mean_return: float | None
    returns: Array
    faults: int

    @classmethod
    def of(cls, played: ScoredEpisodes) -> "Baseline":
        return cls(played.score.mean_return, played.returns, played.score.faults)

    def is_beaten_by(self, played: ScoredEpisodes) -> bool:
        """Return whether a policy is better by more than chance, and faults no more often.

        One that leads only by luck on these episodes would be worse than the controller on others.
        """
        score = played.score
        if score.mean_return is None or score.faults > self.faults:
            return False
        return self.mean_return is None or (
            score.mean_return > self.mean_return and is_clearly_worse(self.returns, played.returns)
        )


class Validation:
    """Validates a run's policies. It opens its environments when first needed, and keeps them."""

    def __init__(self, plan: RunPlan, incidents: Folder) -> None:
        self._plan, self._incidents = plan, incidents
        self._evaluator: Evaluator | None = None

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

    def played(self, policy: Policy) -> ScoredEpisodes:
        """Score a policy. The mean is None if too many episodes faulted to trust the rest."""
        score = (played := self._opened().learned(policy)).score
        if score.faults > _MOST_FAULTS * (score.faults + score.episodes):
            return ScoredEpisodes(dataclasses.replace(score, mean_return=None), played.returns)
        return played

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()

    def _opened(self) -> Evaluator:
        if not self._evaluator:
            target = self._plan.target
            assert target
            episodes = _CHEAP_EPISODES if target.traits.cheap else _COSTLY_EPISODES
            seed, costs = validation_seed(self._plan.seed), self._plan.budgets
            self._evaluator = Evaluator(
                target, episodes, seed, self._incidents, held_out=False, costs=costs
            )
        return self._evaluator


def passes_mark(before: float, steps: int, plan: RunPlan, marks: int) -> bool:
    """Return whether the steps since `before` passed one of `marks` evenly spaced points."""
    total = plan.settings.steps
    return steps * marks // total > before * marks // total
