"""A small problem whose scripted controller has memory, for the tests of learned corrections."""

import dataclasses

from deployed import random_policy

import simduct as sd
from simduct.policy.controller.translated import embed
from simduct.policy.corrected import CorrectedPolicy
from simduct.policy.scripted import ScriptedPolicy

SOURCE = """
import math

import simduct as sd


def pi(x, target, integral, count):
    error = target - x
    return 0.5 * error + integral, integral + 0.01 * error, count + 1


def flow(x, u, leak):
    return u - leak * x


model = sd.Equations(
    flow, states={"x": "m"}, inputs={"u": "m/s"}, parameters={"leak": "0.5 / s"}, method="euler"
)
task = sd.Task(
    period=0.1,
    horizon=20,
    actions={"u": sd.Signal("m/s", -2, 3)},
    observations={"x": sd.Signal("m", -2, 2), "target": sd.Signal("m", -1, 1)},
    start={"x": sd.Uniform(-1, 1, "m"), "target": sd.Uniform(-1, 1, "m")},
    rewards={"near": lambda x, target: 2 - abs(x - target)},
    ends={"far": lambda x: abs(x) > 1.3},
)
preset = sd.Preset(steps=3000, num_envs=16, rollout=24, minibatch=128, hidden=(8,), discount=0.8)
controller = sd.Controller(pi, memory=["integral", "count"])
problem = sd.Problem(task, model, scripted=controller, preset=preset)
"""


def pi(x, target, integral, count):
    error = target - x
    return 0.5 * error + integral, integral + 0.01 * error, count + 1


def proportional(x, target):
    return 0.5 * (target - x)


PI = sd.Controller(pi, memory=["integral", "count"])
MODEL = sd.Equations(
    lambda x, u: u - 0.5 * x, states={"x": "m"}, inputs={"u": "m/s"}, method="euler"
)
TASK = sd.Task(
    period=0.1,
    horizon=20,
    actions={"u": sd.Signal("m/s", -2, 3)},
    observations={"x": sd.Signal("m", -2, 2), "target": sd.Signal("m", -1, 1)},
    start={"x": sd.Uniform(-1, 1, "m"), "target": sd.Uniform(-1, 1, "m")},
    rewards={"near": lambda x, target: 2 - abs(x - target)},
)


def corrected_policy(task=TASK, controller=PI, size=0.2):
    """A loaded policy with made-up weights, whose corrections are of about that size."""
    embedded = dataclasses.replace(embed(ScriptedPolicy(task, controller)), source=None)
    network = random_policy(embedded.input_space, embedded.correction_space, deviation=3)
    weights = {n: w * (size if n.startswith("actor.2") else 1) for n, w in network.weights.items()}
    return CorrectedPolicy(network.with_weights(weights), embedded)
