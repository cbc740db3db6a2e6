"""An event is used only from the moment at which it is known."""

import dataclasses
import datetime
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from broker import Broker
from earlier_timing import bars as earlier
from shop import dump, query

import simduct as sd
from simduct import live
from simduct.live.sources.opening import open_intake

START, HOUR, DAY = 1_704_067_200, 3600, 86_400  # 2024-01-01, a Monday.
BERLIN = ZoneInfo("Europe/Berlin")
DAY_AHEAD = live.Schedule("13:00", days=-1, zone="Europe/Berlin")


def task_of(streams, features=None, **changes):
    """It observes every field and feature as it is."""
    names = [*(name for each in streams.values() for name in each.numbers), *(features or ())]
    parts = {
        "streams": streams,
        "features": features or {},
        "observations": dict.fromkeys(names, sd.Signal()),
        "actions": {"a": sd.Signal("", -1, 1)},
        "rewards": {"effort": lambda a: -(a**2)},
        "scripted": lambda: 0.0,
        "horizon": 10**6,
    }
    return live.Task(**parts | changes)


def write(file, **columns):
    rows = zip(*(np.asarray(each).tolist() for each in columns.values()), strict=True)
    lines = [",".join(columns), *(",".join(map(str, row)) for row in rows)]
    file.write_text("\n".join(lines) + "\n")
    return file


def decisions(ledger):
    """Their times, and their observations."""
    rows = query(ledger, "SELECT time, observation FROM decisions")
    return np.array([t for t, _ in rows]), np.array([np.frombuffer(o, "<f4") for _, o in rows])


def moments(stream, data):
    """When each of a single stream's events is used."""
    times = []
    with closing(open_intake(task_of({"events": stream}), data)) as intake:
        while not intake.ended:
            if taken := intake.take():
                times += taken.events.times.tolist()
    return times


def seconds(text, zone=BERLIN):
    return datetime.datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()


def replayed(env, play=lambda observation: [0.0], **options):
    observations, rewards, over = [env.reset(options={"time": 0} | options)[0]], [], False
    while not over:
        observation, reward, _, over, _ = env.step(np.float32(play(observations[-1])))
        observations.append(observation)
        rewards.append(reward)
    return np.array(observations), np.array(rewards)


# A random walk in bars of two lengths.

MINUTES = 3000


def walk(folder, closing_times=False):
    close = np.cumsum(np.random.default_rng(0).normal(size=MINUTES))
    data = {}
    for name, step in (("minute", 1), ("hour", 60)):
        stamps = 1000 * (START + 60 * np.arange(0, MINUTES, step))
        ends = {"close_time": stamps + 60_000 * step - 1} if closing_times and step > 1 else {}
        values = {name: close[step - 1 :: step]}
        data[f"{name}s"] = write(folder / f"{name}.csv", open_time=stamps, **values, **ends)
    return data


def following(**timing):
    """It bets that the minute's price will move towards the hour's."""
    return task_of(
        {"minutes": live.Stream(["minute"]), "hours": live.Stream(["hour"], **timing)},
        {"before": live.Lag("minute"), "gap": lambda hour, minute: np.nan_to_num(hour - minute)},
        warmup=1,
        outcomes={
            "gain": live.Outcome(
                lambda previous_a, minute, before: previous_a * np.nan_to_num(minute - before)
            )
        },
        rewards={},
        wait=HOUR,
        scripted=lambda gap: np.sign(gap),
    )


@pytest.mark.parametrize(
    ("timing", "closing_times", "leaks"),
    [
        pytest.param({"delay": 0}, False, True, marks=pytest.mark.slow),
        pytest.param({"delay": HOUR}, False, False, marks=pytest.mark.slow),
        ({}, True, False),
    ],
    ids=["falsely known at once", "delay", "closing time"],
)
def test_nothing_earns_on_a_random_walk(tmp_path, timing, closing_times, leaks):
    task, data = following(**timing), walk(tmp_path, closing_times)
    earned = live.run(task, data, tmp_path / "a.db")["total_reward"]
    seen, rewards = replayed(live.make(task, data, period="all"), lambda o: np.sign(o[-1:]))
    np.testing.assert_array_equal(seen, decisions(tmp_path / "a.db")[1])
    assert rewards.sum() == pytest.approx(earned)
    deviations = earned / MINUTES**0.5
    assert deviations > 6 if leaks else abs(deviations) < 2.5


