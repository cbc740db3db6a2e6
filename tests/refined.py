"""A leaky integrator that must reach a target, for the tests of refinement."""

import dataclasses
import itertools

import numpy as np

import simduct as sd
from simduct.learn.training.plan import RunPlan
from simduct.targets.simulated import SimulatedTarget


def flow(x, u):
    return u - 0.5 * x


def near(x, target):
    return 2 - abs(x - target)


MODEL = sd.Equations(flow, states={"x": "m"}, inputs={"u": "m/s"}, method="euler")
SEEN = {"x": sd.Signal("m", -2, 2), "target": sd.Signal("m", -1, 1)}
TASK = sd.Task(
    period=0.1,
    horizon=40,
    actions={"u": sd.Signal("m/s", -2, 3)},
    observations=SEEN,
    start={"x": sd.Uniform(-1, 1, "m"), "target": sd.Uniform(-1, 1, "m")},
    rewards=[near],
)
# PPO hardly starts, and 21 updates of refinement follow.
PRESET = sd.Preset(
    steps=2000, num_envs=16, rollout=24, minibatch=128, hidden=(8,), discount=0.8, refinement=44
)


def plan(model=MODEL, settings=(), problem=(), options=(), **changes):
    """The plan of a run on `TASK` with these changes."""
    preset = dataclasses.replace(PRESET, **dict(settings))
    whole = sd.Problem(dataclasses.replace(TASK, **changes), model, preset=preset, **dict(problem))
    target = SimulatedTarget("refined", whole)
    return RunPlan(
        target=target, settings=preset, **{"episodes": 64, "validations": 2, **dict(options)}
    )


def actor_weights(widths, seed=0):
    """The weights of an actor with these widths, from its inputs to its outputs."""
    random = np.random.default_rng(seed)
    weights = {
        "normaliser.mean": random.normal(0, 0.1, widths[0]),
        "normaliser.deviation": random.uniform(0.5, 1.5, widths[0]),
        "log_std": np.zeros(widths[-1]),
    }
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        weights[f"actor.{depth}.weight"] = random.normal(0, 0.3 / inputs**0.5, (outputs, inputs))
        weights[f"actor.{depth}.bias"] = random.normal(0, 0.05, outputs)
    return {name: each.astype(np.float32) for name, each in weights.items()}
