import random
import socket
import urllib.request

import numpy as np
import pytest
from shop import events, journal, shop

from simduct import live
from simduct.live.loop import batches
from simduct.live.monitoring.dropping import DroppingAlarm
from simduct.live.sources.events import NO_EVENTS
from simduct.live.sources.intake.merging import OrderedBatch
from simduct.live.sources.intake.reader_queue import SetAside

TASK = shop(
    streams={"orders": live.Stream(["value"], key="user", one_at_a_time=True)},
    outcomes={"gain": live.Outcome(lambda value: value)},
    business_id=None,
)


def run(folder, rows, **options):
    file = events(folder / "a.jsonl", "time user value", [(t, "u", value) for t, value in rows])
    totals = live.run(TASK, file, folder / "ledger", **options)
    return totals, [row[1:] for row in journal(folder / "ledger", "dropping", "dropping ended")]


def test_the_alarm_is_raised_and_ended_while_the_loop_runs(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(batches, "BATCH", 100)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    seen = []

    def watch(*_):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/metrics") as page:
            raised = b'simduct_dropping{stream="orders"} 1.0' in page.read()
        seen.append((raised, "are being dropped" in caplog.text))

    rows = [(t, "?" if 300 <= t < 500 and t % 5 == 0 else 1) for t in range(1000)]
    totals, told = run(tmp_path, rows, metrics_port=port, watch=watch)
    assert [*dict.fromkeys(seen)] == [(False, False), (True, True), (False, True)]
    assert [event for event, _ in told] == ["dropping", "dropping ended"]
    assert '"value" is "?"' in told[0][1]
    assert totals["safe_decisions"] == 0


def test_a_few_bad_rows_and_a_resent_batch_raise_none(tmp_path):
    rows = [(t, "?" if t % 50 == 7 else 1) for t in range(1000)]
    totals, told = run(tmp_path, [*rows, *[rows[-1]] * 300])
    assert (totals["aside"]["malformed"], totals["aside"]["duplicate"], told) == (20, 300, [])


@pytest.mark.parametrize(("row", "count"), [((3, 1), 4), ((99, "?"), 4), ((49, 1), 1200)], ids=str)
def test_a_loop_that_decides_nothing_raises_it_once_across_restarts(tmp_path, row, count):
    rows = [(t, 1) for t in range(50)]
    run(tmp_path, rows)
    assert run(tmp_path, rows + [row] * (count // 2))[1] == []
    run(tmp_path, rows + [row] * count)
    totals, told = run(tmp_path, rows + [row] * 2 * count)
    assert (totals["decisions"], [event for event, _ in told]) == (50, ["dropping"])


def test_a_slow_stream_that_drops_everything_raises_it_until_a_row_is_sound(tmp_path):
    rows = [(0, 1), (1, "?"), (2, "?"), (3, "?"), (4, 1)]
    told = [len(run(tmp_path, rows[:count])[1]) for count in range(1, 6)]
    assert told == [0, 0, 0, 1, 2]
    assert "the last 3 rows" in journal(tmp_path / "ledger", "dropping")[0][2]


def test_rows_that_are_dropped_in_bursts_raise_it_once(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 500)
    _, told = run(tmp_path, [(t, "?" if 50 < t % 500 < 80 else 1) for t in range(2000)])
    assert [event for event, _ in told].count("dropping") == 1


def test_it_begins_in_the_batch_that_brings_the_tenth_dropped_row_of_200():
    chance = random.Random(0)
    for _ in range(50):
        dropped = np.array([chance.random() < 0.03 for _ in range(1500)])
        first = next((k for k in range(1500) if dropped[max(k - 199, 0) : k + 1].sum() >= 10), None)
        size, kept, found = chance.choice([7, 150, 900]), None, None
        for start in range(0, 1500, size):
            aside = [SetAside("s", "file", 1, "late", "it is", "")]
            taken = OrderedBatch(
                NO_EVENTS, np.zeros(0), aside, {}, {"s": dropped[start : start + size]}
            )
            if (alarm := DroppingAlarm(["s"], kept)).follow(taken):
                found = start
                break
            kept = alarm.state()
        assert found == (first and first - first % size)
