import json
import os
import random
import signal
import subprocess
import sys
import time

import minari
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plants import simduct

import simduct as sd
from simduct.io.locks import holding
from simduct.learn.training.checkpoint import load_checkpoint, save_checkpoint
from simduct.learn.training.request import TrainingRequest, new_plan
from simduct.learn.training.train import RunOptions, train
from simduct.policy.runs import read_record

PENDULUM = "simduct/Pendulum-v0"
SMALL = {
    "ppo": (PENDULUM, 6000, "num_envs=16", "rollout=32", "epochs=1"),
    "sac": (PENDULUM, 640, "warmup=300", "buffer=400", "minibatch=8"),
    "td3": (PENDULUM, 640, "warmup=300", "minibatch=8"),
    "dqn": ("simduct/CartPole-v0", 1280, "warmup=300", "updates=4", "rollout=4", "minibatch=8"),
    "a2c": ("simduct/CartPole-v0", 2560, "num_envs=4", "rollout=4"),
}
TASK = """
import simduct as sd
model = sd.Equations(lambda u: u, states={"x": "m"}, inputs={"u": "m/s"}, method="euler")
task = sd.Task(
    period=0.1, horizon=20, actions={"u": sd.Signal("m/s", -1, 1)},
    observations={"x": sd.Signal("m", -2, 2)}, rewards={"far": lambda x: x},
)
"""


def plan_for(algorithm, *more, **options):
    target, steps, *settings = SMALL[algorithm]
    options = {"target": target, "steps": steps, "episodes": 4, "validations": 3} | options
    assignments = [*settings, "hidden=[8]", *more]
    return new_plan(TrainingRequest(algorithm=algorithm, assignments=assignments, **options))


def outcome(folder):
    record = read_record(folder) | {"seconds": None}
    return record, [(folder / f"{name}.safetensors").read_bytes() for name in ("policy", "last")]


def pressing_ctrl_c(after):
    def watch(progress):
        if progress.steps >= after:
            signal.raise_signal(signal.SIGINT)

    return watch


@pytest.mark.parametrize(
    "algorithm", [a if a == "ppo" else pytest.param(a, marks=pytest.mark.slow) for a in SMALL]
)
def test_a_run_that_is_stopped_after_every_update_ends_as_one_that_is_not(algorithm, tmp_path):
    plan, stops = plan_for(algorithm), 0
    train(plan, tmp_path / "whole")
    manner = RunOptions(resume=True, watch=pressing_ctrl_c(plan.settings.steps // 3))
    while not train(plan, tmp_path / "pieces", manner)["finished"]:
        stops += 1
        torch.rand(stops), np.random.rand(stops)  # noqa: NPY002
    assert stops >= 2
    assert outcome(tmp_path / "pieces") == outcome(tmp_path / "whole")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_a_run_survives_being_killed_at_any_moment(tmp_path):
    given = PENDULUM, "--steps", 100_000, "--episodes", 10, "--checkpoint-every", 0
    given += "--set", "num_envs=32", "--set", "epochs=1"
    simduct("train", *given, "--out", tmp_path / "whole")
    moments, run, steps = random.Random(0), tmp_path / "killed", [-1]
    command = [sys.executable, "-m", "simduct", "train", *map(str, given), "--out", run, "--resume"]
    for ending in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as process:
            while not (run / "run.json").exists() or read_record(run)["steps"] <= steps[-1] + 1:
                assert process.poll() is None
                time.sleep(0.01)
            time.sleep(moments.uniform(0, 0.2))
            os.kill(process.pid, ending)
            said = process.communicate()[0]
        steps.append(read_record(run)["steps"])
        assert sd.load_policy(run)([1, 0, 0]).shape == (1,)
        if ending != signal.SIGKILL:
            assert (process.returncode, json.loads(said)["steps"]) == (130, steps[-1])
    assert steps[-1] < 100_000
    simduct("train", "--resume", run)
    assert outcome(run) == outcome(tmp_path / "whole")
    assert [file.name for file in run.glob(".*")] in ([], [".lock"])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_an_environment_in_workers_goes_on_with_new_episodes(algorithm, tmp_path):
    plan = plan_for(algorithm, "num_envs=2", target="Pendulum-v1", steps=1500, validations=0)
    stopped = train(plan, tmp_path, RunOptions(watch=pressing_ctrl_c(600)))
    seen = []
    record = train(plan, tmp_path, RunOptions(resume=True, watch=seen.append))
    assert 600 <= stopped["steps"] < seen[0].steps
    assert record["finished"]
    assert record["curve"][: len(stopped["curve"])] == stopped["curve"]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_a_resumed_recording_has_each_episode_once(algorithm, tmp_path):
    def episodes(name):
        return [each.observations.tobytes() for each in minari.load_dataset(name)]

    def dying(progress):
        if progress.steps > 1500:
            raise KeyboardInterrupt

    options = {"target": "simduct/CartPole-v0", "steps": 2500}
    whole, cut = (f"{algorithm}-{name}-v0" for name in ("whole", "cut"))
    train(plan_for(algorithm, recording=whole, **options), tmp_path / "whole")
    plan = plan_for(algorithm, recording=cut, **options)
    with pytest.raises(KeyboardInterrupt):
        train(plan, tmp_path / "cut", RunOptions(watch=dying))
    train(plan, tmp_path / "cut", RunOptions(resume=True))
    expected, found = episodes(whole), episodes(cut)
    assert found == [each for each in expected if each in found]
    assert 0 < len(expected) - len(found) <= plan.settings.num_envs


@pytest.mark.slow
def test_a_run_takes_no_episode_from_a_dataset_that_is_not_its_own(tmp_path):
    given = "--record", "own-v0", "--steps", 1, "--episodes", 1, "--out", tmp_path
    simduct("train", "simduct/CartPole-v0", *given)
    assert "minari delete" in simduct(
        "train", "simduct/CartPole-v0", *given, "--overwrite", status=2
    )
    simduct(
        "record",
        "simduct/CartPole-v0",
        "--dataset",
        "own-v0",
        "--episodes",
        200,
        "--policy",
        "random",
        "--overwrite",
    )
    assert "--record NEW_ID" in simduct("train", "--resume", tmp_path, status=2)
    simduct("train", "--resume", tmp_path, "--record", "next-v0", "--steps", 6000)
    assert len(minari.load_dataset("own-v0")) == 200
    assert len(minari.load_dataset("next-v0")) > 0


@pytest.mark.slow
def test_an_offline_run_goes_on_exactly_and_only_with_the_same_data(tmp_path):
    recording = "record", PENDULUM, "--dataset", "resumed-v0", "--episodes", 2
    simduct(*recording)
    plan = new_plan(TrainingRequest(target=None, dataset="resumed-v0", algorithm="bc", steps=100))
    train(plan, tmp_path / "whole")
    assert not train(plan, tmp_path / "cut", RunOptions(watch=pressing_ctrl_c(1)))["finished"]
    simduct("train", "--resume", tmp_path / "cut")
    simduct(*recording, "--append")
    assert "has changed since" in simduct("train", "--resume", tmp_path / "cut", status=2)
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


def test_a_non_finite_loss_leaves_a_checkpoint_to_go_on_from(tmp_path):
    wild = "--set", "learning_rate=1", "--set", "entropy_weight=10", "--set", "num_envs=16"
    wild += "--set", "minibatch=64", "--steps", 10_000, "--episodes", 2, "--validations", 0
    said = simduct("train", PENDULUM, "--out", tmp_path, *wild, status=1)
    assert "non-finite" in said
    assert "last good checkpoint, of step 0" in said
    assert all(np.isfinite(each).all() for each in sd.load_policy(tmp_path).weights.values())
    tame = "--set", "learning_rate=1e-3", "--steps", 1000
    assert simduct("train", "--resume", tmp_path, *tame, "--json")["finished"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    train(plan_for("ppo"), folder := tmp_path_factory.mktemp("run"))
    return folder


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "already holds a run"),
        (["--resume", "--overwrite"], "Give one"),
        (["--resume", "--seed", 1], "began with seed 0, and cannot go on with 1"),
        (["--resume", "--algo", "sac"], "began with algorithm ppo"),
        (["--resume", "--set", "hidden=[9]"], "began with hidden"),
    ],
)
def test_a_run_is_not_mixed_with_another(finished, more, message):
    before = outcome(finished)
    assert message in simduct("train", PENDULUM, "--out", finished, *more, status=2)
    assert outcome(finished) == before


