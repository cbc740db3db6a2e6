"""Balance a pole on a cart by pushing left or right: Gymnasium's CartPole-v1."""

import math
from collections.abc import Iterator

import simduct as sd
from simduct import draw

TRACK = 2.4  # m, to either side
TILT = math.radians(12)


def cartpole(
    velocity: float,
    angle: float,
    spin: float,
    force: float,
    gravity: float,
    cart_mass: float,
    pole_mass: float,
    half_length: float,
) -> tuple[float, float, float, float]:
    """Return the derivatives of the frictionless cart-pole (Barto, Sutton and Anderson, 1983)."""
    sin, cos = math.sin(angle), math.cos(angle)
    per_mass = 1 / (cart_mass + pole_mass)
    push = (force + pole_mass * half_length * spin**2 * sin) * per_mass
    tipping = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * per_mass * cos**2))
    return velocity, push - pole_mass * per_mass * half_length * tipping * cos, spin, tipping


def alive() -> float:
    return 1.0


def off_track(position: float) -> bool:
    return abs(position) > TRACK


def fallen(angle: float) -> bool:
    return abs(angle) > TILT


def lean_into_the_fall(
    position: float,
    velocity: float,
    angle: float,
    spin: float,
    *,
    k_position: float = 0.06,
    k_velocity: float = 0.12,
    k_spin: float = 0.25,
) -> float:
    return math.copysign(10, k_position * position + k_velocity * velocity + angle + k_spin * spin)


def picture(position: float, angle: float, force: float = 0.0) -> Iterator[object]:
    tip = position + math.sin(angle), 0.25 + math.cos(angle)
    yield draw.Trail(tip, length=25)
    yield draw.Box((position, 0.18), (0.56, 0.24))
    yield from (
        draw.Circle((position + side, 0.07), 0.07, color="gray25") for side in (-0.17, 0.17)
    )
    yield draw.Line([(position, 0.25), tip], color="darkorange", width=9)
    yield draw.Circle((position, 0.25), 0.035, color="white")
    yield draw.Arrow((position, -0.22), (position + force / 20, -0.22))


ground = [draw.Grid(0.6), draw.Box((0, -0.5), (6, 1), color="gray90")]
posts = [draw.Line([(x, 0), (x, 0.4)], color="tomato", width=4) for x in (-TRACK, TRACK)]
scene = sd.Scene(picture, x=(-2.7, 2.7), y=(-0.5, 1.75), background=ground + posts)
equations = sd.Equations(
    cartpole,
    states={"position": "m", "velocity": "m/s", "angle": "rad", "spin": "rad/s"},
    inputs={"force": "N"},
    parameters={
        "gravity": "9.8 m/s^2",
        "cart_mass": "1 kg",
        "pole_mass": "0.1 kg",
        "half_length": "0.5 m",
    },
    method="euler",
)
task = sd.Task(
    period=0.02,
    horizon=500,
    actions={"force": sd.Signal("N", levels=[-10, 10])},
    observations={
        "position": sd.Signal("m", -2 * TRACK, 2 * TRACK, scaled=False),
        "velocity": sd.Signal("m/s"),
        "angle": sd.Signal("rad", -2 * TILT, 2 * TILT, scaled=False),
        "spin": sd.Signal("rad/s"),
    },
    start=dict.fromkeys(equations.states, sd.Uniform(-0.05, 0.05)),
    rewards=[alive],
    ends=[off_track, fallen],
    scene=scene,
)
problem = sd.Problem(
    task,
    equations,
    scripted=lean_into_the_fall,
    preset=sd.Preset(steps=400_000, num_envs=128, rollout=32, minibatch=512, discount=0.995),
    waived={"solver-step": "Gymnasium's own Euler step is kept, so that policies carry over"},
)
