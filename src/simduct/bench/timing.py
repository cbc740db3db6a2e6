"""Times simduct against a peer, and defines the `Figure` that a benchmark yields."""

import gc
import itertools
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import closing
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
    return ratio_of(work, [(rate(ours, turn), rate(peer, turn)) for _ in range(ROUNDS)], target)


def ratio_of(
    work: str, rates: Sequence[tuple[float, float]], target: float, unit: str = "steps/s"
) -> Figure:
    """Return the median ratio within pairs of our rate and the peer's."""
    own, other = (statistics.median(column) for column in zip(*rates, strict=True))
    ratio = statistics.median(a / b for a, b in rates)
    return Figure(work, ratio, "x", target, detail=f"{own:,.0f} against {other:,.0f} {unit}")


def hot_reset(name: str, make_env: Callable[[], Any], target: float = 20) -> Figure:
    """Compare a later reset with the first, which starts a worker and its simulator.

    Compiling the task is not timed.
    """
    cold, hot = [], []
    for _ in range(3):
        with closing(make_env()) as env:
            cold.append(seconds_of(env.reset))
            hot += [seconds_of(env.reset) for _ in range(20)]
    slow, quick = statistics.median(cold), statistics.median(hot)
    work = f"A hot reset of {name}, against a cold start"
    detail = f"{1e3 * quick:.2f} ms against {1e3 * slow:.0f} ms"
    return Figure(work, slow / quick, "x", target, detail=detail)


def seconds_of(call: Callable[[], object], count: int = 1) -> float:
    """Return the mean time of `count` calls, with the garbage collector running as usual."""
    return timeit.timeit(call, gc.enable, number=count) / count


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
