import dataclasses
import itertools
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
import time

import minari
import numpy as np
import pytest
from plants import simduct
from shop import (
    ORDERS,
    PAYMENTS,
    dump,
    payment,
    query,
    random_bars,
    shop,
    shop_data,
    traffic,
)

import simduct as sd
from simduct import live
from simduct.live.ledger.store import Ledger
from simduct.live.loop import batches
from simduct.live.loop.dispatch import Dispatcher

RICH = shop(
    streams={
        "orders": dataclasses.replace(ORDERS, one_at_a_time=True),
        "payments": dataclasses.replace(PAYMENTS, id="order", lateness=3),
    },
    features={"usual": live.Mean("value", 3), "income": live.Sum("paid", 5, within=20)},
    observations={"value": sd.Signal("", -8, 8), "usual": "", "income": "", "spent": ""},
    window=3,
    warmup=1,
    paper=live.Paper(lambda spent, offer: {"spent": spent + offer}, {"spent": 0}),
    sandbox=live.Sandbox(penalty=0.5),
    outcomes={
        "payment": payment(live.ById(early=3), once=True),
        "goodwill": live.Outcome(
            lambda paid, previous_offer: paid * previous_offer,
            stream="payments",
            credit=live.ByWindow(),
        ),
        "cost": live.Outcome(lambda spent: -spent, when=lambda value: value > 3),
    },
    significant=lambda offer: np.abs(offer) > 0.5,
    default_reward=-0.25,
    most_waiting=2,
    forget=15,
    horizon=1000,
)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_ledger_does_not_depend_on_batches_or_on_crashes(tmp_path, monkeypatch, seed):
    orders, payments = traffic(seed, 150)
    payments[50], payments[90] = payments[90], payments[50]
    data, options = shop_data(tmp_path, orders, payments), {"explore": 0.3, "seed": seed}
    totals = live.run(RICH, data, tmp_path / "at once", **options)
    assert (
        min(totals["aside"]["late"], totals["aside"]["duplicate"], totals["unclaimed_outcomes"]) > 0
    )
    monkeypatch.setattr(batches, "BATCH", 9)
    live.run(RICH, data, tmp_path / "whole", **options)
    results = "decisions outcomes credits"
    assert dump(tmp_path / "whole", results) == dump(tmp_path / "at once", results)

    chance, note, crashes = random.Random(seed), Ledger.note, 0

    def crashing(*arguments):
        note(*arguments)
        if chance.random() < 0.15:
            raise MemoryError

    monkeypatch.setattr(Ledger, "note", crashing)
    while True:
        try:
            assert live.run(RICH, data, tmp_path / "pieces", **options) == totals
            break
        except MemoryError:
            crashes += 1
    assert crashes > 10
    assert dump(tmp_path / "pieces") == dump(tmp_path / "whole")


@pytest.mark.slow
def test_the_ledger_survives_being_killed(tmp_path):
    given, ledger = (
        ("live", "simduct/Recommend-v0", "--explore", "0.2", "--seed", "3"),
        tmp_path / "killed",
    )
    whole = simduct(*given, "--ledger", tmp_path / "whole", "--json")
    chance, counts = random.Random(0), [0]

    def decisions():
        try:
            return query(ledger, "SELECT count(*) FROM decisions")[0][0] if ledger.exists() else 0
        except sqlite3.OperationalError:
            return 0

    for _ in range(3):
        with subprocess.Popen(
            [sys.executable, "-m", "simduct", *given, "--ledger", ledger]
        ) as process:
            while decisions() == counts[-1]:
                assert process.poll() is None
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.1))
            process.kill()
        counts.append(decisions())
    assert counts[1] < whole["decisions"]
    assert simduct(*given, "--ledger", ledger, "--json") == whole | {"ledger": str(ledger)}
    assert dump(ledger) == dump(tmp_path / "whole")


