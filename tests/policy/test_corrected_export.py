"""Exports of a policy that corrects a scripted controller, against that policy in Python."""

import ctypes
import dataclasses
import math
import subprocess
from pathlib import Path

import needs
import numpy as np
import pytest
from corrections import MODEL, PI, SOURCE, TASK, corrected_policy, proportional
from deployed import (
    Graph,
    assert_same_episodes,
    exported_whole,
    finished_run,
    guard_by_formula,
    save_run,
)
from plants import simduct

import simduct as sd
from simduct.policy.controller import deciders
from simduct.targets.finding import locate_target


@pytest.fixture
def run(tmp_path):
    """Its task's own controller has since been replaced."""
    return finished_run(tmp_path, corrected_policy(), TASK, MODEL, scripted=proportional)


def built(file):
    """The reset and the step of a C export whose inputs are x and target."""
    source = f"""#include "{file.stem}.h"
        static {file.stem}_state state;
        void reset(void) {{ {file.stem}_reset(&state); }}
        double step(double x, double target) {{
            const {file.stem}_inputs inputs = {{.x = x, .target = target}};
            {file.stem}_outputs outputs;
            {file.stem}_step(&state, &inputs, &outputs);
            return outputs.u;
        }}"""
    (file.parent / "user.c").write_text(source)
    command = ["cc", "-shared", "-fPIC", "user.c", file.name, "-lm", "-o", "user.so"]
    subprocess.run(command, cwd=file.parent, check=True)
    library = ctypes.CDLL(str((file.parent / "user.so").resolve()))
    library.step.argtypes, library.step.restype = [ctypes.c_double] * 2, ctypes.c_double
    return library


def assert_same_closed_loop(library, policy, atol):
    own, reference = (sd.make(TASK, MODEL, compile=False) for _ in range(2))
    player = policy.start()
    for seed in range(3):
        own.reset(seed=seed), library.reset(), player.reset()
        observation, _ = reference.reset(seed=seed)
        for _ in range(TASK.horizon):
            now = own.signals()
            own.step(np.float32([(library.step(now["x"], now["target"]) - 0.5) / 2.5]))
            observation, *_ = reference.step(player(observation))
            for name in ("u", "x"):
                assert own.signals()[name] == pytest.approx(reference.signals()[name], abs=atol)


@needs.compiler
def test_the_c_controls_the_plant_as_the_policy_does(run):
    about = simduct("export", run, "--out", run / "both.c", "--json")
    assert about["corrects_scripted"]
    assert about["verified"]["episodes"]
    assert {"integral", "count"} <= {port["name"] for port in about["state"]}
    assert_same_closed_loop(built(run / "both.c"), sd.load_policy(run), 1e-5)


def test_a_whole_graph_does_too_and_a_plain_one_is_refused(run):
    assert_same_episodes(exported_whole(run), TASK, MODEL, sd.load_policy(run).start(), steps=19)
    assert "Add --whole" in " ".join(
        simduct("export", run, "--out", run / "a.onnx", status=2).split()
    )


def test_an_export_that_differs_from_the_python_policy_is_refused(run, monkeypatch):
    monkeypatch.setattr(deciders, "clip_to_space", lambda _, action: action * 0.99)
    assert "differs" in simduct("export", run, "--out", run / "a.onnx", "--whole", status=1)


def root(x, target):
    return math.sqrt(x + 1) - target


def test_a_plain_graph_holds_a_controller_without_memory_and_is_safe_where_that_fails(tmp_path):
    policy = corrected_policy(controller=root)
    simduct("export", save_run(tmp_path, policy, TASK), "--out", tmp_path / "plain.onnx")
    outputs = Graph(tmp_path / "plain.onnx")(x=[0.5, -0.5, -1.5], target=[0.2, 0.7, 0])
    expected = 0.5 + 2.5 * policy([[0.25, 0.2], [-0.25, 0.7]])[:, 0]
    np.testing.assert_allclose(outputs["u"], [*expected, 0], atol=1e-5)
    assert outputs["valid"].tolist() == [True, True, False]


def test_a_guard_judges_the_corrected_action(tmp_path):
    task = dataclasses.replace(TASK, observations={"x": TASK.observations["x"]})
    controller = sd.Controller(lambda x, total: (total - x, total + 0.2), memory=["total"])
    policy, guard = corrected_policy(task, controller), guard_by_formula()
    graph = exported_whole(finished_run(tmp_path, policy, task, MODEL), guard=guard)
    player, changed = policy.start(), []

    def guarded(observations):
        taken = guard(observations, proposed := player(observations))
        changed.append(np.any(taken != proposed))
        return taken

    assert_same_episodes(graph, task, MODEL, guarded, steps=19)
    assert any(changed)


def test_a_teams_controller_is_not_exported(tmp_path):
    fleet = locate_target("simduct/Fleet-v0").problem
    save_run(tmp_path, corrected_policy(fleet.task, fleet.scripted), fleet.task)
    assert "all agents" in simduct("export", tmp_path, "--out", tmp_path / "a.onnx", status=2)


@pytest.mark.slow
@needs.compiler
def test_a_trained_run_exports_smaller_and_as_an_fmu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plant.py").write_text(SOURCE)
    short = "--steps", 12_000, "--episodes", 8
    simduct("train", "plant.py:problem", "--from", "scripted", "--out", "run", *short)
    policy = sd.load_policy("run")
    assert policy.controller.digest == corrected_policy(controller=PI).controller.digest
    simduct("export", "run", "--out", "both.fmu")
    small = simduct(
        "export", "run", "--out", "small.c", "--hidden", 6, "--dtype", "int16", "--json"
    )
    returns = {name: each["mean_return"] for name, each in small["smaller"]["returns"].items()}
    assert returns["fixed_point"] == pytest.approx(returns["distilled"], abs=0.01)
    assert (
        returns["trained"] - returns["distilled"] < (returns["trained"] - returns["scripted"]) / 10
    )
    assert_same_closed_loop(built(Path("small.c")), policy, 0.2)
