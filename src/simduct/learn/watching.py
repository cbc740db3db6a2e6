"""Plays a target for display: in the player, in a report or in TensorBoard."""

import functools
import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from gymnasium import spaces

from simduct.core.errors import InputError, SimductError, quietly
from simduct.draw.stage import Stage, require_view
from simduct.envs.agents.instances import Shared
from simduct.envs.episodes import Play
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.faults.incidents import Folder
from simduct.learn.players import choose_player
from simduct.policy.corrected import CorrectedPolicy
from simduct.policy.policy import Player, Policy, state_values
from simduct.targets.target import Target
from simduct.view.episode import LONGEST_EPISODE, MOST_FRAMES, animation
from simduct.view.report import first_gif
from simduct.view.snapshots import StepSnapshot, first_episode, played
from simduct.view.values import Axis, ValueMap

_USUAL = 3.0  # Deviations of what training saw, where an observation has no limit.


def open_watched(
    target: Target, count: int, incidents: Folder = True, *, drawn: bool = True
) -> tuple[VectorEnv | SupervisedEnv, Stage]:
    """Return a batch to watch and its stage. If `drawn`, a foreign environment renders itself."""
    envs = target.watched_batch(count, incidents, drawn=drawn)
    each = envs.single_observation_space, envs.single_action_space
    return envs, target.stage(*each, envs.metadata, target.horizon(envs))


def record_episode(
    target: Target, player: str, seed: int, *, drawn: bool = True
) -> tuple[Stage, list[StepSnapshot]]:
    """Play one episode for a report. If an environment cannot render, plot its signals instead."""
    require_view("A film")
    try:
        envs, stage = open_watched(target, 1, False, drawn=drawn)
        with closing(envs), quietly():
            longest = min(stage.horizon or LONGEST_EPISODE // 2, LONGEST_EPISODE)
            policy, every = choose_player(target, player, envs, seed), longest / (2 * MOST_FRAMES)
            feed = played(envs, policy, seed, math.ceil(every), live=target.has_signals)
            return stage, first_episode(feed, longest)
    except Exception:  # render() raises whatever its graphics library does.
        if target.has_signals or not drawn:
            raise
    return record_episode(target, player, seed, drawn=False)


def film(target: Target, run: Path, seed: int) -> bytes | None:
    """Return an episode of a run's policy as a GIF, or None if it cannot be played or drawn."""
    try:
        return first_gif(animation(*record_episode(target, str(run.resolve()), seed)))
    except SimductError:
        return None


def value_map(target: Target, player: Play, names: Sequence[str]) -> ValueMap:
    """Return a heat map of the policy's critic over the two observations in `names`."""
    team = player.team if isinstance(player, Shared) else None
    player = player.policy if isinstance(player, Shared) else player
    if not isinstance(policy := player.policy if isinstance(player, Player) else player, Policy):
        raise InputError("A value map needs a trained policy. Add --policy RUN.")
    if isinstance(policy, CorrectedPolicy):
        raise InputError(
            "This policy corrects a scripted controller, so its critic reads more than the "
            "observations, and it has no value map. Leave out that panel and --axes."
        )
    if "critic.0.weight" not in policy.weights:
        raise InputError("A value map needs a policy with a critic of states, as ppo and a2c give.")
    space = policy.observation_space
    if not isinstance(space, spaces.Box) or space.low.size < 2:
        raise InputError(f"A value map needs a Box of two or more observations, not {space}.")
    mean, deviation = (policy.weights[f"normaliser.{part}"] for part in ("mean", "deviation"))
    low, high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
    wide = high - low > 1000 * deviation
    low = np.where(wide, np.maximum(mean - _USUAL * deviation, low), low)
    high = np.where(wide, np.minimum(mean + _USUAL * deviation, high), high)
    axes = []
    for name, unit, middle, half, places in target.observed_numbers(space):
        a, b = low[places[-1]], high[places[-1]]
        axes.append(Axis(name, unit, (a, b), (middle + half * a, middle + half * b), places))
    own = team.seen[0] if team else np.arange(len(low))
    return ValueMap(functools.partial(state_values, policy), axes, names, own)
