"""Walk a four-legged robot as far as it can go: Gymnasium's Ant-v5."""

import math
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np
from numpy.typing import NDArray

import simduct as sd
from simduct import draw

Array = NDArray[np.float64]

FILE = Path(gymnasium.__file__).parent / "envs/mujoco/assets/ant.xml"
PERIOD = 0.05  # s
TORSO = 1  # Among the bodies and among the geoms. Each leg then has three, from the hip down.
UPRIGHT = np.array([0, 0, 0.75, 1, *[0] * 11])  # Its place, orientation and eight joint angles.


def posture(coordinates: Array) -> Array:
    return coordinates[2:]


def contacts(loads: Array) -> Array:
    return np.minimum(np.maximum(loads[TORSO:], -1.0), 1.0)


def forward(bodies: Array, previous_bodies: Array) -> float:
    return float(bodies[TORSO, 0] - previous_bodies[TORSO, 0]) / PERIOD


def toppled(coordinates: Array) -> bool:
    return not 0.2 <= coordinates[2] <= 1.0


def healthy(coordinates: Array) -> float:
    return 0.0 if toppled(coordinates) else 1.0


def effort(torques: Array) -> float:
    return -0.5 * squares(torques)


def impact(loads: Array) -> float:
    return -5e-4 * squares(loads)


def squares(values: Array) -> float:
    """Return the sum of the squares of `values`, each capped at 1."""
    total = 0.0
    for value in values.flat:
        total += min(value * value, 1.0)
    return total


def trot(
    posture: Array,
    phase: float,
    *,
    stride: float = 0.42,
    steering: float = 0.17,
    centring: float = 0.05,
    lift: float = 0.22,
    crouch: float = 0.12,
    beat: float = 0.78,
) -> tuple[Array, float]:
    """Trot: swing diagonal legs together to a fixed beat, and unevenly to correct the heading."""
    w, x, y, z = posture[1:5]
    yaw = math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    pair, side = np.array([1, -1, 1, -1]), np.array([1, 1, -1, -1])
    swing = pair * math.sin(phase)
    hips = (stride * side + steering * yaw) * swing - centring * posture[5::2]
    knees = np.array([1, -1, -1, 1]) * (lift * swing - crouch)
    # The file lists the motors of the last leg first.
    return np.roll(np.column_stack([hips, knees]).ravel(), 2), phase + beat


def picture(bodies: Array, geoms: Array) -> Iterator[object]:
    """Draw the ant from the side and above, following its torso over a floor of 1 m tiles."""
    here = bodies[TORSO] * [1, 1, 0]

    def seen(points: object) -> Array:
        return np.asarray((np.asarray(points) - here) @ [1, 0.3 + 0.5j, 0.87j])

    for tile in np.indices((15, 11, 1)).reshape(3, -1).T + np.floor(here) - [7, 5, 0]:
        if tile.sum() % 2:
            corners = tile + np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
            yield draw.Polygon(seen(corners), color="#e6ebf0", layer="background")
    feet = [2 * geoms[shin] - bodies[shin] for shin in range(4, 14, 3)]
    legs = np.array([[geoms[3 * k + 2], *bodies[3 * k + 3 :][:2], feet[k]] for k in range(4)])
    yield from (draw.Line(seen(leg * [1, 1, 0]), color="#c3cad3", width=13) for leg in legs)
    for number, leg in enumerate(sorted(legs, key=lambda leg: -leg[-1, 1])):
        yield draw.Line(seen(leg), color="#c9761c" if number < 2 else "darkorange", width=17)
        if number == 1:
            yield draw.Circle(seen(bodies[TORSO]).item(), 0.27)
    yield draw.Text((-2.15, 1.75), f"{here[0]:.1f} m", size=18, align="left")


signals = {
    "torques": "data.ctrl",
    "coordinates": "data.qpos",
    "velocities": "data.qvel",
    "loads": "data.cfrc_ext",
    "bodies": "data.xpos",
    "geoms": "data.geom_xpos",
}
task = sd.Task(
    period=PERIOD,
    horizon=1000,
    actions={"torques": sd.Signal("", -1, 1, shape=(8,))},
    observations={
        "posture": sd.Signal(shape=(13,)),
        "velocities": sd.Signal(shape=(14,)),
        "contacts": sd.Signal(shape=(13, 6)),
    },
    start={
        "coordinates": sd.Uniform(UPRIGHT - 0.1, UPRIGHT + 0.1),
        "velocities": sd.Normal(np.zeros(14), 0.1),
    },
    derived=[posture, contacts],
    rewards=[forward, healthy, effort, impact],
    ends=[toppled],
    scene=sd.Scene(picture, x=(-2.3, 2.3), y=(-1.1, 2), size=(520, 350)),
    dtype="float64",
    action_dtype="float32",
)
problem = sd.Problem(
    task,
    {
        "mujoco": lambda: sd.Mujoco(FILE, signals=signals),
        "mujoco-camera": lambda: sd.Mujoco(FILE, signals=signals, camera="track"),
    },
    scripted=sd.Controller(trot, memory=["phase"]),
    preset=sd.Preset(
        steps=2_000_000,
        num_envs=32,
        rollout=128,
        minibatch=256,
        epochs=8,
        learning_rate=6e-4,
        hidden=(128, 128),
        log_std=-1,
        unseen=("contacts",),
    ),
    waived={
        "dead-observation": "Gymnasium observes the loads on parts that seldom touch the floor",
        "solver-step": "Gymnasium's step is kept, and a flailing Ant is chaotic at any step",
    },
)
