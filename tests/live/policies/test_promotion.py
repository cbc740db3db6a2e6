import math
import shutil

import numpy as np
import pytest
from plants import simduct
from scipy import stats
from shop import dump, guessing, journal, query, random_bars, shop, shop_data, trained

import simduct as sd
from simduct import live
from simduct.live.loop import batches
from simduct.live.policies import gate, promotion
from simduct.live.policies.logged import evaluate_on_log

TRADING = "simduct/Trading-v0"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(guessing(), tmp_path_factory.mktemp("runs") / "guess")


def players(ledger):
    rows = query(ledger, "SELECT policy FROM decisions GROUP BY 1 ORDER BY min(id)")
    return [version.partition("@")[0] for (version,) in rows]


def test_a_shadow_earns_what_it_would_have_alone_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 37)
    file = random_bars(tmp_path / "bars.csv", 300)

    def contrary(seen):
        return np.tanh(-5 * seen[:, -3:, 0].sum(axis=1, keepdims=True) + seen[:, -1, 3:4])

    live.run(TRADING, file, tmp_path / "alone")
    live.run(TRADING, file, tmp_path / "contrary", policy=contrary)
    for until in (100, math.inf):
        live.run(
            TRADING, file, tmp_path / "both", shadow=contrary, watch=lambda n, _, u=until: n > u
        )
    tables = "decisions outcomes credits"
    assert dump(tmp_path / "both", tables) == dump(tmp_path / "alone", tables)
    for ledger, whose in (("contrary", ""), ("alone", "incumbent_")):
        rows = query(tmp_path / "both", f"SELECT time, {whose}action, {whose}reward FROM shadows")
        assert len(rows) == 280
        assert rows == query(
            tmp_path / ledger,
            "SELECT time, action, total(reward) - penalty FROM decisions "
            "LEFT JOIN outcomes USING (time) GROUP BY time",
        )


def test_a_running_loop_follows_a_promotion_and_a_rollback(run, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 500)
    ledger, copy, told = tmp_path / "ledger", shutil.copytree(run, tmp_path / "guess"), []

    def watch(decisions, _):
        if decisions > 1000 and not told:
            shutil.rmtree(copy)  # The ledger has its own snapshot.
            told.append(simduct("promote", ledger, "--json"))
            return True
        return False

    live.run(guessing(), None, ledger, shadow=copy, seed=1, watch=watch)
    (verdict,) = told
    assert (verdict["promoted"], verdict["incumbent"]) == (True, "scripted")
    ((mean,),) = query(ledger, "SELECT avg(reward - incumbent_reward) FROM shadows")
    assert 0 < verdict["bound"] < verdict["advantage"] == pytest.approx(mean)

    def undo(decisions, _):
        if decisions > 2500 and len(told) == 1:
            told.append(simduct("rollback", ledger, "--json"))

    assert live.run(guessing(), None, ledger, seed=1, watch=undo)["policy"] == "scripted"
    (up, *_), (down, *_) = journal(ledger, "promotion", "rollback")
    query_ids = "SELECT min(id), max(id) + 1 FROM decisions WHERE policy = ?"
    assert query(ledger, query_ids, verdict["candidate"]) == [(up, down)]
    assert "no policy before scripted" in simduct("rollback", ledger, status=2)
    assert "no candidate on trial" in simduct("promote", ledger, status=2)


def test_the_same_command_does_not_undo_a_promotion(run, tmp_path):
    given = {"policy": "idle", "shadow": run, "seed": 1}
    live.run(guessing(), None, tmp_path / "ledger", watch=lambda n, _: n > 0, **given)
    assert promotion.promote(tmp_path / "ledger").promoted
    totals = live.run(guessing(), None, tmp_path / "ledger", **given)
    assert (totals["policy"][:6], totals["candidate"]) == ("guess@", None)


def test_a_worse_candidate_stays_out(tmp_path):
    live.run(guessing(), None, tmp_path / "ledger", shadow="idle")
    verdict = simduct("promote", tmp_path / "ledger", "--json", status=1)
    assert verdict["advantage"] == pytest.approx(-0.4, abs=0.03)  # Half of a normal's mean size.
    assert live.run(guessing(), None, tmp_path / "ledger")["policy"] == "scripted"


