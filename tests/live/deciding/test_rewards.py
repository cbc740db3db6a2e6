"""Rewards at the moment of decision, against plain Python."""

import csv
import dataclasses
import functools
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import minari
import needs
import numpy as np
import pytest
from earlier_costs import write as earlier
from plants import simduct
from prometheus_client import generate_latest
from shop import dump, events, payment, query, shop, shop_data, traffic

import simduct as sd
from simduct import live
from simduct.envs.steps import CREDITS
from simduct.live.deciding.logic import TaskLogic
from simduct.live.learning.rollouts import next_rollout
from simduct.live.ledger.store import Ledger
from simduct.live.loop import batches
from simduct.live.monitoring.review import review_of
from simduct.live.policies.promotion import promote
from simduct.live.replay.envs import StreamEnv
from simduct.live.scenario import LiveTarget
from simduct.live.sources.opening import open_intake

DAY = 86_400
REWARDS = {
    "cost": lambda offer, value: -offer * value,
    "switch": lambda offer, previous_offer: -np.abs(offer - previous_offer),
}
SETTLED = "SELECT decision, reward FROM settled"


def alone(**changes):
    """A task of one stream, in which the offer is the order's value."""
    parts = {"streams": {"orders": live.Stream(["value"], key="user")}, "outcomes": {}, "wait": 0}
    return shop(**parts | {"business_id": None, "rewards": REWARDS} | changes)


def orders_of(folder, *rows):
    return events(folder / "orders.jsonl", "time user value", rows)


def by_hand(orders, penalty=0.0):
    """Each order's `REWARDS` less its penalty. An offer beyond 4 is refused, and becomes 0."""
    previous, earned = {}, []
    for _, user, *_, value in orders:
        offer = value * (abs(value) <= 4)
        earned.append(
            -offer * value - abs(offer - previous.get(user, 0)) - penalty * (offer != value)
        )
        previous[user] = offer
    return earned


@pytest.mark.parametrize("seed", range(2))
def test_each_decision_gets_its_rewards_whatever_else_it_may_collect(tmp_path, monkeypatch, seed):
    orders, payments = traffic(seed, 120, users=40)
    data = shop_data(tmp_path, orders, payments)
    parts = {
        "significant": lambda offer: np.abs(offer) > 2,
        "default_reward": -7,
        "most_waiting": 1,
    }
    plain = shop(**parts, sandbox=live.Sandbox(penalty=0.5))
    task = dataclasses.replace(plain, rewards=REWARDS)
    live.run(plain, data, tmp_path / "plain")
    totals = live.run(task, data, tmp_path / "whole")
    every = "SELECT reward FROM rewards ORDER BY decision"
    own, without = (np.ravel(query(tmp_path / name, every)) for name in ("whole", "plain"))
    assert own - without == pytest.approx(by_hand(orders), abs=1e-5)
    assert totals["total_reward"] == pytest.approx(own.sum())
    settled = dict(query(tmp_path / "whole", SETTLED))
    assert [*settled.values()] == pytest.approx([own[number - 1] for number in settled])
    with closing(Ledger(tmp_path / "whole", logic := TaskLogic(task))) as ledger:
        review = review_of(logic, ledger)
    assert sum(review.rewards[name].sum() for name in REWARDS) == pytest.approx(
        sum(by_hand(orders))
    )

    monkeypatch.setattr(batches, "BATCH", 17)
    ended = False
    while not ended:
        stops = iter([False, True])
        ended = live.run(task, data, tmp_path / "pieces", watch=lambda *_, s=stops: next(s))[
            "ended"
        ]
    results = "decisions outcomes credits"
    assert dump(tmp_path / "pieces", results) == dump(tmp_path / "whole", results)


def test_a_task_of_rewards_alone_settles_at_once_and_still_knows_a_duplicate(tmp_path):
    rows = [(0, "a", "1", 1), (0, "b", "2", 2), (60, "a", "1", 1), (61, "a", "3", 3)]
    task = alone(streams={"orders": live.Stream(["value"], key="user", id="order")})
    totals = live.run(
        task, events(tmp_path / "o.jsonl", "time user order value", rows), tmp_path / "l"
    )
    assert (totals["waiting"], totals["aside"]["duplicate"]) == (0, 1)
    assert query(tmp_path / "l", SETTLED) == [(1, -2), (2, -6), (3, -11)]


