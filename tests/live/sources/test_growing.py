"""Files that are read while they are written, and ledgers that go on although rows have changed."""

import dataclasses
import json
import runpy
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from simduct import InputError, live
from simduct.live.sources.files.growing import LastLine
from simduct.live.sources.opening import open_readers

EARLIER = Path(__file__).parents[2] / "earlier_rows"
WRITTEN = runpy.run_path(str(EARLIER / "write.py"))
TASK = WRITTEN["TASK"]
ROWS = [(1, "é", 412.5), (2, "中\nb", 413.25), (3, "c, é", 1e-3)]
CSV = "time,note,x\r\n" + "".join(f'{time},"{note}",{x}\r\n' for time, note, x in ROWS)
JSON = "".join(
    json.dumps(dict(zip(("time", "note", "x"), row, strict=True)), ensure_ascii=False) + "\n"
    for row in ROWS
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(text=None, task=TASK, **options):
    """Return what each of the ledger's decisions saw."""
    if text is not None:
        Path("events.csv").write_text(text, "utf-8")
    live.run(task, "events.csv", "ledger.db", **options)
    return [np.frombuffer(seen, "<f4")[0] for seen in select("observation FROM decisions")]


def select(query):
    with closing(sqlite3.connect("ledger.db")) as ledger:
        return [value for (value,) in ledger.execute(f"SELECT {query}")]


@pytest.mark.parametrize(
    "content", [CSV.encode(), CSV.encode("utf-16"), JSON.encode()], ids=["CSV", "UTF-16", "JSON"]
)
def test_a_file_that_grows_byte_by_byte_gives_each_row_once_and_whole(content):
    stream, position, seen = live.Stream(["x"], texts=["note"]), None, []
    for size in range(content.index(b"1"), len(content) + 1):
        Path("events").write_bytes(content[:size])
        try:
            (reader,) = open_readers(live.Source("events"), stream, LastLine.GROWING)
        except InputError:
            assert not seen  # A file without a whole row may be refused.
            continue
        if position:
            reader.seek(position)
        events, bad = reader.read(9)
        seen += [*zip(events.times, events.texts["note"], events.numbers["x"], strict=True), *bad]
        position = json.loads(json.dumps(reader.position))
    assert seen == ROWS


def test_a_finished_file_keeps_its_last_row():
    assert run("time,x\n1,412.5\n2,413") == [412.5, 413]
    for text, growing in [(None, False), (None, True), ("time,x\n1,412.5\n2,413\n", True)]:
        assert run(text, growing=growing) == [412.5, 413]
    assert run("time,x\n1,412.5\n2,413\n3,414") == [412.5, 413, 414]
    assert select("content FROM aside") == []


def test_a_file_that_grows_at_its_top_keeps_its_last_row():
    assert run("time,x\n3,3\n2,2\n1,1", growing=True) == [1, 2, 3]
    assert run("time,x\n4,4\n3,3\n2,2\n1,1", growing=True) == [1, 2, 3, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows how a file was opened.")
def test_a_file_that_is_open_for_writing_is_taken_to_grow(caplog):
    with Path("events.csv").open("w") as writer:
        print("time,x\n1,412.5\n2,4", end="", file=writer, flush=True)
        assert run() == [412.5]
        assert '"2,4", waits for its line break' in caplog.text
        print("13", end="", file=writer)
    assert run() == [412.5, 413]


def test_no_order_is_sent_on_a_line_that_may_be_half_written():
    sent = []
    executor = live.Executor(lambda order: sent.append(order.time), oldest=None)
    task = dataclasses.replace(TASK, executor=executor)
    assert (run("time,x\n1,412.5\n2,4", task, execute=True), sent) == ([412.5], [1])
    assert (run("time,x\n1,412.5\n2,413\n", task, execute=True), sent) == ([412.5, 413], [1, 2])


@pytest.mark.parametrize("whole", ["2,413", "2,4x"])
def test_a_line_that_was_taken_for_whole_does_not_lock_the_ledger(whole, caplog):
    assert run("time,x\n1,1\n2,4") == [1, 4]
    for growing in (False, True):
        assert run(f"time,x\n1,1\n{whole}", growing=growing) == [1, 4]
    assert run(f"time,x\n1,1\n{whole}\n3,3\n") == [1, 4, 3]
    assert f'was used as "2,4", and has since become "{whole}"' in caplog.text
    assert run(f"time,x\n1,1\n{whole}\n3,3\nbad\n4,5\n") == [1, 4, 3, 5]
    assert select("content FROM aside") == [whole, "bad"]


@pytest.mark.parametrize("changed", ["1,1\n2,513\n", "1,7\n2,413\n", "1,1\n"])
def test_a_changed_file_is_still_refused(changed):
    run("time,x\n1,1\n2,4")
    with pytest.raises(InputError, match="not what was read before"):
        run(f"time,x\n{changed}")


@pytest.mark.parametrize(
    ("name", "grow", "seen", "aside"),
    [
        ("suffixes", "{}{}\n", [1, 3], 3),
        ("newest_first", "time,x\n{1}\n{0}", [1, 2, 3, 5], 1),
        ("unfinished", "{}{}\n", [1, 2, 4, 5000], 3),
        ("comments", "{}{}\n", [1, 2], 2),
    ],
)
def test_a_ledger_of_0_1_0_goes_on_and_what_it_set_aside_stays_so(name, grow, seen, aside):
    with closing(sqlite3.connect("ledger.db")) as ledger:
        ledger.executescript((EARLIER / f"{name}.sql").read_text())
    text = WRITTEN["FILES"][name][-1]
    run(text, growing=True)
    assert run(text) == seen
    text = text.removeprefix("time,x\n" * grow.startswith("time")).rstrip() + "\n"
    assert run(grow.format(text, "7,7K")) == [*seen, 7000]
    rows = "8,8\n7,7K" if name == "newest_first" else "7,7K\n8,8"
    assert run(grow.format(text, rows)) == [*seen, 7000, 8]
    assert select("count(*) FROM aside") == [aside]
    with pytest.raises(InputError, match="not what was read before"):
        run(grow.format(text.replace("1,1", "1,9"), rows))


@pytest.mark.parametrize(
    ("name", "more", "seen", "warning"),
    [
        ("half_number", ["13\n3,3\n", "4,4\n"], [1, 4, 3, 4], 'was used as "2,4"'),
        ("tied_marks", ["4,4\n", "5,5\n"], [1.5, 1234, 4, 5], "This ledger is past that"),
        ("quality", ["3,3,Bad\n4,4,Good\n", "5,5,Good\n"], [1, 2, 4, 5], ""),
        ("row_of_units", ["3,3\n", "4,4\n"], [1, 2, 3000, 4000], "for 1, which is 1000"),
        ("inner_unit", ["3,3\n", "4,4\n"], [1000, 2000, 3000, 4000], ""),
        ("capitals", ["3,3\n", "4,4\n"], [1000, 2000, 3000, 4000], ""),
    ],
)
def test_a_ledger_of_0_1_0_goes_on_though_it_read_other_numbers(name, more, seen, warning, caplog):
    with closing(sqlite3.connect("ledger.db")) as ledger:
        ledger.executescript((EARLIER / f"{name}.sql").read_text())
    (text,), task = WRITTEN["FILES"][name], WRITTEN["TASKS"].get(name, TASK)
    assert run(text, task) == seen[:2]
    run(text + more[0], task)
    text += "".join(more)
    assert run(text, task) == seen
    assert warning in caplog.text
    with pytest.raises(InputError, match="not what was read before"):
        run(text.replace("\n1,1", "\n1,9"), task)


def test_an_unclear_comma_that_is_still_unread_refuses_the_file():
    run("time,x\n1,1\n")
    with pytest.raises(InputError, match="comma may mark decimals or thousands"):
        run('time,x\n1,1\n2,"1,234"\n')


@pytest.mark.parametrize("seed", range(3))
def test_a_file_that_is_cut_anywhere_never_locks_its_ledger_or_loses_a_whole_line(seed):
    random = np.random.default_rng(seed)
    text = "time,x\n" + "".join(f"{k},{random.uniform(100, 999):.2f}\n" for k in range(1, 40))
    sizes, position, aside, used = sorted(random.integers(18, len(text), 30)), None, [], []
    for size in [*sizes, len(text)]:
        Path("events").write_text(text[:size])
        ending = LastLine.GROWING if random.random() < 0.3 else LastLine.USED
        (reader,) = open_readers(live.Source("events"), live.Stream(["x"]), ending)
        if position:
            reader.seek(position, aside)
            assert reader.position == position  # A crash now must lose nothing.
        events, bad = reader.read(99)
        used += zip(events.times, events.numbers["x"], strict=True)
        aside, position = aside + bad, reader.position
    lines = text.splitlines(keepends=True)
    assert [time for time, _ in used] == [*range(1, 40)]
    for k, (_, x) in enumerate(used, 1):
        start = len("".join(lines[:k]))
        was_cut = any(start < size < start + len(lines[k]) for size in sizes)
        assert was_cut or x == float(lines[k].split(",")[1])
