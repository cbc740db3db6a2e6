"""What the commands tell somebody who comes with a file of bars."""

import json
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from plants import python, simduct
from shop import query, random_bars

import simduct as sd
from simduct.learn.seeds import evaluation_seed
from simduct.learn.watching import record_episode, value_map
from simduct.targets.finding import find_target, target_or_run
from simduct.tasks import recommend

TRADING = "simduct/Trading-v0"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run, its 500 sound bars, and all that its training printed, in any process."""
    folder = tmp_path_factory.mktemp("bars")
    lines = random_bars(file := folder / "bars.csv", 500).read_text().splitlines(True)
    file.write_text("".join([*lines[:101], "null\n", *lines[101:]]))
    short = "--steps", "1", "--episodes", "8", "--validations", "1", "--set", "num_envs=8"
    done = python(
        "-m", "simduct", "train", TRADING, "--data", file, "--out", folder / "run", *short
    )
    assert done.returncode == 0, done.stderr
    return folder / "run", file, done.stdout + done.stderr


def test_idle_is_the_safe_action_and_not_zero():
    target = find_target("simduct/Recommend-v0")
    assert target.idle_action(gymnasium.spaces.Discrete(6)) == recommend.NOTHING


@pytest.mark.slow
def test_train_and_eval_score_doing_nothing(trained):
    run, _, said = trained
    assert "\nidle " in said
    scores = simduct("eval", run, "--episodes", 8, "--json")["scores"]
    assert ([*scores], scores["idle"]["mean_return"]) == (
        ["random", "idle", "scripted", "learned"],
        0,
    )


@pytest.mark.slow
def test_a_malformed_row_is_told_once_with_its_line(trained):
    _, file, said = trained
    assert said.count("leaves out") == said.count(f"line 102 of {file}") == 1


@pytest.mark.slow
def test_a_run_stands_for_its_task_and_owns_up_to_its_training_period(trained, tmp_path):
    run, ledger = trained[0], tmp_path / "run.db"
    said = simduct("live", run, "--ledger", ledger)
    assert "380 of the decisions (79%) fell in" in said  # 400 bars, less a warmup of 20.
    assert "No new decision" not in said
    assert "No new decision" in simduct("live", run, "--ledger", ledger)
    totals = simduct("live", run, "--ledger", ledger, "--no-run", "--json")
    ((early,),) = query(ledger, "SELECT total(reward) FROM rewards WHERE decision <= 380")
    assert (totals["policy"][:4], totals["seen_reward"]) == ("run@", pytest.approx(early))
    other = simduct("live", TRADING, "--policy", run, "--ledger", tmp_path / "other.db", "--json")
    assert other["seen_decisions"] == 0  # Generated events are not those that it saw.
    assert '"target" in its run.json' in simduct("check", run, status=2)


def test_the_loop_tells_the_profit_that_a_replay_has(tmp_path):
    file = random_bars(tmp_path / "bars.csv", 200)
    (target := tmp_path / "dear.py").write_text(
        "from simduct.tasks import trading\ntask = trading.build(fee=0.01)"
    )
    totals = simduct("live", target, "--data", file, "--ledger", tmp_path / "a.db", "--json")
    actions = query(tmp_path / "a.db", "SELECT action FROM decisions ORDER BY id")
    # One bar more, as an episode's last one pays for closing the position.
    last, prices = file.read_text().splitlines()[-1].split(",", 1)
    file.write_text(f"{file.read_text()}{int(last) + 60},{prices}\n")
    with closing(gymnasium.make(TRADING, data=file, period="all", fee=0.01)) as env:
        env.reset(options={"time": 0})
        for action in actions[:-1]:
            env.step(action)
        assert totals["signals"] == {"profit": pytest.approx(env.signals()["profit"])}
    assert totals["signals"]["profit"] != 0


def test_eval_tells_the_profit_at_the_end_of_each_episode(tmp_path):
    asked = "eval", TRADING, "--data", random_bars(tmp_path / "bars.csv", 300), "--episodes", 3
    target = find_target(TRADING).with_data({"": {"address": str(asked[3])}})
    profits, play = [], target.scripted_policy()
    with closing(target.env_factory()(period="held_out")) as env:
        for episode in range(3):
            observation, _ = env.reset(seed=evaluation_seed(0) + episode)
            truncated = False
            while not truncated:
                observation, _, _, truncated, _ = env.step(play(observation[None])[0])
            profits.append(env.signals()["profit"])
    scores = simduct(*asked, "--json")["scores"]
    assert scores["scripted"]["tallies"] == {"profit": pytest.approx(np.mean(profits))}
    assert np.mean(profits) != 0
    assert f"idle 0, scripted {np.mean(profits):.4g}." in " ".join(simduct(*asked).split())


@pytest.mark.slow
def test_a_film_has_the_tasks_own_signals_on_held_out_bars(trained, tmp_path):
    target, run = target_or_run(str(trained[0]), None)
    stage, shots = record_episode(target, "scripted", 0)
    assert [*stage.signals] == ["close", "profit", "move", "trend", "rsi", "position", "score"]
    assert stage.horizon == 256
    split = json.loads((run / "run.json").read_text())["seen_until"]["recorded"]
    assert shots[0].signals["time"] == split
    assert (np.diff([shot.signals["time"] for shot in shots]) > 0).all()
    film = "--out", tmp_path / "film.gif", "--steps", 3, "--tiles", 2, "--json"
    assert simduct("watch", run, "--axes", "trend,position", *film)["frames"] == 4


@pytest.mark.slow
def test_a_value_map_moves_the_newest_event_and_the_position_in_every_row(trained, monkeypatch):
    target, run = target_or_run(str(trained[0]), None)
    asked = []

    def value(_, rows):
        asked.append(rows.reshape(-1, 16, 5))
        return rows.sum(axis=1)

    monkeypatch.setattr("simduct.learn.watching.state_values", value)
    [*value_map(target, sd.load_policy(run), ["trend", "position"]).shapes(np.zeros(80), (99, 99))]
    moved = np.argwhere(asked[0].any(axis=0)).tolist()
    assert moved == sorted([[15, 1], *([row, 3] for row in range(16))])


@pytest.mark.slow
def test_check_plays_idle_and_scripted_and_names_signals_and_warns_once(trained, tmp_path):
    asked = "--data", trained[1], "--report", tmp_path / "check.html", "--effort", 0.2, "--json"
    done = python("-m", "simduct", "check", TRADING, *map(str, asked))
    found = json.loads(done.stdout)
    assert "idle-wins" not in found["skipped"]
    assert found["scripted_return"] is not None
    assert done.stderr.count("leaves out") == 1
    page = (tmp_path / "check.html").read_text()
    assert "profit" in page
    assert "observation[" not in page
