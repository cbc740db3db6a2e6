"""Measures the returns of policies, each on the same episodes."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from simduct.core.errors import InputError, require_count
from simduct.engine.episodes import Play
from simduct.engine.faults import faulted, outside_region
from simduct.engine.incidents import Folder
from simduct.learn.coding import Array, Space
from simduct.learn.policy import Policy
from simduct.learn.scripted import ScriptedPolicy
from simduct.learn.seeds import evaluation_seed
from simduct.learn.targets import Target

MOST_EPISODES = 1_000_000
LONGEST_ENDLESS_EPISODE = 10_000  # Steps, where the environment states no limit of its own.

Envs = VectorEnv[Any, Any, Any]


@dataclass(frozen=True)
class Score:
    """How a policy did. Episodes that faulted are counted in `faults`, and in nothing else.

    Attributes:
        terminated: The share of episodes that met an end condition.
        unfinished: How many were still going when evaluation cut them off.
        outside: The share of steps that used the model outside its region.
    """

    mean_return: float | None
    std_return: float | None
    mean_length: float | None
    terminated: float | None
    episodes: int
    faults: int
    unfinished: int
    outside: float = 0.0


def default_episodes(target: Target) -> int:
    return 1000 if target.widest >= 1000 else 100


def evaluate(
    target: Target, policy: Policy | None, episodes: int, seed: int, incidents: Folder = True
) -> dict[str, Score]:
    """The scores of random actions, the scripted controller and `policy`, where those exist."""
    episodes = require_count("The number of episodes", episodes, MOST_EPISODES)
    first_seed = evaluation_seed(seed)
    with closing(target.make(min(episodes, target.widest), incidents)) as envs:
        envs.action_space.seed(first_seed)
        players: dict[str, Callable[[], Play]] = {"random": lambda: _random(envs)}
        problem = target.problem
        if problem and (controller := problem.scripted):
            players["scripted"] = lambda: ScriptedPolicy(problem.task, controller)
        if policy:
            require_fit(policy, envs, target.name)
            players["learned"] = lambda: policy
        longest = target.horizon(envs) or LONGEST_ENDLESS_EPISODE
        seeds = range(first_seed, first_seed + episodes, envs.num_envs)
        return {
            name: _score(np.hstack([_play(envs, new(), s, longest) for s in seeds])[:, :episodes])
            for name, new in players.items()
        }


def share_of_scripted(
    learned: float | None, random: float | None, scripted: float | None
) -> float | None:
    """How far a return is on the way from random play (0) to the scripted controller (1)."""
    if learned is None or random is None or scripted is None or scripted <= random:
        return None
    return (learned - random) / (scripted - random)


def _random(envs: Envs) -> Play:
    return lambda _: envs.action_space.sample()


def _play(envs: Envs, policy: Play, seed: int, longest: int) -> Array:
    """Each instance's first episode: taking the first that finish would favour short ones."""
    observations, _ = envs.reset(seed=seed)
    returns, lengths, ends, faults, running, outside = outcome = np.zeros((6, envs.num_envs))
    running[:] = 1
    for _ in range(longest):
        observations, rewards, terminated, truncated, infos = envs.step(policy(observations))
        returns += np.where(running, rewards, 0.0)
        lengths += running
        ends += running * terminated
        faults += running * faulted(infos)
        outside += running * outside_region(infos)
        running *= ~(terminated | truncated)
        if not running.any():
            break
    return outcome


def _score(outcome: Array) -> Score:
    returns, lengths, ends, _, unfinished, outside = outcome[:, outcome[3] == 0]
    faults = outcome.shape[1] - len(returns)
    if not len(returns):
        return Score(None, None, None, None, 0, faults, 0)
    mean, length, ended = (float(each.mean()) for each in (returns, lengths, ends))
    deviation, cut = float(returns.std()), int(unfinished.sum())
    return Score(
        mean, deviation, length, ended, len(returns), faults, cut, float(outside.mean() / length)
    )


def require_fit(policy: Policy, envs: Envs, name: str) -> None:
    for kind in ("observation", "action"):
        own, other = getattr(policy, f"{kind}_space"), getattr(envs, f"single_{kind}_space")
        if not _alike(own, other):
            raise InputError(
                f"The policy's {kind} space is {own}, but that of {name} is {other}. "
                "Use it on the task that it was trained on."
            )


def _alike(own: Space, other: Space) -> bool:
    both_boxes = isinstance(own, spaces.Box) and isinstance(other, spaces.Box)
    return own.shape == other.shape if both_boxes else own == other