def test_a_replay_sees_and_earns_what_the_loop_does(tmp_path):
    task, ledger = dataclasses.replace(RICH, forget=None, warmup=0), tmp_path / "ledger"
    live.run(task, data := shop_data(tmp_path, *traffic(5)), ledger)
    env = live.make(task, data, period="all")
    for user in ("u0", "u3"):
        rows = query(
            ledger,
            "SELECT time, observation, coalesce(proposed, action), penalty FROM decisions "
            "WHERE key = ?",
            user,
        )
        observation, _ = env.reset(options={"key": user, "time": 0})
        for (began, seen, command, penalty), (ended, *_) in itertools.pairwise(rows):
            assert observation.tobytes() == seen
            observation, reward, _, truncated, _ = env.step([command / 4])
            arrived = "SELECT total(reward) FROM outcomes WHERE key = ? AND time > ? AND time <= ?"
            assert reward == pytest.approx(
                query(ledger, arrived, user, began, ended)[0][0] - penalty
            )
        assert truncated


def test_a_refusal_has_a_reason_a_penalty_and_the_safe_action(tmp_path):
    task = shop(
        actions={"offer": sd.Signal("", -4, 4, slew=2, safe=0.5)},
        sandbox=live.Sandbox(
            rules={"never one": lambda offer: offer != 1},
            risk=lambda offer: -offer,
            risk_limit=2,
            penalty=3,
        ),
    )
    asked = iter([3.5, 0, 4, 5, 1, -3, np.inf])
    data = shop_data(tmp_path, [(k, "u", "", 0) for k in range(7)], [(0, "u", "", 0)])
    totals = live.run(task, data, tmp_path / "ledger", policy=lambda _: [[next(asked) / 4]])
    assert query(
        tmp_path / "ledger", "SELECT action, proposed, refusal, penalty FROM decisions"
    ) == [
        (3.5, None, None, 0),
        (1.5, 0, "slew of offer", 3),
        (3.5, 4, "slew of offer", 3),
        (1.5, 5, "range of offer", 3),
        (0.5, 1, "never one", 3),
        (0.5, -3, "risk", 3),
        (0.5, np.inf, "range of offer", 3),
    ]
    assert totals["total_reward"] == -18


def test_propensities_are_the_chances_of_the_actions(tmp_path):
    actions = {"offer": sd.Signal("", levels=[0, 2, 4]), "gift": sd.Signal("", levels=[0, 1])}
    task = shop(actions=actions, scripted=lambda: (2, 1))
    data = shop_data(
        tmp_path, [(k // 500, f"u{k % 500}", "", 0) for k in range(6000)], [(0, "u", "", 0)]
    )
    live.run(task, data, tmp_path / "ledger", explore=0.6)
    rows = query(
        tmp_path / "ledger",
        "SELECT action, propensity, count(*) / 6000.0 FROM decisions GROUP BY 1, 2",
    )
    assert len(rows) == 6
    for action, propensity, share in rows:
        assert propensity == pytest.approx(0.5 if action == "[2.0, 1.0]" else 0.1)
        assert share == pytest.approx(propensity, abs=0.02)


def test_a_growing_file_goes_on_and_another_file_or_task_is_refused(tmp_path):
    lines = random_bars(file := tmp_path / "bars.csv", 200).read_text().splitlines(True)
    given = "live", "simduct/Trading-v0", "--data", file, "--json", "--ledger"
    whole = simduct(*given, tmp_path / "whole")
    for count in (100, 201, 201):
        file.write_text("".join(lines[:count]))
        totals = simduct(*given, ledger := tmp_path / "grown")
    assert totals == whole | {"ledger": str(ledger)}
    assert (whole["decisions"], whole["generated"]) == (180, False)
    before = dump(ledger)
    random_bars(file, 300, seed=1)
    assert "bars.csv" in simduct(*given, ledger, status=2)["error"]
    assert "holds real events" in simduct(
        "live", "simduct/Trading-v0", "--ledger", ledger, status=2
    )
    assert "other streams" in simduct("live", "simduct/Recommend-v0", "--ledger", ledger, status=2)
    assert "not a file that simduct wrote" in simduct(*given, file, status=2)["error"]
    assert "no real executor" in simduct(*given, ledger, "--execute", status=2)["error"]
    assert dump(ledger) == before


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"scripted": lambda value: 1 if value > 0 else 0}, sd.InputError, "np.where"),
        (
            {"paper": live.Paper(lambda: {"csh": 1}, {"cash": 0})},
            sd.InputError,
            "not in its memory",
        ),
        ({"outcomes": {"x": live.Outcome(lambda paid: paid)}}, sd.FaultError, "gives nan at 1970"),
    ],
)
def test_a_failing_function_is_named_and_commits_nothing(tmp_path, changes, error, message):
    data = shop_data(tmp_path, [(1, "u", "", 1), (1, "v", "", 1)], [(5, "u", "", 1)])
    with pytest.raises(error, match=message):
        live.run(shop(**changes), data, tmp_path / "ledger")
    assert live.run(shop(), data, tmp_path / "other")["decisions"] == 2
    assert query(tmp_path / "ledger", "SELECT * FROM decisions") == []