def test_bars_of_two_lengths_are_refused_before_a_ledger_is_made(tmp_path):
    with pytest.raises(sd.InputError, match=r'"hours" has bars of 3600 s.*delay=3600'):
        live.run(following(), walk(tmp_path), tmp_path / "a.db")
    assert not (tmp_path / "a.db").exists()
    with pytest.raises(sd.InputError, match="delay=3600"):
        live.make_vec(following(), walk(tmp_path))


# Which timings are a guess.


def every(period, count=200, start=START):
    return start + period * np.arange(count)


def scattered(gap, count=400):
    return START + np.cumsum(np.random.default_rng(1).exponential(gap, count))


def sessions(period):
    """Weekdays from 9:30 to 16:00."""
    days = every(DAY, 28)[np.arange(28) % 7 < 5]
    return (days[:, None] + np.arange(9.5 * HOUR, 16 * HOUR, period)).ravel()


MONTHS = np.arange("2024-01", "2026-01", dtype="M8[M]").astype("M8[s]").astype(int)
LOCAL_DAYS = [seconds(f"2024-03-{day:02}") for day in range(20, 32)] + [seconds("2024-04-01")]


def opened(first, second, timing):
    """Each stream is its times, which two keys share."""
    columns = {
        name: {"time": np.repeat(times, 2), "key": [0, 1] * len(times), name: np.repeat(times, 2)}
        for name, times in (("first", first), ("second", second))
    }
    streams = {name: live.Stream([name], key="key", delay=timing.get(name)) for name in columns}
    open_intake(task_of(streams, generate=lambda seed: columns), None).close()


