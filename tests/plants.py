"""Small tasks and models that many tests share."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import simduct as sd
from simduct.testing.isolation import isolated
from simduct_command import app

ROOT = Path(__file__).parent.parent

SLIDER = sd.Equations(
    lambda speed, gain: gain * speed,
    states={"position": "m"},
    inputs={"speed": "m/s"},
    parameters={"gain": 1.0},
    method="euler",
)


def slider_task(**changes):
    """Half a second a step, so the position moves by half the speed."""
    parts = {
        "period": 0.5,
        "horizon": 10,
        "actions": {"speed": sd.Signal("m/s", -2, 2)},
        "observations": {"position": sd.Signal("m")},
        "rewards": {"far": lambda position: position},
        "dtype": "float64",
    }
    return sd.Task(**(parts | changes))


def slider(model=SLIDER, *, details=False, options=None, **changes):
    """A slider in plain Python that has been reset."""
    env = sd.make(slider_task(**changes), model, compile=False, details=details)
    env.reset(seed=0, options=options)
    return env


def play(env, actions, signal):
    """The values that a signal takes after each of the scalar `actions`."""
    values = []
    for action in actions:
        env.step(np.full(env.action_space.shape, action))
        values.append(env.signals()[signal])
    return values


def _swing(angle, spin, torque, push, drag, time):
    return spin, torque + push[0] - push[1] - drag * spin - 9 * math.sin(angle) + math.cos(time)


def _height(angle):
    return -math.cos(angle)


def _near(angle, target, *, margin=90.0):
    return sd.tolerance(angle - target, -5, 5, margin=margin)


def _smooth(torque, previous_torque):
    if torque > previous_torque:
        return previous_torque - torque
    return 0.0


SWING = sd.Equations(
    _swing,
    states={"angle": "rad", "spin": "rad/s"},
    inputs={"torque": "N*m", "push": sd.Signal("N", shape=(2,))},
    parameters={"drag": "0.1 / s"},
    outputs={"height": "m"},
    measure=_height,
    step=0.025,
)
EVERYTHING = sd.Task(
    period=0.05,
    horizon=12,
    actions={
        "torque": sd.Signal("mN*m", -9000, 9000, slew=200_000, delay=0.1),
        "push": sd.Signal("N", [-1, 0], [1, 3]),
    },
    observations={
        "angle": sd.Signal("deg", -90, 90, noise=0.5),
        "spin": sd.Signal("rpm", noise=0.1),
        "target": sd.Signal("deg", -60, 60),
        "previous_push": sd.Signal("N", shape=(2,)),
        "travel": sd.Signal("deg"),
    },
    start={
        "angle": sd.Uniform(-30, 30, "deg"),
        "spin": sd.Normal(0, 1, "rad/s"),
        "drag": sd.Choice([0.1, 0.2, 0.4]),
        "target": sd.Uniform(-60, 60, "deg", every=0.2),
        "travel": 0,
    },
    derived={
        "travel": lambda previous_travel, angle, previous_angle: (
            previous_travel + abs(angle - previous_angle)
        )
    },
    rewards=[_near, _smooth, sd.Shaping(lambda height: height)],
    ends=[lambda angle: abs(angle) > 35],
    dtype="float64",
)
"""One task with every feature, so that one compilation serves many tests."""


def trajectory(envs, steps, seed=0, actions=None):
    """Observations, rewards and both flags over (step, instance), for seeded random actions."""
    envs.action_space.seed(0)
    envs.reset(seed=seed)
    if actions is None:
        actions = [envs.action_space.sample() for _ in range(steps)]
    return [*map(np.array, zip(*(envs.step(each)[:4] for each in actions), strict=True))]


def python(*arguments, **options):
    """Run Python in a new process."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def pytest_in_isolation(cases, withheld, timeout, **variables):
    """Run a file of tests where it can reach no network, less the variables that begin so."""
    command = isolated(sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", str(cases))
    own = {name: value for name, value in os.environ.items() if not name.startswith(withheld)}
    return subprocess.run(
        command, cwd=ROOT, env=own | variables, capture_output=True, timeout=timeout
    )


def simduct(*arguments, status=0, report=False):
    if arguments[0] in ("train", "check", "fit", "compare", "replay") and not report:
        arguments = (*arguments, "--no-report", *["--no-videos"] * (arguments[0] == "train"))
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output
