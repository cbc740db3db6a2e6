"""Compiles PPO's update in a second process, while the first compiles the task.

Numba holds the interpreter's lock, so a thread would not help. The processes share only the cache.
Training never waits for the second one, and compiles whatever it does not find there.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
from gymnasium import spaces

from simduct.core.preset import Preset
from simduct.learn.algorithms.ppo.agent import Agent
from simduct.learn.algorithms.ppo.learned import Learned
from simduct.learn.algorithms.ppo.rollouts import Rollout
from simduct.learn.networks.network import take_rows
from simduct.workers.cores import usable_cores


@contextmanager
def precompiling() -> Iterator[None]:
    """Start the second process if the cache lacks the update and a core is free, and end it."""
    with ExitStack() as stack:
        if usable_cores() > 1 and take_rows.is_missing_from_cache():
            with suppress(OSError):
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                )
                stack.callback(process.wait)
                stack.callback(process.kill)
        yield


def _update_once() -> None:
    """Make an update from a made-up rollout. Its routines serve networks of every size."""
    space, shape = spaces.Box(-1, 1, (2,)), (2, 2)
    observations, actions = np.zeros((3, *shape), np.float32), np.zeros((2, *shape), np.float32)
    ended, valid = np.zeros(shape, np.bool_), np.ones(shape, np.bool_)
    rollout = Rollout(observations, actions, np.zeros(shape), ended, valid)
    Agent(Learned(space, space, Preset(), 0)).update(rollout, rate=0.0, steps=0)


if __name__ == "__main__":
    _update_once()
