"""Writes the ledgers in this folder. Run it with release 0.1.0 on the path, and with no other."""

import dataclasses
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import simduct as sd
from simduct import live

FILES = {
    "suffixes": ["time,x\n1,1\n2,2.5K\nbad\n3,3\n4,4M\n"],
    "newest_first": ["time,x\n5,5\n4,4K\n3,3\n2,2\n1,1\n"],
    "unfinished": ["time,x\n1,1\n2,", "time,x\n1,1\n2,2\n3,3K\n4,4\n5,5K"],
    "half_number": ["time,x\n1,1\n2,4"],
    "tied_marks": ['time,x\n1,1.5\n2,"2,5"\n3,"1,234"\n'],
    "quality": ["time,x,Quality\n1,1,Good\n2,2,Bad\n"],
    "row_of_units": ["time,x\ns,MW\n1,1\n2,2\n"],
    "inner_unit": ["time,x(MW)\n1,1\n2,2\n"],
    "capitals": ["TIME,X [MW]\n1,1\n2,2\n"],
    "comments": ["time,x\ns,-\n1,1\n% a note\n2,2"],
}
"""What each ledger's file held, in each of the runs that wrote it."""

TASK = live.Task(
    streams={"events": live.Stream(["x"])},
    observations={"x": sd.Signal()},
    actions={"a": sd.Signal("", -1, 1)},
    outcomes={"paid": live.Outcome(lambda a: 0 * a)},
    scripted=lambda x: 0 * x,
    wait=7200,
)
IN_KW = dataclasses.replace(TASK, streams={"events": live.Stream({"x": sd.Signal("kW")})})
TASKS = dict.fromkeys(["row_of_units", "inner_unit", "capitals"], IN_KW)

if __name__ == "__main__":
    for name, contents in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            for content in contents:
                (file := Path(folder, "events.csv")).write_text(content)
                live.run(TASKS.get(name, TASK), file, ledger := Path(folder, "ledger.db"))
            with closing(sqlite3.connect(ledger)) as database:
                marks = [
                    f"PRAGMA {mark} = {database.execute(f'PRAGMA {mark}').fetchone()[0]};"
                    for mark in ("application_id", "user_version")
                ]
                dump = "\n".join([*marks, *database.iterdump(), ""])
            Path(__file__).with_name(f"{name}.sql").write_text(dump)
