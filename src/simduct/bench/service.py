"""What serving costs on loopback, and whether a server stays right under many clients."""

import contextlib
import random
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import psutil

import simduct as sd
from simduct.bench.circuits import BUCK
from simduct.bench.timing import Figure, race, stepping_batch
from simduct.models.spice.ngspice.library import find_library
from simduct.testing.servers import serving

CARTPOLE = "simduct/CartPole-v0"

_FLAT = 20.0  # MB


def rates() -> Iterator[Figure]:
    """Compare the speed of served environments with that of local ones."""
    count = 4096
    with serving(CARTPOLE) as served, closing(sd.connect(served.url, count)) as envs:
        peer = gymnasium.make_vec("CartPole-v1", count, "sync")
        work = f"Served CartPole, {count:,} instances, against a local SyncVectorEnv"
        yield race(work, stepping_batch(envs), stepping_batch(peer), 30)
    find_library()
    with (
        serving(BUCK, "--model=spice") as served,
        closing(sd.connect(served.url, 16)) as envs,
        closing(sd.make_vec(BUCK, "spice", 16)) as local,
    ):
        work = "Served Buck on SPICE, 16 instances, against the same here"
        figure = race(work, stepping_batch(envs), stepping_batch(local), 85, turn=2)
        yield replace(figure, value=100 * figure.value, unit="%")


def clients(count: int = 32, seconds: float = 300) -> Iterator[Figure]:
    """Count wrong results while many clients' connections are cut at random.

    Each client compares every result with that of a local copy of the environment.
    """
    sd.make_vec(CARTPOLE).close()  # It is compiled once, and not in every thread.
    tally, live, done = Counter[str](), dict[int, Any](), threading.Event()
    with serving(CARTPOLE, "--linger=5") as served, ThreadPoolExecutor(count) as threads:
        server, chance = psutil.Process(served.process.pid), random.Random(0)
        playing = [threads.submit(_client, served.url, k, live, done) for k in range(count)]
        began, sizes = time.monotonic(), []
        while time.monotonic() - began < seconds and not any(each.done() for each in playing):
            time.sleep(0.02)
            tally["cuts"] += _cut(live.get(chance.randrange(count)))
            sizes.append(server.memory_info().rss / 1e6)
        done.set()
        for each in playing:
            tally += each.result()
    work = f"Wrong results of {count} clients in {seconds:g} s"
    detail = ", ".join(f"{tally[name]:,} {name}" for name in ("steps", "sessions", "cuts"))
    yield Figure(work, tally["wrong"], "", 0, True, detail)
    early, late = (np.median(each) for each in np.array_split(sizes, 5)[1::3])
    work = "The server's memory in the last fifth of that time, above the second"
    yield Figure(work, float(late - early), "MB", _FLAT, True, f"{late:.0f} MB")


def _client(url: str, number: int, live: dict[int, Any], done: threading.Event) -> Counter[str]:
    tally, chance = Counter[str](), np.random.default_rng(number)
    while not done.is_set():
        size, seed = int(chance.integers(1, 65)), int(chance.integers(2**31))
        with (
            closing(sd.connect(url, size)) as envs,
            closing(sd.make_vec(CARTPOLE, None, size)) as twin,
        ):
            live[number] = envs
            tally["sessions"] += 1
            tally["wrong"] += not np.array_equal(envs.reset(seed=seed)[0], twin.reset(seed=seed)[0])
            for actions in chance.integers(2, size=(chance.integers(1000), size)):
                pairs = zip(envs.step(actions)[:4], twin.step(actions)[:4], strict=True)
                tally["wrong"] += any(a.tobytes() != b.tobytes() for a, b in pairs)
                tally["steps"] += 1
                if done.is_set():
                    break
    return tally


def _cut(envs: Any) -> bool:
    """Cut a client's connection at any point of a request. Return whether it had one."""
    with contextlib.suppress(AttributeError, OSError):
        envs._client._connection.socket.shutdown(socket.SHUT_RDWR)
        return True
    return False
