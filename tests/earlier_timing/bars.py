"""The tasks and data of the ledgers in this folder. Run by release 0.1.0, this writes those."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import simduct as sd
from simduct import live

START = 1_704_067_200
PERIODS = {"quarters": 900, "hours": 3600}
# Each ledger's streams, and whether its files have closing times.
LEDGERS = {
    "alone": (["hours"], True),
    "closing": (["quarters", "hours"], True),
    "stamped": (["quarters", "hours"], False),
}


def task(names, **timing):
    """A bar's value is the hours from the start to its close. `timing` has streams' options."""
    return live.Task(
        streams={n: live.Stream([n], one_at_a_time=True, **timing.get(n, {})) for n in names},
        features={"recent": live.Sum(names[0], 4, within=7200)},
        observations={name: sd.Signal() for name in (*names, "recent")},
        actions={"a": sd.Signal("", -1, 1)},
        outcomes={"paid": live.Outcome(1.0)},
        scripted=lambda recent: 0 * recent,
        wait=3600,
    )


def files(folder, hours, closing_times):
    """`hours` says how many each stream has."""
    for name, count in hours.items():
        period, lines = PERIODS[name], [f"open_time,{name}" + ",close_time" * closing_times]
        for end in range(START + period, START + int(3600 * count) + 1, period):
            cells = [1000 * (end - period), (end - START) / 3600, 1000 * end - 1]
            lines.append(",".join(map(str, cells[: 2 + closing_times])))
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
    return {name: folder / f"{name}.csv" for name in hours}


if __name__ == "__main__":
    for ledger, (names, closing_times) in LEDGERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            # The hours reach further, so the ledger holds some that are read and not yet used.
            data = files(Path(scratch), dict(zip(names, (2.5, 6), strict=False)), closing_times)
            live.run(task(names), data, file := Path(scratch, "ledger.db"), growing=True)
            with closing(sqlite3.connect(file)) as database:
                marks = [
                    f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
                    for name in ("application_id", "user_version")
                ]
                text = "\n".join([*marks, *database.iterdump(), ""])
            Path(__file__).with_name(f"{ledger}.sql").write_text(text)
