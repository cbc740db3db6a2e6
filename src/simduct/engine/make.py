"""The entry points by which `gymnasium.make` builds the catalogue's simulated tasks.

Datasets and incidents store these functions' module and names in their environment's spec, and
Minari imports them from there. They are therefore part of the stored formats, and must not move.
"""

import dataclasses
from typing import Any

from simduct.core.catalogue import PROBLEMS
from simduct.core.problem import Problem
from simduct.draw.stage import MODES
from simduct.envs.make import make, make_vec
from simduct.envs.single import Env
from simduct.envs.vector import VectorEnv


def registered_env(task: str, threads: int | None = None, **options: Any) -> Env:
    """Its horizon is left to Gymnasium's `TimeLimit`, so that `max_episode_steps` can raise it."""
    return make(_registered(task, None), **options)


registered_env.metadata = {"render_modes": list(MODES)}  # type: ignore[attr-defined]


def registered_vector(task: str, max_episode_steps: int = -1, **options: Any) -> VectorEnv:
    horizon = None if max_episode_steps == -1 else max_episode_steps
    return make_vec(_registered(task, horizon), **options)


def _registered(name: str, horizon: int | None) -> Problem:
    problem = PROBLEMS[name]
    return dataclasses.replace(problem, task=dataclasses.replace(problem.task, horizon=horizon))
