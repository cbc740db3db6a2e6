"""What `simduct check` finds in a live task: planted leaks, and nothing in honest data."""

import dataclasses

import needs
import numpy as np
import pytest

import simduct as sd
from simduct import live
from simduct.live.deciding.logic import TaskLogic
from simduct.live.lookahead.search import find_look_ahead
from simduct.tasks import recommend, trading

BARS = needs.DATA / "bars"
COUNT = 6000
HOURS, MINUTES = 3600 * np.arange(COUNT), 60 * np.arange(COUNT)


def task_on(columns, observed, features=None, **timing):
    """Each stream has all of its columns as fields. `timing` has the streams' delays."""
    return live.Task(
        streams={
            name: live.Stream([each for each in own if each != "time"], delay=timing.get(name))
            for name, own in columns.items()
        },
        features=features or {},
        observations={name: sd.Signal() for name in observed.split()},
        actions={"a": sd.Signal("", -1, 1)},
        rewards={"effort": lambda a: -(a**2)},
        generate=lambda seed: columns,
    )


def found(task, data=None):
    findings, skipped = find_look_ahead(TaskLogic(task), data)
    assert not skipped
    return findings


def walk(random):
    """Prices with heavy tails."""
    return 100 * np.exp(np.cumsum(0.001 * random.standard_t(3, COUNT)))


def demand(random):
    """A daily and a weekly cycle, with weather that lasts."""
    weather = np.convolve(random.normal(size=COUNT + 47), 0.9 ** np.arange(48), "valid")
    return 50 + 20 * np.sin(HOURS * np.pi / 43_200) - 8 * (HOURS // 86_400 % 7 > 4) + weather


def two_lengths(random, delay, observed="hourly", minutes=60):
    close = walk(random)
    long = {"time": MINUTES[::minutes], "hourly": close[minutes - 1 :: minutes]}
    columns = {"minutes": {"time": MINUTES, "close": close}, "hours": long}
    features = {"gap": lambda hourly, close: hourly / close - 1, "move": live.Returns("hourly")}
    return task_on(columns, observed, features, minutes=60, hours=delay)


def beside(target, other, observed="x", **features):
    return task_on({"events": {"time": HOURS, "y": target, "x": other}}, observed, features)


def next_return(random):
    moves = np.diff(np.log(price := walk(random)), append=np.log(price[-1]))
    return beside(price, moves + random.normal(0, 0.5 * moves.std(), COUNT))


def two_sensors(random):
    truth = np.cumsum(random.normal(size=COUNT))
    return beside(truth + random.normal(0, random.uniform(0.2, 3), COUNT), truth)


LEAKS = {
    "hourly close": lambda r: two_lengths(r, 60),
    "gap to the hourly close": lambda r: two_lengths(r, 60, "gap"),
    "hourly return": lambda r: two_lengths(r, 60, "move"),
    "five-minute close": lambda r: two_lengths(r, 60, minutes=5),
    "next price": lambda r: beside(y := walk(r), np.roll(y, -1)),
    "noisy next return": next_return,
    "centred mean": lambda r: beside(
        y := walk(r), np.convolve(np.pad(y, 5, "edge"), np.ones(11) / 11, "valid")
    ),
    "tomorrow's demand": lambda r: beside(y := demand(r), np.roll(y, -24)),
    "next demand in a feature": lambda r: beside(
        y := demand(r), np.roll(y, -1), "rise", rise=lambda x, y: x > y
    ),
}
HONEST = {
    "closed hourly bars": lambda r: two_lengths(r, 3600, "close hourly gap move"),
    "another walk": lambda r: beside(walk(r), walk(r), "x y"),
    "lagged price": lambda r: beside(
        y := walk(r), y, "was mean", was=live.Lag("y", 3), mean=live.Mean("y", 30)
    ),
    "hour of the day": lambda r: beside(demand(r), np.cos(HOURS * np.pi / 43_200), "x y"),
    "two daily cycles": lambda r: beside(demand(r), np.roll(demand(r), -3), "x y"),
    "walk with a cycle": lambda r: beside(
        walk(r) + 0.1 * np.sin(HOURS * np.pi / 43_200), HOURS // 3600 % 24
    ),
    "tariff": lambda r: beside(y := np.resize(r.uniform(size=24), COUNT), np.roll(y, -2), "x y"),
    "forecast": lambda r: beside(y := demand(r), np.roll(y, -24) + r.normal(0, 2, COUNT)),
    "two sensors": two_sensors,
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_planted_leak_is_found(name):
    assert [*found(LEAKS[name](np.random.default_rng(0)))] == ["look-ahead"]


@pytest.mark.parametrize("name", HONEST)
def test_honest_data_raises_no_alarm(name):
    assert found(HONEST[name](np.random.default_rng(0))) == {}


def test_the_evidence_names_both_signals_and_the_shift():
    evidence = found(LEAKS["tomorrow's demand"](np.random.default_rng(1)))["look-ahead"]
    assert evidence.startswith('"x" is a copy of what "y" will do 24 decisions later')


@pytest.mark.parametrize(
    "function",
    [
        lambda y: np.roll(y, -1),
        lambda y: y - y.mean(),
        lambda y: y / y.max(),
        lambda y: np.gradient(y),
        lambda y: np.cumsum(y),
        lambda y: y > np.median(y),
    ],
)
def test_a_feature_that_mixes_events_is_found(function):
    price = walk(np.random.default_rng(0))
    assert '"mixed"' in found(beside(price, price, "mixed", mixed=function))["mixed-events"]


def test_values_that_are_declared_to_be_known_ahead_are_no_leak():
    task = dataclasses.replace(
        beside(price := walk(np.random.default_rng(0)), price),
        streams={"events": live.Stream(["y"], delay=-86_400)},
        features={"later": live.Ahead("y", 3600), "rise": lambda later, y: later - y},
        observations={"later": sd.Signal(), "rise": sd.Signal()},
    )
    assert found(task) == {}


@pytest.mark.slow
def test_the_catalogue_raises_no_alarm():
    for task in (trading.build(), trading.build(pattern=0.1), recommend.build(users=20)):
        assert found(task) == {}


@pytest.mark.slow
@needs.data
def test_real_bars_raise_no_alarm():
    columns = "time,open,high,low,close,volume"
    everything = dataclasses.replace(
        task := trading.build(),
        streams={"bars": live.Stream(["open", "high", "low", "close"])},
        observations={**task.observations, **dict.fromkeys(["high", "low", "open"], sd.Signal())},
    )
    for data in (BARS / "btcusd_1h.csv", live.Source(BARS / "spy_1m_2011-01.csv", columns=columns)):
        assert found(everything, data) == {}
