import itertools
import math
import sqlite3

import needs
import numpy as np
import pytest
from shop import ORDERS, events, payment, query, shop, shop_data, traffic

import simduct as sd
from simduct import live
from simduct.live.credit.shapley import ShapleyModel


def credits(folder, task, orders, payments):
    totals = live.run(task, shop_data(folder, orders, payments), folder / "ledger")
    return query(folder / "ledger", "SELECT outcome, decision, reward FROM credits"), totals


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        ([25], {}, [(1, 1, 3)]),
        ([30], {}, [(1, 1, 3)]),
        ([31], {}, [(None, 1, -1)]),
        ([20], {}, [(None, 1, -1)]),
        ([17], {"early": 3}, [(1, 1, 3)]),
        ([16], {"early": 3}, [(None, 1, -1)]),
        ([21, 22], {}, [(1, 1, 3), (2, 1, 3)]),
        ([19, 20, 22], {"early": 3, "once": True}, [(1, 1, 3)]),
    ],
)
def test_the_rules_for_early_late_and_repeated_outcomes(tmp_path, times, options, expected):
    kind = payment(live.ById(early=options.get("early", 0)), once=options.get("once", False))
    task = shop(outcomes={"payment": kind}, default_reward=-1)
    paid = [(time, "somebody else", "x", 3) for time in times]
    found, totals = credits(tmp_path, task, [(20, "u", "x", 1), (99, "u", "y", 1)], paid)
    assert found == expected
    assert totals["unclaimed_outcomes"] == len(times) - sum(
        each[0] is not None for each in expected
    )
    assert (totals["total_reward"], totals["waiting"]) == (sum(each[2] for each in expected), 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("bounds", [{}, {"delay": 2, "seconds": 5}, {"decisions": 2}])
def test_a_windows_significant_decisions_share_the_outcome(tmp_path, seed, bounds):
    kinds = {"payment": payment(live.ByWindow(**bounds))}
    task = shop(outcomes=kinds, significant=lambda offer: np.abs(offer) > 1)
    found, _ = credits(tmp_path, task, *(rows := traffic(seed, users=3)))
    expected, delay = [], bounds.get("delay", 0)
    for number, (time, user, _, paid) in enumerate(rows[1], 1):
        ages = range(max(delay, 1), min(delay + bounds.get("seconds", 99), 10) + 1)
        window = [k for k, o in enumerate(rows[0], 1) if o[1] == user and time - o[0] in ages]
        takers = [
            k for k in window[::-1][: bounds.get("decisions")] if 1 < abs(rows[0][k - 1][3]) <= 4
        ]
        expected += [(number, k, paid / len(takers)) for k in takers]
    assert found == expected
    assert len(expected) > 100


def test_the_shares_are_the_models_shapley_values():
    random, count = np.random.default_rng(0), 4
    pairs = np.triu(random.normal(size=(count, count)), 1)
    model = ShapleyModel(random.normal(size=(count, 2, 3)), pairs + pairs.T)
    rows = random.normal(size=(count, 5))

    def worth(present):
        own = sum(rows[k, :2] @ model.own[k] @ rows[k, 2:] for k in present)
        return own + sum(pairs[j, k] * rows[j, :2] @ rows[k, :2] for j in present for k in present)

    values = np.zeros(count)
    for order in itertools.permutations(range(count)):
        for place, joining in enumerate(order):
            values[joining] += (worth(order[: place + 1]) - worth(order[:place])) / math.factorial(
                count
            )
    assert model.values(rows) == pytest.approx(values)
    assert model.shares(np.vstack([rows, rows]), 7.0).sum() == pytest.approx(7.0)


def test_a_fitted_model_finds_the_decisions_that_caused_an_outcome(tmp_path, monkeypatch):
    offers = np.random.default_rng(0).uniform(-4, 4, (300, 3)).round(2)
    orders = [
        (4 * k + j, "u", "", offer) for k, row in enumerate(offers) for j, offer in enumerate(row)
    ]
    data = shop_data(
        tmp_path,
        orders,
        [(4 * k + 3, "u", "", 2 * a + b * c) for k, (a, b, c) in enumerate(offers)],
    )
    plain, model = (
        shop(outcomes={"payment": payment(live.ByWindow(decisions=3))}),
        tmp_path / "model",
    )
    live.run(plain, data, tmp_path / "first")
    assert live.fit_shapley(plain, tmp_path / "first", "payment", model, decisions=3) > 0.999
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    live.fit_shapley(plain, "~/first", "payment", "~/again", decisions=3)
    assert (tmp_path / "again").stat().st_size == model.stat().st_size
    task = shop(outcomes={"payment": payment(live.ByShapley("~/again", decisions=3))})
    live.run(task, data, tmp_path / "second")
    rewards = np.reshape(query(tmp_path / "second", "SELECT reward FROM rewards"), (-1, 3))
    half = offers[:, 1] * offers[:, 2] / 2
    np.testing.assert_allclose(rewards, np.column_stack([2 * offers[:, 0], half, half]), atol=1e-3)
    with pytest.raises(sd.InputError, match="other actions or observations"):
        live.run(
            shop(outcomes=task.outcomes, observations={"value": "", "paid": ""}),
            data,
            tmp_path / "third",
        )


def test_outcomes_without_a_key_find_their_decision_by_id(tmp_path):
    task = shop(streams={"orders": ORDERS, "payments": live.Stream(["paid"], texts=["order"])})
    data = {
        "orders": events(
            tmp_path / "a.jsonl", "time user order value", [(1, "u", 7, 0), (1, "v", 8, 0)]
        ),
        "payments": events(tmp_path / "b.jsonl", "time order paid", [(2, 8, 5), (2, 7, 6)]),
    }
    live.run(task, data, tmp_path / "ledger")
    assert query(tmp_path / "ledger", "SELECT * FROM rewards") == [(1, 6), (2, 5)]


@needs.data
@pytest.mark.slow
def test_real_return_delays_are_joined_as_sql_joins_them(tmp_path):
    """A purchase is a decision. The customer's next, from a day to a week later, rewards it."""
    import pyarrow.parquet

    file, day = needs.DATA / "recommend/online_retail.parquet", 86_400
    task = live.Task(
        streams={"visits": live.Stream(["quantity"], key="customer", one_at_a_time=True)},
        observations={"quantity": ""},
        actions={"coupon": sd.Signal("", levels=[0, 1])},
        outcomes={"back": live.Outcome(1, credit=live.ByWindow(delay=day), once=True)},
        wait=7 * day,
        default_reward=-1,
    )
    source = live.Source(file, columns={"time": "InvoiceDate", "customer": "CustomerID"}, sort=True)
    totals = live.run(task, source, ledger := tmp_path / "ledger", policy="idle")

    table = pyarrow.parquet.read_table(file, columns=["CustomerID", "InvoiceDate"])
    seconds = (table["InvoiceDate"].cast("int64").to_numpy() // 10**6).tolist()
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE visits (who TEXT NOT NULL, time, PRIMARY KEY (who, time))")
    database.executemany(
        "INSERT OR IGNORE INTO visits VALUES (?, ?)",
        zip(table["CustomerID"].to_pylist(), seconds, strict=True),
    )
    expected = database.execute(
        """SELECT who, time, (SELECT min(b.time) FROM visits b
                              WHERE b.who = a.who AND b.time - a.time BETWEEN ? AND ?) AS back
           FROM visits a WHERE back NOT NULL OR time + ? < ? ORDER BY 1, 2""",
        (day, 7 * day, 7 * day, max(seconds)),
    ).fetchall()
    joined = """SELECT d.key, d.time, o.time FROM credits JOIN decisions d ON d.id = decision
                LEFT JOIN outcomes o ON o.id = outcome ORDER BY 1, 2"""
    assert query(ledger, joined) == expected
    assert sum(back is not None for *_, back in expected) > 1000
    assert totals["aside"]["malformed"] == table["CustomerID"].null_count
    assert totals["decisions"] + sum(totals["aside"].values()) == len(table)
