"""What an exported graph gives for an input that is not finite."""

import runpy

import numpy as np
import pytest
from deployed import Graph, policy_for, random_policy, save_run
from gymnasium import spaces
from plants import simduct, slider_task

import simduct as sd
from simduct import live
from simduct.live.scenario import LiveTarget
from simduct.policy import runs
from simduct.policy.wiring import wiring_of

TASK = """
import numpy as np
import simduct as sd
from simduct import live

def generate(seed):
    return dict(prices=dict(time=np.arange(600), x=np.random.default_rng(seed).normal(size=600)))

task = live.Task(
    streams=dict(prices=live.Stream(["x"])),
    observations=dict(x=sd.Signal("", -4, 4)),
    actions=dict({actions}),
    outcomes=dict(paid=live.Outcome(lambda x: x)),
    wait=1,
    generate=generate,
)
"""
BATTERY = "a=sd.Signal('MW', levels=[-1, 0, 1])"
CASES = {
    BATTERY: 1,
    "a=sd.Signal('', levels=[5, 0, 2], safe=2), b=sd.Signal('', levels=[1, 0])": [2, 1],
    "a=sd.Signal('', 0, 10)": [-1],
    "a=sd.Signal('', 0, 10, safe=8), b=sd.Signal('', 1, 5, safe=4, scaled=False)": [0.6, 4],
}
BAD = [[np.nan], [np.inf], [-np.inf]]


def live_run(folder, actions, *, old=False):
    """A run with made-up weights. An `old` one has no safe commands, as those of release 0.1.0."""
    (file := folder / "task.py").write_text(TASK.format(actions=actions))
    task = runpy.run_path(file)["task"]
    env, wiring = live.make(task), LiveTarget("task", task).wiring()
    if old:
        wiring["live"] = {key: wiring["live"][key] for key in ("window", "observations", "actions")}
    run = save_run(folder / "run", random_policy(env.observation_space, env.action_space))
    runs.save_record(run, runs.read_record(run) | {"target": str(file), "wiring": wiring})
    return run


def assert_safe(run, expected, *options):
    file = run / "graph.onnx"
    about = simduct("export", run, "--out", file, "--overwrite", "--json", *options)
    results = Graph(file)(observation=[*BAD, [0.5]])
    assert results["valid"].tolist() == [False, False, False, True]
    np.testing.assert_allclose(results["action"][:3], [expected] * 3, atol=1e-7)
    np.testing.assert_allclose(about["outputs"][0]["safe"], expected)
    assert about["safe_declared"]


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(("actions", "expected"), CASES.items())
def test_a_live_task_gives_its_safe_commands(tmp_path, actions, expected, old):
    run = live_run(tmp_path, actions, old=old)
    if not old:
        (tmp_path / "task.py").unlink()
    assert_safe(run, expected)


def test_safe_commands_that_are_not_recorded_are_never_guessed(tmp_path):
    run = live_run(tmp_path, BATTERY, old=True)
    moved = (tmp_path / "task.py").rename(tmp_path / "moved.py")
    command = "export", run, "--out", tmp_path / "graph.onnx", "--json"
    assert "--target" in simduct(*command, status=2)["error"]
    (tmp_path / "task.py").write_text(TASK.format(actions="a=sd.Signal('MW', levels=[0, 1, 2])"))
    assert "levels" in simduct(*command, status=2)["error"]
    assert "no live task" in simduct(*command, "--target", "CartPole-v1", status=2)["error"]
    assert_safe(run, 1, "--target", moved)
    simduct("live", moved, "--policy", run, "--ledger", tmp_path / "ledger.db")


def test_a_served_task_gives_its_safe_commands(tmp_path):
    task = slider_task(
        observations={"position": sd.Signal("m", -3, 3)},
        actions={"speed": sd.Signal("m/s", levels=[-2, 2, 0])},
    )
    run = save_run(tmp_path, policy := policy_for(task))
    runs.save_policy(run / runs.BEST, policy, wiring_of(task))
    assert_safe(run, 2)


def test_an_environment_without_a_safe_action_does_not_claim_one(tmp_path):
    policy = random_policy(spaces.Box(-1, 1, (1,)), spaces.Discrete(3))
    shown = simduct("export", save_run(tmp_path, policy), "--out", tmp_path / "graph.onnx")
    assert "declares no safe action" in shown
    assert Graph(tmp_path / "graph.onnx").about["safe_declared"] is False


@pytest.mark.parametrize("observation", BAD)
def test_a_loaded_policy_refuses_what_is_not_finite(tmp_path, observation):
    with pytest.raises(sd.InputError, match="NaN or infinity"):
        sd.load_policy(live_run(tmp_path, BATTERY))(np.array(observation))


@pytest.mark.slow
def test_a_guarded_policy_from_a_ledgers_dataset_gives_the_safe_command(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    (file := tmp_path / "task.py").write_text(TASK.format(actions="a=sd.Signal('', 0, 10, safe=8)"))
    task = runpy.run_path(file)["task"]
    live.run(task, None, tmp_path / "ledger.db", policy="random")
    live.export(task, tmp_path / "ledger.db", "log/safe-v0")
    run = tmp_path / "run"
    simduct("train", "--dataset", "log/safe-v0", "--algo", "iql", "--steps", 5, "--out", run)
    assert_safe(run, [0.6])
    assert_safe(run, [0.6], "--guard", "log/safe-v0")
