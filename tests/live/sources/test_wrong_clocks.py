import json
import random
import time

import numpy as np
import pytest
from clock_rule import by_the_rule
from shop import dump, events, query, shop

from simduct import live
from simduct.live.loop import batches
from simduct.live.sources.events import Events
from simduct.live.sources.intake import clocks, reader_queue
from simduct.live.sources.intake.merging import Intake

START, MINUTE, HOUR, YEAR = 1_600_000_000, 60, 3600, 365 * 86_400
TASK = shop(
    streams={"orders": live.Stream(["value"], key="user")},
    outcomes={"gain": live.Outcome(lambda value: value)},
    business_id=None,
)


def run_file(folder, times, name="ledger", **options):
    rows = [(START + t, "u", 1) for t in times]
    live.run(TASK, events(folder / "a.jsonl", "time user value", rows), folder / name, **options)
    used = [t - START for (t,) in query(folder / name, "SELECT time FROM decisions ORDER BY id")]
    return used, query(folder / name, "SELECT place - 1, cause FROM aside ORDER BY place")


@pytest.mark.parametrize("lead", [MINUTE, HOUR, YEAR])
@pytest.mark.parametrize("place", [0, 1, 50, 97])
def test_an_event_that_is_dated_ahead_costs_only_itself(tmp_path, lead, place):
    good = list(range(0, 1000, 10))
    times = [*good[:place], good[place] + lead, *good[place:]]
    assert run_file(tmp_path, times) == (good, [(place, "malformed")])


@pytest.mark.parametrize("offset", [HOUR, -HOUR])
def test_a_producer_whose_clock_is_always_wrong_loses_only_its_own_events(tmp_path, offset):
    chance = random.Random(0)
    true = [*range(1500), *range(200_000, 201_500)]  # With a weekend.
    wrong = [chance.random() < 0.25 and 3 < k % 1500 < 1490 for k in range(len(true))]
    wrong[700:760] = [True] * 60
    used, aside = run_file(tmp_path, [t + offset * w for t, w in zip(true, wrong, strict=True)])
    assert used == [t for t, w in zip(true, wrong, strict=True) if not w]
    assert [place for place, _ in aside] == np.flatnonzero(wrong).tolist()


def test_rows_that_are_sent_again_do_not_discredit_those_before_them(tmp_path):
    used, aside = run_file(tmp_path, [*range(200), *range(50, 190), *range(200, 220)])
    assert (used, {cause for _, cause in aside}) == (list(range(220)), {"late"})


@pytest.mark.parametrize("lead", [HOUR, YEAR])
@pytest.mark.parametrize("true", [False, True])
def test_a_last_row_that_leaps_waits_for_the_file_to_grow(tmp_path, caplog, lead, true):
    times = [*range(50), 50 + lead, *(t + lead * true for t in range(51, 80))]
    assert run_file(tmp_path, times[:51], growing=True) == (times[:50], [])
    assert "left unread" in caplog.text
    whole = run_file(tmp_path, times, "whole", growing=True)
    assert run_file(tmp_path, times, growing=True) == whole
    assert len(whole[0]) == len(times) - (not true)


def test_a_growing_file_gives_one_result_wherever_it_is_cut(tmp_path):
    wrong = [k > 15 and k % 10 > 5 for k in range(55)]  # Four rows in a row, again and again.
    times = [t + HOUR * w for t, w in enumerate(wrong)]
    for count in range(26, 56):
        used, aside = run_file(tmp_path, times[:count], growing=True)
    assert used == [t for t in times if t < HOUR]
    assert aside == [(k, "malformed") for k in np.flatnonzero(wrong)]


@pytest.mark.parametrize(
    "times",
    [[*range(50), 250_000], [*range(50), YEAR], [*range(50), YEAR, YEAR + 1], [0, 60, 90_000]],
)
def test_a_finished_file_keeps_its_last_rows_after_any_gap(tmp_path, caplog, times):
    assert (run_file(tmp_path, times), caplog.text) == ((times, []), "")
    more = [*times, times[-1] + 1, times[-1] + 2]
    assert (run_file(tmp_path, more), caplog.text) == ((more, []), "")


def test_a_last_row_that_turns_out_to_be_ahead_is_named_as_the_cause(tmp_path, caplog):
    times = [*range(50), YEAR, 50, 51]
    run_file(tmp_path, times[:51])
    assert run_file(tmp_path, times) == (times[:51], [(51, "late"), (52, "late")])
    assert "dated 2021-09-13" in caplog.text
    assert run_file(tmp_path, times, "new") == ([*range(52)], [(50, "malformed")])


