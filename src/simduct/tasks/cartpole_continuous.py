"""Balance a pole and bring its cart to the middle, with a continuous force."""

import dataclasses
import math
from pathlib import Path

import simduct as sd
from simduct.tasks import cartpole

FORCE = 10.0  # N
TILT = math.radians(45)
URDF = Path(__file__).with_name("cartpole.urdf")


def upright(angle: float) -> float:
    return 1 - (angle / TILT) ** 2


def centred(position: float) -> float:
    return -0.5 * (position / cartpole.TRACK) ** 2


def effort(force: float) -> float:
    return -0.05 * (force / FORCE) ** 2


def fallen(angle: float) -> bool:
    return abs(angle) > TILT


def lqr(
    position: float,
    velocity: float,
    angle: float,
    spin: float,
    *,
    k_position: float = 11.2,
    k_velocity: float = 13.4,
    k_angle: float = 89.0,
    k_spin: float = 19.3,
) -> float:
    """The linear-quadratic regulator for the costs above, linearised about upright."""
    return k_position * position + k_velocity * velocity + k_angle * angle + k_spin * spin


equations = dataclasses.replace(cartpole.equations, method="rk4")
signals = {
    "force": "joint.slider.force",
    "position": "joint.slider.position",
    "velocity": "joint.slider.velocity",
    "angle": "joint.hinge.position",
    "spin": "joint.hinge.velocity",
    "cart_mass": "body.cart.mass",
    "pole_mass": "body.pole.mass",
}
task = sd.Task(
    period=0.02,
    horizon=500,
    actions={"force": sd.Signal("N", -FORCE, FORCE)},
    observations={
        "position": sd.Signal("m", -cartpole.TRACK, cartpole.TRACK),
        "velocity": sd.Signal("m/s", -6, 6),
        "angle": sd.Signal("rad", -TILT, TILT),
        "spin": sd.Signal("rad/s", -8, 8),
    },
    start={
        "position": sd.Uniform(-1, 1),
        "velocity": sd.Uniform(-0.2, 0.2),
        "angle": sd.Uniform(-10, 10, "deg"),
        "spin": sd.Uniform(-0.2, 0.2),
    },
    rewards=[upright, centred, effort],
    ends=[cartpole.off_track, fallen],
    scene=cartpole.scene,
)
problem = sd.Problem(
    task,
    {
        "equations": equations,
        "mujoco": lambda: sd.Mujoco(URDF, signals=signals),
        "bullet": lambda: sd.Bullet(URDF, signals=signals),
        "gazebo": lambda: sd.Gazebo(URDF.with_suffix(".sdf"), signals=signals),
    },
    scripted=lqr,
    preset=sd.Preset(steps=600_000, num_envs=128, discount=0.995),
)