def test_a_finished_run_stays_as_it_is_unless_it_gets_more_steps(finished):
    before = outcome(finished)
    simduct("train", "--resume", finished)
    assert outcome(finished) == before
    assert simduct("train", "--resume", finished, "--steps", 7000, "--json")["steps"] >= 7000


def test_two_processes_cannot_share_a_run(finished):
    with holding(finished):
        assert "Another simduct" in simduct("train", "--resume", finished, status=2)


def test_a_lost_or_damaged_checkpoint_costs_no_policy(tmp_path):
    train(plan_for("ppo", steps=1), tmp_path)
    before, file = outcome(tmp_path), tmp_path / "checkpoint.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    assert "is damaged" in simduct("train", "--resume", tmp_path, status=2)
    file.unlink()
    assert "has lost its checkpoint" in simduct("train", "--resume", tmp_path, status=2)
    assert outcome(tmp_path) == before


@pytest.mark.slow
def test_a_task_may_change_its_rewards_but_not_its_scaling(tmp_path, caplog):
    (file := tmp_path / "task.py").write_text(TASK)
    simduct("train", file, "--out", run := tmp_path / "run", "--steps", 5000, "--episodes", 1)
    file.write_text(TASK.replace("-2, 2", "-3, 3"))
    assert "has changed since" in simduct("train", "--resume", run, status=2)
    assert "other signals or limits" in simduct("eval", run, "--episodes", 1, status=2)
    file.write_text(TASK.replace("x: x}", 'x: x, "calm": lambda u: -u * u}'))
    before = read_record(run)["steps"]
    assert simduct("train", "--resume", run, "--steps", 16_000, "--json")["finished"]
    assert read_record(run)["validation"][0][0] > before
    assert "episodes start anew" in caplog.text


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
TREES = st.recursive(
    PLAIN,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=10,
)


@given(TREES)
def test_a_checkpoint_gives_back_what_it_got(tmp_path_factory, tree):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.array(True), np.zeros((0, 2), np.uint8)]
    file = tmp_path_factory.getbasetemp() / "tree.safetensors"
    save_checkpoint(file, {"tree": tree, "arrays": arrays, "tensor": torch.tensor(2.5)})
    back = load_checkpoint(file)
    assert repr(back["tree"]) == repr(tree)
    assert repr([back["arrays"], back["tensor"]]) == repr([arrays, torch.tensor(2.5)])
