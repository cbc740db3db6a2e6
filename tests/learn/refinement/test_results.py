"""How good refined policies are: against known optima, and on the documented examples."""

import re

import numpy as np
import pytest
from plants import ROOT, simduct
from refined import SEEN, plan

import simduct as sd
from simduct.learn.training.train import train
from simduct.policy import runs
from simduct.targets.finding import find_target

pytestmark = pytest.mark.slow


def test_a_linear_quadratic_task_reaches_the_optimum_of_riccati(tmp_path):
    a, b, weight = 0.95, 0.1, 0.2  # The next x is a * x + b * u.
    changes = {
        "rewards": {"cost": lambda x, u: -(x**2) - 0.2 * u**2},
        "observations": {"x": SEEN["x"]},
        "start": {"x": sd.Uniform(-1, 1, "m")},
    }
    settings = {"steps": 4100, "refinement": 100, "smoothness": 0, "discount": 0.99}
    train(planned := plan(settings=settings, **changes), tmp_path)
    cost = 0.0  # Of all the steps that remain, for each x ** 2.
    for _ in range(40):
        cost = (1 + cost) * a**2 * weight / (weight + (1 + cost) * b**2)
    policy, envs = runs.load_policy(tmp_path), planned.target.make(256)
    seen, returns = envs.reset(seed=0)[0], 0.0
    optimum = cost * np.mean(envs.signals()["x"] ** 2)
    for _ in range(40):
        seen, rewards, *_ = envs.step(policy(seen))
        returns += rewards
    assert optimum <= -returns.mean() <= 1.01 * optimum


def test_a_policy_whose_optimum_lies_at_a_trip_comes_near_it_without_tripping(tmp_path):
    changes = {
        "rewards": {"high": lambda x: 1 + x},
        "ends": {"over": lambda x: x > 1},
        "start": {"x": sd.Uniform(-1, 0.5, "m")},
        "observations": {"x": SEEN["x"]},
    }
    settings = {"steps": 8200, "refinement": 60, "discount": 0.95}
    record = train(planned := plan(settings=settings, **changes), tmp_path)
    policy, envs = runs.load_policy(tmp_path), planned.target.make(256)
    seen = envs.reset(seed=0)[0]
    for _ in range(40):
        seen, _, tripped, *_ = envs.step(policy(seen))
        assert not tripped.any()
    assert record["refinement"]["kept"]
    assert envs.signals()["x"].min() > 0.9


def test_the_motor_example_settles_precisely_and_calmly(tmp_path):
    name = f"{ROOT}/examples/motor.py:problem"
    simduct("train", name, "--out", tmp_path, "--episodes", 16)
    policy, envs = runs.load_policy(tmp_path), find_target(name).make(256)
    seen, errors, currents = envs.reset(seed=1)[0], [], []
    for _ in range(300):
        target = envs.signals()["target"]
        seen, _, tripped, *_ = envs.step(policy(seen))
        errors.append(target - envs.signals()["speed"])
        currents.append(envs.signals()["current"])
        assert not tripped.any()
    error, current = (np.reshape(each, (3, 100, -1))[:, -20:] for each in (errors, currents))
    assert np.median(np.abs(error).mean(axis=1)) <= 3  # rpm
    assert np.median(np.ptp(current, axis=1)) <= 0.5  # A
    record = runs.read_record(tmp_path)
    assert record["refinement"]["validation"][-1][1] > max(mean for _, mean in record["validation"])


def test_the_heater_of_the_tutorial_stops_chattering(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    source = "".join(re.findall(r"```python\n(# room\.py\n.*?)```", page, re.DOTALL))
    (file := tmp_path / "room.py").write_text(source, encoding="utf-8")

    def travel(name, *more):
        given = f"{file}:problem", "--out", tmp_path / name, "--episodes", 200, "--json"
        return simduct("train", *given, *more)["scores"]["learned"]["chatter"]["power"]["travel"]

    assert travel("refined") < travel("plain", "--set", "refinement=0") / 3


def test_a_short_correction_clearly_beats_the_controller_of_motor_speed(tmp_path):
    given = "simduct/MotorSpeed-v0", "--from", "scripted", "--steps", 200_000, "--episodes", 500
    answer = simduct("train", *given, "--out", tmp_path, "--json")
    assert answer["scores"]["learned"]["leads"]["scripted"]["verdict"] == "better"
