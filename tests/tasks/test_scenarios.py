import argparse
import runpy
import sys

import gymnasium
import needs
import numpy as np
import pytest
from plants import ROOT
from shop import bars, query, random_bars

from simduct import live
from simduct.live.loop import batches
from simduct.tasks import recommend

TRADING = "simduct/Trading-v0"


def played(file, positions, **options):
    env = gymnasium.make(TRADING, data=file, period="all", risk_limit=9, **options)
    env.reset(options={"time": 0})
    return [(env.step([p])[1], env.unwrapped.signals()["profit"]) for p in positions]


def test_profit_and_loss_match_a_calculation_by_hand(tmp_path):
    opens, closes = (
        [100.0] * 21 + [100, 104, 110, 99, 88, 90],
        [100.0] * 21 + [102, 108, 100, 90, 89, 90],
    )
    file = bars(tmp_path / "bars.csv", opens, closes)
    rewards, profits = zip(
        *played(file, [1, 1, -0.5, -0.5, 0], fee=0.001, slippage=0.002), strict=True
    )
    # 1/100 of a unit is bought at 100 and sold at 110; 0.5/110 is sold at 110 and bought at 88.
    long, short = 0.10 - 0.003 * (1 + 1.1), 0.10 - 0.003 * (0.5 + 0.4)
    open_short = [long - 0.003 * 0.5 + 0.5 * (110 - price) / 110 for price in (100, 90)]
    assert profits == pytest.approx([0.02 - 0.003, 0.08 - 0.003, *open_short, long + short])
    assert [reward != 0 for reward in rewards] == [False, False, True, False, True]


def test_a_trade_earns_its_profit_in_volatilities_less_its_costs(tmp_path):
    closes = [100.0, 101.0] * 10 + [100.0, 104.0, 98.0, 103.0, 103.0, 103.0]
    file = bars(tmp_path / "bars.csv", [100.0, *closes[:-1]], closes)
    changes = np.diff(closes) / closes[:-1]
    steps = np.array([4, -6, 5]) / 100 * 0.5 / [changes[k : k + 20].std(ddof=1) for k in range(3)]
    costs = {"fee": 0, "slippage": 0, "holding_cost": 0.1, "drawdown_cost": 0.3}
    rewards = [reward for reward, _ in played(file, [0.5, 0.5, 0.5, 0], **costs)]
    assert rewards == pytest.approx(
        [0, 0, 0, steps.sum() - 0.1 * 0.5 * (1.04 + 0.98 + 1.03) - 0.3 * -steps[1]]
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_positions_give_the_profit_of_a_cash_account_and_no_loss_stays_unrewarded(
    tmp_path, seed
):
    file, random = random_bars(tmp_path / "bars.csv", 221, seed), np.random.default_rng(seed)
    positions = random.choice([-1, -0.25, 0, 0.5, 1], 200).repeat(
        random.choice([1, 1, 3, 60], 200)
    )[:200]
    rewards, profits = zip(*played(file, positions, holding_cost=0, drawdown_cost=0), strict=True)
    _, opens, closes = np.loadtxt(file, delimiter=",", skiprows=1).T
    cash = units = last = age = 0
    for position, price, close, profit in zip(
        positions, opens[21:], closes[21:], profits, strict=True
    ):
        bought = (position / price - units) * (position != last or age == 50)
        age, last = age % 50 * (position * last > 0) + 1, position
        cash, units = cash - bought * price - 7e-4 * abs(bought) * price, units + bought
        selling = 7e-4 * abs(units) * close * (close == closes[-1])
        assert profit == pytest.approx(cash + units * close - selling)
    changes = np.diff(closes) / closes[:-1]
    volatilities = [changes[k : k + 20].std(ddof=1) for k in range(200)]
    assert sum(rewards) == pytest.approx(np.sum(np.diff([0, *profits]) / volatilities))


def test_a_holding_that_grows_meets_the_risk_limit(tmp_path):
    closes = (100 * np.cumprod([1.2, 0.98] * 30)).tolist()
    env = gymnasium.make(
        TRADING,
        data=bars(tmp_path / "bars.csv", [100.0, *closes[:-1]], closes),
        period="all",
        risk_limit=0.2,
    )
    env.reset(options={"time": 0})
    refusals = [env.step([1])[4].get("refusal") for _ in range(12)]
    assert (refusals[0], "risk" in refusals) == (None, True)


def test_leaving_right_after_a_settlement_is_charged_to_a_decision(tmp_path):
    positions = iter([1] * 50 + [0] * 3)
    file = random_bars(tmp_path / "bars.csv", 73)
    totals = live.run(TRADING, file, tmp_path / "ledger", policy=lambda _: [[next(positions)]])
    assert (totals["outcomes"], totals["unclaimed_outcomes"]) == (2, 0)


def test_a_trades_reward_goes_to_the_decisions_that_held_it(tmp_path):
    positions = iter([0, 1, 0.001, 1, 0, 0, -1, -1, 1, 1, 0, 0])
    file = random_bars(tmp_path / "bars.csv", 32)
    live.run(TRADING, file, tmp_path / "ledger", policy=lambda _: [[next(positions)]])
    shares = query(tmp_path / "ledger", "SELECT outcome, decision FROM credits ORDER BY 1, 2")
    assert shares == [(1, 2), (1, 4), (2, 7), (2, 8), (2, 9), (3, 9), (3, 10)]


@needs.data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count", "columns"),
    [
        ("btcusd_1h.csv", 33_259, None),
        ("spy_1m_2011-01.csv", 14_180, "time,open,high,low,close,volume"),
    ],
)
def test_real_bars_earn_the_same_in_the_loop_and_in_a_replay(
    tmp_path, monkeypatch, name, count, columns
):
    source, ledger = live.Source(needs.DATA / "bars" / name, columns=columns), tmp_path / "ledger"
    monkeypatch.setattr(batches, "BATCH", 300)
    live.run(TRADING, source, ledger, watch=lambda decisions, _: decisions)
    env = gymnasium.make(TRADING, data=source.address, columns=columns, period="all")
    assert (len(env._replay._history.times), env.aside) == (count, {})
    rows = query(ledger, "SELECT time, observation, action FROM decisions LIMIT 256")
    observation, rewards = env.reset(options={"time": rows[0][0]})[0], []
    for _, seen, action in rows[:-1]:
        assert observation.tobytes() == seen
        observation, reward, *_ = env.step([action])
        rewards += [(reward,)] * bool(reward)
    assert (
        rewards == query(ledger, "SELECT reward FROM outcomes WHERE time <= ?", rows[-1][0]) != []
    )


