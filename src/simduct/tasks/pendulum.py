"""Swing a pendulum up with a weak motor and hold it there: Gymnasium's Pendulum-v1."""

import cmath
import math
from collections.abc import Iterator

import numpy as np

import simduct as sd
from simduct import draw

PERIOD = 0.05  # s
TOP_SPEED = 8.0  # rad/s


def pendulum(
    angle: float, spin: float, torque: float, gravity: float, mass: float, length: float
) -> tuple[float, float]:
    """Return the next angle (0 is upright) and spin of a rod whose speed is capped."""
    spin += PERIOD * 3 / length * (gravity / 2 * math.sin(angle) + torque / (mass * length))
    spin = min(max(spin, -TOP_SPEED), TOP_SPEED)
    return angle + PERIOD * spin, spin


# Gymnasium charges for the state in which the action was taken, not the one that it leads to.
def upright(previous_angle: float) -> float:
    from_top: float = previous_angle - math.tau * np.rint(previous_angle * (1 / math.tau))
    return -(from_top**2)


def calm(previous_spin: float) -> float:
    return -0.1 * previous_spin**2


def effort(torque: float) -> float:
    return -0.001 * torque**2


def pump_and_catch(
    cos: float,
    sin: float,
    spin: float,
    *,
    catch_angle: float = 0.5,
    kp: float = 12.0,
    kd: float = 2.6,
    k_energy: float = 1.0,
) -> float:
    """Steer the energy to that of standing still at the top, and balance once near it."""
    angle = math.atan2(sin, cos)
    if abs(angle) < catch_angle:
        return -kp * angle - kd * spin
    missing = 15 * (1 - cos) - spin**2 / 2
    return k_energy * missing * math.copysign(1, spin)


def picture(cos: float, sin: float, torque: float = 0.0) -> Iterator[object]:
    """Draw the rod, and the torque as an arc. Points are complex numbers."""
    tip = complex(-sin, cos)
    arc = [0.3 * tip * cmath.exp(1j * torque * k / 12) for k in range(13)]
    yield draw.Trail(tip, length=12, width=3)
    yield draw.Line([0j, tip], color="steelblue", width=14)
    yield from (draw.Circle(tip, 0.1, color="darkorange"), draw.Circle(0j, 0.05, color="gray25"))
    yield from (draw.Line(arc[:-2], color="tomato", width=3), draw.Arrow(arc[-3], arc[-1]))


dial = [draw.Circle(0j, 1, color="gray88", outline=2), draw.Circle(1j, 0.15, color="darkseagreen2")]
scene = sd.Scene(picture, x=(-1.3, 1.3), y=(-1.3, 1.3), size=(450, 450), background=dial)
equations = sd.Equations(
    pendulum,
    states={"angle": "rad", "spin": "rad/s"},
    inputs={"torque": "N*m"},
    parameters={"gravity": "10 m/s^2", "mass": "1 kg", "length": "1 m"},
    method="discrete",
    step=PERIOD,
)
task = sd.Task(
    period=PERIOD,
    horizon=200,
    actions={"torque": sd.Signal("N*m", -2, 2, scaled=False)},
    observations={
        "cos": sd.Signal("", -1, 1),
        "sin": sd.Signal("", -1, 1),
        "spin": sd.Signal("rad/s", -TOP_SPEED, TOP_SPEED, scaled=False),
    },
    start={"angle": sd.Uniform(-math.pi, math.pi), "spin": sd.Uniform(-1, 1)},
    derived={"cos": lambda angle: math.cos(angle), "sin": lambda angle: math.sin(angle)},
    rewards=[upright, calm, effort],
    scene=scene,
)
problem = sd.Problem(
    task,
    equations,
    scripted=pump_and_catch,
    preset=sd.Preset(
        steps=300_000,
        refinement=0,  # Its gradients do not see far enough for a swing-up.
        num_envs=256,
        rollout=16,
        epochs=4,
        learning_rate=0.005,
        discount=0.97,
        gae_lambda=0.9,
        hidden=(32, 32),
        log_std=-0.2,
        entropy_weight=0.01,
    ),
)
