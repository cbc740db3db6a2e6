"""A zone on its way from the user to the loop, the replay and a topic."""

import contextlib
import datetime as dt
import json
import sqlite3
import zoneinfo

import gymnasium
import pytest
from broker import Broker

import simduct as sd
from simduct import live
from simduct.cli.data import DataOptions

BERLIN = "Europe/Berlin"
CHANGE = dt.datetime(2024, 10, 27, 1, tzinfo=dt.UTC).timestamp()
TASK = live.Task(
    streams={"prices": live.Stream(["close"], one_at_a_time=True)},
    observations={"close": sd.Signal()},
    actions={"a": sd.Signal("", -1, 1)},
    outcomes={"paid": live.Outcome(lambda close: close)},
    scripted=lambda close: 0 * close,
    wait=7200,
)


def bars(moments):
    ats = (dt.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(BERLIN)) for moment in moments)
    prices = dict.fromkeys(["open", "high", "low", "close", "volume"], 1.0)
    return [{"time": f"{at:%Y-%m-%d %H:%M}", **prices} for at in ats]


def written(file, moments):
    file.write_text("".join(f"{json.dumps(bar)}\n" for bar in bars(moments)))
    return file


def decided(ledger):
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        return [time for (time,) in database.execute("SELECT time FROM decisions")]


def test_a_ledger_goes_on_in_the_middle_of_the_repeated_hour(tmp_path):
    moments = [CHANGE + 1800 * k for k in range(-3, 3)]
    for count in range(2, len(moments) + 1):
        file = written(tmp_path / "bars.jsonl", moments[:count])
        live.run(TASK, live.Source(file, zone=BERLIN), tmp_path / "ledger.db")
    assert decided(tmp_path / "ledger.db") == moments


def test_a_run_that_is_refused_for_its_zone_can_be_repeated_with_it(tmp_path):
    file = written(tmp_path / "bars.jsonl", moments := [CHANGE + 3600 * k for k in range(-2, 2)])
    with pytest.raises(sd.InputError, match=r"2024-10-27 02:00 repeats.*--zone"):
        live.run(TASK, file, tmp_path / "ledger.db")
    live.run(TASK, live.Source(file, zone=BERLIN), tmp_path / "ledger.db")
    assert decided(tmp_path / "ledger.db") == moments


def test_dates_that_a_user_gives_are_in_the_zone(tmp_path):
    file = written(tmp_path / "bars.jsonl", [CHANGE + 3600 * k for k in range(-400, 400)])
    env = gymnasium.make("simduct/Trading-v0", data=file, zone=BERLIN, split="2024-10-27")
    assert env.unwrapped.split == CHANGE - 3 * 3600
    env = live.make(TASK, live.Source(file, zone=BERLIN), period="all")
    for given, since in (("2024-10-27 04:00", 7200), ("2024-10-27 02:00+01:00", 0)):
        assert env.reset(options={"time": given})[1]["time"] == CHANGE + since
    with pytest.raises(sd.InputError, match=r"shows twice.*02:30:00\+02:00"):
        env.reset(options={"time": "2024-10-27 02:30"})


def test_a_split_is_in_the_zone_of_a_heading(tmp_path):
    file = written(tmp_path / "bars.jsonl", [CHANGE + 3600 * k for k in range(-400, 400)])
    file.write_text(file.read_text().replace('"time"', '"time (CET/CEST)"'))
    env = gymnasium.make("simduct/Trading-v0", data=file, split="2024-10-27")
    assert env.unwrapped.split == CHANGE - 3 * 3600


def test_the_option_is_for_all_streams_or_for_one():
    sources = DataOptions(data=["a=a.csv", "b=b.csv"], zone=["+10:00", f"b:{BERLIN}"]).sources()
    assert [live.Source(**fields).zone for fields in sources.values()] == ["+10:00", BERLIN]
    with pytest.raises(sd.InputError, match='the stream "c"'):
        DataOptions(data=["a=a.csv"], zone=["c:UTC"]).sources()


@pytest.mark.slow
@pytest.mark.parametrize("zone", [BERLIN, None])
def test_a_topic_across_restarts(tmp_path, zone):
    moments, ledger = [CHANGE + 3600 * k for k in range(-3, 2)], tmp_path / "ledger.db"
    with Broker() as broker:
        for part in (moments[:3], moments[3:]):
            broker.produce("prices", bars(part))
            live.run(TASK, live.Source(broker.address("prices"), zone=zone, follow=False), ledger)
    if zone:
        assert decided(ledger) == moments
    else:
        with contextlib.closing(sqlite3.connect(ledger)) as database:
            ((cause, reason),) = database.execute("SELECT cause, reason FROM aside")
        assert (cause, "repeats" in reason, "--zone" in reason) == ("malformed", True, True)


@pytest.mark.slow
def test_a_zone_that_would_make_a_topic_late_is_refused(tmp_path):
    moments, ledger = [CHANGE + 3600 * k for k in range(5, 9)], tmp_path / "ledger.db"
    with Broker() as broker:

        def run(zone):
            live.run(TASK, live.Source(broker.address("prices"), zone=zone, follow=False), ledger)

        broker.produce("prices", bars(moments[:2]))
        run(None)
        broker.produce("prices", bars(moments[2:]))
        with pytest.raises(sd.InputError, match=r"would be late.*--zone UTC"):
            run(BERLIN)
        run("Europe/London")  # Its clock shows UTC by then.
    assert decided(ledger) == [moment + 3600 for moment in moments]