def test_a_growing_file_gives_the_first_bar_of_this_morning_at_once(tmp_path):
    now = int(time.time()) - START
    times = [*range(now - 18 * HOUR, now - 17 * HOUR, MINUTE), now - MINUTE]
    assert run_file(tmp_path, times, growing=True) == (times, [])
    times.append(now + HOUR * 200)
    assert run_file(tmp_path, times, growing=True) == (times[:-1], [])


@pytest.mark.parametrize("error", [YEAR, -YEAR])
@pytest.mark.parametrize("place", [1, 20, 40, 78])
def test_a_mistyped_year_in_a_file_that_is_grouped_by_key_costs_one_row(tmp_path, error, place):
    rows = [[START + t + (key == "b"), key, 1] for key in "ab" for t in range(0, 80, 2)]
    rows[place][0] += error
    file = events(tmp_path / "a.jsonl", "time user value", rows)
    live.run(TASK, file, tmp_path / "ledger")
    used = query(tmp_path / "ledger", "SELECT time, key FROM decisions WHERE time >= ?", START)
    assert used == sorted((t, key) for t, key, _ in [*rows[:place], *rows[place + 1 :]])


def test_the_check_follows_its_rule(monkeypatch):
    monkeypatch.setattr(clocks, "LOOK_AHEAD", 7)
    chance = random.Random(1)
    for _ in range(300):
        times = [k + chance.choice([0, 0, 0, 0, 1, -2, 4, 30, -30]) for k in range(40)]
        lateness = chance.choice([0, 2])
        found = clocks.ClockCheck(lateness).find_ahead(
            np.array(times, float), np.full(40, np.nan), 40
        )
        assert found.tolist() == by_the_rule(times, lateness, 7)


@pytest.mark.parametrize("seed", range(3))
def test_neither_batches_nor_restarts_change_what_is_set_aside(tmp_path, monkeypatch, seed):
    for module in (clocks, reader_queue):
        monkeypatch.setattr(module, "LOOK_AHEAD", 20)
    chance = random.Random(seed)
    times = [k + chance.choice([0] * 6 + [3, HOUR, -HOUR, YEAR]) for k in range(120)]
    whole = run_file(tmp_path, times, "whole")
    monkeypatch.setattr(batches, "BATCH", 7)
    for count in range(10, 120, 17):
        run_file(tmp_path, times, watch=lambda made, _, count=count: made >= min(count, 60))
    assert run_file(tmp_path, times) == whole
    results = "decisions outcomes credits"
    assert dump(tmp_path / "ledger", results) == dump(tmp_path / "whole", results)


class Feed:
    """A partition that has always caught up. `send` writes to it at the wall clock's time."""

    ended = complete = False
    caught_up, outages, zone = True, 0, None

    def __init__(self, name):
        self.name, self.position, self.rows, self.heard = name, 0, [], time.time()

    @property
    def quiet(self):
        return 0.0 if self.has_messages() else time.time() - self.heard

    def send(self, lead=0, clock=0):
        """`lead` is in the event's time; `clock` is also in the message's timestamp."""
        self.heard = now = time.time()
        self.rows.append((now + lead + clock, min(now + clock, now)))
        return self.rows[-1][0]

    def peek(self, most):
        times = np.array([t for t, _ in self.rows[self.position :][:most]], float)
        places = self.position + np.arange(len(times))
        return Events(times, np.full(len(times), self.name, object), places, {}, {})

    def written(self, most):
        return np.array([t for _, t in self.rows[self.position :][:most]], float)

    def read(self, most):
        self.position += len(taken := self.peek(most))
        return taken, []

    def seek(self, position, set_aside=(), newest=None):
        self.position = position

    def has_messages(self):
        return self.position < len(self.rows)

    def added(self):
        return []

    close = seek


class Live:
    """An intake of two feeds, under a wall clock that only `wait` moves."""

    def __init__(self, monkeypatch):
        self.now, self.used, self.aside = float(START), [], []
        for name in ("time", "monotonic"):
            monkeypatch.setattr(time, name, lambda: self.now)
        self.a, self.b = Feed("a"), Feed("b")
        self.intake = Intake(TASK, {"orders": [self.a, self.b]}, 1.0)

    def wait(self, seconds):
        for step in (0, min(seconds, 1.5), max(seconds - 1.5, 0)):
            self.now += step
            while taken := self.intake.take():
                self.used += taken.events.times.tolist()
                self.aside += [(each.reader, each.place, each.cause) for each in taken.aside]

    def send_each(self, feed, count, pause, **options):
        """Each event must be in use before the next is sent."""
        for _ in range(count):
            sent = feed.send(**options)
            self.wait(pause)
            assert self.used[-1] == sent

    def restart(self):
        state = json.loads(json.dumps(self.intake.state()))
        self.intake = Intake(TASK, {"orders": [self.a, self.b]}, 1.0)
        self.intake.restore(state, [])


