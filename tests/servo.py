"""A second-order plant whose step responses are known in closed form, for tests of verifying."""

import dataclasses
import math

import simduct as sd
from simduct.learn.requirements.plan import Plan
from simduct.targets.simulated import SimulatedTarget

PERIOD, FREQUENCY, DAMPING = 0.01, 10.0, 0.5


def swing(position, speed, command, load, damping, a, b, c):
    """The damping has a narrow dip at a point that is no corner of `a`, `b` and `c`."""
    dip = 0.6 * math.exp(-((a - 0.3) ** 2 + (b - 0.8) ** 2 + (c - 0.6) ** 2) / 0.01)
    pull = FREQUENCY**2 * (command - load - position)
    return speed, pull - 2 * damping * (1 - dip) * FREQUENCY * speed


def error(position, target):
    return target - position


def far(position):
    return abs(position) > 8


def follow(target):
    return target


equations = sd.Equations(
    swing,
    states={"position": "m", "speed": "m/s"},
    inputs={"command": "m", "load": "m"},
    parameters={"damping": DAMPING, "a": 0.0, "b": 0.0, "c": 0.0},
)
task = sd.Task(
    period=PERIOD,
    horizon=50,
    actions={"command": sd.Signal("m", -10, 10)},
    observations={"target": sd.Signal("m", -10, 10), "error": sd.Signal("m", -10, 10)},
    start={"target": sd.Uniform(0, 2, "m", every=0.2), "load": sd.Uniform(-10, 10, "cm")},
    derived=[error],
    rewards={"close": lambda error: -abs(error)},
    ends=[far],
    dtype="float64",
)
STEP = sd.Case({"target": sd.Step("0 m", "2 m", at="100 ms")}, duration="3 s")
problem = sd.Problem(
    task,
    equations,
    scripted=follow,
    cases={"step": STEP},
    requirements=[sd.Requirement("position", "target", overshoot="20%", settling_time="1.2 s")],
    tolerances={"damping": "20%"},
    preset=sd.Preset(num_envs=2, rollout=8, minibatch=16),
)
relaxed = dataclasses.replace(problem, tolerances={"damping": "5%"})
undeclared = sd.Problem(task, equations, scripted=follow)


def overshoot(damping):
    """In percent."""
    return 100 * math.exp(-math.pi * damping / math.sqrt(1 - damping**2))


def target(**changes):
    return SimulatedTarget("servo", dataclasses.replace(problem, **changes))


def plan(**changes):
    return Plan(target(**changes))
