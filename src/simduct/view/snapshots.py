"""Snapshots of each instance after each step, from which the player and reports are drawn."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.core.signal import Signal
from simduct.core.task import by_name
from simduct.core.values import TIME
from simduct.draw.shapes import Pixels
from simduct.draw.stage import Stage
from simduct.envs.episodes import Play, PlayedEpisode, Remembers
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.faults.counting import faulted
from simduct.spaces.elements import bounds, elements
from simduct.spaces.nesting import leaves, name_of, unbatched

LARGEST_TRACED = 64  # Elements of one array.
REWARD = "reward"


@dataclass(frozen=True)
class StepSnapshot:
    """The state of one instance after a step, or at the start of its episode if `step` is 0.

    Attributes:
        terms: The step's reward, by its parts.
        ending: "terminated", "truncated", or the kind of a fault.
        frame: The image that a foreign environment rendered, if it was asked to.
    """

    step: int
    signals: Mapping[str, Any]
    terms: Mapping[str, float] = field(default_factory=dict)
    ending: str = ""
    observation: Any = None
    frame: Pixels | None = None


Feed = Iterator[Sequence[StepSnapshot]]


def foreign_stage(
    observations: spaces.Space[Any],
    actions: spaces.Space[Any],
    metadata: Mapping[str, Any],
    horizon: int | None,
) -> Stage:
    """Return the stage of a foreign environment, with a signal for each number in its spaces."""
    signals = {}
    for root, space in (("observation", observations), ("action", actions)):
        limits = bounds(root, space, LARGEST_TRACED)
        for keys, leaf in leaves(space):
            name = name_of(root, keys)
            if leaf.shape is not None and math.prod(leaf.shape) <= LARGEST_TRACED:
                for element in (name_of(name, place) for place in np.ndindex(leaf.shape)):
                    low, high = limits.get(element, (0, 0))
                    signals[element] = Signal(None, low, high) if low < high else Signal()
    return Stage(None, signals, None, horizon, metadata.get("render_fps") or 30)


def foreign_signals(observation: Any, action: Any) -> dict[str, float]:
    """Return each number in a foreign environment's observation and action, by name."""
    return elements({"observation": observation, "action": action}, LARGEST_TRACED)


def played(
    envs: VectorEnv | SupervisedEnv, policy: Play, seed: int, every: int = 1, *, live: bool = False
) -> Feed:
    """Play `policy` without end, and yield the snapshots of all instances after each step.

    A foreign environment renders a frame every `every` steps and at the end of each episode. The
    instances of a `live` task are asked for their signals.
    """
    observations, _ = envs.reset(seed=seed)
    count, infos, actions = envs.num_envs, dict[str, Any](), None
    steps, rewards = np.zeros(count, np.intp), np.zeros(count)
    terminated = ended = np.zeros(count, np.bool_)
    names = by_name("rewards", envs.task.rewards) if isinstance(envs, VectorEnv) else {}
    observation_spaces = envs.single_observation_space, envs.observation_space
    for tick in itertools.count():
        observed = unbatched(*observation_spaces, observations, count)
        frames: Sequence[Any] = [None] * count
        if isinstance(envs, VectorEnv):
            now = envs.signals() | {TIME: steps * envs.task.period}
            signals = [{name: each[k] for name, each in now.items()} for k in range(count)]
        elif live:
            unfaulted = np.flatnonzero(~np.broadcast_to(faulted(infos), count)).tolist()
            answers = envs.call_some(unfaulted, "signals", (), {})
            reported = dict(zip(unfaulted, answers, strict=True))
            signals = [reported.get(k, {}) for k in range(count)]
        else:
            batched = envs.single_action_space, envs.action_space, actions
            taken = unbatched(*batched, count) if tick else [None] * count
            signals = [
                foreign_signals(observed[k], taken[k] if steps[k] else None) for k in range(count)
            ]
            if envs.render_mode == "rgb_array" and (tick % every == 0 or ended.any()):
                frames = envs.render()
        parts = {name: infos["rewards"][name] for name in names if "rewards" in infos}
        endings = np.where(terminated, "terminated", np.where(ended, "truncated", ""))
        endings = np.where(faulted(infos), infos.get("fault", ""), endings)
        yield [
            StepSnapshot(
                int(steps[k]),
                signals[k],
                {n: float(each[k]) for n, each in (parts or {REWARD: rewards}).items() if steps[k]},
                str(endings[k]),
                observed[k],
                frames[k],
            )
            for k in range(count)
        ]
        if isinstance(policy, Remembers):
            policy.forget(steps == 0)
        observations, rewards, terminated, truncated, infos = envs.step(
            actions := policy(observations)
        )
        steps, ended = np.where(ended, 0, steps + 1), terminated | truncated


def first_episode(feed: Feed, longest: int) -> list[StepSnapshot]:
    """Return the snapshots of the first instance's first episode, up to `longest` steps."""
    snapshots = []
    for snapshot, *_ in itertools.islice(feed, longest + 1):
        snapshots.append(snapshot)
        if snapshot.ending:
            break
    return snapshots


def snapshots_of(episode: PlayedEpisode, period: float) -> list[StepSnapshot]:
    return [
        StepSnapshot(
            step,
            {name: each[step] for name, each in episode.signals.items()} | {TIME: step * period},
            {name: float(each[step - 1]) for name, each in episode.terms.items() if step},
            episode.ending if step == len(episode) else "",
        )
        for step in range(len(episode) + 1)
    ]
