"""Trains through hundreds of faults, and checks that each is counted and does no harm."""

import functools
import gc
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium.vector import VectorEnv, VectorWrapper

from simduct.bench.timing import Figure
from simduct.core.errors import require_extra
from simduct.core.preset import Preset
from simduct.envs.make import supervise, to_sb3
from simduct.testing.faults import KINDS, Sabotaged

Envs = VectorEnv[Any, Any, Any]
Learner = Callable[[Envs], Iterator[list[Any]]]
"""A function that trains without end, and yields the network's weights after each update."""

FAULTS = 200
_RATE = 0.004  # The probability of a failure in each reset and step.
_ROLLOUT = 32


@dataclass(frozen=True)
class Soak:
    """The result of a soak test.

    `injected` and `counted` are faults by kind. `leaks` counts processes, threads and open files.
    """

    injected: Counter[str]
    counted: Counter[str]
    non_finite: int
    leaks: int


def soak() -> Iterator[Figure]:
    """Train through many injected faults, and check that each is counted and nothing leaks."""
    require_extra("stable_baselines3", "bench", "This benchmark")
    for name, learner in (("our PPO", our_ppo), ("Stable-Baselines3's PPO", their_ppo)):
        began = time.perf_counter()
        result = run_soak(learner, FAULTS)
        kinds = ", ".join(f"{count} {kind}" for kind, count in result.injected.most_common())
        detail = f"{kinds}; {time.perf_counter() - began:.0f} s"
        survived = result.injected.total()
        yield Figure(f"Faults survived by {name}", survived, "", FAULTS, detail=detail)
        miscounted = (result.injected - result.counted) + (result.counted - result.injected)
        for work, number in (
            ("Faults miscounted", miscounted.total()),
            ("Non-finite values in its inputs and weights", result.non_finite),
            ("Processes, threads and files left open", result.leaks),
        ):
            yield Figure(f"  {work}", number, "", 0, at_most=True)


def run_soak(learner: Learner, faults: int) -> Soak:
    """Train until so many faults have been injected.

    A faulted instance's neighbours are restored, so exactly the injected faults must be counted.
    """
    before = _resources()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "failures")
        log.touch()
        factories = [functools.partial(Sabotaged, log, _RATE)] * 16
        envs = supervise(factories, workers=2, step_timeout=1, replay=True, incidents=folder)
        with closing(_Watched(envs)) as watched:
            for weights in learner(watched):
                watched.look(*weights)
                if len(failures := log.read_text().splitlines()) >= faults:
                    break
    injected = Counter(KINDS[failure] for failure in failures)
    return Soak(injected, envs.faults, watched.non_finite, max(0, _resources() - before))


def our_ppo(envs: Envs) -> Iterator[list[Any]]:
    from simduct.learn.algorithms.ppo.learner import PPO

    ppo = PPO(envs, Preset(steps=10**9, rollout=_ROLLOUT), 0)
    for _ in ppo.learn():
        yield list(ppo.policy().weights.values())


def their_ppo(envs: Envs) -> Iterator[list[Any]]:
    from stable_baselines3 import PPO

    from simduct.policy.devices import one_thread

    with one_thread():
        ppo = PPO("MlpPolicy", to_sb3(envs), n_steps=_ROLLOUT, batch_size=256, seed=0, device="cpu")
        while True:
            ppo.learn(1, reset_num_timesteps=False)
            yield [weights.detach().numpy() for weights in ppo.policy.parameters()]


class _Watched(VectorWrapper):
    """A batch that counts the non-finite values that it returns, or that `look` is given."""

    non_finite = 0

    def look(self, *arrays: Any) -> None:
        self.non_finite += sum(int(np.sum(~np.isfinite(array))) for array in arrays)

    def reset(self, **arguments: Any) -> Any:
        observations, infos = self.env.reset(**arguments)
        self.look(observations)
        return observations, infos

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.look(*result[:2])
        return result


def _resources() -> int:
    gc.collect()
    process = psutil.Process()
    files = process.num_fds() if hasattr(process, "num_fds") else 0
    return int(len(process.children(recursive=True)) + threading.active_count() + files)
