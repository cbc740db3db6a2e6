"""`simduct train --from scripted`: what the learner sees, and what the run keeps."""

import dataclasses
import math
import re
import signal
from pathlib import Path

import minari
import numpy as np
import pytest
from corrections import MODEL, PI, SOURCE, TASK, corrected_policy
from plants import ROOT, simduct
from shop import shop
from wired import Slider

import simduct as sd
from simduct.envs.agents.instances import for_learning
from simduct.kernel.cpu.routines import Call
from simduct.learn.algorithms.ppo.stagger import Staggered
from simduct.learn.correcting.batch import CompiledCorrectedPolicy
from simduct.learn.correcting.envs import CorrectionEnvs
from simduct.learn.evaluation.scoring import Evaluator, Score
from simduct.learn.learned_players import learned_player
from simduct.learn.networks.actor import compiled_policy
from simduct.learn.players import choose_player
from simduct.learn.playing import Playing
from simduct.learn.seeds import validation_seed
from simduct.learn.training.best.selection import Baseline
from simduct.learn.training.best.validation import Validated
from simduct.learn.training.request import TrainingRequest, new_plan
from simduct.learn.training.train import RunOptions, train
from simduct.policy import runs
from simduct.policy.controller.translated import embed
from simduct.policy.scripted import ScriptedPolicy
from simduct.targets.finding import find_target

FILE = "plant.py:problem"
START = "train", FILE, "--from", "scripted", "--episodes", 64
ENDING = dataclasses.replace(
    TASK,
    rewards={"faults": lambda x: math.sqrt(x + 0.9)},
    ends={"far": lambda x: 0.3 < x < 0.4},
    start={"x": sd.Uniform(-0.85, 0.75, "m"), "target": sd.Uniform(-1, 1, "m")},
)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    (file := Path("plant.py")).write_text(SOURCE)
    return file


def correcting(compiled, count=32, controller=PI):
    batch = sd.make_vec(ENDING, MODEL, count, incidents=False, fault_limit=10**6)
    embedded = embed(ScriptedPolicy(ENDING, controller))
    return CorrectionEnvs(Staggered(batch, 20), embedded, compiled=compiled)


@pytest.mark.parametrize("compiled", [True, False])
def test_memory_restarts_with_each_episode_in_the_compiled_loop_and_outside(compiled):
    network, played = corrected_policy(size=0.5).network, []
    for in_loop in (True, False):
        envs, counts = correcting(compiled), []
        actor = compiled_policy(network, envs)
        playing, policy = Playing(envs, 0), actor if in_loop else actor.__call__
        pieces = []
        for length in [1, 7, 3, 16, 1, 1, 30, 9] * 2:
            pieces.append(playing.take(policy, length))
            counts.append(playing.observations[:, -1])
        ended, faulted, terminated, cut, rewards = (
            np.concatenate([read(each) for each in pieces])
            for read in (
                lambda each: each.terminated | each.truncated,
                lambda each: each.faulted,
                lambda each: each.terminated,
                lambda each: each.cut,
                lambda each: each.rewards,
            )
        )
        assert faulted.any()
        assert terminated.any()
        assert cut.any()
        expected = [np.ones(32), np.full(32, 2)]
        for flags in ended[:-1]:
            expected.append(np.where(flags, 1, expected[-1] + 1))
        marks = np.cumsum([each.taken for each in pieces])
        np.testing.assert_array_equal(counts, np.array(expected)[marks])
        played.append(rewards)
    np.testing.assert_array_equal(*played)


def test_a_rollout_is_one_native_loop(monkeypatch):
    batch = sd.make_vec(ENDING, MODEL, 4, incidents=False)
    envs = CorrectionEnvs(batch, embed(ScriptedPolicy(ENDING, PI)), compiled=True)
    actor = compiled_policy(corrected_policy().network, envs)
    assert all(
        isinstance(each, Call) for each in CompiledCorrectedPolicy(envs.batch, actor).operations
    )
    monkeypatch.setattr(batch, "step", None)
    assert Playing(envs, 0).take(actor, 30).taken == 30