def test_only_time_after_its_training_counts(run, tmp_path):
    live.run(guessing(), None, tmp_path / "same", shadow=run)
    assert promotion.promote(tmp_path / "same").decisions == 39 * 20
    live.run(guessing(3000), None, tmp_path / "seen", shadow=run)
    verdict = promotion.promote(tmp_path / "seen")
    assert (verdict.promoted, verdict.bound) == (False, None)
    assert "where its training ended" in verdict.reason


@pytest.mark.slow
def test_a_better_candidate_that_breaks_its_budget_stays_out(tmp_path):
    task = guessing(paper=live.Paper(lambda guess: {"effort": np.abs(guess)}, {"effort": 0}))
    free = trained(task, tmp_path / "free")
    record = (free / "run.json").read_text()
    assert '"budgets": {}' in record
    (free / "run.json").write_text(record.replace('"budgets": {}', '"budgets": {"effort": 0.5}'))
    live.run(task, None, tmp_path / "ledger", shadow=free, seed=1)
    verdict = promotion.promote(tmp_path / "ledger")
    assert (verdict.bound > 0, verdict.promoted) == (True, False)
    assert "over its budget of 0.5" in verdict.reason


def test_a_failing_candidate_ends_its_trial_and_not_the_loop(tmp_path):
    def broken(seen):
        return seen * np.nan

    totals = live.run(guessing(), None, tmp_path / "ledger", shadow=broken)
    assert (totals["decisions"], totals["fallbacks"], totals["candidate"]) == (3980, 0, None)
    assert "NaN" in journal(tmp_path / "ledger", "rejection")[0][2]


def test_a_shadow_that_could_be_taken_for_another_is_refused(run, tmp_path):
    def guessing_at(value):
        def guess(seen):
            return np.full((len(seen), 1), value)

        return guess

    for options, message in (
        ({"policy": guessing_at(0), "shadow": guessing_at(1)}, 'both functions named "guess"'),
        ({"shadow": lambda seen: seen}, "cannot be a lambda"),
        ({"shadow": sd.load_policy(run)}, "Give its run's folder"),
    ):
        with pytest.raises(sd.InputError, match=message):
            live.run(guessing(100), None, tmp_path / "ledger", **options)
    live.run(guessing(100), None, tmp_path / "ledger", policy=guessing_at(0))
    with pytest.raises(sd.InputError, match="both functions"):
        live.run(guessing(100), None, tmp_path / "ledger", shadow=guessing_at(1))


def bazaar(tmp_path, options, shift=0):
    """Whoever is offered 1 pays their order's value, so it pays to offer that where it is high."""
    task = shop(actions={"offer": sd.Signal("", levels=[0, 1])}, wait=2)
    values = np.random.default_rng(0).choice([shift - 1.0, shift + 1.0], 3000).tolist()
    orders = [(k, f"u{k % 50}", str(k), value) for k, value in enumerate(values)]
    live.run(
        task, shop_data(tmp_path, orders, [(0, "u0", "none", 0)]), tmp_path / "world", **options
    )
    offered = query(tmp_path / "world", "SELECT id - 1 FROM decisions WHERE action = 1")
    return task, shop_data(tmp_path, orders, [(k + 1, *orders[k][1:]) for (k,) in offered])


@pytest.mark.parametrize("sign", [1, -1])
def test_outcomes_from_outside_are_judged_by_the_log(tmp_path, sign):
    task, data = bazaar(tmp_path, options := {"policy": "idle", "explore": 0.5})

    def candidate(seen):
        return (sign * seen[:, 0] > 0).astype(int)

    with pytest.raises(sd.InputError, match=r"Add --explore 0\.1"):
        live.run(task, data, tmp_path / "ledger", policy="idle", shadow=candidate)
    live.run(task, data, tmp_path / "ledger", shadow=candidate, **options)
    verdict = promotion.promote(tmp_path / "ledger")
    assert (verdict.evidence, verdict.promoted) == ("logged", sign > 0)
    assert verdict.advantage == pytest.approx(sign / 2, abs=0.05)


