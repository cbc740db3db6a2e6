import dataclasses
import json
import re
import runpy

import numpy as np
import onnx
import pytest
from deployed import Graph, assert_same_commands, exported, policy_for, random_policy, save_run
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from plants import EVERYTHING, ROOT, SLIDER, SWING, python, simduct, slider_task

import simduct as sd
from simduct.envs.agents.instances import Shared, Team
from simduct.policy.controller import deciders
from simduct.policy.policy import Form, Policy

SPREAD = {"position": sd.Uniform(-6, 6, "m")}
SLEWED = slider_task(
    actions={"speed": sd.Signal("m/s", -2, 2, slew=1, safe=0.25)},
    observations={"position": sd.Signal("m", -3, 3)},
    start=SPREAD,
    horizon=None,
)


def batch(task, model=SLIDER, count=16):
    return sd.make_vec(task, model, count, compile=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_commands_what_the_environment_applies(tmp_path, dtype):
    observations = {
        **EVERYTHING.observations,
        "angle": sd.Signal("deg", -20, 20),
        "spin": sd.Signal("rpm", -5, 5, clipped=False),
        "time": sd.Signal("ms", 0, 400),
        "torque": sd.Signal("mN*m", -2000, 5000),
        "previous_torque": sd.Signal(None, -9000, 9000),
    }
    actions = {**EVERYTHING.actions, "push": sd.Signal("N", [-1, 0], [1, 3], slew=[np.inf, 8])}
    task = dataclasses.replace(
        EVERYTHING, observations=observations, actions=actions, ends=(), horizon=None
    )
    graph = exported(tmp_path, policy := policy_for(task), task, dtype=dtype)
    applied = assert_same_commands(graph, batch(task, SWING), policy)
    assert {-1.0, 1.0} & set(applied["push"][..., 0].flat)
    assert np.abs(np.diff(applied["push"][..., 1], axis=0)).max() == pytest.approx(0.4)

    assert list(graph.inputs) == [*observations, "last_torque", "last_push"]
    ages = {name: port["age"] for name, port in graph.inputs.items() if "torque" in name}
    assert ages == {"torque": 3, "previous_torque": 4, "last_torque": 1}
    assert graph.inputs["previous_torque"]["unit"] == "mN*m"
    assert graph.inputs["travel"]["from"] == ["previous_travel", "angle", "previous_angle"]
    assert (graph.inputs["time"]["source"], graph.inputs["time"]["unit"]) == ("clock", "ms")
    assert graph.outputs["push"]["slew"] == [None, 8]


@settings(max_examples=25)
@given(
    action=st.sampled_from(
        [
            {"low": -2, "high": 1},
            {"low": 0.5, "high": 3, "scaled": False},
            {"low": -1, "scaled": False},
            {"scaled": False},
            {"levels": [-1, 1.5]},
            {"levels": [2, -2, 0, 0.5]},
        ]
    ),
    slew=st.sampled_from([None, 0.7]),
    delay=st.sampled_from([0, 1]),
    seen=st.sampled_from([{}, {"low": 0}, {"low": -1, "high": 4}]),
    scaled=st.booleans(),
    clipped=st.booleans(),
    also=st.sets(st.sampled_from(["speed", "previous_speed", "previous_position", "time"])),
    form=st.builds(Form, st.sampled_from(["tanh", "relu"]), st.booleans()),
    dtype=st.sampled_from(["float32", "float64"]),
    seed=st.integers(0, 100),
)
def test_any_signals_and_any_form_agree_with_the_environment(
    tmp_path_factory, action, slew, delay, seen, scaled, clipped, also, form, dtype, seed
):
    position = sd.Signal("m", **seen, scaled=scaled, clipped=clipped)
    task = slider_task(
        actions={"speed": sd.Signal("m/s", **action, slew=slew, delay=delay)},
        observations={"position": position} | dict.fromkeys(sorted(also), sd.Signal(None, -1, 3)),
        start=SPREAD,
        dtype=dtype,
    )
    form = Form(form.activation) if task.discrete else form  # No learner squashes scores.
    policy = policy_for(task, form=form, seed=seed)
    graph = exported(tmp_path_factory.mktemp("run"), policy, task)
    assert_same_commands(graph, batch(task, count=4), policy, steps=6)


def test_several_discrete_actions_have_their_own_levels(tmp_path):
    actions = {
        "torque": sd.Signal("N*m", levels=[-1, 0, 2]),
        "push": sd.Signal("N", levels=[0, 1], shape=(2,), slew=10),
    }
    task = dataclasses.replace(
        EVERYTHING, actions=actions, observations={"angle": sd.Signal("deg", -9, 9)}, ends=()
    )
    graph = exported(tmp_path, policy := policy_for(task, seed=3), task)
    applied = assert_same_commands(graph, batch(task, SWING), policy, steps=8)
    assert set(applied["push"].flat) == {0, 0.5, 1}
    assert len(set(applied["torque"].flat)) > 1


def test_a_narrow_range_far_from_zero_takes_float64(tmp_path):
    task = slider_task(
        actions={"speed": sd.Signal("m/s", -0.2, 0.2)},
        observations={"position": sd.Signal("m", 101_000, 101_002)},
        start={"position": sd.Uniform(101_000, 101_002, "m")},
        dtype="float32",
    )
    run, out = save_run(tmp_path, policy := policy_for(task), task), tmp_path / "policy.onnx"
    assert "--dtype float64" in simduct("export", run, "--out", out, "--dtype", "float32", status=1)
    assert not out.exists()
    assert "float32 was too coarse" in simduct("export", run, "--out", out)
    assert_same_commands(Graph(out), batch(task), policy, steps=5)


def test_a_wrong_graph_is_never_written(tmp_path, monkeypatch):
    right = deciders.write_policy
    monkeypatch.setattr(deciders, "write_policy", lambda *arguments: right(*arguments) * 0.999)
    with pytest.raises(sd.FaultError, match="differs from the trained policy"):
        exported(tmp_path, policy_for(SLEWED), SLEWED)
    assert not list(tmp_path.glob("*onnx*"))


def test_a_failed_sensor_ramps_to_the_safe_command(tmp_path):
    graph = exported(tmp_path, policy_for(SLEWED), SLEWED)
    outputs = graph(
        position=[np.nan, np.inf, np.nan, 1, 1, 3e38], previous_speed=[2, -2, 0, np.nan, 0, 50]
    )
    assert outputs["valid"].tolist() == [False, False, False, False, True, True]
    assert outputs["speed"][:4].tolist() == [1.5, -1.5, 0.25, 0.25]
    assert outputs["speed"][4] == graph(position=[1], previous_speed=[0])["speed"]
    assert 1.5 <= outputs["speed"][5] <= 2


def test_another_runtime_gives_the_same(tmp_path):
    graph = exported(tmp_path, policy_for(SLEWED), SLEWED)
    model = onnx.load(tmp_path / "policy.onnx")
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 13)]
    feed = {"position": np.float32([-9, 0.3, np.nan]), "previous_speed": np.float32([0, 1, 1])}
    theirs = ReferenceEvaluator(model).run(None, feed)
    for own, other in zip(graph(**feed).values(), theirs, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-6)