def test_a_masked_reset_restarts_only_those_instances():
    envs = correcting(True, 3).env.env
    envs = CorrectionEnvs(envs, embed(ScriptedPolicy(ENDING, PI)), compiled=True)
    envs.reset(seed=0, options={"x": 0})
    before, *_ = envs.step(np.zeros((3, 1)))
    after, _ = envs.reset(options={"reset_mask": np.array([False, True, False])})
    np.testing.assert_array_equal(after[::2], before[::2])
    assert after[:, -1].tolist() == [2, 1, 2]
    assert envs.step(np.zeros((3, 1)))[0][:, -1].tolist() == [3, 2, 3]


def exploding(x, grown):
    return 0.0, grown * 1e100 + 1


@pytest.mark.parametrize("in_loop", [True, False])
def test_memory_that_overflows_is_shown_as_zero(in_loop):
    controller = sd.Controller(exploding, memory=["grown"])
    envs = correcting(True, 1, controller)
    actor = compiled_policy(corrected_policy(ENDING, controller, size=0).network, envs)
    playing = Playing(envs, 0)
    assert playing.observations[0, -1] == 1
    playing.take(actor if in_loop else actor.__call__, 8)
    assert np.isinf(envs.batch.memory).all()
    assert actor.observations[0, -1] == playing.observations[0, -1] == 0


def counting(distance, count):
    return np.ones((4, 2)), count + 1


@pytest.mark.slow
def test_a_teams_memory_lasts_until_its_last_agent_has_finished():
    fleet = find_target("simduct/Fleet-v0")
    embedded = embed(ScriptedPolicy(fleet.task, sd.Controller(counting, memory=["count"])))
    worlds = fleet.make(4)
    envs = CorrectionEnvs(for_learning(worlds), embedded, compiled=True)
    envs.reset(seed=0)
    partly = restarts = 0
    for _ in range(200):
        seen, _, terminated, *_ = envs.step(np.zeros((16, 2)))
        steps = np.rint(worlds.signals()["time"] / 0.1)
        np.testing.assert_array_equal(seen[:, -1], steps.repeat(4) + 1)
        partly, restarts = partly + terminated.sum() % 4, restarts + (steps == 0).sum()
    assert partly
    assert restarts


def test_every_player_of_a_run_plays_alike_and_forgets(tmp_path):
    runs.save_policy(tmp_path / runs.BEST, policy := corrected_policy(ENDING))
    envs = correcting(True, 3).env.env
    target = dataclasses.replace(find_target("simduct/Pendulum-v0"), allow_changed_task=True)
    players = [learned_player(policy, envs, compiled=each) for each in (True, False)]
    players.append(choose_player(target, str(tmp_path), envs, 0))
    reference = policy.start()
    for step, seen in enumerate(np.random.default_rng(0).uniform(-1, 1, (5, 3, 2)).astype("f4")):
        reference.reset(restarted := np.arange(3) == step - 1)
        expected = reference(seen)
        for player in players:
            player.forget(restarted)
            np.testing.assert_allclose(player(seen), expected, atol=1e-5)


def test_only_a_clear_lead_without_more_faults_beats_the_controller():
    def played(returns):
        faults, mean = int(np.isnan(returns).sum()), float(np.nanmean(returns))
        return Validated(Score(mean, 0, 1, 0, len(returns) - faults, faults, 0), returns)

    returns = np.random.default_rng(0).normal(0, 10, 16)
    baseline, luck = Baseline.of(played(returns)), np.resize([1.1, -1], 16)
    assert baseline.is_beaten_by(played(returns + 0.1))
    for worse in (returns, returns - 1, returns + luck, np.r_[np.nan, returns[1:] + 50]):
        assert not baseline.is_beaten_by(played(worse))


