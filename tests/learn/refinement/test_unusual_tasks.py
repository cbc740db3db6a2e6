"""Refinement of unusual tasks improves on PPO's policy, or says why it cannot."""

import math

import numpy as np
import pytest
from refined import SEEN, TASK, flow, near, plan

import simduct as sd
from simduct.learn.training.train import train
from simduct.policy import runs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]


def acting(*limits, **options):
    return {"actions": {"u": sd.Signal("m/s", *limits, **options)}}


def correcting(controller):
    return {"problem": {"scripted": controller}, "options": {"from_scripted": True}}


def integrators(count):
    """So many integrators, of which the first is to reach the target."""
    states = {"x": sd.Signal("m", shape=(count,))}
    return {
        "model": sd.Equations(flow, states=states, inputs={"u": "m/s"}, method="euler"),
        "observations": {"target": SEEN["target"]},
        "start": {"target": TASK.start["target"]},
        "rewards": {"near": lambda x, target: -abs(x[0] - target)},
    }


def seeing(count):
    wide = {"wide": sd.Signal("m", -1, 1, shape=(count,))}
    return {"observations": SEEN | wide, "start": TASK.start | {"wide": sd.Uniform(-1, 1, "m")}}


def proportional(x, target):
    return 0.5 * (target - x)


def remembering_infinity(x, target, best):
    return 0.5 * (target - x), math.inf


def raising_beyond(x, target):
    return 0.5 * (target - x) + 1e-3 * math.sqrt(1.6 - abs(x))


def refusing_to_go_low(x, target):
    if x < -0.3:
        raise ValueError("too low")
    return 0.1 * (target - x)


def with_a_loop(x):
    while abs(x) > 1.8:
        x /= 2
    return abs(x) > 1.8


PAIR = sd.Signal("m", -2, 2, shape=(2,))
IMPROVED = {
    "slew and delay": acting(-2, 3, slew=10, delay=0.1),
    "bounded on one side": acting(0, scaled=False),
    "other units in float64": {
        "actions": {"u": sd.Signal("mm/s", -2000, 3000, slew=20_000)},
        "observations": {"x": sd.Signal("cm", -200, 200), "target": sd.Signal("cm", -100, 100)},
        "ends": {"far": lambda x: abs(x) > 150},
        "dtype": "float64",
    },
    "arrays": {
        "model": sd.Equations(
            lambda x, u: u - 0.5 * x,
            states={"x": sd.Signal("m", shape=(2,))},
            inputs={"u": sd.Signal("m/s", shape=(2,))},
        ),
        **acting(-2, 3, shape=(2,), slew=20),
        "observations": {"x": PAIR, "target": PAIR},
        "rewards": {"near": lambda x, target: 4 - np.abs(x - target).sum()},
        "ends": {"far": lambda x: np.any(np.abs(x) > 1.5)},
    },
    "no horizon": {"horizon": None, "ends": {"late": lambda time: time > 3}},
    "horizon of 3": {"horizon": 3},
    "bandit": {"rewards": {"near": lambda u, target: -((u - target) ** 2)}, "horizon": 1},
    "memory": {
        "observations": SEEN
        | {
            "integral": sd.Integral("x", -1, 1, "m*s"),
            "smooth": sd.LowPass("x", "1 Hz"),
            "past": sd.History(length=3),
        }
    },
    "inner loop": {
        "actions": {"wanted": sd.Signal("m", -2, 2)},
        "derived": {"u": lambda wanted, x: 2 * (wanted - x)},
    },
    "odd ends": {
        "ends": {
            "untranslatable": with_a_loop,
            "constant": lambda x: False,
            "undefined below 0": lambda x: x > 0 and math.log(x) > 0.5,
        }
    },
    "unbounded correction": acting(scaled=False) | correcting(proportional),
    "linear correction": correcting(proportional) | {"settings": {"hidden": ()}},
    "infinite memory": correcting(sd.Controller(remembering_infinity, memory=["best"])),
    "a controller that may raise": correcting(raising_beyond)
    | {"ends": {"far": lambda x: abs(x) > 1.2}},
}
# Only a refined policy gets as low as these targets.
LOW = {"start": {"x": sd.Uniform(-0.1, 0.1, "m"), "target": sd.Uniform(-1, -0.9, "m")}}
IDLE_PPO = {"learning_rate": 1e-6, "log_std": -4}
REFUSED = {
    "then raised ValueError('too low')": LOW
    | correcting(refusing_to_go_low)
    | {"settings": IDLE_PPO},
    "which is the fault_limit": LOW
    | {"rewards": {"near": near, "root": lambda x: 1e-3 * math.sqrt(x + 0.3)}}
    | {"settings": IDLE_PPO | {"steps": 4000, "refinement": 100}},
    "do not change the reward": {"rewards": {"same": lambda x: 1.0}},
    "numbers, and the limit is 64": integrators(80),
    "inputs, and the limit is 512": seeing(600),
    "GiB, and the limit is 1 GiB": integrators(50)
    | {"settings": {"discount": 0.999, "refinement": 100}}
    | {"observations": {"target": SEEN["target"], "past": sd.History(length=200)}},
}


@pytest.mark.parametrize("name", IMPROVED)
def test_refinement_improves_the_policy(name, tmp_path):
    record = train(plan(**IMPROVED[name]), tmp_path)
    refinement = record["refinement"]
    assert refinement["problem"] is None
    assert refinement["kept"]
    assert refinement["validation"][-1][1] > max(mean for _, mean in record["validation"])


@pytest.mark.parametrize("reason", REFUSED)
def test_a_task_that_cannot_be_refined_keeps_the_policy_of_ppo(reason, tmp_path):
    record = train(plan(**REFUSED[reason]), tmp_path)
    assert reason in record["refinement"]["problem"]
    assert record["finished"]
    assert not record["refinement"]["kept"]


def test_an_unseen_observation_stays_unseen(tmp_path):
    assert train(plan(settings={"unseen": ["x"]}), tmp_path)["refinement"]["kept"]
    policy = runs.load_policy(tmp_path)
    assert policy([-0.5, 0.3]) == policy([0.5, 0.3]) != policy([0.5, 0.4])


def test_a_policy_that_faults_more_often_is_not_kept(tmp_path):
    """The closer a policy follows its target, the more often it leaves the root's domain."""
    rewards = {"near": near, "root": lambda x: 0.01 * math.sqrt(x + 0.7)}
    start = TASK.start | {"x": sd.Uniform(0, 1, "m")}
    refinement = train(plan(rewards=rewards, start=start), tmp_path)["refinement"]
    assert "episodes of validation then faulted, against" in refinement["problem"]
    assert not refinement["kept"]
