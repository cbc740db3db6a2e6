"""Decides how much a target is played for a smaller policy, and whether it may be played at all."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError
from simduct.envs.agents.instances import for_learning
from simduct.learn.evaluation.scoring import default_episodes, require_fit
from simduct.policy.policy import Policy
from simduct.targets.target import Target

# The steps of a round of distillation, of a validation, and of a policy's final score.
_CHEAP_STEPS, _COSTLY_STEPS = (32_000, 80_000, 300_000), (4_000, 2_000, 10_000)
_FEWEST_EPISODES = 4
_USUAL_HORIZON = 1_000  # Steps, where the environment states no limit.


class WallClockError(InputError):
    """The target may be a real machine."""


@dataclass(frozen=True)
class Effort:
    """How many steps and episodes are played, given a target's speed and its `horizon`."""

    horizon: int
    round_steps: int
    validation_episodes: int
    scored_episodes: int


def effort_for(target: Target, policy: Policy) -> Effort:
    """Return the effort. Raises unless the policy fits the target, and may be tried on it."""
    _require_simulated_time(target)  # A real machine is not even connected to.
    with closing(target.batch(1, False)) as batch:
        _require_simulated_time(target, batch)
        require_fit(policy, for_learning(batch), target)
        horizon = target.horizon(batch) or _USUAL_HORIZON
    round_steps, *steps = _CHEAP_STEPS if target.traits.cheap else _COSTLY_STEPS
    episodes = np.clip(np.array(steps) // horizon, _FEWEST_EPISODES, default_episodes(target))
    return Effort(horizon, round_steps, *episodes.tolist())


def _require_simulated_time(target: Target, envs: object = None) -> None:
    if target.follows_wall_clock(envs):
        raise WallClockError(
            f"{target.name} follows the wall clock, so it may be a real machine, and a smaller "
            "policy would send it untried actions. Name the same task on a simulated model: "
            "--target file.py:name."
        )
