"""How fast two supervised workers step Gymnasium's own environments, and what waiting costs."""

import functools
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium
import psutil
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from simduct.bench.timing import Figure, race, stepping_batch
from simduct.envs.make import supervise

WORKERS = 2

_pendulum = functools.partial(gymnasium.make, "Pendulum-v1")


class Slow(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An environment that computes for some seconds in each step. Sleep would need no core."""

    def __init__(self, seconds: float = 1e-3) -> None:
        super().__init__(_pendulum())
        self._seconds = seconds

    def step(self, action: Any) -> Any:
        until = time.thread_time() + self._seconds
        result = self.env.step(action)
        while time.thread_time() < until:
            pass
        return result


def cheap_steps() -> Iterator[Figure]:
    """Compare supervised Pendulums with Gymnasium's vector environments."""
    for count in (16, 64):
        factories = [_pendulum] * count
        with closing(supervise(factories, workers=WORKERS)) as envs:
            ours = stepping_batch(envs)
            for peer, target in ((AsyncVectorEnv, 6), (SyncVectorEnv, 1)):
                with closing(peer(factories)) as others:
                    work = f"Gymnasium's Pendulum, {count} supervised, against {peer.__name__}"
                    yield race(work, ours, stepping_batch(others), target)


def slow_steps() -> Iterator[Figure]:
    """Compare supervised steps of 1 ms with `SyncVectorEnv`."""
    factories = [Slow] * 16
    with closing(supervise(factories, workers=WORKERS)) as envs:
        work = "Steps of 1 ms, 16 supervised, against SyncVectorEnv"
        yield race(work, stepping_batch(envs), stepping_batch(SyncVectorEnv(factories)), 1.7)


def idle() -> Iterator[Figure]:
    """Measure the CPU time that idle workers use."""
    seconds = 3
    with closing(supervise([_pendulum] * 16, workers=WORKERS)) as envs:
        stepping_batch(envs)()
        processes = [psutil.Process(), *psutil.Process().children()]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(seconds)
        used = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    yield Figure("Share of a core while workers wait", 100 * used / seconds, "%", 1, at_most=True)
