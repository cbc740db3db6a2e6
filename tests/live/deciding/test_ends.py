"""A live task's end conditions, and the ruin that ends Trading."""

import json

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from plants import simduct
from shop import bars, dump, events, journal, query

import simduct as sd
from simduct import live
from simduct.live.deciding.logic import TaskLogic
from simduct.live.replay.envs import StreamEnv
from simduct.live.scenario import LiveTarget
from simduct.live.sources.opening import open_intake
from simduct.tasks import trading

TRADING = "simduct/Trading-v0"
COST = 7e-4  # Trading's fee and slippage.


@pytest.fixture
def squeeze(tmp_path):
    """After 21 calm bars the price rises by 3% a bar, so a short loses all in the 24th of those."""
    closes = 100 * 1.03 ** np.arange(-20, 100).clip(0)
    return bars(tmp_path / "bars.csv", [100.0, *closes[:-1].tolist()], closes.tolist())


def short(observations):
    return -np.ones((len(observations), 1))


def until_the_end(env):
    env.reset(options={"time": 0})
    steps = [env.step([-1])]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step([-1]))
    return steps


@pytest.mark.parametrize("kind", ["replay", "at the horizon", "stream"])
def test_ruin_terminates_and_books_the_loss(squeeze, kind):
    if kind == "stream":
        env = StreamEnv(TaskLogic(task := trading.build()), open_intake(task, squeeze), 5, None)
    else:
        horizon = 24 if kind == "at the horizon" else 99
        env = gymnasium.make(TRADING, data=squeeze, period="all", horizon=horizon).unwrapped
    steps = until_the_end(env)
    assert (len(steps), *steps[-1][2:]) == (24, True, False, {"end": "ruin"})
    assert env.signals()["profit"] == pytest.approx(1 - 1.03**24 - COST * (1 + 1.03**24))
    env.close()


def test_ruin_is_worse_than_the_same_trade_closed_in_time(squeeze):
    ruined, closed = (
        sum(step[1] for step in until_the_end(gymnasium.make(TRADING, data=squeeze, **options)))
        for options in ({"period": "all"}, {"period": "all", "loss_limit": np.inf, "horizon": 24})
    )
    assert closed < 0
    assert ruined == pytest.approx(closed - 30)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_batch_ends_as_single_environments_do(squeeze, mode):
    options = {"data": squeeze, "period": "all", "horizon": 30}
    ours = gymnasium.make_vec(TRADING, 4, autoreset_mode=mode, **options)
    theirs = SyncVectorEnv([lambda: gymnasium.make(TRADING, **options)] * 4, autoreset_mode=mode)
    ours.reset(seed=0), theirs.reset(seed=0)
    ends, actions = 0, np.float32([[-1], [-1], [-0.9], [0]])
    for _ in range(80):
        own, other = ours.step(actions), theirs.step(actions)
        for pair in zip(own[:4], other[:4], strict=True):
            np.testing.assert_array_equal(*pair)
        ends += own[2].sum()
        if mode is AutoresetMode.DISABLED and (over := own[2] | own[3]).any():
            ours.reset(options={"reset_mask": over}), theirs.reset(options={"reset_mask": over})
    assert ends > 4


def test_a_credited_replay_settles_the_loss(squeeze):
    envs = LiveTarget("task", trading.build()).with_data({"": {"address": str(squeeze)}})
    envs = envs.replay(1, credited=True)
    envs.reset(options={"time": 0})
    steps = [envs.step(np.float32([[-1]])) for _ in range(24)]
    credits = steps[-1][4]["credits"]
    assert sorted(credits.ages) == [*range(24)]
    assert credits.rewards.sum() == pytest.approx(sum(step[1][0] for step in steps))


def test_the_loop_holds_a_ruined_key_safe_also_after_a_restart(tmp_path, squeeze, monkeypatch):
    totals = live.run(TRADING, squeeze, ledger := tmp_path / "whole", policy=short)
    held = query(ledger, "SELECT policy, action, count(*) FROM decisions GROUP BY 1, 2")
    assert held == [("after the end", 0, 76), ("short", -1, 24)]
    assert (journal(ledger, "end"), totals["ends"]) == ([(25, "end", "ruin")], {"ruin": 1})
    steps = until_the_end(env := live.make(TRADING, squeeze, period="all"))
    assert totals["total_reward"] == pytest.approx(sum(step[1] for step in steps))
    assert totals["signals"]["profit"] == env.signals()["profit"]
    assert "1 ruin" in simduct("live", TRADING, "--ledger", ledger, "--no-run")

    lines = squeeze.read_text().splitlines(True)
    for count in (40, 50, len(lines)):
        squeeze.write_text("".join(lines[:count]))
        live.run(TRADING, squeeze, tmp_path / "parts", policy=short)
    tables = "decisions outcomes journal"
    assert dump(tmp_path / "parts", tables) == dump(ledger, tables)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    assert live.export(TRADING, ledger, "log/ruin-v0") == 24
    (episode,) = minari.load_dataset("log/ruin-v0").iterate_episodes()
    assert (episode.terminations[-1], episode.truncations.any()) == (True, False)
    assert episode.rewards.sum() == pytest.approx(totals["total_reward"])


def test_an_end_lasts_ramps_down_and_spares_the_other_keys(tmp_path):
    task = live.Task(
        streams={"units": live.Stream(["heat"], key="unit")},
        features={"before": live.Lag("heat")},
        observations={"heat": sd.Signal()},
        actions={"power": sd.Signal("", 0, 4, slew=1), "fan": sd.Signal("", 0, 4, safe=3)},
        sandbox=live.Sandbox(rules={"running": lambda power: power > 0}, penalty=1),
        rewards={"sold": lambda power: power},
        ends={"unknown at first": lambda before: 0 * before, "hot": lambda heat: heat > 90},
        scripted=lambda: (2, 1),
    )
    rows = [(t, unit, 99 * ((t, unit) == (3, "a"))) for t in range(6) for unit in "ab"]
    data = events(tmp_path / "units.jsonl", "time unit heat", rows)
    totals = live.run(task, data, ledger := tmp_path / "ledger")
    assert totals["ends"] == {"hot": 1}
    assert journal(ledger, "end") == [(7, "end", 'hot: the key "a"')]
    late = query(ledger, "SELECT action, penalty FROM decisions WHERE time > 2 ORDER BY key, id")
    assert [json.loads(action) for action, _ in late] == [[1, 3], [0, 3], [0, 3], *[[2, 1]] * 3]
    assert not any(penalty for _, penalty in late)
