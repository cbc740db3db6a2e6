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
"""Each mishap, and the kind of fault that it must be reported as."""


def suffer(mishap: str, result: tuple[Any, ...]) -> tuple[Any, ...]:
    """Spoil the result of a reset or a step, or do not return at all."""
    if mishap == "segfault":
        if sys.platform == "win32":  # There ctypes would turn the fault into an exception.
            os.abort()
        ctypes.memset(0, 0, 1)
    elif mishap == "kill":
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    elif mishap == "exit":
        sys.exit(3)
    elif mishap == "hang":
        time.sleep(3600)
    elif mishap == "exception":
        raise RuntimeError("The solver gave up.")
    elif mishap == "infinite reward" and len(result) > 2:
        return result[0], np.inf, *result[2:]
    return result[0] * np.nan, *result[1:]


class Sabotaged(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gymnasium's Pendulum with mishaps drawn from `np_random`. Each is first added to `ledger`."""

    def __init__(self, ledger: Path, rate: float) -> None:
        super().__init__(gymnasium.make("Pendulum-v1", max_episode_steps=50))
        self._ledger, self._rate = ledger, rate

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._risk(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._risk(self.env.step(action))

    def _risk(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.np_random.random() >= self._rate:
            return result
        mishap = str(self.np_random.choice(list(KINDS)))
        with self._ledger.open("a") as ledger:
            print(mishap, file=ledger)
        return suffer(mishap, result)