def test_each_agent_gets_its_own_limits(tmp_path):
    model = sd.Equations(
        lambda speed: speed,
        states={"position": sd.Signal("m", shape=(2,))},
        inputs={"speed": sd.Signal("m/s", shape=(2,))},
    )
    task = slider_task(
        agents=["slow", "fast"],
        actions={"speed": sd.Signal("m/s", [-1, -3], [1, 3], slew=[1, 4])},
        observations={"position": sd.Signal("m", [-2, -9], [2, 5]), "time": sd.Signal("s", 0, 5)},
        start=SPREAD,
    )
    policy, envs = policy_for(task), batch(task, model)
    with pytest.raises(sd.InputError, match=r"--agent NAME.*fast, slow"):
        exported(tmp_path, policy, task)
    observations, _ = envs.reset(seed=0)
    before = envs.signals()
    envs.step(Shared(Team(task), policy)(observations))
    for number, agent in enumerate(task.names):
        outputs = exported(tmp_path, policy, task, agent)(
            position=before["position"][:, number],
            time=before["time"],
            previous_speed=before["speed"][:, number],
        )
        np.testing.assert_allclose(outputs["speed"], envs.signals()["speed"][:, number], atol=2e-5)


NESTED = spaces.Dict(
    joints=spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
    gear=spaces.Discrete(3, start=-1),
    panel=spaces.Tuple(
        [spaces.MultiBinary(2), spaces.MultiDiscrete([2, 4]), spaces.Box(0, 5, (2,), np.uint8)]
    ),
)


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Box(np.float32([[-2, 0], [1, -np.inf]]), np.float32([[2, np.inf], [9, np.inf]])),
        spaces.Discrete(4, start=2),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]]),
        spaces.MultiBinary(3),
    ],
    ids=lambda space: type(space).__name__,
)
def test_a_foreign_environment_keeps_its_own_observations_and_actions(tmp_path, actions):
    graph = exported(tmp_path, policy := random_policy(NESTED, actions))
    (many := batch_space(NESTED, 200)).seed(0)
    seen = many.sample()
    feed = {
        "observation_joints": seen["joints"],
        "observation_gear": seen["gear"],
        **{f"observation_panel_{k}": part for k, part in enumerate(seen["panel"])},
    }
    np.testing.assert_allclose(graph(**feed)["action"], policy(seen), atol=2e-5)
    assert graph.inputs["observation_panel_1"]["path"] == ["panel", 1]
    assert graph.about["period"] is None
    feed["observation_gear"][0] = 2
    outputs = graph(**feed)
    assert outputs["valid"][:2].tolist() == [False, True]
    assert outputs["action"][0].tolist() == graph.outputs["action"]["safe"]