def test_a_reward_that_was_renamed_does_not_cancel_the_default(tmp_path):
    make = functools.partial(alone, wait=10, default_reward=-100)
    live.run(
        make(rewards={"old": lambda offer: -offer}),
        orders_of(tmp_path, (0, "a", 1)),
        tmp_path / "l",
    )
    data = orders_of(tmp_path, (0, "a", 1), (50, "b", 2))
    assert (
        live.run(make(rewards={"new": lambda offer: -offer}), data, tmp_path / "l")["total_reward"]
        == -103
    )


@pytest.mark.parametrize(
    "outcome",
    [
        live.Outcome(lambda offer: -offer, when=lambda offer: offer > 0),
        live.Outcome(lambda offer: -offer, credit=live.ById(), once=True),
        live.Outcome(lambda offer, previous_offer: 0 * previous_offer - offer),
    ],
)
def test_an_outcome_of_actions_alone_is_charged_at_the_decision(tmp_path, outcome):
    orders = [(0, "a", "1", 1), (1, "b", "2", 2), (90, "a", "3", 3)]
    task = shop(outcomes={"cost": outcome}, significant=lambda offer: offer > 2)
    live.run(task, shop_data(tmp_path, orders, [(0, "z", "0", 0)]), tmp_path / "l")
    assert query(tmp_path / "l", "SELECT * FROM rewards") == [(1, -1), (2, -2), (3, -3)]


FEATURES = {
    "last": live.Lag("value"),
    "change": live.Returns("value"),
    "spread": live.Deviation("change", 2),
    "step": lambda value, last: value - last,
    "usual": live.Mean("value", 2),
}


@pytest.mark.parametrize(
    "changes",
    [
        {"reward": lambda offer, value: -offer * value},
        {"reward": lambda offer, usual, change: offer * change / usual},
        {"reward": lambda offer, spread: -offer * spread},
        {"reward": lambda offer, time: -offer * (time % 2)},
        {"when": lambda value: value > 0},
        {"credit": live.ByWindow(decisions=3)},
        {"stream": "payments", "credit": live.ById()},
        {"stream": "payments", "credit": live.ByWindow(delay=1, decisions=1)},
    ],
)
def test_an_outcome_that_could_mean_another_decisions_command_is_refused(changes):
    outcome = live.Outcome(**{"reward": lambda offer: -offer} | changes)
    with pytest.raises(sd.InputError, match=r'"cost" reads.*rewards=.*"previous_offer"'):
        TaskLogic(shop(features=FEATURES, outcomes={"cost": outcome}))


@pytest.mark.parametrize(
    ("reward", "wanted"),
    [
        (lambda offer, change: offer * change, [2, 0]),
        (lambda offer, value, last: offer * (value - last), [4, 0]),
        (lambda offer, step: offer * step, [4, 0]),
        (lambda offer, change, spread: offer * change * np.isnan(spread + np.nan), [2, 0]),
        (lambda previous_offer, value: previous_offer * value, [8, 0]),
        (lambda offer, held, value: (offer + held) * value, [16, 0]),
    ],
)
def test_an_outcome_of_the_next_event_has_the_command_that_was_in_force(tmp_path, reward, wanted):
    paper = live.Paper(lambda previous_offer: {"held": previous_offer}, {"held": 0})
    outcomes = {"gain": live.Outcome(reward)}
    task = alone(rewards=(), outcomes=outcomes, wait=9, features=FEATURES, warmup=1, paper=paper)
    live.run(task, orders_of(tmp_path, (0, "a", 1), (1, "a", 2), (2, "a", 4)), tmp_path / "l")
    assert np.ravel(query(tmp_path / "l", "SELECT reward FROM rewards")).tolist() == wanted