def validated(run):
    evaluator = Evaluator(find_target(FILE), 256, validation_seed(0), False)
    return evaluator.learned(sd.load_policy(run)).score.mean_return


@pytest.mark.slow
def test_a_run_beats_its_controller_and_keeps_it_when_the_file_is_edited(plant):
    answer = simduct(*START, "--out", "run", "--steps", 12_000, "--validations", 3, "--json")
    record, scores = runs.read_record(Path("run")), answer["scores"]
    assert answer["beat_controller"]
    assert record["from"] == "scripted"
    assert scores["learned"]["mean_return"] > scores["scripted"]["interval"][1]
    assert record["validation"][0][0] == 0
    assert validated("run") == pytest.approx(dict(record["validation"])[record["best_steps"]])

    plant.write_text(SOURCE.replace("0.5 * error", "-0.5 * error"))
    edited = simduct("eval", "run", "--episodes", 64, "--json")["scores"]
    assert edited["learned"]["mean_return"] == scores["learned"]["mean_return"]
    assert edited["scripted"]["mean_return"] < scores["scripted"]["mean_return"]
    more = "train", "--resume", "run", "--steps", 13_000
    assert "controller of" in simduct(*more, status=2)
    simduct("train", FILE, "--from", "run", "--out", "finer", "--episodes", 4)
    simduct(*more, "--allow-changed-task")
    for run in ("run", "finer"):
        assert sd.load_policy(run).controller.digest == record["controller"]
    assert runs.read_record(Path("finer"))["validation"][0] == [
        0,
        pytest.approx(validated("run"), 0.05),
    ]


@pytest.mark.parametrize("validations", [0, 2])
def test_a_run_that_only_gets_worse_keeps_exactly_the_controller(plant, validations):
    plant.write_text(SOURCE.replace("0.5 * error + integral", "10 * error + 0.5 * x"))
    options = "--set", "learning_rate=0.3", "--validations", validations, "--steps", 1000
    assert "that controller alone" in simduct(*START, "--out", "run", *options)
    record = runs.read_record(Path("run"))
    assert (record["best_steps"], record["beat_controller"]) == (0, False)
    assert record["scores"]["learned"]["mean_return"] == record["scores"]["scripted"]["mean_return"]
    assert validated("run") == record["validation"][0][1] > validated(f"run/{runs.LAST}")
    simduct("train", FILE, "--from", f"run/{runs.LAST}", "--out", "finer", *options)
    assert validated("finer") == validated("run")


def test_a_run_that_is_stopped_after_every_update_ends_as_one_that_is_not(plant):
    plan = new_plan(TrainingRequest(target=FILE, from_scripted=True, episodes=4, validations=3))
    train(plan, Path("whole"))
    stopping = RunOptions(resume=True, watch=lambda _: signal.raise_signal(signal.SIGINT))
    stops = 0
    while not train(plan, Path("pieces"), stopping)["finished"]:
        stops += 1
    assert stops > 5
    whole, pieces = (
        [
            runs.read_record(run) | {"seconds": 0},
            *((run / n).read_bytes() for n in (runs.BEST, runs.LAST)),
        ]
        for run in map(Path, ("whole", "pieces"))
    )
    assert pieces == whole