@pytest.mark.parametrize(
    ("first", "second", "timing", "told"),
    [
        (every(60), every(HOUR, 3), {}, '"second" has bars of 3600 s'),
        (
            every(HOUR),
            every(60),
            {},
            '"second" has bars of 60 s.*"first" has bars of 3600 s|"first".*"second" has',
        ),
        (every(HOUR), every(60), {"first": HOUR}, '^The stream "second" has bars of 60 s'),
        (every(HOUR), every(HOUR), {"first": HOUR}, '^The stream "second"'),
        (every(HOUR), every(HOUR), {"second": HOUR}, '^The stream "first"'),
        (sessions(60), sessions(4 * HOUR), {}, "delay=14400"),
        (sessions(HOUR), np.unique(sessions(HOUR) // DAY * DAY), {}, "delay=86400"),
        (every(HOUR), LOCAL_DAYS, {}, r"Schedule\(days=1"),
        (every(DAY), MONTHS, {}, r"bars of 1 month.*Schedule\(months=1"),
        (scattered(5), every(60), {}, '"second" has bars of 60 s'),
        (every(60), scattered(5), {}, '"first" has bars of 60 s'),
        (scattered(DAY), every(HOUR), {}, 'events of "first" within them'),
    ],
)
def test_a_guess_is_refused(first, second, timing, told):
    with pytest.raises(sd.InputError, match=told):
        opened(first, second, timing)


@pytest.mark.parametrize(
    ("first", "second", "timing"),
    [
        (every(HOUR), every(HOUR), {}),
        (every(60), every(HOUR), {"second": 0}),
        (every(HOUR), every(60), {"first": HOUR, "second": 60}),
        (scattered(5), scattered(500), {}),
        (scattered(500).round(), scattered(5).round(), {}),
        (every(60), scattered(HOUR), {}),
    ],
)
def test_what_is_no_guess_is_accepted(first, second, timing):
    assert opened(first, second, timing) is None


def test_one_key_with_longer_bars_is_enough(tmp_path):
    stamps, lengths = np.r_[every(60, 600), every(HOUR, 10)], np.repeat([60, HOUR], [600, 10])
    columns = {"time": stamps, "key": lengths, "x": stamps, "close_time": stamps + lengths}
    data = {"first": write(tmp_path / "a.csv", time=every(60, 600), key=[HOUR] * 600)}
    data["second"] = write(tmp_path / "b.csv", **columns)
    task = task_of({"first": live.Stream(key="key"), "second": live.Stream(["x"], key="key")})
    with pytest.raises(sd.InputError, match='"second" has bars of 3600 s'):
        open_intake(task, data)


def test_a_growing_file_is_refused_once_it_shows_its_period(tmp_path):
    task = task_of({"fine": live.Stream(["x"]), "coarse": live.Stream(["close"])})
    data = {"fine": write(tmp_path / "x.csv", time=every(60), x=every(1))}
    data["coarse"] = write(tmp_path / "y.csv", time=[START], close=[1])
    assert live.run(task, data, tmp_path / "a.db", growing=True)["decisions"] <= 1
    write(data["coarse"], time=every(HOUR, 2), close=[1, 2])
    with pytest.raises(sd.InputError, match="delay=3600"):
        live.run(task, data, tmp_path / "a.db", growing=True)


# Closing times.

STAMPS = every(HOUR, 30)


def iso(times):
    return np.asarray(times).astype("M8[s]").astype(str)


@pytest.mark.parametrize(
    "columns",
    [
        {"open_time": 1000 * STAMPS, "close_time": 1000 * STAMPS + 3_599_999},
        {"Open time": 10**6 * STAMPS, "Close time": 10**6 * STAMPS + 3_599_999_999},
        {"t": 1000 * STAMPS, "T": 1000 * STAMPS + 3_599_999},
        {"time": iso(STAMPS), "End": iso(STAMPS + HOUR)},
        {"time": iso(STAMPS)[::-1], "end time": iso(STAMPS + 3599)[::-1]},
        {"time": STAMPS, "close_time": ["", 5, *(STAMPS + HOUR)[2:]]},
        {"time": STAMPS + HOUR, "close_time": STAMPS + HOUR},
        {
            "time": [
                f"{t[:10]} {t[11:16]}-{u[11:16]}"
                for t, u in zip(iso(STAMPS), iso(STAMPS + HOUR), strict=True)
            ]
        },
    ],
    ids=["ms", "us", "T", "end", "newest first", "flawed rows", "stamped at its close", "interval"],
)
def test_a_bar_is_used_at_its_closing_time(tmp_path, columns):
    file = write(tmp_path / "bars.csv", **columns, x=range(30))
    assert moments(live.Stream(["x"]), file) == [*STAMPS + HOUR]


def test_other_formats_have_closing_times_too(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet

    klines = (
        {"e": "kline", "k": {"t": 1000 * t, "T": 1000 * t + 3_599_999, "x": 1}}
        for t in STAMPS.tolist()
    )
    (lines := tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in klines))
    times = {"time": STAMPS.astype("M8[s]"), "end": (STAMPS + HOUR).astype("M8[s]")}
    pyarrow.parquet.write_table(pa.table(times | {"x": STAMPS}), table := tmp_path / "a.parquet")
    for file in (lines, table):
        assert moments(live.Stream(["x"]), file) == [*STAMPS + HOUR]
        assert moments(live.Stream(["x"], delay=0), file) == [*STAMPS]


def test_a_week_that_ends_on_a_date_is_known_after_that_day(tmp_path):
    mondays = every(7 * DAY, 5)
    dates = [[text[:10] for text in iso(mondays + days * DAY)] for days in (0, 6)]
    file = write(tmp_path / "a.csv", date=dates[0], end_date=dates[1], x=range(5))
    assert moments(live.Stream(["x"]), file) == [*mondays + 7 * DAY]


@pytest.mark.parametrize(
    "other",
    [
        {"end": STAMPS + 30 * DAY},
        {"end": STAMPS + np.arange(30) * 61 + 5},
        {"close_time": STAMPS + np.arange(30) % 5 * 7000 + 99},
        {"end": ["north", "south"] * 15},
        {"end": np.arange(30) + 0.5},
        {"end date": ["01/02/2024"] * 30},
    ],
    ids=["subscriptions", "trips", "tickets", "words", "numbers", "ambiguous dates"],
)
def test_other_ends_are_no_closing_times(tmp_path, other):
    file = write(tmp_path / "a.csv", time=STAMPS, x=range(30), **other)
    assert moments(live.Stream(["x"]), file) == [*STAMPS]


# Declared timings.


def test_a_column_says_when_each_event_is_known(tmp_path):
    """Readings of one moment of knowing are no duplicates, and one that is sent again is."""
    stamps, known = [0, 10, 20, 30, 10, 40], [95, 50, 50, 35, 60, ""]
    file = write(tmp_path / "a.csv", time=stamps, Received=known, x=range(1, 7))
    task = task_of({"events": live.Stream(["x"], known_at="received", one_at_a_time=True)})
    totals = live.run(task, file, tmp_path / "a.db")
    times, seen = decisions(tmp_path / "a.db")
    assert (times.tolist(), seen[:, 0].tolist()) == ([35, 50, 50, 95], [4, 2, 3, 1])
    assert totals["aside"] == {"late": 0, "duplicate": 1, "malformed": 1}
    assert ('"received" is missing',) in query(tmp_path / "a.db", "SELECT reason FROM aside")
    with pytest.raises(sd.InputError, match="--columns sent=HEADING"):
        moments(live.Stream(["x"], known_at="sent"), file)
    assert moments(live.Stream(["x"], known_at="sent"), live.Source(file, columns="sent=Received"))


def test_windows_and_orders_count_from_the_moment_of_knowing(tmp_path):
    sent, stamps = [], round(time.time()) - every(HOUR, 3, HOUR + 10)[::-1]
    task = task_of(
        {"bars": live.Stream(["x"], delay=HOUR)},
        {"sum": live.Sum("x", 5, within=HOUR + 1)},
        executor=live.Executor(sent.append),
    )
    file = write(tmp_path / "a.csv", time=stamps, x=[1, 2, 4])
    live.run(task, file, tmp_path / "a.db", execute=True)
    assert [order.time for order in sent] == [stamps[-1] + HOUR]  # The others are stale.
    assert decisions(tmp_path / "a.db")[1][:, 1].tolist() == [1, 3, 6]


@pytest.mark.parametrize(
    ("options", "stamp", "known"),
    [
        ({"days": 1}, "2024-10-27 00:00", "2024-10-28 00:00"),
        ({"months": 1}, "2024-02-01 00:00", "2024-03-01 00:00"),
        ({"months": 1, "days": 14, "at": "8:30"}, "2024-12-31 23:00", "2025-01-15 08:30"),
        ({"days": -1, "at": "13:00"}, "2024-03-31 23:00", "2024-03-31 23:00"),
        ({"at": "02:30"}, "2024-10-27 00:00", "2024-10-27 02:30+01:00"),
    ],
)
def test_a_schedule_follows_the_calendar(tmp_path, options, stamp, known):
    stream = live.Stream(["x"], known_at=live.Schedule(**options, zone="Europe/Berlin"))
    expected = seconds(
        known[:16], datetime.timezone(datetime.timedelta(hours=1)) if "+" in known else BERLIN
    )
    assert moments(stream, write(tmp_path / "a.csv", time=[seconds(stamp)], x=[1])) == [expected]


def test_dates_are_not_taken_for_the_evening_before(tmp_path):
    stream = live.Stream(["x"], known_at=live.Schedule("16:00", zone="America/New_York"))
    file = write(tmp_path / "a.csv", date=["2024-01-02", "2024-01-03"], x=[1, 2])
    with pytest.raises(sd.InputError, match='zone="America/New_York"'):
        moments(stream, file)
    zoned = live.Source(file, zone="America/New_York")
    assert moments(stream, zoned) == [START + DAY + 21 * HOUR, START + 2 * DAY + 21 * HOUR]


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: live.Stream(["x"], delay="1 month"), "Schedule"),
        (lambda: live.Stream(["x"], delay=np.nan), "seconds"),
        (lambda: live.Stream(["x"], delay=0, known_at="a"), "not both"),
        (lambda: live.Stream(["x"], known_at=3600), "name a column"),
        (lambda: live.Schedule("24:00", zone="UTC"), "days=1"),
        (lambda: live.Schedule(zone="CET"), "not a zone"),
        (lambda: task_of({"s": live.Stream(["x"])}, {"y": live.Ahead("x", 60)}), "known_at="),
    ],
)
def test_bad_timings_are_refused(make, told):
    with pytest.raises(sd.InputError, match=told):
        make()


