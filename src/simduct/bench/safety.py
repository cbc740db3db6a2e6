"""How soon and how reliably the loop notices drift, and what a learner costs it."""

import sqlite3
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import simduct as sd
from simduct import live
from simduct.bench.live import market
from simduct.bench.scratch import scratch_folder, train_into
from simduct.bench.timing import Figure
from simduct.bench.training import SEEDS, listed
from simduct.core.values import Floats
from simduct.live.scenario import LiveTarget
from simduct.tasks import trading

CORRELATIONS = {"a": 0.95, "b": 0.9, "c": 0.9, "d": 0.5}  # Of each value with the one before.
STEADY = 100_000  # Events.


def wandering(seed: int, count: int) -> dict[str, Floats]:
    """Return autoregressive series with a deviation of 1, by name."""
    alike = np.array([*CORRELATIONS.values()])
    values = np.random.default_rng(seed).normal(size=(count, len(alike)))
    for row in range(1, count):
        values[row] = alike * values[row - 1] + np.sqrt(1 - alike**2) * values[row]
    return dict(zip(CORRELATIONS, values.T, strict=True))


def watched_task(seed: int, count: int, shifted_from: float = np.inf) -> live.Task:
    """Return a task on such series, of which "a" is shifted from the time `shifted_from` on."""
    columns: dict[str, Any] = wandering(seed, count) | {"time": np.arange(count)}
    columns["a"] += 2 * (columns["time"] >= shifted_from)
    return live.Task(
        streams={"values": live.Stream([*CORRELATIONS])},
        observations={name: sd.Signal("", -8, 8) for name in CORRELATIONS},
        actions={"guess": sd.Signal("", -3, 3)},
        outcomes={"miss": live.Outcome(lambda previous_guess, b: -np.abs(previous_guess - b))},
        wait=1,
        preset=sd.Preset(steps=100_000, discount=0.5),
        generate=lambda _: {"values": columns},
    )


def drift() -> Iterator[Figure]:
    """Measure the drift alarm's delay and false alarms, in a loop that watches rewards too.

    The feature that is shifted is the slowest one, which is the hardest to notice.
    """
    delays, mistakes = [], []
    for seed in SEEDS:
        with scratch_folder() as root:
            run = train_into(root / "run", LiveTarget("drift", watched_task(seed, 20_000)), seed)
            task, file = watched_task(100 + seed, STEADY + 2000, STEADY), Path(root, "ledger")
            live.run(task, None, file, policy=run)
            with closing(sqlite3.connect(file)) as ledger:
                found = ledger.execute("SELECT time FROM journal WHERE event = 'fallback'")
                times = [moment for (moment,) in found]
        mistakes.append(sum(moment < STEADY for moment in times))
        delays.append(min((t - STEADY + 1 for t in times if t >= STEADY), default=2000))
    work = "Events from a shift of two deviations in one feature to the safe policy"
    yield Figure(work, max(delays), "", 500, True, listed(delays))
    work = f"False alarms in {STEADY:,} steady, autocorrelated events"
    yield Figure(work, max(mistakes), "", 1, True, listed(mistakes))


def learner() -> Iterator[Figure]:
    """Measure how much a background learner slows the loop.

    Events come faster than it learns, so the learner never rests.
    """
    task = trading.build()
    bars = market(256, 1500)
    streaming = replace(task, generate=lambda _: bars)
    with scratch_folder() as root:
        run, ratios = train_into(root / "run", LiveTarget("learner", task), 0, steps=50_000), []
        for turn in SEEDS:
            learning = live.Learning(Path(root, f"learned{turn}"), trial=10**9)
            alone = _batch_seconds(streaming, Path(root, f"alone{turn}"), policy=run)
            both = {"policy": run, "learn": learning}
            beside = _batch_seconds(streaming, Path(root, f"both{turn}"), **both)
            ratios.append((beside / alone, alone, beside))
    ratio, alone, beside = map(statistics.median, zip(*ratios, strict=True))
    work = "A batch with a learner and its candidate, against without"
    yield Figure(work, ratio, "x", 2, True, f"{1000 * beside:.1f} ms against {1000 * alone:.1f} ms")


def _batch_seconds(task: live.Task, file: Path, **options: Any) -> float:
    """Run the loop, and return the median time of a batch in the second half of the run."""
    moments: list[float] = []

    def watch(decisions: int, _: float) -> bool:
        moments.append(time.perf_counter())
        return decisions > 350_000

    live.run(task, None, file, watch=watch, failsafe=live.Failsafe(drift=100), **options)
    return float(np.median(np.diff(moments[len(moments) // 2 :])))