@pytest.mark.slow
def test_a_dataset_holds_the_tasks_observations_and_the_actions_that_were_taken(plant):
    simduct(*START, "--out", "run", "--steps", 700, "--record", "taken-v0")
    simduct("record", "run", "--dataset", "played-v0", "--episodes", 5, "--num-envs", 2)
    for episode in minari.load_dataset("taken-v0"):
        x, u = 2 * episode.observations[:, 0], 0.5 + 2.5 * episode.actions[:, 0]
        np.testing.assert_allclose(x[1:], x[:-1] + 0.1 * (u - 0.5 * x[:-1]), atol=1e-5)
    for episode in minari.load_dataset("played-v0"):
        actions = [*map(sd.load_policy("run").start(), episode.observations[:-1])]
        np.testing.assert_allclose(actions, episode.actions, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "edit", "reason"),
    [
        (["simduct/CartPole-v0"], ("", ""), "have levels"),
        (["Pendulum-v1"], ("", ""), "not a simduct task"),
        ([FILE, "--algo", "sac"], ("", ""), "Only ppo"),
        ([FILE], ("scripted=controller, ", ""), "./scripted"),
        ([FILE], ("count + 1", "len(str(x))"), "cannot hold the scripted controller: .*line"),
    ],
)
def test_what_cannot_be_corrected_is_refused_before_training(plant, arguments, edit, reason):
    plant.write_text(SOURCE.replace(*edit))
    output = simduct("train", *arguments, "--from", "scripted", "--out", "run", status=2)
    assert re.search(reason, " ".join(output.split()))
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_run_in_a_folder_named_scripted_is_given_as_a_path(plant):
    simduct("train", FILE, "--out", "scripted", "--steps", 300, "--episodes", 2)
    simduct("train", FILE, "--from", "./scripted", "--out", "run", "--episodes", 2)
    assert not sd.load_policy("run").has_memory
    assert runs.read_record(Path("run"))["from"] == str(Path("scripted").resolve())
    assert "began with from" in simduct("train", "--resume", "run", "--from", "scripted", status=2)


def test_a_live_task_refuses_a_corrected_policy(tmp_path):
    with pytest.raises(sd.InputError, match="live task cannot play it"):
        sd.live.run(shop(), None, tmp_path / "ledger.db", policy=corrected_policy())


@pytest.mark.slow
def test_on_a_wire_it_is_validated_once_at_the_end(plant):
    with Slider() as slider:
        signals = 'inputs={"u": "m/s"}, outputs={"x": "m"}, states=["x"]'
        wire = f'sd.Udp("{slider.address}", {signals}, wall_clock=False)'
        plant.write_text(SOURCE.replace("Problem(task, model", f"Problem(task, {wire}"))
        simduct(*START[:-1], 2, "--out", "run", "--steps", 700)
    record = runs.read_record(Path("run"))
    assert [steps for steps, _ in record["validation"]] == [0, record["steps"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["simduct/Fleet-v0", f"{ROOT}/examples/motor.py"])
def test_it_trains_and_is_filmed_on_other_tasks(plant, name):
    short = "--steps", 4000, "--episodes", 8, "--validations", 0, "--set", "num_envs=8"
    scores = simduct("train", name, "--from", "scripted", "--out", "run", *short, "--json")[
        "scores"
    ]
    assert scores["learned"]["mean_return"] >= scores["scripted"]["interval"][0]
    simduct("watch", "run", "--out", "film.gif", "--steps", 3)
    assert "no value map" in simduct(
        "watch", "run", "--out", "v.gif", "--panels", "value", status=2
    )


def test_a_correction_that_only_the_validation_episodes_favour_is_dropped(plant):
    # A push pays in every validation episode, and ruins a few of all others.
    start = {**TASK.start, "luck": sd.Uniform(0, 1)}
    envs = sd.make_vec(
        dataclasses.replace(TASK, start=start, rewards=[lambda luck: luck]), MODEL, 256
    )
    envs.reset(seed=validation_seed(0))
    rare = envs.signals()["luck"].min() * 0.99
    assert rare > 1e-3
    reward = f"lambda u, luck: u * (-1e4 if luck < {rare} else 1)"
    source = SOURCE.replace("lambda x, target: 2 - abs(x - target)", reward)
    source = source.replace("start={", 'start={"luck": sd.Uniform(0, 1), ')
    plant.write_text(source.replace("abs(x) > 1.3", "False"))
    answer = simduct(*START, "--out", "run", "--json")
    (_, alone), *later = runs.read_record(Path("run"))["validation"]
    assert max(mean for _, mean in later) > alone + 1
    assert answer["beat_controller"] is False
    assert answer["mean_return"] == pytest.approx(answer["scripted_return"])
