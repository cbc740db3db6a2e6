"""How fast environments step: NumPy in and out, fresh arrays, resets included."""

import ctypes
import dataclasses
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

from simduct.bench.timing import Figure, Work, race, stepping_batch, stepping_one, stepping_with
from simduct.core.errors import MissingExtraError, require_extra
from simduct.draw.stage import require_view
from simduct.envs.make import make

BATCH = 4096


def _ours(name: str, count: int, threads: int = 1) -> Work:
    return stepping_batch(gymnasium.make_vec(f"simduct/{name}-v0", count, threads=threads))


def cartpole() -> Iterator[Figure]:
    """Compare CartPole's steps with Gymnasium's, in batches and alone."""
    for count, target in ((BATCH, 5.5), (64, 10)):
        peer = stepping_batch(gymnasium.make_vec("CartPole-v1", count, "vector_entry_point"))
        work = f"CartPole, {count} instances, against Gymnasium's NumPy batch"
        yield race(work, _ours("CartPole", count), peer, target)
    ours, peer = (stepping_one(gymnasium.make(n)) for n in ("simduct/CartPole-v0", "CartPole-v1"))
    yield race("CartPole, one instance, against gymnasium.make", ours, peer, 2)


def hand_written_c() -> Iterator[Figure]:
    """Compare CartPole's steps with the same task written in C."""
    if not (compiler := shutil.which("cc")):
        raise MissingExtraError("This benchmark needs a C compiler, as cc.")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "cartpole.so")
        flags = ["-O3", "-march=native", "-shared", "-fPIC", "-o", str(library)]
        with resources.as_file(resources.files(__package__) / "cartpole.c") as source:
            subprocess.run([compiler, *flags, source, "-lm"], check=True)
        step_all = ctypes.CDLL(str(library)).step
    step_all.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 6]
    carts = np.zeros((BATCH, 6), np.float32)

    def step(actions: Any) -> object:
        flags = np.empty(BATCH, np.bool_), np.empty(BATCH, np.bool_)
        results = np.empty((BATCH, 4), np.float32), np.empty(BATCH, np.float32), *flags
        step_all(BATCH, *(array.ctypes.data for array in (carts, actions, *results)))
        return results

    peer = stepping_with(step, batch_space(gymnasium.spaces.Discrete(2), BATCH), BATCH)
    work = f"CartPole, {BATCH} instances, against plain C in float32"
    yield race(work, _ours("CartPole", BATCH), peer, 1)


def pendulum() -> Iterator[Figure]:
    """Compare Pendulum's steps with those of its peers."""
    require_extra("envpool", "bench", "This benchmark")
    import envpool

    with warnings.catch_warnings(action="ignore"):  # Gymnasium objects to its spaces.
        pool = envpool.make_gymnasium("Pendulum-v1", num_envs=BATCH, num_threads=1, seed=0)
        pool.reset()
        peer = stepping_with(pool.step, batch_space(pool.action_space, BATCH), BATCH)
    yield race(f"Pendulum, {BATCH} instances, against EnvPool", _ours("Pendulum", BATCH), peer, 50)


def pmsm() -> Iterator[Figure]:
    """Compare PmsmCurrent's steps with gym-electric-motor's."""
    require_extra("gym_electric_motor", "bench", "This benchmark")
    import gym_electric_motor

    with warnings.catch_warnings(action="ignore"):  # Gymnasium's checker objects to its spaces.
        peer = stepping_one(gym_electric_motor.make("Cont-CC-PMSM-v0", visualization=()))
        work = f"PmsmCurrent, {BATCH} instances, against gym-electric-motor"
        figure = race(work, _ours("PmsmCurrent", BATCH), peer, 1000)
    yield figure


def threads() -> Iterator[Figure]:
    """Compare two threads with one, on large batches."""
    for name in ("CartPole", "Pendulum"):
        two, one = (_ours(name, 65_536, count) for count in (2, 1))
        yield race(f"{name}, 65,536 instances, two threads against one", two, one, 1.5)


def frames() -> Iterator[Figure]:
    """Compare the speed of rendering with Gymnasium's."""
    require_view("This benchmark")
    from simduct.tasks import cartpole

    def filming(env: gymnasium.Env[Any, Any]) -> Work:
        return stepping_one(env, env.render)

    scene = dataclasses.replace(cartpole.scene, size=(600, 400))
    task = dataclasses.replace(cartpole.task, scene=scene)
    ours = filming(make(task, cartpole.equations, render_mode="rgb_array"))
    peer = filming(gymnasium.make("CartPole-v1", render_mode="rgb_array"))
    yield race("CartPole, a step and its frame of 600 by 400, against Gymnasium", ours, peer, 3)
