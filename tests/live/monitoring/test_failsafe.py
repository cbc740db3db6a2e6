import itertools
import math
import threading
import time

import numpy as np
import pytest
from broker import Broker
from scipy.signal import lfilter
from shop import dump, guessing, journal, query, shop, shop_data, trained

import simduct as sd
from simduct import live
from simduct.live.loop import batches
from simduct.live.monitoring.drift import Drift, usual

SWITCHES = "fallback", "recovery"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(guessing(), tmp_path_factory.mktemp("run"))


def safe_ids(ledger):
    return [each for (each,) in query(ledger, "SELECT id FROM decisions WHERE policy = 'safe'")]


def shifted(columns):
    columns["hint"][2000:2500] += 2


def test_steady_events_raise_no_alarm(run, tmp_path):
    totals = live.run(guessing(20_000), None, tmp_path / "ledger", policy=run, seed=5)
    assert (totals["fallbacks"], totals["safe_decisions"]) == (0, 0)


def test_drifting_observations_bring_the_safe_policy_until_they_are_back(tmp_path):
    outcomes = {"luck": live.Outcome(lambda luck: luck)}  # The shift leaves this reward alone.
    run = trained(guessing(outcomes=outcomes), tmp_path / "run")
    task = guessing(change=shifted, outcomes=outcomes)
    live.run(task, None, tmp_path / "ledger", policy=run, seed=1, failsafe=live.Failsafe(calm=50))
    (first, _, why), (back, _, then) = journal(tmp_path / "ledger", *SWITCHES)
    assert (why, then) == (
        'observations: the mean of "hint" is far above that of training',
        "all is calm",
    )
    assert 2000 < first < 2300
    assert 2550 < back < 2800
    assert {*safe_ids(tmp_path / "ledger")} == {*range(first, back)}
    rows = query(tmp_path / "ledger", "SELECT DISTINCT action FROM decisions WHERE policy = 'safe'")
    assert rows == [(0.0,)]


def test_an_alarm_depends_on_no_batch_and_no_restart(run, tmp_path, monkeypatch):
    task, options = guessing(change=shifted), {"policy": run, "seed": 1}
    live.run(task, None, tmp_path / "whole", **options)
    monkeypatch.setattr(batches, "BATCH", 70)
    for until in (2050, 2300, math.inf):
        live.run(task, None, tmp_path / "pieces", watch=lambda n, _, u=until: n > u, **options)
    assert len(journal(tmp_path / "whole", *SWITCHES)) == 2
    tables = "decisions journal"
    assert dump(tmp_path / "pieces", tables) == dump(tmp_path / "whole", tables)


def test_falling_rewards_bring_it_and_the_policy_is_tried_ever_more_rarely(run, tmp_path):
    def unlucky(columns):
        columns["luck"][2000:] -= 20

    options = {"policy": run, "seed": 1, "failsafe": live.Failsafe(policy="scripted")}
    live.run(guessing(8000, unlucky), None, tmp_path / "ledger", **options)
    falls, backs = (journal(tmp_path / "ledger", event) for event in SWITCHES)
    assert 2000 < falls[0][0] < 3200
    assert falls[0][2] == "rewards: the mean of the reward is far below that of training"
    holds = [back[0] - fall[0] for fall, back in zip(falls, backs, strict=False)]
    assert len(holds) >= 2
    assert all(later >= 2 * hold >= 200 for hold, later in itertools.pairwise(holds))