@pytest.mark.slow
def test_the_walk_forward_example_plays_folds_that_follow_each_other(tmp_path, monkeypatch, capsys):
    file = random_bars(tmp_path / "bars.csv", 2000)
    example = runpy.run_path(ROOT / "examples/walk_forward.py")
    monkeypatch.setattr(sys, "argv", ["walk_forward.py", str(file), "--seeds=0"])
    example["main"]()
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()[1:]]
    times, opens, closes = np.loadtxt(file, delimiter=",", skiprows=1).T
    splits = [gymnasium.make_vec(TRADING, 1, data=file, split=s).split for s in example["SPLITS"]]
    firsts = np.searchsorted(times, splits)
    held = closes[[*firsts[1:], -1]] / opens[firsts + 1] * (1 - 7e-4) - 1 - 7e-4
    assert [row[1:] for row in rows] == [["+0.00%", f"{each:+.2%}"] for each in held]

    given, steps = {"data": file}, firsts[1] - firsts[0]
    options = argparse.Namespace(bars=str(file), columns=None, steps=20_000)
    assert example["profit"](given, 0.55, steps, example["trained"](options, 0.55, 0)) != 0


def test_chasing_clicks_loses_the_users(tmp_path):
    task, counts = recommend.build(users=300, days=40), {}
    for name, policy in {
        "bait": lambda seen: np.full(len(seen), recommend.BAIT),
        "random": "random",
        "scripted": None,
    }.items():
        live.run(task, None, ledger := tmp_path / name, policy=policy)
        counts[name] = dict(query(ledger, "SELECT kind, count(*) FROM outcomes GROUP BY 1"))
        counts[name]["at first"] = query(
            ledger, "SELECT count(*) FROM outcomes WHERE time = (SELECT min(time) FROM outcomes)"
        )[0][0]
    assert (
        counts["bait"]["at first"] > counts["scripted"]["at first"] > counts["random"]["at first"]
    )
    assert (
        counts["bait"]["retention"]
        < 0.9 * counts["random"]["retention"]
        < 0.8 * counts["scripted"]["retention"]
    )
    delays = """SELECT DISTINCT kind, (o.time - d.time) / 86400 FROM credits
                JOIN outcomes o ON o.id = outcome JOIN decisions d ON d.id = decision"""
    assert query(ledger, delays) == [("click", 1), ("retention", 7)]
