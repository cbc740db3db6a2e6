"""What `simduct export` needs of a run and its task for a whole controller, and what it refuses."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from deployed import WholeGraph, assert_same_episodes, policy_for, save_run
from plants import simduct

import simduct as sd
from simduct.io import formats
from simduct.learn.export import capturing
from simduct.policy import runs
from simduct.policy.scripted import ScriptedPolicy
from simduct.targets.finding import find_target

TASK_FILE = """
import simduct as sd

def error(target, position):
    return target - position

def pi(error, area):
    return 0.8 * error + 0.1 * area, area + 0.5 * error

model = sd.Equations(lambda speed: speed, states={"position": "m"}, inputs={"speed": "m/s"})
task = sd.Task(
    period=0.5,
    horizon=12,
    actions={"speed": sd.Signal("m/s", -2, 2, slew=2)},
    observations={"error": sd.Signal("m", -3, 3), "slow": sd.LowPass("error", "2 s")},
    derived=[error],
    start={"position": sd.Uniform(-2, 2, "m"), "target": sd.Uniform(-1, 1, "m")},
    rewards=[lambda error: -abs(error)],
)
problem = sd.Problem(task, model, scripted=sd.Controller(pi, memory=["area"]), compile=False)
"""
EDITED = TASK_FILE.replace("return target - position", "return position - target")
TINY = "--set", "hidden=[4]", "--set", "minibatch=16", "--set", "num_envs=2", "--set", "rollout=8"
SHORT = "--steps", 32, "--episodes", 1, "--validations", 1, *TINY


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    (file := tmp_path_factory.mktemp("trained") / "cart.py").write_text(TASK_FILE)
    simduct("train", file, "--out", file.parent / "run", *SHORT)
    return file.parent


@pytest.fixture
def problem(trained, tmp_path, monkeypatch):
    """The test runs in a copy of the task's file "cart.py" and its run "run"."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path, dirs_exist_ok=True))
    edit_record(tmp_path / "run", target=f"{tmp_path / 'cart.py'}:problem")
    return runpy.run_path("cart.py")["problem"]


def edit_record(run, **changes):
    runs.save_record(run, runs.read_record(run) | changes)


def whole(*options, run="run"):
    simduct("export", run, "--out", "whole.onnx", "--whole", "--overwrite", *options)
    return WholeGraph("whole.onnx")


def refusal(*options, run="run", status=2):
    command = "export", run, "--out", "refused.onnx", "--json", *options
    return simduct(*command, status=status)["error"]


def assert_controls(graph, problem, policy):
    assert list(graph.inputs) == ["target", "position"]
    assert_same_episodes(graph, problem.task, problem.model, policy, steps=8)


def test_a_finished_run_needs_nothing_of_its_task(problem, tmp_path):
    (tmp_path / "cart.py").write_text("raise SystemExit('opened')")
    assert_controls(whole(), problem, sd.load_policy("run"))
    scripted = ScriptedPolicy(problem.task, problem.scripted)
    assert_controls(whole("--policy", "scripted"), problem, scripted)
    assert str(tmp_path.parent).encode() not in (tmp_path / "whole.onnx").read_bytes()


def test_the_last_policy_is_exported_and_verified_as_itself(problem, tmp_path):
    policy = policy_for(problem.task)
    runs.save_policy(last := tmp_path / "run" / runs.LAST, policy)
    assert_controls(whole(run=last), problem, policy)


def test_the_command_says_what_it_wrote_and_verified(problem):
    shown = " ".join(simduct("export", "run", "--out", "a.onnx", "--whole").split())
    assert "On the 12 steps of 1 closed-loop episode" in shown
    assert "state_slow" in shown
    answer = simduct("export", "run", "--out", "b.onnx", "--whole", "--json")
    assert answer == {"file": "b.onnx", "files": ["b.onnx"], **WholeGraph("b.onnx").about}


def test_a_scripted_controller_needs_no_run(problem):
    simduct("export", "cart.py", "--policy", "scripted", "--out", "pi.onnx")
    assert_controls(WholeGraph("pi.onnx"), problem, ScriptedPolicy(problem.task, problem.scripted))


def test_an_unfinished_run_takes_the_functions_from_its_unchanged_task(problem, tmp_path):
    edit_record(tmp_path / "run", finished=False)
    assert_controls(whole(), problem, sd.load_policy("run"))
    (tmp_path / "cart.py").write_text(EDITED)
    assert 'derived signal "error"' in refusal("--whole")
    edited = runpy.run_path("cart.py")["problem"]
    assert_controls(whole("--allow-changed-task"), edited, sd.load_policy("run"))
    (tmp_path / "cart.py").write_text(TASK_FILE.replace("start={", 'start={"slow": 1.0, '))
    assert "may have changed" in refusal("--whole")
    (tmp_path / "cart.py").write_text(TASK_FILE.replace("-3, 3", "-30, 30"))
    assert "other signals or limits" in refusal("--whole", "--allow-changed-task")


