"""A feed whose values no longer change fails safe, and one that is rightly constant does not."""

import numpy as np
import pytest
from plants import simduct
from shop import dump, events, journal, query

import simduct as sd
from simduct import live

HOUR, DAY = 3600, 86_400


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(50, 10, count)


def frozen(values, first, end=None):
    values[first:end] = values[first]
    return values


def watching(streams, **changes):
    """Each stream is given as its columns. The scripted policy commands 1, and the safe one 0."""
    declared = {
        name: live.Stream(
            sorted(own.keys() - {"time", "key"}), key="key" if "key" in own else None, delay=0
        )
        for name, own in streams.items()
    }
    return live.Task(
        streams=declared,
        observations={"a": sd.Signal("", 0, 1)},
        actions={"a": sd.Signal("", 0, 1)},
        outcomes={"paid": live.Outcome(lambda a: a)},
        scripted=lambda: 1,
        wait=1,
        generate=lambda seed: streams,
        **changes,
    )


def held(folder, streams, **limits):
    """The ids of the safe policy's decisions."""
    live.run(watching(streams), None, folder / "ledger", failsafe=live.Failsafe(**limits))
    rows = query(folder / "ledger", "SELECT id FROM decisions WHERE policy = 'safe' AND action = 0")
    return [number for (number,) in rows]


def test_a_frozen_feed_fails_safe_and_comes_back(tmp_path):
    feed = {"time": HOUR * np.arange(1700), "x": frozen(noise(1700), 199, 1500)}
    assert held(tmp_path, {"feed": feed}) == [*range(230, 1601)]
    assert journal(tmp_path / "ledger", "fallback", "recovery") == [
        (230, "fallback", 'frozen: "x" of "feed" has not changed in 108000 s'),
        (1601, "recovery", "the values change again"),
    ]


def test_only_the_frozen_key_is_held(tmp_path):
    values = noise(1000)
    frozen(values[3::10], 40)
    feed = {"time": HOUR * np.arange(1000), "key": np.arange(1000) % 10, "x": values}
    assert held(tmp_path, {"feed": feed}) == [*range(704, 1001, 10)]
    assert journal(tmp_path / "ledger", "fallback")[0][2].endswith('for the key "3"')


def test_a_frozen_shared_stream_holds_every_key(tmp_path):
    feed = {"time": HOUR * np.arange(300), "key": np.arange(300) % 3, "x": noise(300)}
    weather = {"time": HOUR * np.arange(300), "wind": frozen(noise(300), 99, 200)}
    assert held(tmp_path, {"feed": feed, "weather": weather}, calm=7) == [*range(130, 208)]
    assert len(journal(tmp_path / "ledger", "fallback", "recovery")) == 2


@pytest.mark.parametrize(("value", "patience"), [(41.5, DAY), (999.9, 7 * DAY)])
def test_one_dead_sensor_among_live_ones_is_seen(tmp_path, value, patience):
    (values := noise(1500))[99:] = value
    feed = {"time": 600 * np.arange(1500), "x": values, "y": noise(1500, 1)}
    assert held(tmp_path, {"feed": feed})[0] == 100 + patience // 600


def rightly_constant(times):
    hours, random = times % DAY / HOUR, np.random.default_rng(0)
    workday = times // DAY % 7 < 5
    return {
        "solar": np.sin((hours - 6) * np.pi / 12).clip(0).round(9) * noise(len(times)),
        "factory": workday * (abs(hours - 12) < 4) * noise(len(times)),
        "tariff": np.where(workday & (abs(hours - 12) < 5), 0.31, 0.22),
        "hourly price": noise(len(times))[(times // HOUR).astype(int)],
        "flag": np.where(times < DAY, random.integers(2, size=len(times)), 1),
        "category": np.where(times < DAY, random.integers(12, size=len(times)), 7),
        "tariff that ends": np.where(times < 6 * DAY, np.where(hours < 12, 0.4, 0.1), 0.2),
        "set-point": np.where(times < DAY, random.choice([600, 900, 1500], len(times)), 900),
        "standby": np.where(abs(hours - 12) < 7, noise(len(times)), -2.5),
        "meter total": np.cumsum((abs(hours - 12) < 7) * noise(len(times))),
        "saturated": np.where(times // DAY == 5, 99.9, noise(len(times))),
        "constant": np.full(len(times), 3.7),
    }


@pytest.mark.parametrize("name", rightly_constant(np.arange(1)))
def test_what_is_rightly_constant_raises_no_alarm(tmp_path, name):
    times = np.arange(6 * HOUR, 16 * DAY, 600)
    assert held(tmp_path, {"feed": {"time": times, "x": rightly_constant(times)[name]}}) == []


def test_a_field_may_stay_at_zero_beside_live_ones(tmp_path):
    (heating := noise(1500))[99:] = 0
    feed = {"time": HOUR * np.arange(1500), "x": heating, "y": noise(1500, 1)}
    assert held(tmp_path, {"feed": feed}) == []


@pytest.mark.parametrize(("step", "halt", "repeats"), [(1, 900, 1000), (60, 100, 120)])
def test_a_halt_passes_and_a_longer_freeze_does_not(tmp_path, step, halt, repeats):
    times = step * np.arange(1200)
    for name, end, first in (("halt", 100 + halt, []), ("freeze", None, [100 + repeats])):
        feed = {"time": times, "x": frozen(noise(1200), 99, end)}
        assert held(tmp_path / name, {"feed": feed})[:1] == first


def test_events_at_one_time_are_no_frozen_feed(tmp_path):
    feed = {"time": np.arange(200).clip(max=50), "x": frozen(noise(200), 50)}
    assert held(tmp_path, {"feed": feed}) == []


def test_a_pause_that_recurs_is_learned_but_one_outage_excuses_no_other(tmp_path):
    values = noise(2000)
    for first, length in ((100, 400), (600, 100), (800, 100), (1000, 100)):
        frozen(values, first, first + length)
    held(tmp_path, {"feed": {"time": HOUR * np.arange(2000), "x": values}}, calm=1)
    assert [row[0] for row in journal(tmp_path / "ledger", "fallback")] == [131, 631, 831]


@pytest.mark.parametrize(("limit", "first"), [(9, [11]), ({"feed": 9}, [11]), (np.inf, [])])
def test_a_given_limit_needs_no_past(tmp_path, limit, first):
    feed = {"time": np.arange(200), "x": frozen(frozen(noise(200), 0, 20), 100)}
    assert held(tmp_path, {"feed": feed}, frozen=limit)[:1] == first


def test_a_wrong_limit_is_refused(tmp_path):
    for limit, message in ((0, "above 0"), ({"fed": 1}, 'Did you mean "feed"')):
        with pytest.raises(sd.InputError, match=message):
            held(tmp_path, {"feed": {"time": [0], "x": [0]}}, frozen=limit)


def test_the_alarm_outlasts_restarts(tmp_path):
    prices = frozen(noise(400).round(2), 99, 250).tolist()
    rows = [(HOUR * k, price, price) for k, price in enumerate(prices)]

    def run(ledger, count, *options):
        data = events(tmp_path / "bars.jsonl", "time open close", rows[:count])
        command = "live", "simduct/Trading-v0", "--data", data, "--policy", "idle", "--json"
        return simduct(*command, "--ledger", tmp_path / ledger, *options)

    assert run("whole", 400)["safe_decisions"] == 221
    for count in (110, 140, 260, 400):
        run("parts", count)
    tables = "decisions journal"
    assert dump(tmp_path / "parts", tables) == dump(tmp_path / "whole", tables)
    assert run("off", 400, "--frozen", "inf")["safe_decisions"] == 0