@pytest.fixture
def loop(monkeypatch):
    return Live(monkeypatch)


@pytest.mark.parametrize("lead", [MINUTE, HOUR, YEAR])
@pytest.mark.parametrize("where", ["lead", "clock"])
@pytest.mark.parametrize("before", [0, 12])
def test_live_a_wrong_clock_delays_no_other_event(loop, lead, where, before):
    loop.send_each(loop.a, before, 10)
    for _ in range(3):
        loop.a.send(**{where: lead})
        loop.wait(15)
        loop.restart()
        loop.send_each(loop.b, 1, 2)
        loop.send_each(loop.a, 2, 2)
    assert loop.aside == [("a", before + 3 * k, "malformed") for k in range(3)]


def test_live_a_burst_from_a_wrong_clock_waits_for_the_others(loop):
    loop.send_each(loop.a, 12, 2)
    for _ in range(40):
        loop.a.send(clock=HOUR)
        loop.wait(3)
    loop.send_each(loop.a, 3, 2)
    assert loop.aside == [("a", place, "malformed") for place in range(12, 52)]


def test_live_a_partition_whose_clock_is_ahead_makes_no_other_late(loop):
    for _ in range(30):
        loop.b.send(clock=HOUR)
        loop.send_each(loop.a, 1, 5)
    assert loop.aside == []


def test_live_such_a_partition_does_not_vouch_for_a_wrong_clock_in_another(loop):
    for _ in range(12):
        loop.b.send(clock=HOUR)
        loop.send_each(loop.a, 1, 5)
    loop.a.send(clock=HOUR - MINUTE)
    loop.wait(5)
    loop.send_each(loop.a, 3, 5)
    assert loop.aside == [("a", 12, "malformed")]


@pytest.mark.parametrize("lead", [0, -900, 8 * HOUR])
def test_live_a_weekend_holds_nothing_back_even_if_the_feed_lags_or_leads(loop, lead):
    for _ in range(6):
        loop.a.send(lead)
        loop.wait(MINUTE)
    loop.wait(2 * 86_400)
    loop.send_each(loop.a, 3, 2, lead=lead)
    assert (len(loop.used), loop.aside) == (9, [])


def test_live_a_weekend_holds_nothing_back_though_the_bar_before_it_was_sent_late(loop):
    for lead in [0] * 10 + [-20]:
        loop.a.send(lead)
        loop.wait(MINUTE)
    loop.wait(2 * 86_400)
    loop.send_each(loop.a, 1, 2)


def test_live_a_feed_that_lags_is_judged_by_the_pace_of_its_messages(loop):
    loop.a.send(-HOUR)
    loop.wait(MINUTE)
    loop.send_each(loop.a, 10, MINUTE, lead=-HOUR)
    loop.a.send(-20 * MINUTE)
    loop.wait(MINUTE)
    loop.send_each(loop.a, 3, MINUTE, lead=-HOUR)
    assert loop.aside == [("a", 11, "malformed")]


def test_live_a_lone_leap_in_a_replayed_history_goes_through_after_a_while(loop):
    for k in range(10):
        loop.a.send(k - YEAR)
    leap = loop.a.send(HOUR - YEAR)
    loop.wait(5)
    assert len(loop.used) == 10
    loop.wait(6)
    assert loop.used[10:] == [leap]


def test_an_event_that_the_loop_could_not_wait_for_is_used_at_the_clock(loop):
    loop.send_each(loop.a, 5, 100)
    clock = loop.used[-1]
    for lead in (-450, -350, -400):  # The backlog of a partition that has been empty.
        loop.b.send(lead)
    loop.wait(2)
    assert (loop.used[5:], loop.aside) == ([clock, clock], [("b", 2, "late")])
    loop.send_each(loop.b, 1, 100)
    loop.send_each(loop.a, 1, 2)
    clock = loop.used[-1]
    loop.b.send(-50), loop.b.send(-3)  # It was idle, and only a few seconds are allowed.
    loop.wait(2)
    assert (loop.used[9:], loop.aside[1:]) == ([clock], [("b", 4, "late")])
    loop.wait(100)
    loop.send_each(loop.a, 1, 2)
    clock, loop.b.outages = loop.used[-1], 1
    loop.b.send(-50)
    loop.wait(2)
    assert (loop.used[11:], loop.aside[2:]) == ([clock], [])
