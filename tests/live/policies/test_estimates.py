import re

import needs
import numpy as np
import pytest
from plants import ROOT, python, simduct
from scipy import stats
from shop import guessing

import simduct as sd
from simduct import live
from simduct.live.policies.logged import evaluate_on_log

METHODS = "ips", "snips", "doubly_robust"


def test_a_hand_calculation():
    found = live.estimate([0, 1, 1, 0], [0.5, 0.25, 0.5, 0.8], [1, 2, 0, 4], [0.2, 0.8])
    weights = np.array([0.4, 3.2, 1.6, 0.25])
    terms = weights * [1, 2, 0, 4]
    assert found.ips == pytest.approx((7.8 / 4, *stats.ttest_1samp(terms, 0).confidence_interval()))
    assert found.snips.value == pytest.approx(7.8 / 5.45)
    assert found.effective == pytest.approx(5.45**2 / (weights**2).sum())
    assert found.logged.value == 1.75


def bandit(random, count, bent):
    """The new policy takes action 1 where x > 0, and else 2. That earns 1 + E|x|, plus any bend."""
    x = random.normal(size=count)
    odds = np.exp(np.c_[0 * x, -0.5 * x, 0.3 * x + 0.5])
    odds /= odds.sum(axis=1, keepdims=True)
    actions, each = (random.random((count, 1)) > odds.cumsum(axis=1)).sum(axis=1), np.arange(count)
    rewards = np.c_[0 * x, 1 + x, 1 - x][each, actions] + bent * x**2 * (actions > 0)
    chances = np.c_[0 * x, x > 0, x <= 0]
    return actions, odds[each, actions], rewards + random.normal(0, 0.5, count), chances, x[:, None]


@pytest.mark.parametrize("bent", [0, 0.3])
def test_the_intervals_cover_the_known_value_even_if_the_model_is_wrong(bent):
    random, truth = np.random.default_rng(0), 1 + np.sqrt(2 / np.pi) + bent
    found = [live.estimate(*bandit(random, 2000, bent)) for _ in range(200)]
    errors = []
    for method in METHODS:
        values, lows, highs = np.array([getattr(each, method) for each in found]).T
        assert 0.9 <= np.mean((lows < truth) & (truth < highs)) <= 0.99, method
        assert abs(values.mean() - truth) < 3 * stats.sem(values), method
        errors.append(values.std())
    assert errors[2] < errors[1] < errors[0]


def test_a_right_model_makes_up_for_wrong_propensities():
    actions, propensities, *rest = bandit(np.random.default_rng(1), 20_000, 0)
    found = live.estimate(actions, np.full_like(propensities, 1 / 3), *rest)
    assert found.doubly_robust.value == pytest.approx(1 + np.sqrt(2 / np.pi), abs=0.02)
    assert found.ips.high < 1.4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1]}, "one length"),
        ({"rewards": [1, np.nan]}, "rewards"),
        ({"propensities": [0, 1]}, "above 0"),
        ({"actions": [0, 2]}, "from 0 to 1"),
        ({"chances": [0.5, 0.6]}, "add up to 1"),
        ({"chances": [0, 1]}, "tell nothing"),
        ({"contexts": [1, 2]}, "2 rows"),
    ],
)
def test_bad_logs_are_refused(changes, message):
    log = {"actions": [0, 0], "propensities": [1, 1], "rewards": [1, 2], "chances": [1, 0]}
    with pytest.raises(sd.InputError, match=message):
        live.estimate(**log | changes)


def test_a_ledger_tells_what_another_policy_really_earns(tmp_path):
    task = guessing(10_000, actions={"guess": sd.Signal("", levels=[-1, 0, 1], safe=0)})

    def nearest(seen):
        return np.rint(8 * seen[:, 0]).clip(-1, 1).astype(int) + 1

    real = live.run(task, None, tmp_path / "real", policy=nearest)
    with pytest.raises(sd.InputError, match="no decisions that were left to chance"):
        evaluate_on_log(task, tmp_path / "real", nearest)
    live.run(task, None, tmp_path / "log", policy="idle", explore=0.6)
    found = evaluate_on_log(task, tmp_path / "log", nearest).estimates
    for method in METHODS:
        _, low, high = getattr(found, method)
        assert (
            found.logged.high < low < real["total_reward"] / real["decisions"] < high < low + 0.05
        )


def test_eval_estimates_from_a_ledger(tmp_path):
    (file := tmp_path / "few.py").write_text(
        "from simduct.tasks import recommend\ntask = recommend.build(50, 40)"
    )
    simduct("live", file, "--ledger", tmp_path / "log", "--policy", "random")
    found = simduct("eval", file, "--ledger", tmp_path / "log", "--json")
    assert found["effective"] == pytest.approx(found["decisions"] / 6, rel=0.15)
    assert all(found[m]["low"] < found[m]["value"] < found[m]["high"] for m in METHODS)
    assert "only discrete" in simduct("eval", "simduct/Trading-v0", "--ledger", "x", status=2)


@needs.data
@pytest.mark.slow
def test_the_open_bandit_logs_give_what_the_docs_say():
    files = [needs.DATA / f"recommend/obd_{name}_men.csv" for name in ("random", "bts")]
    done = python(ROOT / "examples/open_bandit.py", *files)
    found = re.findall(r"([\d.]+)%, from ([\d.]+)% to ([\d.]+)%", done.stdout)
    assert len(found) == 8, done.stderr
    clicks, propensities = np.loadtxt(files[1], delimiter=",", skiprows=1, usecols=(4, 5)).T
    assert found[0][0] == f"{100 * np.mean(clicks / propensities / 34):.2f}"
    for value, low, high in found:
        assert f"{value} ({low} to {high})" in (ROOT / "docs/reference/benchmarks.md").read_text()