def test_credited_decisions_become_a_dataset(tmp_path):
    task = dataclasses.replace(RICH, horizon=8, sandbox=live.Sandbox())
    totals = live.run(task, shop_data(tmp_path, *traffic(1)), ledger := tmp_path / "ledger")
    steps, dataset = live.export(task, ledger, "shop-v0"), minari.load_dataset("shop-v0")
    assert totals["decisions"] - totals["waiting"] - 7 <= steps == dataset.total_steps
    for episode, about in zip(
        dataset, dataset.storage.get_episode_metadata(range(len(dataset))), strict=True
    ):
        own = """SELECT observation, action, reward FROM decisions JOIN rewards ON decision = id
                 WHERE key = ? AND id >= ? LIMIT ?"""
        seen, taken, earned = zip(
            *query(ledger, own, about["key"], about["first_decision"], len(episode) + 1),
            strict=True,
        )
        assert episode.observations.tobytes() == b"".join(seen)
        assert 4 * episode.actions[:, 0] == pytest.approx(taken[:-1])
        assert episode.rewards == pytest.approx(earned[:-1])
        assert episode.truncations.tolist() == [False] * (len(episode) - 1) + [True]
        assert len(episode) <= 8


def executing(send, **options):
    return shop(
        executor=live.Executor(send, **{"oldest": None, "attempts": 1} | options),
        observations={"value": sd.Signal("", -8, 8), "offer": sd.Signal("", -8, 8)},
        default_reward=-1,
    )


def test_only_what_was_carried_out_stays_in_force_and_collects(tmp_path):
    sent = []

    def send(order):
        if order.commands["offer"] == 2:
            raise ConnectionError("no line")
        sent.append((order.key, order.time, order.commands["offer"]))

    orders = [(1, "u", "a", 1), (2, "u", "b", 2), (3, "u", "c", 3), (50, "u", "d", 4)]
    data = shop_data(tmp_path, orders, [(4, "u", "a", 5), (4, "u", "b", 5)])
    live.run(executing(send), data, tmp_path / "paper")
    assert not sent
    totals = live.run(executing(send), data, ledger := tmp_path / "real", execute=True)
    assert sent == [("u", 1, 1), ("u", 3, 3), ("u", 50, 4)]
    assert totals["orders"] == {"sent": 3, "failed": 1}
    assert query(ledger, "SELECT error FROM orders WHERE decision = 2") == [
        ("ConnectionError: no line",)
    ]
    in_force = [
        8 * np.frombuffer(seen, "f")[1]
        for (seen,) in query(ledger, "SELECT observation FROM decisions")
    ]
    assert in_force == [0, 1, 1, 3]
    assert query(ledger, "SELECT reward FROM rewards") == [(5,), (0,), (-1,), (0,)]
    old = live.run(executing(send, oldest=60), data, tmp_path / "old", execute=True)
    assert (old["orders"], len(sent)) == ({"stale": 4}, 3)


@pytest.mark.parametrize("crashing", [False, True])
def test_an_unsent_order_has_no_default_reward_though_its_wait_ends_in_its_batch(
    tmp_path, monkeypatch, crashing
):
    orders = [(20 * k, f"u{k}", f"o{k}", k) for k in range(4)]
    data, ledger = shop_data(tmp_path, orders, [(99, "z", "none", 0)]), tmp_path / "ledger"
    task = executing(lambda order: 1 / (order.commands["offer"] - 1))
    if crashing:
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "set_status", None)
            with pytest.raises(TypeError):
                live.run(task, data, ledger, execute=True)
    totals = live.run(task, data, ledger, execute=True)
    assert totals["orders"] == {"sent": 3, "unknown" if crashing else "failed": 1}
    for table in ("rewards", "settled"):
        assert query(ledger, f"SELECT reward FROM {table}") == [(-1,), (0,), (-1,), (-1,)]


