"""Keeps a batch's steps until the rewards that they have earned are known."""

from typing import NamedTuple

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.learn.algorithms.ppo.rollouts import Rollout

_GRACE_STEPS = 256  # Added to the wait after which a task without any reward is refused.


class Credits(NamedTuple):
    """The delayed rewards that became known in one step, as `info["credits"]` reports them.

    Attributes:
        instances: With `ages` and `rewards`, the decisions whose wait has just ended. The action
            of this very step has the age 0.
        oldest: The age of the oldest decision that still waits, or -1.
    """

    instances: Array
    ages: Array
    rewards: Array
    oldest: int


class Backlog:
    """The steps whose delayed rewards are not yet known.

    A step is learned from once, in the rollout in which its wait for outcomes ends. If its episode
    ends first, it is never learned from, because its reward would be incomplete.
    """

    def __init__(self) -> None:
        self._kept: Rollout | None = None
        self._steps_without_reward = 0

    def take_rewarded(self, new: Rollout, credits: list[Credits]) -> Rollout:
        """Return the kept steps and the new ones, of which only the newly rewarded are valid."""
        whole = _joined(self._kept, new) if self._kept else new
        rewards, known = np.zeros(whole.valid.shape), np.zeros_like(whole.valid)
        for step, each in enumerate(credits, len(rewards) - len(credits)):
            rewards[step - each.ages, each.instances] = each.rewards
            known[step - each.ages, each.instances] = True
        self._steps_without_reward = 0 if known.any() else self._steps_without_reward + len(credits)
        if self._steps_without_reward > 2 * len(rewards) + _GRACE_STEPS:
            raise InputError(
                "No decision's wait for outcomes ends within an episode, so none has a reward to "
                "learn from. Give the task a shorter wait, most_waiting=N or a longer horizon; or "
                "learn from rewards as they arrive, with --set credit=false."
            )
        first = len(rewards) - 1 - credits[-1].oldest
        self._kept = Rollout(*(column[first:] for column in vars(whole).values()))
        return Rollout(**vars(whole) | {"rewards": rewards, "valid": whole.valid & known})


def _joined(old: Rollout, new: Rollout) -> Rollout:
    pairs = zip(vars(old).values(), vars(new).values(), strict=True)
    return Rollout(*(np.concatenate([first[: len(old.valid)], second]) for first, second in pairs))
