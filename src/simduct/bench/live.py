"""How fast a replay and the durable loop run, and how the loop bears many waiting decisions."""

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium.vector import SyncVectorEnv

from simduct import live
from simduct.bench.isolation import in_new_process
from simduct.bench.timing import Figure, race, ratio_of, stepping_batch
from simduct.core.errors import require_extra
from simduct.live.ledger.store import written_columns
from simduct.live.sources.intake.merging import BATCH
from simduct.tasks import recommend, trading

_WINDOW = 16
_ROUNDS = 3
_KEYS = 100_000


def replay() -> Iterator[Figure]:
    """Compare Trading's replay with gym-anytrading."""
    require_extra("gym_anytrading", "bench", "This benchmark")
    from gym_anytrading.datasets import STOCKS_GOOGL as BARS
    from gym_anytrading.envs import StocksEnv

    ours = live.make_vec(trading.build(_WINDOW), None, 8192)
    peer = SyncVectorEnv([lambda: StocksEnv(BARS, _WINDOW, (_WINDOW, len(BARS)))] * 64)
    work = "Trading's replay, 8,192 instances, against a SyncVectorEnv of gym-anytrading"
    yield race(work, stepping_batch(ours), stepping_batch(peer), 50)


def ledger() -> Iterator[Figure]:
    """Measure how fast the live loop decides and commits to its ledger."""
    tasks = {
        "Recommend, 1,000 users": recommend.build(1000, 100),
        "Trading, 1,000 symbols": replace(trading.build(), generate=lambda _: market(1000, 120)),
        "Trading, one symbol": replace(trading.build(), generate=lambda _: market(1, 4000)),
    }
    for name, task in tasks.items():
        rates = [_both_rates(task) for _ in range(_ROUNDS)]
        work = f"The loop on {name}, against bare inserts of its rows"
        yield ratio_of(work, rates, 0.25, "decisions/s")


def pending() -> Iterator[Figure]:
    """Measure the memory that waiting decisions take. Each size runs in a process of its own."""
    few, many = (in_new_process(_waiting, days) for days in (1, 10))
    work = f"Memory, with {many['waiting']:,} decisions waiting over {_KEYS:,} keys"
    yield Figure(work, many["megabytes"], "MB", 1000, True)
    work, detail = "Ten times the events", f"{many['seconds']:.1f} s against {few['seconds']:.1f} s"
    yield Figure(work, many["seconds"] / few["seconds"], "x", 12, True, detail)


def market(symbols: int, bars: int, pattern: float = 0.0, first_seed: int = 0) -> dict[str, Any]:
    """Return generated bars of several symbols, as the columns of the stream "bars"."""
    own = [trading.generate(first_seed + k, bars, pattern)["bars"] for k in range(symbols)]
    columns = {n: np.array([each[n] for each in own]).T.ravel() for n in ("time", "open", "close")}
    return {"bars": columns | {"symbol": [str(number) for number in range(symbols)] * bars}}


def _timed(task: live.Task, file: Path) -> dict[str, Any]:
    """Run the loop. Return its totals, its time from the first batch on, and its peak memory."""
    began, most = [], [0]

    def watch(*_: object) -> None:
        began.append(time.perf_counter())
        most.append(psutil.Process().memory_info().rss)

    totals = live.run(task, None, file, watch=watch)
    return totals | {"seconds": began[-1] - began[0], "megabytes": max(most) / 1e6}


def _both_rates(task: live.Task) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        totals = _timed(task, file := Path(folder, "ledger"))
        bare = _inserting(file, Path(folder, "bare"), totals["decisions"])
    return totals["decisions"] / totals["seconds"], totals["decisions"] / bare


def _inserting(source: Path, file: Path, decisions: int) -> float:
    """Return the seconds to write a ledger's rows from memory, in as many durable commits.

    The keys' state is written once, where the loop rewrites it in every commit.
    """
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(file)) as new:
        names = "decisions", "outcomes", "credits", "settled", "keys"
        columns = {name: ", ".join(written_columns(old, name)) for name in names}
        tables = {n: old.execute(f"SELECT {columns[n]} FROM {n}").fetchall() for n in names}
        schema = resources.files(live).joinpath("ledger/schema.sql").read_text()
        new.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {schema}")
        commits, began = -(-decisions // BATCH), time.perf_counter()
        for part in range(commits):
            with new:
                for name, rows in tables.items():
                    own = rows[len(rows) * part // commits : len(rows) * (part + 1) // commits]
                    marks = ", ".join("?" * len(rows[0]))
                    new.executemany(f"INSERT INTO {name} ({columns[name]}) VALUES ({marks})", own)
        return time.perf_counter() - began


def _waiting(days: int) -> dict[str, Any]:
    """Time a loop in which the decisions of so many days are all still waiting."""
    with tempfile.TemporaryDirectory() as root:
        live.run(recommend.build(2, 2), None, Path(root, "warm"))  # This loads the compiled scans.
        # Recommend's own outcomes begin only after some days, so longer runs would do more.
        each = {"visit": live.Outcome(1)}
        waiting = replace(recommend.build(_KEYS, days), wait=30 * recommend.DAY, outcomes=each)
        return _timed(waiting, Path(root, "ledger"))
