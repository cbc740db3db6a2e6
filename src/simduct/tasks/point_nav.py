"""Fly a point mass to a random goal, past three random obstacles."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import simduct as sd
from simduct import draw

Array = NDArray[np.float64]

OBSTACLES = 3
RADIUS = 0.7  # m, of an obstacle
REACH = 0.3  # m, from the goal
WALL = 6.0  # m, from the middle
TURNS = [1j ** (step / 9) for step in sorted(range(-12, 13), key=abs)]  # In steps of 10 degrees.


def point_mass(velocity: Array, thrust: Array, mass: float, drag: float) -> tuple[Array, Array]:
    return velocity, (thrust - drag * velocity) / mass


def to_goal(position: Array, goal: Array) -> tuple[float, float]:
    return goal[0] - position[0], goal[1] - position[1]


def to_obstacles(position: Array, obstacles: Array) -> Array:
    """Return the vector to each obstacle's centre, nearest first."""
    ways = obstacles - position
    for end in range(OBSTACLES - 1, 0, -1):
        for k in range(end):
            if length(ways[k]) > length(ways[k + 1]):
                for axis in range(2):
                    ways[k, axis], ways[k + 1, axis] = ways[k + 1, axis], ways[k, axis]
    return ways


def length(way: Array) -> float:
    return math.sqrt(way[0] ** 2 + way[1] ** 2)


def arrived(to_goal: Array) -> bool:
    return length(to_goal) < REACH


def crashed(position: Array, to_obstacles: Array) -> bool:
    return length(to_obstacles[0]) < RADIUS or abs(position[0]) > WALL or abs(position[1]) > WALL


def progress(to_goal: Array) -> float:
    return -length(to_goal)


def outcome(position: Array, to_goal: Array, to_obstacles: Array) -> float:
    return 10.0 if arrived(to_goal) else -20.0 if crashed(position, to_obstacles) else -0.02


def steer_around(
    velocity: Array,
    to_goal: Array,
    to_obstacles: Array,
    *,
    margin: float = 0.2,
    cruise: float = 1.8,
    kp: float = 5.0,
) -> tuple[float, float]:
    """Fly along the clear heading that is closest to the goal's. Vectors are complex numbers."""
    goal, moving = complex(to_goal[0], to_goal[1]), complex(velocity[0], velocity[1])
    for turn in TURNS:
        heading, blocked = goal / abs(goal) * turn, False
        for k in range(OBSTACLES):
            seen = complex(to_obstacles[k, 0], to_obstacles[k, 1]) / heading
            blocked |= 0 < seen.real < abs(goal) and abs(seen.imag) < RADIUS + margin
        if not blocked:
            break
    thrust = kp * (cruise * heading - moving) + moving
    thrust /= max(1, abs(thrust.real) / 2, abs(thrust.imag) / 2)
    return thrust.real, thrust.imag


def picture(position: Array, thrust: Array, goal: Array, obstacles: Array) -> Iterator[object]:
    yield draw.Trail(position, length=150, width=3)
    yield from (draw.Circle(centre, RADIUS, color="slategray") for centre in obstacles)
    yield draw.Circle(goal, REACH, color="mediumseagreen")
    yield draw.Text(goal + np.array([0, 0.65]), "goal", color="seagreen")
    yield draw.Arrow(position, position + thrust / 2)
    yield draw.Circle(position, 0.18)


walls = [draw.Grid(1), draw.Box((0, 0), (2 * WALL, 2 * WALL), color="slategray", outline=3)]
scene = sd.Scene(picture, x=(-6.3, 6.3), y=(-6.3, 6.3), size=(500, 500), background=walls)
equations = sd.Equations(
    point_mass,
    states={"position": sd.Signal("m", shape=(2,)), "velocity": sd.Signal("m/s", shape=(2,))},
    inputs={"thrust": sd.Signal("N", shape=(2,))},
    parameters={"mass": "1 kg", "drag": "1 N*s/m"},
    method="semi_implicit_euler",
    positions=["position"],
)
task = sd.Task(
    period=0.1,
    horizon=150,
    actions={"thrust": sd.Signal("N", -2, 2, shape=(2,))},
    observations={
        "velocity": sd.Signal("m/s", -2, 2, shape=(2,)),
        "to_goal": sd.Signal("m", -12, 12, shape=(2,)),
        "to_obstacles": sd.Signal("m", -12, 12, shape=(OBSTACLES, 2)),
    },
    start={
        "position": sd.Uniform([-4.5, -3], [-3.5, 3], "m"),
        "goal": sd.Uniform([3.5, -3], [4.5, 3], "m"),
        "obstacles": sd.Uniform([[-2, -3]] * OBSTACLES, [2, 3], "m"),
    },
    derived=[to_goal, to_obstacles],
    rewards=[sd.Shaping(progress, discount=1), outcome],
    ends=[arrived, crashed],
    scene=scene,
)
problem = sd.Problem(
    task,
    equations,
    scripted=steer_around,
    preset=sd.Preset(
        steps=3_000_000,
        refinement=0,  # Arriving and crashing are paid in jumps, which have no gradient.
        num_envs=256,
        rollout=32,
        minibatch=1024,
        learning_rate=2e-3,
        discount=0.995,
        entropy_weight=0.005,
    ),
)
