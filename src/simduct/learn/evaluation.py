"""Measures the returns of policies, each on the same episodes."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from simduct.core.errors import InputError, require_count
from simduct.core.task import by_name
from simduct.engine.episodes import Play
from simduct.engine.faults import faulted, outside_region
from simduct.engine.incidents import Folder
from simduct.engine.team import EachAgent, for_learning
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
        ends: For a task, the share of episodes that met each of its end conditions.
    """

    mean_return: float | None
    std_return: float | None
    mean_length: float | None
    terminated: float | None
    episodes: int
    faults: int
    unfinished: int
    outside: float = 0.0
    ends: dict[str, float] = field(default_factory=dict)


def default_episodes(target: Target) -> int:
    return 1000 if target.widest >= 1000 else 100


def evaluate(
    target: Target, policy: Policy | None, episodes: int, seed: int, incidents: Folder = True
) -> dict[str, Score]:
    """The scores of random actions, the scripted controller and `policy`, where those exist.

    In a task with agents, each of them counts as an episode.
    """
    episodes = require_count("The number of episodes", episodes, MOST_EPISODES)
    first_seed = evaluation_seed(seed)
    problem = target.problem
    ends = list(by_name("ends", problem.task.ends)) if problem else []
    agents = max(len(problem.task.names), 1) if problem else 1
    count = min(math.ceil(episodes / agents), target.widest)
    worlds = (
        target.make_task(count, incidents, details=True) if ends else target.make(count, incidents)
    )
    with closing(envs := for_learning(worlds)):
        envs.action_space.seed(first_seed)
        players: dict[str, Callable[[], Play]] = {"random": lambda: _random(envs)}
        if problem and (controller := problem.scripted):
            players["scripted"] = lambda: _scripted(envs, ScriptedPolicy(problem.task, controller))
        if policy:
            require_fit(policy, envs, target.name)
            players["learned"] = lambda: policy
        longest = target.horizon(worlds) or LONGEST_ENDLESS_EPISODE
        seeds = [first_seed + k * count for k in range(math.ceil(episodes / envs.num_envs))]
        played = {
            name: np.hstack([_play(envs, new(), each, longest, ends) for each in seeds])
            for name, new in players.items()
        }
    return {name: _score(outcome[:, :episodes], ends) for name, outcome in played.items()}


def share_of_scripted(
    learned: float | None, random: float | None, scripted: float | None
) -> float | None:
    """How far a return is on the way from random play (0) to the scripted controller (1)."""
    if learned is None or random is None or scripted is None or scripted <= random:
        return None
    return (learned - random) / (scripted - random)


def _random(envs: Envs) -> Play:
    return lambda _: envs.action_space.sample()


def _scripted(envs: Envs, policy: Play) -> Play:
    return envs.team.for_agents(policy) if isinstance(envs, EachAgent) else policy


def _play(envs: Envs, policy: Play, seed: int, longest: int, names: list[str]) -> Array:
    """Each instance's first episode: taking the first that finish would favour short ones."""
    observations, _ = envs.reset(seed=seed)
    outcome = np.zeros((6 + len(names), envs.num_envs))
    returns, lengths, ends, faults, running, outside, *met = outcome
    running[:] = 1
    for _ in range(longest):
        observations, rewards, terminated, truncated, infos = envs.step(policy(observations))
        returns += np.where(running, rewards, 0.0)
        lengths += running
        ends += running * terminated
        for row, name in zip(met, names, strict=True) if "ends" in infos else ():
            row += running * infos["ends"][name]
        faults += running * faulted(infos)
        outside += running * outside_region(infos)
        running *= ~(terminated | truncated)
        if not running.any():
            break
    return outcome


def _score(outcome: Array, names: list[str]) -> Score:
    returns, lengths, ends, _, unfinished, outside, *met = outcome[:, outcome[3] == 0]
    faults = outcome.shape[1] - len(returns)
    if not len(returns):
        return Score(None, None, None, None, 0, faults, 0)
    mean, length, ended = (float(each.mean()) for each in (returns, lengths, ends))
    deviation, cut = float(returns.std()), int(unfinished.sum())
    shares = {name: float(row.mean()) for name, row in zip(names, met, strict=True)}
    strayed = float(outside.mean() / length)
    return Score(mean, deviation, length, ended, len(returns), faults, cut, strayed, shares)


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