def test_the_command_describes_the_file_and_keeps_an_older_one(tmp_path):
    run, out = save_run(tmp_path, policy_for(SLEWED), SLEWED), tmp_path / "new/policy.onnx"
    answer = simduct("export", run, "--out", out, "--json")
    assert answer == {"file": str(out), "files": [str(out)], **Graph(out).about}
    assert (answer["format_version"], answer["period"], answer["target"]) == (
        1,
        0.5,
        "task.py:task",
    )
    assert answer["outputs"] == [
        {"name": "speed", "action": "speed", "dtype": "float32", "shape": [], "unit": "m/s"}
        | {"low": -2, "high": 2, "safe": 0.25, "slew": 1, "levels": None, "delay": 0}
    ]
    first = out.read_bytes()
    assert "--overwrite" in simduct("export", run, "--out", out, "--json", status=2)["error"]
    assert "Call it every 0.5 s" in simduct("export", run, "--out", out, "--overwrite")
    assert out.read_bytes() == first


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda record: record.pop("wiring"), [], "scaling is unknown"),
        (lambda record: record["wiring"].pop("actions"), [], "run.json is damaged"),
        (lambda record: record["wiring"]["observations"].clear(), [], "do not fit the policy"),
        (len, ["--agent", "left"], 'no agent "left"'),
        (len, ["--tolerance", "0"], "positive share"),
        (len, ["--threshold", "0.5"], "go with --guard"),
        (len, ["--guard", "any-v0", "--threshold", "1"], "between 0 and 1"),
    ],
)
def test_bad_input_is_explained(tmp_path, edit, options, message):
    file = save_run(tmp_path, policy_for(SLEWED), SLEWED) / "run.json"
    edit(record := json.loads(file.read_text()))
    file.write_text(json.dumps(record))
    assert message in simduct("export", tmp_path, "--out", tmp_path / "p.onnx", *options, status=2)


def test_the_example_drives_the_motor_as_the_environment_does(tmp_path):
    motor = runpy.run_path(ROOT / "examples/motor.py")
    random = policy_for(task := motor["task"])
    weights = {  # The voltage that holds the target, and a little for the error.
        "normaliser.mean": np.zeros(5),
        "normaliser.deviation": np.ones(5),
        "actor.0.weight": np.float32([[0, 0.99, 0.02, 0, 0]]),
        "actor.0.bias": np.float32([0]),
    }
    policy = Policy(weights, random.observation_space, random.action_space)
    exported(tmp_path, policy, task)
    alone = "import runpy, sys; sys.modules['simduct'] = None; sys.argv.pop(0); "
    alone += "runpy.run_path(sys.argv[0], run_name='__main__')"
    done = python("-c", alone, ROOT / "examples/deploy.py", tmp_path / "policy.onnx")
    assert done.returncode == 0, done.stderr
    targets, speeds = np.array(re.findall(r"target +(\S+) rpm, speed +(\S+)", done.stdout), float).T
    assert np.abs(targets - speeds).max() < 100

    env = sd.make(task, motor["equations"], compile=False)
    observation, _ = env.reset(options={"target": targets[0], "load": "0.4 N*m"})
    for _ in range(100):
        observation, *_ = env.step(policy(observation))
    assert speeds[0] == pytest.approx(env.signals()["speed"], abs=0.2)


TASK_FILE = """
import simduct as sd
model = sd.Equations(lambda speed: speed, states={"position": "m"}, inputs={"speed": "m/s"})
task = sd.Task(
    period=0.5,
    horizon=20,
    actions={"speed": sd.Signal("cm/s", -200, 200, slew=100)},
    observations={"position": sd.Signal("m", -3, 3)},
    start={"position": sd.Uniform(-4, 4, "m")},
    rewards=[lambda position: -abs(position)],
)
"""


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_trained_run_is_exported_as_it_learned_and_without_its_task(tmp_path, algorithm):
    (file := tmp_path / "cart.py").write_text(TASK_FILE)
    short = "--steps", 200, "--episodes", 1, "--validations", 1
    simduct("train", file, "--out", run := tmp_path / "run", "--algo", algorithm, *short)
    names = runpy.run_path(file)
    file.write_text(TASK_FILE.replace("-3, 3", "-30, 30") + "raise SystemExit('opened')")
    code = "import sys; sys.modules.update(torch=None, numba=None); "
    code += "from simduct_command import main; main()"
    done = python("-c", code, "export", run, "--out", out := tmp_path / "policy.onnx")
    assert done.returncode == 0, done.stderr
    assert_same_commands(Graph(out), batch(names["task"], names["model"]), sd.load_policy(run))
