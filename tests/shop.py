"""Small live tasks, and ways to feed them and to look into their ledgers."""

import dataclasses
import json
import sqlite3
from contextlib import closing

import numpy as np

import simduct as sd
from simduct import live

ORDERS = live.Stream(["value"], texts=["order"], key="user")
PAYMENTS = live.Stream(["paid"], texts=["order"], key="user")


def shop(**changes):
    """Each order calls for an offer, by default of its value. Each payment is an outcome."""
    parts = {
        "streams": {"orders": ORDERS, "payments": PAYMENTS},
        "observations": {"value": sd.Signal("", -8, 8)},
        "actions": {"offer": sd.Signal("", -4, 4)},
        "outcomes": {"payment": payment(live.ById())},
        "business_id": "order",
        "wait": 10,
        "scripted": lambda value: value,
    }
    return live.Task(**(parts | changes))


def payment(credit, **options):
    return live.Outcome(lambda paid: paid, stream="payments", credit=credit, **options)


def events(file, names, rows):
    """A JSON Lines file. `names` are separated by spaces."""
    lines = (json.dumps(dict(zip(names.split(), row, strict=True))) for row in rows)
    file.write_text("".join(f"{line}\n" for line in lines))
    return file


def shop_data(folder, orders, payments):
    return {
        "orders": events(folder / "orders.jsonl", "time user order value", orders),
        "payments": events(folder / "payments.jsonl", "time user order paid", payments),
    }


def traffic(seed, count=300, users=7):
    """Orders and payments in time order. Some payments are early, late or repeated."""
    random = np.random.default_rng(seed)
    times, who = np.sort(random.integers(20, count, count)), random.integers(users, size=count)
    values = random.uniform(-5, 5, count).round(2)
    orders = [
        (int(t), f"u{u}", f"o{k}", v)
        for k, (t, u, v) in enumerate(zip(times, who, values, strict=True))
    ]
    paid = [orders[k] for k in random.integers(count, size=count)]
    return orders, sorted(
        (t + int(random.integers(-5, 15)), u, o, 1.0 + t % 3) for t, u, o, _ in paid
    )


def query(ledger, statement, *values):
    with closing(sqlite3.connect(ledger)) as database:
        return database.execute(statement, values).fetchall()


def dump(ledger, tables=None):
    every = query(ledger, "SELECT name FROM sqlite_schema WHERE type = 'table'")
    names = tables.split() if tables else [name for (name,) in every]
    return {name: query(ledger, f"SELECT * FROM {name}") for name in names}


def bars(file, opens, closes):
    rows = (
        f"{1_600_000_000 + 60 * k},{o!r},{c!r}"
        for k, (o, c) in enumerate(zip(opens, closes, strict=True))
    )
    file.write_text("time,open,close\n" + "\n".join(rows) + "\n")
    return file


def random_bars(file, count, seed=0):
    prices = 100 * np.exp(np.cumsum(np.random.default_rng(seed).normal(0, 0.01, 2 * count)))
    return bars(file, prices[::2].tolist(), prices[1::2].tolist())


def guessing(count=4000, change=lambda columns: None, **changes):
    """A guess earns by how near it is to the hint. `change` may alter the events in place."""

    def generate(seed):
        random = np.random.default_rng(seed)
        columns = {"time": np.arange(count) // 20, "key": np.arange(count) % 20}
        columns |= {"hint": random.normal(size=count), "luck": random.normal(size=count)}
        change(columns)
        return {"hints": columns}

    parts = {
        "streams": {"hints": live.Stream(["hint", "luck"], key="key")},
        "observations": {"hint": sd.Signal("", -8, 8)},
        "actions": {"guess": sd.Signal("", -4, 4, safe=0)},
        "features": {"was": live.Lag("hint", 1)},
        "warmup": 1,
        "outcomes": {
            "near": live.Outcome(
                lambda previous_guess, was, luck: 0.1 * luck - np.abs(previous_guess - was)
            )
        },
        "wait": 1,
        "scripted": lambda hint: hint.clip(-4, 4) / 2,
        "preset": sd.Preset(steps=20_000, num_envs=32, discount=0.0, learning_rate=3e-3),
        "generate": generate,
    }
    return live.Task(**(parts | changes))


def trained(task, folder, **changes):
    from simduct.learn.training.plan import RunPlan
    from simduct.learn.training.train import train
    from simduct.live.scenario import LiveTarget

    settings = dataclasses.replace(task.preset, **changes)
    target = LiveTarget("task", task)
    train(RunPlan(target=target, settings=settings, validations=0, episodes=4), folder)
    return folder


def journal(ledger, *events):
    rows = query(ledger, "SELECT decision, event, reason FROM journal")
    return [row for row in rows if row[1] in events or not events]