# Values that are known ahead.

LEADS = {"next": HOUR, "soon": 1.5 * HOUR, "evening": 12 * HOUR, "tomorrow": DAY}
PRICED = every(HOUR, 95, seconds("2024-03-29"))  # Four days, one of them of 23 hours.


def published(stamp):
    day = datetime.datetime.fromtimestamp(stamp, BERLIN).date() - datetime.timedelta(1)
    return seconds(f"{day} 13:00")


def battery(known_at=DAY_AHEAD, **streams):
    prices = live.Stream(["price"], known_at=known_at, one_at_a_time=True)
    ahead = {name: live.Ahead("price", lead) for name, lead in LEADS.items()}
    return task_of(streams | {"prices": prices}, ahead)


def prices(file, count=95):
    stamps = PRICED[:count]
    return write(file, time=stamps, price=np.arange(count) + 1, sent=[*map(published, stamps)])


def known_price(now, lead):
    """An unknown one is observed as 0."""
    hour = int((now + lead - PRICED[0]) // HOUR)
    return hour + 1 if hour < len(PRICED) and published(PRICED[hour]) <= now else 0


@pytest.mark.parametrize("known_at", [DAY_AHEAD, "sent"])
def test_a_battery_sees_prices_from_their_publication_on(tmp_path, known_at):
    task, file = battery(known_at), prices(tmp_path / "a.csv")
    live.run(task, file, tmp_path / "whole.db")
    times, seen = decisions(tmp_path / "whole.db")
    assert times.tolist() == PRICED.tolist()
    assert seen.tolist() == [[known_price(t, lead) for lead in (0, *LEADS.values())] for t in times]
    assert seen[12:14, -1].tolist() == [0, 38]
    np.testing.assert_array_equal(replayed(live.make(task, file, period="all"))[0][:95], seen)
    for count in (24, 48, 60, 71, 95):
        live.run(task, prices(file, count), tmp_path / "parts.db", growing=count < 95)
    assert dump(tmp_path / "parts.db", "decisions keys") == dump(
        tmp_path / "whole.db", "decisions keys"
    )


def test_every_key_sees_shared_prices_between_their_hours(tmp_path):
    task = battery(meters=live.Stream(["load"], key="home", delay=0))
    times = np.sort(np.random.default_rng(0).uniform(PRICED[0], PRICED[-1], 300).round())
    data = {"meters": write(tmp_path / "b.csv", time=times, home=np.arange(300) % 3, load=times)}
    live.run(task, data | {"prices": prices(tmp_path / "a.csv")}, tmp_path / "a.db")
    expected = [[known_price(t, lead) for lead in (0, *LEADS.values())] for t in times]
    assert decisions(tmp_path / "a.db")[1][:, 1:].tolist() == expected


@pytest.mark.parametrize("seed", range(6))
def test_revised_forecasts_do_not_depend_on_batches_or_restarts(seed):
    """Each key's hours are published at random moments before them, and some several times."""
    random = np.random.default_rng(seed)
    stamps, keys = 10.0 * random.integers(40, size=150), random.integers(2, size=150)
    known = stamps - 10 * random.integers(0, 12, 150)
    columns = {"time": stamps, "key": keys, "sent": known, "x": np.arange(150.0)}
    task = task_of(
        {"events": live.Stream(["x"], key="key", known_at="sent")},
        {"later": live.Ahead("x", 25)},
        generate=lambda seed: {"events": columns},
    )

    def expected(key, now):
        rows = sorted(zip(stamps, known, range(150), strict=True))
        latest = {stamp: x for stamp, sent, x in rows if keys[x] == int(key) and sent <= now}
        *before, last = [stamp for stamp in latest if stamp <= now + 25]
        covered = last < max(latest) or (before and now + 25 < 2 * last - before[-1])
        return latest[last] if covered else np.nan

    intake, found, wanted = open_intake(task, None), [], []
    while not intake.ended:
        if (taken := intake.take(int(random.integers(1, 20)))) and len(taken.events):
            found += taken.events.numbers["later"].tolist()
            wanted += map(expected, taken.events.keys, taken.events.times)
        state, intake = json.loads(json.dumps(intake.state())), open_intake(task, None)
        intake.restore(state, [])
    assert len(found) == 150
    np.testing.assert_array_equal(found, wanted)


def test_a_growing_file_of_prices_is_decided_on_up_to_now(tmp_path):
    now = round(time.time())
    stamps = every(HOUR, 20, now - 5 * HOUR - 600)
    file = write(tmp_path / "a.csv", time=stamps, price=range(20), sent=[now - DAY] * 20)
    for _ in range(2):
        live.run(battery("sent"), file, tmp_path / "a.db", growing=True)
        assert decisions(tmp_path / "a.db")[0].tolist() == stamps[:6].tolist()


@pytest.mark.parametrize("growing", [False, True])
@pytest.mark.parametrize("timing", [{}, {"delay": 0}, {"delay": HOUR}, {"known_at": "sent"}])
def test_no_order_is_sent_before_its_event_is_due(tmp_path, timing, growing):
    sent, now = [], round(time.time())
    stamps = every(HOUR, 300, now - 3 * HOUR - 3300)  # The next is due in five minutes.
    file = write(tmp_path / "a.csv", time=stamps, x=range(300), sent=[now - DAY] * 300)
    task = task_of(
        {"events": live.Stream(["x"], **timing)}, executor=live.Executor(sent.append, oldest=None)
    )
    for _ in range(2):
        assert live.run(task, file, tmp_path / "a.db", execute=True, growing=growing)["ended"]
    moments = stamps + timing.get("delay", 0)
    assert [order.time for order in sent] == moments[moments < now].tolist()


@pytest.mark.parametrize("options", [{"growing": True}, {"execute": True}])
def test_an_open_bar_is_read_once_it_has_closed(tmp_path, monkeypatch, options):
    """An exchange's newest bar is still changing. The minutes beside it are decided on."""
    streams = {"minutes": live.Stream(["x"], delay=0), "hours": live.Stream(["close"])}
    task = task_of(streams, executor=live.Executor(lambda order: None))
    for minutes in (150, 170, 200):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: START + 60 * minutes + 30.0)
        stamps = every(HOUR, minutes // 60 + 1)
        closes = np.minimum((stamps - START) / 60 + 60, minutes)
        data = {
            "minutes": write(tmp_path / "m.csv", time=every(60, minutes + 1), x=range(minutes + 1)),
            "hours": write(tmp_path / "h.csv", time=stamps, close=closes, close_time=stamps + HOUR),
        }
        totals = live.run(task, data, tmp_path / "a.db", **options)
        seen = decisions(tmp_path / "a.db")[1]
        assert seen.tolist() == [[k, k // 60 * 60] for k in range(minutes + 1)]
        assert not any(totals["aside"].values())


def test_a_ledger_that_gains_a_delay_gets_no_extra_slew(tmp_path):
    actions = {"a": sd.Signal("", 0, 1, slew=0.125 / HOUR)}
    for count, delay in ((4, None), (5, HOUR), (6, HOUR), (8, HOUR)):
        stream = live.Stream(["x"], key="key", delay=delay)
        task = task_of({"bars": stream}, actions=actions, scripted=lambda x: 1.0 * (x > 1))
        hours = np.arange(count) // 2
        file = write(tmp_path / "a.csv", time=HOUR * hours, key=np.arange(count) % 2, x=hours)
        live.run(task, file, tmp_path / "a.db")
    commands = [a for (a,) in query(tmp_path / "a.db", "SELECT action FROM decisions")]
    assert commands == pytest.approx([0, 0, 0, 0, 0.125, 0.125, 0.25, 0.25])


# Ledgers that release 0.1.0 wrote.


def earlier_ledger(folder, name):
    with closing(sqlite3.connect(file := folder / "earlier.db")) as database:
        database.executescript(Path(earlier.__file__).with_name(f"{name}.sql").read_text())
    return file


def test_a_ledger_of_one_stream_keeps_its_stamps(tmp_path):
    ledger = earlier_ledger(tmp_path, "alone")
    for hours in (4, 8):
        live.run(
            earlier.task(["hours"]), data := earlier.files(tmp_path, {"hours": hours}, True), ledger
        )
    live.run(earlier.task(["hours"], hours={"delay": 0}), data, whole := tmp_path / "whole.db")
    assert dump(ledger, "decisions settled") == dump(whole, "decisions settled")


@pytest.mark.parametrize("name", ["closing", "stamped"])
def test_a_ledger_of_two_streams_goes_on_without_looking_ahead(tmp_path, name):
    names, closing_times = earlier.LEDGERS[name]
    ledger, data = (
        earlier_ledger(tmp_path, name),
        earlier.files(tmp_path, dict.fromkeys(names, 6), closing_times),
    )
    before, task = len(decisions(ledger)[0]), earlier.task(names)
    if not closing_times:
        with pytest.raises(sd.InputError, match="delay=3600"):
            live.run(task, data, ledger)
        task = earlier.task(names, quarters={"delay": 900}, hours={"delay": HOUR})
    live.run(task, data, ledger, growing=True)
    totals = live.run(task, earlier.files(tmp_path, dict.fromkeys(names, 8), closing_times), ledger)
    times, seen = decisions(ledger)
    assert seen[:, 0].tolist() == [k / 4 for k in range(1, 33)]  # None is lost or repeated.
    assert not any(totals["aside"].values())
    assert (times[before:] - START == HOUR * seen[before:, 0]).all()
    # The third hour's bar had been used already.
    assert seen[before:, 1].tolist() == np.maximum(seen[before:, 0] // 1, 3).tolist()


def test_a_bar_that_is_sent_again_after_the_upgrade_is_not_decided_twice(tmp_path):
    ledger, data = earlier_ledger(tmp_path, "alone"), earlier.files(tmp_path, {"hours": 4}, True)
    header, *rows = data["hours"].read_text().splitlines(keepends=True)
    data["hours"].write_text("".join([header, *rows[:2], rows[1], *rows[2:]]))
    live.run(earlier.task(["hours"], hours={"delay": HOUR}), data, ledger)
    assert decisions(ledger)[1][:, 0].tolist() == [1, 2, 3, 4]


def test_a_ledger_gains_a_column_of_knowing_that_reorders_its_rows(tmp_path):
    ledger, data = earlier_ledger(tmp_path, "alone"), earlier.files(tmp_path, {"hours": 5}, True)
    header, *rows = data["hours"].read_text().splitlines()
    sent = START + HOUR * np.array([2.5, 2, 3, 6, 5])
    lines = [f"{header},sent", *(f"{row},{at}" for row, at in zip(rows, sent, strict=True))]
    data["hours"].write_text("\n".join(lines) + "\n")
    for _ in range(2):
        totals = live.run(earlier.task(["hours"], hours={"known_at": "sent"}), data, ledger)
    assert decisions(ledger)[1][:, 0].tolist() == [1, 2, 3, 5, 4]
    assert not any(totals["aside"].values())


# Topics.


@pytest.fixture(scope="module")
def broker():
    with Broker() as broker:
        yield broker


@pytest.mark.slow
def test_topics_are_timed_as_files_are(broker, tmp_path):
    minutes = [{"time": t, "minute": k} for k, t in enumerate(every(60, 500).tolist())]
    hours = [{"t": 1000 * t, "hour": k + 1} for k, t in enumerate(every(HOUR, 8).tolist())]
    broker.produce("minutes", minutes)
    broker.produce("stamped", hours)
    broker.produce("closed", [each | {"T": each["t"] + 3_599_999} for each in hours])

    def data(topic, follow=False):
        names = {"minutes": "minutes", "hours": topic}
        return {n: live.Source(broker.address(t), follow=follow) for n, t in names.items()}

    with pytest.raises(sd.InputError, match="delay=3600"):
        live.run(following(), data("stamped"), tmp_path / "refused.db")
    assert not len(decisions(tmp_path / "refused.db")[0])
    live.run(following(), data("closed"), tmp_path / "a.db")
    times, seen = decisions(tmp_path / "a.db")
    assert seen[:, 1].tolist() == ((times - START) // HOUR).tolist()
    task = dataclasses.replace(following(delay=HOUR), horizon=300)
    with closing(live.make(task, data("stamped", follow=True))) as env:
        np.testing.assert_array_equal(replayed(env)[0], seen[:301])


@pytest.mark.slow
def test_a_topic_of_prices_is_decided_on_as_their_moments_come(broker, tmp_path):
    now, late = time.time(), []
    stamps = [now - 1, now + 3, now + HOUR, now + 30 * HOUR]
    rows = [{"time": t, "price": k + 1, "sent": now - HOUR} for k, t in enumerate(stamps)]
    broker.produce("prices", rows)

    def watch(count, clock):
        late.append(time.time() - clock)
        return count >= 2 or time.time() > now + 60

    totals = live.run(
        battery("sent"), broker.address("prices"), tmp_path / "a.db", watch=watch, idle=0.2
    )
    times, seen = decisions(tmp_path / "a.db")
    assert (times.tolist(), seen[:, 0].tolist(), seen[:, 1].tolist()) == (
        stamps[:2],
        [1, 2],
        [2, 3],
    )
    assert min(late) >= 0
    assert not any(totals["aside"].values())


@pytest.mark.slow
@pytest.mark.parametrize("delay", [None, 0])
def test_a_topic_gets_no_early_orders(broker, tmp_path, delay):
    """Without a timing its times may be local ones, whose orders would be sent hours late."""
    now, sent = time.time(), []
    stamps = every(HOUR, 6, now - HOUR - 10)
    broker.produce(f"future-{delay}", [{"time": t, "x": 1} for t in stamps.tolist()])
    streams = {"events": live.Stream(["x"], delay=delay)}
    task = task_of(streams, executor=live.Executor(sent.append, oldest=None))
    data = live.Source(broker.address(f"future-{delay}"), follow=False)
    live.run(task, data, tmp_path / "a.db", execute=True)
    assert [order.time for order in sent] == stamps[:2].tolist()
    reasons = query(tmp_path / "a.db", "SELECT reason FROM aside")
    assert ["--zone" in reason for (reason,) in reasons] == [True] * (4 if delay is None else 0)


def test_a_file_in_local_time_is_not_executed_hours_late(tmp_path):
    sent, now = [], round(time.time())
    tokyo = [datetime.datetime.fromtimestamp(now - age, ZoneInfo("Asia/Tokyo")) for age in (60, 1)]
    file = write(tmp_path / "a.csv", time=[f"{each:%F %T}" for each in tokyo], x=[1, 2])
    task = task_of({"events": live.Stream(["x"])}, executor=live.Executor(sent.append))
    with pytest.raises(sd.InputError, match="--zone"):
        live.run(task, file, tmp_path / "a.db", execute=True)
    live.run(task, live.Source(file, zone="Asia/Tokyo"), tmp_path / "a.db", execute=True)
    assert [order.time for order in sent] == [now - 60, now - 1]
