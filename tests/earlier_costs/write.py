"""The tasks and events of the ledgers in this folder, which release 0.1.0 wrote.

Run in that release, this script writes them again as SQL, from the first `WRITTEN` events.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import simduct as sd
from simduct import live

WRITTEN, FORGET = 40, 15

_random = np.random.default_rng(0)
EVENTS = [
    (time, f"u{_random.integers(12)}", int(_random.integers(1, 9)), int(_random.integers(4)))
    for time in range(60)
]
"""Each has its time, its user, a price, and the offer that is made."""


def task(**parts):
    return live.Task(
        streams={"orders": live.Stream(["price", "wanted"], key="user")},
        features={"usual": live.Mean("price", 3)},
        observations={"wanted": sd.Signal("", 0, 4)},
        actions={"offer": sd.Signal("", levels=[0, 1, 2, 3])},
        scripted=lambda wanted: wanted,
        wait=20,
        **parts,
    )


def events(file, count):
    rows = (",".join(map(str, row)) for row in EVENTS[:count])
    file.write_text("time,user,price,wanted\n" + "".join(f"{row}\n" for row in rows))
    return file


if __name__ == "__main__":
    cost = live.Outcome(lambda offer: -offer, when=lambda offer: offer > 0)
    tasks = {
        "cost": task(outcomes={"cost": cost}),
        "forgetting": task(outcomes={"cost": cost}, forget=FORGET),
        "priced": task(outcomes={"cost": live.Outcome(lambda offer, usual: -offer * usual)}),
    }
    for name, each in tasks.items():
        with tempfile.TemporaryDirectory() as folder:
            live.run(each, events(Path(folder, "orders.csv"), WRITTEN), f"{folder}/ledger.db")
            with closing(sqlite3.connect(f"{folder}/ledger.db")) as ledger:
                Path(__file__).with_name(f"{name}.sql").write_text("\n".join(ledger.iterdump()))
