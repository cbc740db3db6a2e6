"""Races two contenders, and holds what a benchmark found."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

Work = Callable[[], int]
"""Does a little work, and returns the steps that it took."""

ROUNDS = 9
_TURN = 0.2  # s
_ACTION_SETS = 16


@dataclass(frozen=True)
class Figure:
    """A measurement and its target, which is a floor unless `at_most`."""

    work: str
    value: float
    unit: str
    target: float
    at_most: bool = False
    detail: str = ""

    @property
    def met(self) -> bool:
        return bool(self.value <= self.target if self.at_most else self.value >= self.target)


def race(work: str, ours: Work, peer: Work, target: float, turn: float = _TURN) -> Figure:
    """Return the median ratio of our rate to the peer's.

    The two take short turns, so that a busy moment slows both.
    """
    ours(), peer()
    rates = [(rate(ours, turn), rate(peer, turn)) for _ in range(ROUNDS)]
    own, other = (statistics.median(column) for column in zip(*rates, strict=True))
    ratio = statistics.median(a / b for a, b in rates)
    return Figure(work, ratio, "x", target, detail=f"{own:,.0f} against {other:,.0f} steps/s")


def rate(work: Work, turn: float = _TURN) -> float:
    """Repeat `work` for `turn` seconds, and return its steps per second."""
    steps, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < turn:
        steps += work()
    return steps / seconds


def stepping_batch(envs: VectorEnv[Any, Any, Any]) -> Work:
    """Return work that steps a batch with random actions, which are drawn beforehand."""
    envs.reset(seed=0)
    return stepping_with(envs.step, envs.action_space, envs.num_envs)


def stepping_with(step: Callable[[Any], object], space: gymnasium.Space[Any], count: int) -> Work:
    """Return work that calls `step` with random actions for `count` instances."""
    space.seed(0)
    sets = [space.sample() for _ in range(_ACTION_SETS)]

    def work() -> int:
        for actions in sets:
            step(actions)
        return count * len(sets)

    return work


def stepping_one(env: gymnasium.Env[Any, Any], then: Callable[[], object] | None = None) -> Work:
    """Return work that steps one environment at random, and calls `then` after each step."""
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = itertools.cycle([env.action_space.sample() for _ in range(1000)])

    def work() -> int:
        for action in itertools.islice(actions, 100):
            _, _, terminated, truncated, _ = env.step(action)
            if then:
                then()
            if terminated or truncated:
                env.reset()
        return 100

    return work
