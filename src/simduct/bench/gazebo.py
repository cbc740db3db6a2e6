"""What a hot reset of Gazebo saves, and whether it leaves anything behind."""

import functools
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from simduct.bench.isolation import measured_in_isolation
from simduct.bench.timing import Figure, hot_reset
from simduct.core.errors import SimductError
from simduct.envs.make import make
from simduct.models.robots.gazebo.process import find_python

_EPISODES = 100
_STEPS = 10

_make = functools.partial(make, "simduct/CartPoleContinuous-v0", "gazebo")


def gazebo() -> Iterator[Figure]:
    """Measure Gazebo, in a network namespace, because it looks for peers by multicast."""
    find_python(None)
    yield from measured_in_isolation(_figures)


def _replays() -> Figure:
    """Count the repeats of one episode that are identical.

    An episode with another start and other actions is played between any two of them.
    """
    paths = []
    with closing(_make()) as env:
        for episode in range(_EPISODES):
            for seed in (1 + episode, 0):
                path = [env.reset(seed=seed)[0]]
                for action in np.random.default_rng(seed).uniform(-0.5, 0.5, (_STEPS, 1)):
                    env.step(action)
                    path.append(np.array([*env.signals().values()]))
            paths.append(np.concatenate(path))
        if env.faults:
            raise SimductError(f"Gazebo faulted: {env.faults}.")
    alike = sum(np.array_equal(path, paths[0]) for path in paths)
    work = "Episodes of Gazebo in a row that replay to the last bit"
    return Figure(work, alike, "", _EPISODES, detail=f"{_STEPS} steps each, with others between")


def _figures() -> Iterator[Figure]:
    yield hot_reset("CartPoleContinuous on Gazebo", _make, 100)
    yield _replays()
