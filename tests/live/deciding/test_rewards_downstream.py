"""Rewards at the decision reach the drift reference and the estimates from a ledger."""

import numpy as np
import pytest
from plants import simduct
from shop import events, journal, trained

import simduct as sd
from simduct import live
from simduct.live.policies.logged import evaluate_on_log


def coupons(**changes):
    """A coupon costs its value times the event's price, which the policy does not see."""
    parts = {
        "streams": {"orders": live.Stream(["value", "price"], key="user")},
        "observations": {"value": sd.Signal("", 0, 1)},
        "actions": {"coupon": sd.Signal("", levels=[1, 2])},
        "rewards": {"cost": lambda coupon, price: -coupon * price},
        "scripted": lambda value: np.where(value < 0.25, 2, 1),
        "preset": sd.Preset(steps=2048, num_envs=32, rollout=32),
    }
    return live.Task(**parts | changes)


def orders(count, users, seed=0):
    random = np.random.default_rng(seed)
    columns = {"time": np.arange(count), "user": np.arange(count) % users}
    return columns | {"value": random.random(count), "price": random.uniform(1, 2, count)}


def written(file, columns):
    return events(
        file, " ".join(columns), zip(*(c.tolist() for c in columns.values()), strict=True)
    )


def test_an_estimate_has_the_costs_of_keys_that_never_return(tmp_path):
    columns, ledger = orders(4000, users=4000), tmp_path / "ledger"
    live.run(coupons(), written(tmp_path / "orders.jsonl", columns), ledger, policy="random")
    judged = evaluate_on_log(coupons(), ledger, "scripted")
    assert judged.decisions == 4000
    truth = np.mean(-np.where(columns["value"] < 0.25, 2, 1) * columns["price"])
    assert judged.estimates.doubly_robust.value == pytest.approx(truth, abs=0.03)


@pytest.mark.slow
def test_a_rise_in_costs_is_drift_and_the_usual_costs_are_not(tmp_path):
    task = coupons(generate=lambda seed: {"orders": orders(10_000, 20, seed)})
    run, columns = trained(task, tmp_path / "run"), orders(8000, 20, seed=1)
    columns["price"][5000:] += 3
    live.run(task, written(tmp_path / "orders.jsonl", columns), tmp_path / "ledger", policy=run)
    (decision, _, reason), *_ = journal(tmp_path / "ledger", "fallback")
    assert 5000 < decision <= 5000 + 1024 + 1  # Rewards are watched between batches.
    assert reason.startswith("rewards")


def test_a_task_without_a_generator_takes_its_data_from_the_command(tmp_path):
    file = tmp_path / "coupons.py"
    file.write_text(
        "import simduct as sd\nfrom simduct import live\n"
        "task = live.Task(streams={'orders': live.Stream(['price'])}, scripted=lambda: 1,\n"
        "    observations={'price': sd.Signal()}, actions={'a': sd.Signal('', 0, 1)},\n"
        "    rewards={'cost': lambda a: -a}, horizon=5)\n"
    )
    data = written(tmp_path / "orders.jsonl", orders(200, 1))
    said = simduct("eval", file, "--data", data, "--episodes", 4)
    assert "-5.0" in said