def test_late_rewards_are_watched_through_other_fallbacks_and_hold_for_their_wait(run, tmp_path):
    """The stream is stale every 1,000 decisions, and a decision waits for 2,000 more."""

    def unlucky(columns):
        columns["time"] += 11 * (np.arange(12_000) // 1000)
        columns["luck"][4000:] -= 20

    live.run(guessing(12_000, unlucky, wait=122), None, tmp_path / "ledger", policy=run, seed=1)
    falls = journal(tmp_path / "ledger", "fallback")
    first = next(decision for decision, _, why in falls if why.startswith("rewards"))
    assert 6000 < first < 7300
    assert {*range(first, first + 1900)} <= {*safe_ids(tmp_path / "ledger")}


def test_the_limits_can_be_widened_or_turned_off(run, tmp_path):
    for drift in (4, math.inf):
        options = {"policy": run, "seed": 1, "failsafe": live.Failsafe(drift=drift)}
        totals = live.run(guessing(change=shifted), None, tmp_path / str(drift), **options)
        assert totals["fallbacks"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_shift_is_seen_soon_and_autocorrelation_is_no_drift(seed):
    def table(seed, count):
        """Return four autoregressive series with a deviation of 1, as columns."""
        memory = np.array([0.95, 0.9, 0.9, 0.5])
        noise = np.random.default_rng(seed).normal(size=(count, 4))
        noise[1:] *= np.sqrt(1 - memory**2)
        return np.array([lfilter([1], [1, -a], noise[:, k]) for k, a in enumerate(memory)]).T

    values = table(seed + 50, 100_500)
    values[100_000:, 1] += 2
    alarms = (np.abs(Drift(usual(table(seed + 40, 20_000))).follow(values)) > 1).any(axis=(1, 2))
    assert (np.diff(np.flatnonzero(alarms[:100_000]), prepend=-999) > 100).sum() <= 1
    assert alarms[100_000:].any()


@pytest.mark.parametrize("factor", [0, 3])
def test_a_frozen_or_noisy_sensor_is_drift(factor):
    values = np.random.default_rng(0).normal(size=(5000, 1))
    shares = Drift(usual(values)).follow(factor * values[:500])
    assert np.sign(shares[-1, 1, 0]) == np.sign(factor - 1)
    assert abs(shares[-1, 1, 0]) > 1


def test_a_gap_in_a_stream_is_stale(tmp_path):
    orders = [(t, "u", str(t), 1) for t in (*range(10), *range(40, 60))]
    data = shop_data(tmp_path, orders, [(t, "u", "", 1) for t in range(50)])
    live.run(shop(), data, tmp_path / "a", failsafe=live.Failsafe(stale=30, calm=3))
    assert journal(tmp_path / "a", *SWITCHES) == [
        (11, "fallback", 'stale: "orders" had no event for 31 s'),
        (15, "recovery", "all is calm"),
    ]
    assert safe_ids(tmp_path / "a") == [11, 12, 13, 14]
    live.run(shop(), data, tmp_path / "b", failsafe=live.Failsafe(stale={"payments": 5}))
    assert safe_ids(tmp_path / "b") == [*range(26, 31)]


def test_a_run_knows_how_long_a_gap_was_usual(run, tmp_path):
    def interrupted(columns):
        columns["time"][1000:] += 8
        columns["time"][2000:] += 11

    live.run(guessing(3000, interrupted), None, tmp_path / "ledger", policy=run, seed=1)
    (entry,) = journal(tmp_path / "ledger", "fallback")
    assert entry == (1981, "fallback", 'stale: "hints" had no event for 12 s')


@pytest.mark.slow
def test_a_silent_topic_is_stale_by_the_wall_clock(tmp_path):
    task, ledger = guessing(warmup=0, outcomes={"none": live.Outcome(0.0)}), tmp_path / "ledger"
    deadline = time.monotonic() + 60
    hints, sent = [{"time": k / 100, "key": 1, "hint": 1, "luck": 0} for k in range(9)], []

    def watch(decisions, _):
        if decisions == 4 and not sent and journal(ledger, *SWITCHES)[-1:] == [silent]:
            sent.append(broker.produce("hints", hints[4:]))
        return decisions == 9 or time.monotonic() > deadline

    silent = 5, "fallback", 'stale: "hints" has been silent for over 3 s'
    with Broker() as broker:
        broker.produce("hints", hints[:4])
        options = {"failsafe": live.Failsafe(stale=3, calm=2), "idle": 0.1, "watch": watch}
        live.run(task, broker.address("hints"), ledger, **options)
    assert journal(ledger, *SWITCHES)[-2:] == [silent, (7, "recovery", "all is calm")]
    assert [each for each in safe_ids(ledger) if each > 4] == [5, 6]


@pytest.mark.slow
def test_events_that_are_held_for_their_lateness_are_no_silence(tmp_path):
    streams = {"hints": live.Stream(["hint", "luck"], key="key", lateness=2)}
    task = guessing(warmup=0, streams=streams, outcomes={"none": live.Outcome(0.0)})
    with Broker() as broker:
        broker.produce("hints", [{"time": 0, "key": 1, "hint": 1, "luck": 0}])
        options = {"failsafe": live.Failsafe(stale=1), "idle": 3, "watch": lambda n, _: n}
        totals = live.run(task, broker.address("hints"), tmp_path / "ledger", **options)
    assert (totals["decisions"], totals["fallbacks"]) == (1, 0)


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (lambda _: np.nan, "it returned NaN"),
        (lambda _: 1 / 0, "it raised ZeroDivisionError: division by zero"),
        (lambda released: released.wait(60), "it gave no answer in 1 s"),
    ],
)
def test_a_policy_that_fails_is_replaced_for_a_while(tmp_path, mishap, reason):
    calls, released = itertools.count(), threading.Event()

    def policy(seen):
        return np.full((len(seen), 1), mishap(released) if next(calls) == 3 else 0.25)

    task, failsafe = guessing(400), live.Failsafe(stall=1, calm=40)
    totals = live.run(task, None, tmp_path / "ledger", policy=policy, failsafe=failsafe)
    released.set()
    first, *later = journal(tmp_path / "ledger", *SWITCHES)
    assert first == (61, "fallback", f"policy: {reason}")
    assert (totals["decisions"], totals["refusals"]) == (380, {})
    assert safe_ids(tmp_path / "ledger")[:60] == [*range(61, 121)]
    if "answer" not in reason:
        assert (later, totals["safe_decisions"]) == ([(121, "recovery", "it is tried again")], 60)


def test_a_safe_policy_that_fails_too_gives_way_to_idle(tmp_path):
    options = {"policy": lambda seen: seen * np.nan}
    failsafe = live.Failsafe(policy=lambda _: 1 / 0)
    totals = live.run(guessing(400), None, tmp_path / "ledger", failsafe=failsafe, **options)
    assert (totals["safe_decisions"], totals["refusals"]) == (380, {})
    ((*_, reason),) = journal(tmp_path / "ledger", "safe policy failure")
    assert reason == "it raised ZeroDivisionError: division by zero; idle takes its place"


def test_a_policy_that_has_never_worked_is_a_mistake(tmp_path):
    with pytest.raises(ZeroDivisionError):
        live.run(guessing(), None, tmp_path / "ledger", policy=lambda _: 1 / 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drift": 0}, "drift must be a number above 0"),
        ({"stall": math.nan}, "stall must be"),
        ({"stale": "1 h"}, "stale must be"),
        ({"stale": {"hint": 5}}, 'no stream "hint". Did you mean "hints"'),
        ({"calm": 0}, "calm"),
        ({"policy": "nowhere"}, "nowhere"),
    ],
)
def test_bad_limits_are_refused(tmp_path, options, message):
    with pytest.raises(sd.InputError, match=message):
        live.run(guessing(), None, tmp_path / "ledger", failsafe=live.Failsafe(**options))
