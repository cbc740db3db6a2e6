"""Plays a batch of a task, and keeps every signal of each episode."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.task import by_name
from simduct.core.values import Array, Flags, Floats
from simduct.envs.vector import VectorEnv
from simduct.faults.counting import faulted, outside_region

Play = Callable[[Any], Any]


@runtime_checkable
class Remembers(Protocol):
    """A policy with a memory for each instance, which `forget` clears when an episode starts."""

    def forget(self, restarted: Flags) -> None: ...


@dataclass(frozen=True)
class PlayedEpisode:
    """One episode, without the step that faulted, if one did.

    Attributes:
        number: How many episodes its instance had before.
        signals: In the task's units: the values at the start, and after each step.
        terms: Each reward term of each step, if the batch gives details.
        outside: Which steps used the model outside its region.
        ending: "terminated", "truncated", "cut" at the limit of steps, or the kind of its fault.
    """

    instance: int
    number: int
    signals: Mapping[str, Floats]
    actions: Array
    rewards: Floats
    terms: Mapping[str, Floats]
    outside: Flags
    ending: str

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def faulted(self) -> bool:
        return self.ending not in ("terminated", "truncated", "cut")


def play_episodes(
    envs: VectorEnv,
    policy: Play,
    seed: int,
    longest: ArrayLike,
    options: Mapping[str, Any] | None = None,
) -> Iterator[PlayedEpisode]:
    """Play `policy` indefinitely, and yield each episode as it ends.

    `longest` limits their steps, for all instances or for each. `options` choose the first starts.
    """
    observations, _ = envs.reset(seed=seed, options=dict(options or {}))
    count, named = envs.num_envs, by_name("rewards", envs.task.rewards)
    began, numbers = np.zeros(count, np.intp), np.zeros(count, np.intp)
    frames, dropped = [envs.signals()], 0
    steps: list[tuple[Any, ...]] = []
    while True:
        actions = np.array(policy(observations))
        observations, rewards, terminated, truncated, infos = envs.step(actions)
        frames.append(envs.signals())
        terms = {name: infos["rewards"][name] for name in named if "rewards" in infos}
        steps.append((actions, rewards, np.broadcast_to(outside_region(infos), count), terms))
        faults = np.broadcast_to(faulted(infos), count)
        ended = terminated | truncated | (dropped + len(steps) - began >= np.asarray(longest))
        for index in np.flatnonzero(ended).tolist():
            first, last = began[index] - dropped, len(steps) - faults[index]
            ending = (
                "terminated" if terminated[index] else "truncated" if truncated[index] else "cut"
            )
            taken, earned, outside = (
                np.array([step[part][index] for step in steps[first:]])[: last - first]
                for part in range(3)
            )
            yield PlayedEpisode(
                index,
                int(numbers[index]),
                _column(frames[first : last + 1], index),
                taken,
                earned,
                _column([step[3] for step in steps[first:last]], index),
                outside,
                infos["fault"][index] if faults[index] else ending,
            )
        if ended.any():
            observations, _ = envs.reset(options={"reset_mask": ended})
            frames[-1] = envs.signals()
            began[ended], numbers[ended] = dropped + len(steps), numbers[ended] + 1
            if isinstance(policy, Remembers):
                policy.forget(ended)
            unused = began.min() - dropped
            del frames[:unused], steps[:unused]
            dropped += unused


def first_episodes(
    envs: VectorEnv,
    policy: Play,
    seed: int,
    longest: ArrayLike,
    options: Mapping[str, Any] | None = None,
) -> list[PlayedEpisode]:
    """Return the first episode of each instance, where instance `i` has the seed `seed + i`."""
    found = {}
    for episode in play_episodes(envs, policy, seed, longest, options):
        if episode.number == 0:
            found[episode.instance] = episode
        if len(found) == envs.num_envs:
            break
    return [found[index] for index in range(envs.num_envs)]


def _column(rows: Sequence[Mapping[str, Floats]], index: int) -> dict[str, Floats]:
    """Return one instance's values over time, by name."""
    return {
        name: np.array([row[name][index] for row in rows]) for name in (rows[0] if rows else ())
    }