def test_after_a_crash_an_order_is_sent_again_under_the_same_key(tmp_path, monkeypatch):
    keys, data = [], shop_data(tmp_path, [(1, "u", "a", 1), (2, "u", "b", 1)], [(9, "u", "a", 1)])
    task = executing(lambda order: keys.append(order.idempotency_key))
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "set_status", None)
        with pytest.raises(TypeError):
            live.run(task, data, tmp_path / "ledger", execute=True)
    with pytest.raises(sd.InputError, match="cannot go on on paper"):
        live.run(task, data, tmp_path / "ledger")
    shutil.copy(tmp_path / "ledger", tmp_path / "much later")
    too_late = live.run(executing(print, oldest=60), data, tmp_path / "much later", execute=True)
    assert too_late["orders"] == {"unknown": 1, "stale": 1}
    assert live.run(task, data, tmp_path / "ledger", execute=True)["orders"] == {"sent": 2}
    assert keys[0] == keys[1] != keys[2]


def test_switching_to_real_execution_starts_from_the_safe_commands(tmp_path):
    task, orders = executing(lambda order: None), [(1, "u", "", 3), (2, "u", "", 3)]
    for count in (1, 2):
        data = shop_data(tmp_path, orders[:count], [(0, "u", "", 1)])
        live.run(task, data, tmp_path / "ledger", execute=count == 2)
    assert query(tmp_path / "ledger", "SELECT decision, previous FROM orders") == [(2, 0)]


@pytest.mark.filterwarnings("ignore:coroutine")
def test_a_send_that_is_not_awaited_is_no_success():
    async def send(order):
        pass

    with pytest.raises(sd.InputError, match="async"):
        live.Executor(send)
    hidden = Dispatcher(live.Executor(lambda order: send(order), oldest=None))
    assert hidden.send(live.Order("k", "", 0, {}))[0] == "failed"


@pytest.mark.parametrize("cut", [40, 90])
def test_growing_files_of_two_streams_give_the_ledger_of_whole_ones(tmp_path, monkeypatch, cut):
    monkeypatch.setattr(batches, "BATCH", 9)
    orders, payments = traffic(3, 150)
    for rows in ((orders[:cut], payments[:65]), (orders, payments)):
        live.run(RICH, data := shop_data(tmp_path, *rows), tmp_path / "grown", growing=True)
    assert live.run(RICH, data, tmp_path / "grown") == live.run(RICH, data, tmp_path / "whole")
    results = "decisions outcomes credits"
    assert dump(tmp_path / "grown", results) == dump(tmp_path / "whole", results)


def test_a_scripted_command_and_numpys_numbers_stay_what_they_are(tmp_path):
    task = shop(
        features={"usual": live.Mean("value", np.int64(3))},
        actions={"offer": sd.Signal("", -1, 100)},
        scripted=lambda: 30.1,
        default_reward=np.float32(-1),
    )
    data = shop_data(tmp_path, [(1, "u", "", 1)], [(99, "u", "", 1)])
    for policy, command in (("scripted", 30.1), ("idle", 0)):
        assert live.run(task, data, tmp_path / policy, policy=policy)["total_reward"] == -1
        assert query(tmp_path / policy, "SELECT action FROM decisions") == [(command,)]


def test_the_breaker_opens_tries_once_and_closes():
    now, calls, answers = [0.0], [], iter([0, 0, 0, 0, 1, 0, 1])
    executor = live.Executor(
        lambda _: calls.append(1) or 1 / next(answers), failures=3, oldest=None
    )
    dispatcher = Dispatcher(executor, lambda: now[0])

    def send(at):
        now[0] = at
        return dispatcher.send(live.Order("k", "", 0, {}))[0], len(calls)

    assert [send(at) for at in (0, 1, 2, 31, 32, 61, 62)] == [
        *(("failed", 2), ("failed", 3), ("blocked", 3), ("failed", 4), ("blocked", 4)),
        *(("sent", 5), ("sent", 7)),
    ]


def test_an_executor_that_hangs_is_given_up():
    release = threading.Event()
    executor = live.Executor(lambda _: release.wait(), timeout=0.01, oldest=None)
    assert Dispatcher(executor).send(live.Order("k", "", 0, {})) == (
        "unknown",
        "no answer in 0.01 s",
    )
    release.set()
