"""An environment that fails in every way that a simulator can."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

KINDS = {
    "segfault": "crash",
    "kill": "crash",
    "exit": "crash",
    "hang": "timeout",
    "exception": "error",
    "nan observation": "diverged",
    "infinite reward": "diverged",
}
"""Each failure, and the kind of fault that it must be reported as."""


def suffer(failure: str, result: tuple[Any, ...]) -> tuple[Any, ...]:
    """Spoil the result of a reset or a step, or do not return at all."""
    if failure == "segfault":
        if sys.platform == "win32":  # There ctypes would turn the fault into an exception.
            os.abort()
        ctypes.memset(0, 0, 1)
    elif failure == "kill":
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    elif failure == "exit":
        sys.exit(3)
    elif failure == "hang":
        time.sleep(3600)
    elif failure == "exception":
        raise RuntimeError("The solver gave up.")
    elif failure == "infinite reward" and len(result) > 2:
        return result[0], np.inf, *result[2:]
    return result[0] * np.nan, *result[1:]


class Sabotaged(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gymnasium's Pendulum, which fails at random, and first writes each failure to `log`."""

    def __init__(self, log: Path, rate: float) -> None:
        super().__init__(gymnasium.make("Pendulum-v1", max_episode_steps=50))
        self._log, self._rate = log, rate

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._fail_by_chance(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._fail_by_chance(self.env.step(action))

    def _fail_by_chance(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.np_random.random() >= self._rate:
            return result
        failure = str(self.np_random.choice(list(KINDS)))
        with self._log.open("a") as log:
            print(failure, file=log)
        return suffer(failure, result)
