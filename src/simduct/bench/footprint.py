"""Memory and start-up time. Each is measured in a new process, which nothing else has used."""

import importlib.resources
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import psutil

from simduct.bench.timing import ROUNDS, Figure, stepping_batch
from simduct.core.catalogue import PROBLEMS

_FIRST_STEP = """
import os, runpy, sys, simduct
task = runpy.run_path(sys.argv[1])["problem"] if sys.argv[1].endswith(".py") else sys.argv[1]
envs = simduct.make_vec(task, num_envs=64)
envs.reset(seed=0)
envs.step(envs.action_space.sample())
os._exit(0)
"""


def memory() -> Iterator[Figure]:
    """Measure the memory that a long run gains, and that a million instances take."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as new:
        growth = new.submit(_growth).result()
        yield Figure("Memory gained over 1e8 CartPole steps", growth, "MB", 1, at_most=True)
        one, million = new.map(_held, (1, 10**6))
        yield Figure("A million CartPoles, more than one", million - one, "MB", 300, at_most=True)


def _megabytes() -> float:
    return float(psutil.Process().memory_info().rss / 1e6)


def _growth() -> float:
    work = stepping_batch(gymnasium.make_vec("simduct/CartPole-v0", 4096, threads=1))
    work()
    before, steps = _megabytes(), 0
    while steps < 10**8:
        steps += work()
    return _megabytes() - before


def _held(count: int) -> float:
    """Return the peak memory while the caller keeps its actions and the last step's results."""
    envs = gymnasium.make_vec("simduct/CartPole-v0", count, threads=1)
    envs.reset(seed=0)
    actions, most = np.ones(count, np.int64), 0.0
    for _ in range(30):
        _kept = envs.step(actions)
        most = max(most, _megabytes())
    return most


def start() -> Iterator[Figure]:
    """Measure the time from starting Python to the end of the first step.

    Each task starts with an empty cache and then from its cache. MotorSpeed also does after edits.
    """
    first: dict[str, float] = {}
    cached: dict[str, float] = {}
    for name in PROBLEMS:
        with tempfile.TemporaryDirectory() as cache:
            for seconds in (first, cached):
                seconds[name] = _seconds(_FIRST_STEP, name, SIMDUCT_CACHE_DIR=cache)
    for work, seconds, target in (("First start", first, 10), ("Cached start", cached, 2)):
        slowest = max(seconds, key=seconds.__getitem__)
        detail = f"{slowest}; the quickest takes {min(seconds.values()):.1f} s"
        yield Figure(f"{work}, slowest task", seconds[slowest], "s", target, True, detail)
    fleet, again = first["simduct/Fleet-v0"], cached["simduct/Fleet-v0"]
    detail = f"{fleet:.1f} against {again:.1f} s"
    yield Figure("Fleet's first start, against a cached one", fleet / again, "x", 8, True, detail)
    yield _after_edits()


def _after_edits() -> Figure:
    """Return the median ratio of a start after an edit of the equations to one from the cache."""
    source = importlib.resources.files("simduct.tasks").joinpath("motor_speed.py").read_text()
    times = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "motor.py")
        for number in range(1 + ROUNDS):
            file.write_text(source.replace("current - load", f"current - 1.{number} * load"))
            times.append(
                [_seconds(_FIRST_STEP, str(file), SIMDUCT_CACHE_DIR=folder) for _ in range(2)]
            )
    edited, cached = np.array(times[1:]).T  # The first round filled the cache.
    detail = f"{np.median(edited):.2f} against {np.median(cached):.2f} s"
    ratio = float(np.median(edited / cached))
    return Figure("Start after an edit, against a cached one", ratio, "x", 2.2, True, detail)


def answer() -> Iterator[Figure]:
    """Measure how long `simduct --help` takes."""
    times = [_seconds("from simduct_command import main; main()", "--help") for _ in range(ROUNDS)]
    yield Figure("simduct --help", statistics.median(times), "s", 0.3, at_most=True)


def _seconds(script: str, argument: str, **variables: str) -> float:
    command, began = [sys.executable, "-c", script, argument], time.perf_counter()
    subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began