def test_without_functions_and_task_the_derived_signals_stay_inputs(problem, tmp_path):
    (tmp_path / "run" / runs.CONTROLLER).unlink()
    (tmp_path / "cart.py").rename("moved.py")
    graph = whole()
    assert list(graph.inputs) == ["error", "slow"]
    assert "no inner loop" in graph.about["notes"][0]
    assert_same_episodes(graph, problem.task, problem.model, sd.load_policy("run"), steps=8)
    assert "--target" in refusal("--policy", "scripted")
    assert_controls(whole("--target", "moved.py"), problem, sd.load_policy("run"))


def test_a_run_that_goes_on_keeps_the_functions_that_it_ended_with(problem, tmp_path):
    (tmp_path / "cart.py").write_text(EDITED)
    simduct("train", "--resume", "run", "--steps", 48, "--allow-changed-task")
    assert_controls(whole(), runpy.run_path("cart.py")["problem"], sd.load_policy("run"))


def test_training_succeeds_although_the_functions_cannot_be_kept(problem, monkeypatch, caplog):
    monkeypatch.setattr(capturing, "translate_task", lambda *_: 1 / 0)
    simduct("train", "cart.py", "--out", "other", *SHORT)
    assert runs.read_record(Path("other"))["scores"]
    assert not Path("other", runs.CONTROLLER).exists()
    assert "will need the task" in caplog.text


def _rewritten(edit):
    def damage(file):
        header, arrays = formats.CONTROLLER.read_safetensors(file)
        edit(header, arrays)
        file.write_bytes(formats.CONTROLLER.as_safetensors(header, arrays))

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "is damaged"),
        (_rewritten(lambda h, _: h["task"]["signals"].pop()), "is damaged"),
        (_rewritten(lambda h, _: h["task"]["functions"]["error"]["operations"].pop()), "damaged"),
        (_rewritten(lambda _, a: a.update({"learned.lengths": np.array([99])})), "is damaged"),
        (_rewritten(lambda h, _: h["wiring"].update(period=1)), "belongs to another task"),
        (_rewritten(lambda h, _: h.update(format_version=99)), "Upgrade simduct"),
    ],
)
def test_a_damaged_controller_is_refused(problem, tmp_path, damage, message):
    damage(tmp_path / "run" / runs.CONTROLLER)
    assert message in refusal("--whole")
    simduct("export", "run", "--out", "stateless.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--exclude", "error"], "Add --whole"),
        (["--whole", "--exclude", "eror"], 'Did you mean "error"'),
        (["--whole", "--include", "error"], "drives the model"),
        (["--policy", "scripted", "--hidden", "4"], "for a learned policy"),
        (["--hidden", "four"], "widths of layers"),
        (["--dtype", "int16"], "for C and FMUs"),
        (["--out", "policy.py"], ".onnx, .c or .fmu"),
    ],
)
def test_options_that_do_not_fit_are_refused(problem, options, message):
    assert message in refusal(*options)


def test_a_target_is_exported_only_for_its_scripted_controller(problem, tmp_path):
    assert "--policy scripted" in refusal(run="cart.py")
    assert "go with a run" in refusal("--policy", "scripted", "--agent", "left", run="cart.py")
    (tmp_path / "bare.py").write_text(TASK_FILE.partition("problem =")[0])
    assert "no scripted controller" in refusal("--policy", "scripted", run="bare.py")


MACHINE = """
class Machine:
    interface = sd.Interface(inputs={"speed": "m/s"}, outputs={"position": "m"}, wall_clock=True)

    def open(self, *arguments):
        raise SystemExit("The machine was switched on.")

import dataclasses
task = dataclasses.replace(task, start={"target": 1.0}, signals={"target": "m"})
problem = sd.Problem(task, Machine(), scripted=problem.scripted)
"""


def test_nothing_is_played_on_what_may_be_a_real_machine(problem, tmp_path):
    (tmp_path / "machine.py").write_text(TASK_FILE + MACHINE)
    target = find_target("machine.py")
    run = save_run(tmp_path / "real", policy := policy_for(target.task), target.task)
    capturing.save_controller(run, target, policy, seed=0)
    assert_controls(graph := whole(run=run), problem, policy)
    assert "wall clock" in graph.about["notes"][0]
    scripted = ScriptedPolicy(problem.task, problem.scripted)
    assert_controls(graph := whole("--policy", "scripted", run="machine.py"), problem, scripted)
    assert graph.about["verified"]["episodes"] == []