@pytest.mark.parametrize(
    ("options", "shadow", "advantage"),
    [({"policy": "random"}, "idle", -1), ({"policy": "idle", "explore": 0.5}, "random", 1)],
)
def test_by_the_log_random_play_is_worth_the_mean_of_all_actions(
    tmp_path, options, shadow, advantage
):
    task, data = bazaar(tmp_path, options, shift=2)
    live.run(task, data, tmp_path / "ledger", shadow=shadow, **options)
    assert promotion.promote(tmp_path / "ledger").advantage == pytest.approx(advantage, abs=0.1)
    judged = evaluate_on_log(task, tmp_path / "ledger", "random")
    assert judged.estimates.doubly_robust.low < 1 < judged.estimates.doubly_robust.high


def test_by_the_log_a_candidate_changes_nothing_and_the_incumbent_is_asked_once(tmp_path):
    asked = []

    def counted(seen):
        asked.append(len(seen))
        return np.zeros(len(seen), int)

    def wild(seen):
        seen[:] = 0
        return np.full(len(seen), 2)

    task, data = bazaar(tmp_path, {"policy": "idle", "explore": 0.5})
    live.run(task, data, tmp_path / "ledger", policy=counted, explore=0.5, shadow=wild)
    seen = "SELECT observation FROM decisions"
    assert (sum(asked), query(tmp_path / "ledger", seen)) == (3000, query(tmp_path / "world", seen))
    assert "action that the task does not have" in journal(tmp_path / "ledger", "rejection")[0][2]


def test_a_task_that_can_judge_nothing_says_so(tmp_path):
    data = shop_data(tmp_path, [(1, "u", "1", 1)], [(2, "u", "1", 1)])
    outcomes = shop().outcomes | {"cost": live.Outcome(lambda offer: -offer)}
    margin = live.Outcome(lambda paid, previous_offer: paid - previous_offer, stream="payments")
    for changes, why in (
        ({"outcomes": outcomes}, '"payment" reads neither'),
        ({"outcomes": {"margin": margin}}, '"margin" reads neither'),
        ({"outcomes": {"cost": outcomes["cost"]}, "default_reward": -1}, "default_reward"),
    ):
        with pytest.raises(sd.InputError, match=f"No candidate can be judged.*{why}"):
            live.run(shop(**changes), data, tmp_path / "ledger", shadow="idle")


def test_looking_again_costs_confidence_only_with_new_decisions(tmp_path, monkeypatch):
    reasons = []
    monkeypatch.setattr(batches, "BATCH", 500)
    for count in (1000, 1000, 2000):
        live.run(
            guessing(), None, tmp_path / "a", shadow="idle", watch=lambda n, _, c=count: n >= c
        )
        reasons.append(promotion.promote(tmp_path / "a").reason)
    assert ["97.5%" in each for each in reasons] == [True, True, False]
    assert sum(map(gate.risk_at, range(1, 10_000))) == pytest.approx(0.05, rel=1e-3)


def test_the_bound_is_students_over_blocks_of_time():
    sums = np.tile([1.0, 3.0], 10)  # They alternate, which earns no narrower bound.
    low = stats.ttest_1samp(sums, 0, alternative="greater").confidence_interval(0.99).low
    times = np.arange(100).repeat(3)
    assert gate.lower_bound(times, sums.repeat(15) / 15, 0.01) == pytest.approx(20 * low)


@pytest.mark.parametrize("memory", [1, 100])
def test_luck_that_lasts_or_that_all_keys_share_is_rarely_promoted(memory):
    random, times = np.random.default_rng(0), np.arange(2000).repeat(5)
    lucks = [
        np.convolve(random.normal(size=1999 + memory), np.ones(memory), "valid") for _ in range(400)
    ]
    bounds = [gate.lower_bound(times, luck.repeat(5), gate.risk_at(1)) for luck in lucks]
    assert np.mean(np.array(bounds) > 0) <= 0.05