def test_a_cost_that_a_paper_function_only_delays_is_refused():
    paper = live.Paper(lambda offer: {"due": offer}, {"due": 0})
    with pytest.raises(sd.InputError, match=r'never returns.*rewards=.*"previous_offer"'):
        TaskLogic(shop(paper=paper, outcomes={"cost": live.Outcome(lambda due: -due)}))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"rewards": ()}, sd.InputError, "needs rewards, outcomes or both"),
        ({"outcomes": {"x": live.Outcome(1)}}, sd.InputError, "wait, for which"),
        ({"outcomes": {"cost": live.Outcome(1)}}, sd.InputError, "a reward and of an outcome"),
        ({"rewards": [lambda ofer: ofer]}, sd.InputError, 'Did you mean "offer"'),
        ({"rewards": [lambda last_step: last_step]}, sd.InputError, 'reads "last_step"'),
        ({"rewards": {"x": lambda offer: offer / 0}}, sd.FaultError, 'reward "x" gives inf'),
    ],
)
def test_a_mistake_in_the_rewards_is_named(tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        live.run(alone(**changes), orders_of(tmp_path, (0, "a", 1)), tmp_path / "l")


@pytest.mark.parametrize("wait", [0, 2])
def test_only_an_order_that_surely_was_not_carried_out_costs_nothing(tmp_path, monkeypatch, wait):
    statuses = iter(["sent", "failed", "unknown", "stale", "blocked", "sent"])
    monkeypatch.setattr(batches.Dispatcher, "send", lambda *_: (next(statuses), None))
    registries = []
    monkeypatch.setattr(
        "prometheus_client.start_http_server",
        lambda *given: registries.append(given[2]) or (None, None),
    )
    monkeypatch.setattr(batches.LoopMetrics, "close", lambda _: None)
    task = alone(rewards={"cost": lambda offer: -offer}, executor=live.Executor(print), wait=wait)
    data = orders_of(tmp_path, *((k, f"u{k}", 2.0**-k) for k in range(6)))
    totals = live.run(task, data, tmp_path / "l", execute=True, metrics_port=1)
    wanted = [-1, 0, -1 / 4, 0, 0, -1 / 32]
    assert (totals["total_reward"], totals["outcomes"]) == (sum(wanted), 3)
    assert query(tmp_path / "l", SETTLED) == [*enumerate(wanted[: 3 if wait else 6], 1)]
    assert f'kind="cost",sign="loss"}} {-sum(wanted)}' in generate_latest(registries[0]).decode()


def test_a_replay_plays_every_event_and_credits_it_as_the_loop_does(tmp_path):
    orders, payments = traffic(3, 80, users=30)
    data = shop_data(tmp_path, orders, [*payments, (500, "last", "none", 0)])
    task = shop(
        rewards=REWARDS,
        outcomes={"payment": payment(live.ById()), "back": live.Outcome(lambda count: count)},
        paper=live.Paper(lambda count: {"count": count + 1}, {"count": 0}),
        sandbox=live.Sandbox(penalty=0.5),
        default_reward=-7,
    )
    live.run(task, data, tmp_path / "l")
    wanted = query(
        tmp_path / "l",
        "SELECT key, reward FROM settled JOIN decisions ON id = decision ORDER BY key, id",
    )
    counts = Counter(user for _, user, *_ in orders)
    assert min(counts.values()) == 1
    users, scenario = (
        sorted(counts),
        LiveTarget("task", task).with_data({n: {"address": f} for n, f in data.items()}, "1000"),
    )
    envs = scenario.replay(len(users), credited=True)
    seen, _ = envs.reset(options={"key": users, "time": 0})
    lengths, credited, arrived = np.array([counts[user] for user in users]), {}, 0
    for step in range(lengths.max()):
        seen, rewards, terminated, truncated, infos = envs.step(2 * seen)
        playing = step < lengths
        assert terminated[playing].tolist() == (lengths == step + 1)[playing].tolist()
        assert not truncated.any()
        assert (envs.signals()["count"] == np.minimum(step + 2, lengths))[playing].all()
        arrived += rewards[playing].sum()
        for lane, age, reward in zip(*infos[CREDITS][:3], strict=True):
            credited |= {(users[lane], step - age): reward} if playing[lane] else {}
    assert [credited[each] for each in sorted(credited)] == pytest.approx([r for _, r in wanted])
    firsts = {user: time for time, user, *_ in orders[::-1]}
    paid = sum(paid for time, user, _, paid in payments if time > firsts[user])
    back = sum(sum(range(2, count + 1)) for count in counts.values())
    assert arrived == pytest.approx(sum(by_hand(orders, 0.5)) + paid + back)


def test_a_keys_last_step_in_training_sees_nothing_held_out(tmp_path):
    data = shop_data(
        tmp_path, [(0, "a", "1", 2), (9, "a", "2", 3)], [(4, "a", "1", 10), (5, "a", "1", 100)]
    )
    env = live.make(shop(rewards={"cost": lambda offer, value: -offer * value}), data, split=5)
    env.reset()
    assert env.step([0.25])[1:4] == (10 - 2, False, True)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_keys_of_one_event_are_episodes_of_one_step(tmp_path, mode):
    data = orders_of(tmp_path, *((k * DAY, f"u{k}", 3) for k in range(9)))
    envs = live.make_vec(alone(), data, 4, period="all", autoreset_mode=mode)
    envs.reset(seed=0)
    for step in range(4):
        _, rewards, terminated, truncated, _ = envs.step(np.full((4, 1), 0.5))
        played = mode == "SameStep" or step % 2 == 0
        assert rewards.tolist() == [-8 * played] * 4
        assert (terminated ^ truncated).tolist() == [played] * 4


def test_a_step_on_a_running_stream_is_charged_even_if_no_event_follows(tmp_path):
    task, data = alone(), orders_of(tmp_path, (0, "a", 1), (1, "a", 3))
    with StreamEnv(TaskLogic(task), open_intake(task, data), 60, None) as env:
        env.reset()
        assert env.step([0.5])[1:4] == (-4, False, False)
        env._timeout = 0.01
        assert env.step([1.0])[1:] == (-14, False, True, {"fault": "timeout"})


def test_a_dataset_has_each_keys_last_decision(tmp_path):
    rows = [(0, "a", 1), (1, "b", 1), (2, "b", 2), (3, "b", 3), (2 * DAY, "c", 4)]
    live.run(task := alone(horizon=2), orders_of(tmp_path, *rows), tmp_path / "l")
    assert live.export(task, tmp_path / "l", "costs-v0") == 5
    found = [
        (each.rewards.tolist(), each.terminations[-1], each.truncations[-1])
        for each in minari.load_dataset("costs-v0")
    ]
    assert found == [
        ([-2], True, False),
        ([-2, -5], False, True),
        ([-10], True, False),
        ([-20], False, True),
    ]


def test_a_lesson_waits_until_it_is_known_whether_a_key_returns(tmp_path):
    rows = [(0, "a", 1), (1, "b", 2), (2, "a", 3), (2 * DAY, "c", 4)]

    def lesson_after(count):
        live.run(alone(), orders_of(tmp_path, *rows[:count]), tmp_path / "l")
        with closing(Ledger(tmp_path / "l")) as ledger, ledger.transaction():
            ledger.select("REPLACE INTO lessons SELECT id, key, zeroblob(4), x'' FROM decisions")
            return next_rollout(ledger, 0, 2, 0)

    assert lesson_after(3) is None
    rollout = lesson_after(4).rollout
    assert rollout.rewards[rollout.valid].tolist() == [-2, -6]
    assert rollout.terminated[rollout.valid].tolist() == [False, True]


@pytest.mark.parametrize("evidence", ["paper", "logged"])
def test_the_gate_weighs_the_costs_of_keys_that_never_return(tmp_path, evidence):
    outcomes = {"outcomes": {"visit": live.Outcome(1)}, "wait": 1} if evidence == "logged" else {}
    actions = {"offer": sd.Signal("", levels=[0, 1])}
    task = alone(actions=actions, rewards={"cost": lambda offer: -offer}, **outcomes)
    data = orders_of(tmp_path, *((k, f"u{k}", 1) for k in range(600)))
    live.run(task, data, tmp_path / "l", shadow="idle", explore=0.5 * bool(outcomes))
    verdict = promote(tmp_path / "l")
    assert (verdict.promoted, verdict.evidence) == (True, evidence)
    assert verdict.advantage == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("cost", {"outcomes": {"cost": live.Outcome(lambda offer: -offer)}}),
        ("cost", {"rewards": {"cost": lambda offer: -offer}}),
        ("forgetting", {"rewards": {"fee": lambda offer: -offer}, "forget": earlier.FORGET}),
    ],
)
def test_an_earlier_ledger_goes_on_with_every_action_charged_once(tmp_path, name, parts):
    ledger, task = earlier_ledger(tmp_path, name), earlier.task(**parts)
    before = dict(query(ledger, SETTLED))
    for count in (earlier.WRITTEN, 50, 60):
        totals = live.run(task, earlier.events(tmp_path / "orders.csv", count), ledger)
        spent = sum(offer for *_, offer in earlier.EVENTS[:count])
        assert totals["total_reward"] + totals["unclaimed_reward"] == -spent
    # What a settled decision had not been charged stays unclaimed.
    wanted = {number: -row[-1] for number, row in enumerate(earlier.EVENTS, 1)} | before
    assert dict(query(ledger, "SELECT * FROM rewards")) == wanted
    assert dict(query(ledger, SETTLED)).items() <= wanted.items()


