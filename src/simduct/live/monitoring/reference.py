"""Measures what was usual in a policy's training period, so that the loop can detect drift."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simduct.core.values import Array, Floats
from simduct.envs.steps import CREDITS
from simduct.live.monitoring.drift import MEMORY, usual
from simduct.live.policies.sampling import sample
from simduct.live.replay.periods import Period
from simduct.live.replay.vector import ReplayVectorEnv, rows_of
from simduct.policy.policy import Policy

OBSERVATIONS, REWARDS, SAMPLED_REWARDS = "observations", "rewards", "sampled_rewards"
LONGEST_GAP = "longest_gap"  # s, between events to decide on.
RISING = "rising"  # Set if the policy has learned since, so that its rewards may be higher.

_FEWEST = 5 * MEMORY  # Events. Fewer do not show how far a running mean strays.
_MOST_NUMBERS = 10**7
_INSTANCES, _MOST_STEPS = 128, 1024


def reference_of(period: Period, policy: Policy) -> dict[str, Any]:
    """Return, as JSON, the training period's longest gap and its `drift.usual` statistics."""
    history, logic = period.history, period.history.logic
    observer, times = logic.observer, history.times
    rows = np.flatnonzero((times < period.split) & (history.before >= logic.task.warmup))
    rows = rows[np.argsort(times[rows], kind="stable")][-_MOST_NUMBERS // observer.width :]
    replay = ReplayVectorEnv(period, _INSTANCES, credited=True)
    log_std = logic.task.preset.log_std
    newest = history.seen[history.first_seen[rows] + observer.depth - 1]
    values = {
        OBSERVATIONS: newest[:, observer.event_columns],
        REWARDS: _rewards(replay, times, lambda seen, _: policy(seen)),
        SAMPLED_REWARDS: _rewards(
            replay, times, lambda seen, ids: sample(policy, log_std, seen, 0, ids).actions
        ),
    }
    gap = float(np.diff(times[rows]).max(initial=0)) if len(rows) >= _FEWEST else 0
    return {LONGEST_GAP: gap} | {
        name: usual(each) for name, each in values.items() if len(each) >= _FEWEST and each.size
    }


def _rewards(
    replay: ReplayVectorEnv, times: Floats, play: Callable[[Array, Array], Array]
) -> Floats:
    """Return the credited rewards of a replay as a column in time order, each event once."""
    (seen, _), places, settled = replay.reset(seed=0), [], []
    for step in range(min(replay.task.horizon, _MOST_STEPS)):
        places.append(rows_of(replay))
        seen, *_, infos = replay.step(play(seen, step * len(seen) + np.arange(len(seen))))
        credits = infos[CREDITS]
        settled.append((credits.instances, step - credits.ages, credits.rewards))
    instances, steps, rewards = map(np.concatenate, zip(*settled, strict=True))
    rows = np.array(places)[steps, instances]
    order = np.argsort(instances, kind="stable")  # So that an episode's rewards stay together.
    rows, firsts = np.unique(rows[order], return_index=True)
    return np.asarray(rewards[order][firsts][np.argsort(times[rows], kind="stable"), None])
