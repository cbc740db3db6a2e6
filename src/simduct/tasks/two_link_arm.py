"""Move the tip of a two-link arm, which lies in the horizontal plane, to a random target."""

import cmath
import math
from collections.abc import Iterator

import simduct as sd
from simduct import draw

UPPER, LOWER = 0.5, 0.4  # m
TORQUE = 3.0  # N*m


def arm(
    elbow: float,
    shoulder_speed: float,
    elbow_speed: float,
    shoulder_torque: float,
    elbow_torque: float,
    upper_mass: float,
    lower_mass: float,
    friction: float,
) -> tuple[float, float, float, float]:
    """Return the derivatives of two rods, from M(q) q'' = torque - Coriolis - friction."""
    coupling = lower_mass * UPPER * LOWER / 2
    m22 = lower_mass * LOWER**2 / 3
    m12 = m22 + coupling * math.cos(elbow)
    m11 = (upper_mass / 3 + lower_mass) * UPPER**2 + 2 * m12 - m22
    whirl = coupling * math.sin(elbow)
    first = shoulder_torque - friction * shoulder_speed
    first += whirl * elbow_speed * (2 * shoulder_speed + elbow_speed)
    second = elbow_torque - friction * elbow_speed - whirl * shoulder_speed**2
    inverse = 1 / (m11 * m22 - m12**2)
    return (
        shoulder_speed,
        elbow_speed,
        (m22 * first - m12 * second) * inverse,
        (m11 * second - m12 * first) * inverse,
    )


# The way from the tip to the target, along and across the upper link. Seen from there, the task
# is the same for every shoulder angle.
def miss_along(shoulder: float, elbow: float, radius: float, bearing: float) -> float:
    return radius * math.cos(bearing - shoulder) - UPPER - LOWER * math.cos(elbow)


def miss_across(shoulder: float, elbow: float, radius: float, bearing: float) -> float:
    return radius * math.sin(bearing - shoulder) - LOWER * math.sin(elbow)


def near(miss_along: float, miss_across: float) -> float:
    return -math.sqrt(miss_along**2 + miss_across**2)


def effort(shoulder_torque: float, elbow_torque: float) -> float:
    return -0.002 * (shoulder_torque**2 + elbow_torque**2)


def inverse_kinematics(
    cos: float,
    sin: float,
    shoulder_speed: float,
    elbow_speed: float,
    miss_along: float,
    miss_across: float,
    *,
    kp_shoulder: float = 18.0,
    kd_shoulder: float = 4.5,
    kp_elbow: float = 8.0,
    kd_elbow: float = 1.0,
) -> tuple[float, float]:
    """Find the joint angles that reach the target with the present bend, and pull them there."""
    x, y = miss_along + UPPER + LOWER * cos, miss_across + LOWER * sin
    bend = (x**2 + y**2 - UPPER**2 - LOWER**2) / (2 * UPPER * LOWER)
    goal = math.copysign(math.acos(min(max(bend, -1), 1)), sin)
    turn = math.atan2(y, x) - math.atan2(LOWER * math.sin(goal), UPPER + LOWER * math.cos(goal))
    return (
        kp_shoulder * (turn - math.tau * round(turn / math.tau)) - kd_shoulder * shoulder_speed,
        kp_elbow * (goal - math.atan2(sin, cos)) - kd_elbow * elbow_speed,
    )


def picture(shoulder: float, elbow: float, radius: float, bearing: float) -> Iterator[object]:
    joint, target = cmath.rect(UPPER, shoulder), cmath.rect(radius, bearing)
    tip = joint + cmath.rect(LOWER, shoulder + elbow)
    yield draw.Circle(target, 0.06, color="mediumseagreen", outline=4)
    yield draw.Trail(tip, length=150, width=3)
    yield draw.Line([0j, joint], color="steelblue", width=20)
    yield draw.Line([joint, tip], color="skyblue3", width=14)
    yield from (draw.Circle(pin, 0.02, color="white") for pin in (0j, joint))
    yield draw.Circle(tip, 0.035, color="darkorange")


bench = [
    draw.Circle(0j, UPPER + LOWER, color="gray95"),
    draw.Box(0j, (0.16, 0.16), color="slategray"),
]
scene = sd.Scene(picture, x=(-1, 1), y=(-1, 1), size=(450, 450), background=bench)
equations = sd.Equations(
    arm,
    states={"shoulder": "rad", "elbow": "rad", "shoulder_speed": "rad/s", "elbow_speed": "rad/s"},
    inputs={"shoulder_torque": "N*m", "elbow_torque": "N*m"},
    parameters={"upper_mass": "1 kg", "lower_mass": "0.8 kg", "friction": "0.3 N*m*s"},
    step=0.01,
)
task = sd.Task(
    period=0.02,
    horizon=150,
    actions=dict.fromkeys(equations.inputs, sd.Signal("N*m", -TORQUE, TORQUE)),
    observations={
        **dict.fromkeys(["cos", "sin"], sd.Signal("", -1, 1)),
        **dict.fromkeys(["shoulder_speed", "elbow_speed"], sd.Signal("rad/s", -15, 15)),
        **dict.fromkeys(["miss_along", "miss_across"], sd.Signal("m", -1.8, 1.8)),
    },
    start={
        **dict.fromkeys(["shoulder", "bearing"], sd.Uniform(-math.pi, math.pi, "rad")),
        "elbow": sd.Uniform(-2.5, 2.5, "rad"),
        "radius": sd.Uniform(0.2, 0.85, "m"),
    },
    derived={
        "cos": lambda elbow: math.cos(elbow),
        "sin": lambda elbow: math.sin(elbow),
        "miss_along": miss_along,
        "miss_across": miss_across,
    },
    rewards=[near, effort],
    scene=scene,
)
problem = sd.Problem(
    task,
    equations,
    scripted=inverse_kinematics,
    preset=sd.Preset(
        steps=1_500_000, num_envs=256, rollout=32, minibatch=1024, learning_rate=3e-3, discount=0.97
    ),
)