def test_an_earlier_ledgers_last_decisions_are_charged_at_their_own_events(tmp_path):
    ledger = earlier_ledger(tmp_path, "priced")
    task = earlier.task(
        rewards={"cost": lambda offer, usual, previous_offer: previous_offer - offer * usual}
    )
    live.run(task, earlier.events(tmp_path / "orders.csv", earlier.WRITTEN), ledger)
    wanted = {}
    for user in {row[1] for row in earlier.EVENTS[: earlier.WRITTEN]}:
        own = [row for row in earlier.EVENTS[: earlier.WRITTEN] if row[1] == user]
        usual = np.mean([price for *_, price, _ in own[-3:]])
        wanted[user] = (own[-2][-1] if own[1:] else 0) - own[-1][-1] * usual
    added = query(ledger, "SELECT key, reward FROM outcomes WHERE id > ?", earlier.WRITTEN)
    assert dict(added) == pytest.approx(wanted)


def earlier_ledger(folder, name):
    with closing(sqlite3.connect(folder / "earlier.db")) as ledger:
        ledger.executescript(Path(earlier.__file__).with_name(f"{name}.sql").read_text())
    return folder / "earlier.db"


@needs.data
def test_the_logged_item_collects_every_click_of_a_real_log(tmp_path):
    file = needs.DATA / "recommend/obd_random_men.csv"
    task = live.Task(
        streams={"log": live.Stream(["item_id", "click"])},
        observations={"item_id": sd.Signal("", 0, 33)},
        actions={"item": sd.Signal("", levels=range(34))},
        rewards={"click": lambda item, item_id, click: click * (item == item_id)},
        scripted=lambda item_id: item_id,
    )
    with file.open() as rows:
        clicks = sum(int(row["click"]) for row in csv.DictReader(rows))
    assert live.run(task, file, tmp_path / "l")["total_reward"] == clicks == 46


LEAVING = """
import numpy as np
import simduct as sd
from simduct import live

days = np.arange(50)
orders = {"time": 86_400 * days, "user": days.clip(4), "value": days}
task = live.Task(
    streams={"orders": live.Stream(["value"], key="user")},
    observations={"value": sd.Signal("", 0, 50)},
    actions={"offer": sd.Signal("", 0, 1)},
    rewards={"cost": lambda offer: -1 - offer},
    generate=lambda _: {"orders": orders},
)
"""


@pytest.mark.slow
def test_check_does_not_blame_the_policy_for_a_key_that_leaves(tmp_path):
    (file := tmp_path / "leaving.py").write_text(LEAVING)
    assert "early-end" in simduct("check", file, "--json")["passed"]
