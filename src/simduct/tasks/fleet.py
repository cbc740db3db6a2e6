"""Drive four differential-drive AGVs to their goals, past obstacles and each other."""

import cmath
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import simduct as sd
from simduct import draw

Array = NDArray[np.float64]

AGVS, OBSTACLES = 4, 6
BAYS = 5  # Along a wall. Each start, goal and obstacle has a bay of its own.
WALL = 5.0  # m, from the middle
RADIUS, OBSTACLE = 0.25, 0.45  # m
REACH, SIGHT = 0.3, 3.0  # m, from the goal; of a range sensor
RAYS = np.radians(np.linspace(-105, 105, 15))
COLORS = ("steelblue", "darkorange", "mediumseagreen", "mediumorchid")


def drive(
    heading: Array, wheels: Array, command: Array, track: float, lag: float
) -> tuple[Array, Array, Array]:
    """Return the AGVs' derivatives. Each wheel (left, right) follows its command with a lag."""
    velocity, turning, speeding = np.empty((AGVS, 2)), np.empty(AGVS), np.empty((AGVS, 2))
    for k in range(AGVS):
        left, right = wheels[k, 0], wheels[k, 1]
        velocity[k, 0] = (left + right) / 2 * math.cos(heading[k])
        velocity[k, 1] = (left + right) / 2 * math.sin(heading[k])
        turning[k] = (right - left) / track
        for side in range(2):
            speeding[k, side] = (command[k, side] - wheels[k, side]) / lag
    return velocity, turning, speeding


def places(lots: Array, jitter: Array) -> Array:
    """Return one point in each bay, ordered by the random numbers in `lots`."""
    points = np.zeros((BAYS * BAYS, 2))
    for bay in range(BAYS * BAYS):
        rank = 0
        for other in range(BAYS * BAYS):
            rank += lots[other] < lots[bay]
        points[rank, 0] = WALL * ((2 * (bay % BAYS) + 1) / BAYS - 1) + jitter[bay, 0]
        points[rank, 1] = WALL * ((2 * (bay // BAYS) + 1) / BAYS - 1) + jitter[bay, 1]
    return points


def surroundings(position: Array, heading: Array, obstacles: Array) -> Array:
    """Return each AGV's free distance from its rim along each ray, and last in any direction."""
    free = np.empty((AGVS, len(RAYS) + 1))
    for k in range(AGVS):
        x, y = position[k, 0], position[k, 1]
        free[k, -1] = WALL - max(abs(x), abs(y)) - RADIUS
        for ray in range(len(RAYS)):
            cos, sin = math.cos(heading[k] + RAYS[ray]), math.sin(heading[k] + RAYS[ray])
            across = (WALL - math.copysign(1, cos) * x) / max(abs(cos), 1e-9)
            way = min(across, (WALL - math.copysign(1, sin) * y) / max(abs(sin), 1e-9))
            for other in range(AGVS + OBSTACLES):
                disc = position[other] if other < AGVS else obstacles[other - AGVS]
                dx, dy, size = disc[0] - x, disc[1] - y, RADIUS if other < AGVS else OBSTACLE
                along, aside = dx * cos + dy * sin, dy * cos - dx * sin
                if along > 0 and abs(aside) < size:
                    way = min(way, along - math.sqrt(size**2 - aside**2))
                if not ray and other != k:
                    free[k, -1] = min(free[k, -1], math.sqrt(dx**2 + dy**2) - size - RADIUS)
            free[k, ray] = min(way - RADIUS, SIGHT)
    return free


def to_goal(position: Array, heading: Array, goal: Array) -> Array:
    """Return the cosine and sine of the bearing of each AGV's goal, and the goal's distance."""
    ways = np.empty((AGVS, 3))
    for k in range(AGVS):
        dx, dy = goal[k, 0] - position[k, 0], goal[k, 1] - position[k, 1]
        bearing = math.atan2(dy, dx) - heading[k]
        ways[k, 0], ways[k, 1], ways[k, 2] = (
            math.cos(bearing),
            math.sin(bearing),
            math.hypot(dx, dy),
        )
    return ways


def collided(clearance: Array) -> NDArray[np.bool_]:
    return clearance < 0


def arrived(distance: Array, clearance: Array) -> NDArray[np.bool_]:
    return (distance < REACH) & (clearance >= 0)


def progress(distance: Array, previous_distance: Array) -> Array:
    """Reward the distance gained, less a little for time, so that spinning in place costs."""
    return previous_distance - distance - 0.01


def outcome(distance: Array, clearance: Array) -> Array:
    return 10.0 * arrived(distance, clearance) - 15.0 * collided(clearance)


def crowding(clearance: Array) -> Array:
    return np.minimum(clearance - 0.25, 0.0)


def take_the_gap(
    bearing: Array,
    distance: Array,
    ranges: Array,
    *,
    margin: float = 0.12,
    look_ahead: float = 1.2,
    caution: float = 4.0,
    k_speed: float = 1.5,
    standoff: float = 0.15,
    k_turn: float = 0.7,
) -> Array:
    """Steer each AGV along the ray that is nearest to its goal, of those that it fits through."""
    hits = (ranges + RADIUS)[:, None] * np.exp(1j * (RAYS - RAYS[:, None]))
    blocking = (hits.real > 0) & (abs(hits.imag) < RADIUS + margin)
    room = np.where(blocking, hits.real - RADIUS, SIGHT).min(axis=2)
    wanted = np.arctan2(bearing[:, 1:], bearing[:, :1])
    cramped = np.maximum(np.minimum(distance, look_ahead)[:, None] - room, 0)
    turn = RAYS[(abs(RAYS - wanted) + caution * cramped).argmin(axis=1)]
    ahead = room[:, len(RAYS) // 2]
    speed = np.clip(k_speed * (ahead - standoff), 0, 1) * np.maximum(np.cos(turn), 0)
    return np.column_stack([speed - k_turn * turn, speed + k_turn * turn])


def picture(
    position: Array, heading: Array, ranges: Array, clearance: Array, goal: Array, obstacles: Array
) -> Iterator[object]:
    for k, color in enumerate(COLORS):
        here, ahead = complex(*position[k]), cmath.exp(1j * heading[k])
        for tip in here + ahead * np.exp(1j * RAYS) * (ranges[k] + RADIUS):
            yield draw.Line([here, tip], color="#dfe5ec", width=1, layer="background")
        yield draw.Trail(here, color=color, length=250, layer="entity")
        yield draw.Circle(goal[k], REACH, color=color, outline=3)
        yield draw.Circle(
            here, RADIUS, color=color if clearance[k] >= 0 else "crimson", layer="overlay"
        )
        yield draw.Line([here, here + 0.2 * ahead], color="white", width=4, layer="overlay")
    yield from (draw.Circle(centre, OBSTACLE, color="slategray") for centre in obstacles)


def each(unit: str, low: float, high: float, *shape: int) -> sd.Signal:
    return sd.Signal(unit, low, high, shape=(AGVS, *shape))


walls = [draw.Box((0, 0), (2 * WALL, 2 * WALL), color="slategray", outline=3)]
pairs = sd.Signal("m", shape=(AGVS, 2))
equations = sd.Equations(
    drive,
    states={
        "position": pairs,
        "heading": sd.Signal("rad", shape=(AGVS,)),
        "wheels": each("m/s", -1, 1, 2),
    },
    inputs={"command": each("m/s", -1, 1, 2)},
    parameters={"track": "0.4 m", "lag": "0.15 s"},
    method="semi_implicit_euler",
    positions=["position", "heading"],
    step=0.01,
)
task = sd.Task(
    period=0.1,
    horizon=250,
    agents=[f"agv_{number}" for number in range(AGVS)],
    actions={"command": each("m/s", -1, 1, 2)},
    observations={
        "wheels": each("m/s", -1, 1, 2),
        "bearing": each("", -1, 1, 2),
        "distance": each("m", 0, 14),
        "ranges": each("m", 0, SIGHT, len(RAYS)),
    },
    signals={
        "places": sd.Signal("m", shape=(BAYS * BAYS, 2)),
        "goal": pairs,
        "obstacles": sd.Signal("m", shape=(OBSTACLES, 2)),
        "clearance": sd.Signal("m", shape=(AGVS,)),
        "to_goal": sd.Signal(shape=(AGVS, 3)),
        "surroundings": sd.Signal("m", shape=(AGVS, len(RAYS) + 1)),
    },
    start={
        "lots": sd.Uniform(np.zeros(BAYS * BAYS), 1),
        "jitter": sd.Uniform(np.full((BAYS * BAYS, 2), -0.25), 0.25, "m"),
        "places": places,
        "position": lambda places: places[:AGVS],
        "goal": lambda places: places[AGVS : 2 * AGVS],
        "obstacles": lambda places: places[-OBSTACLES:],
        "heading": sd.Uniform(np.full(AGVS, -math.pi), math.pi, "rad"),
    },
    derived={
        "surroundings": surroundings,
        "ranges": lambda surroundings: surroundings[:, :-1],
        "clearance": lambda surroundings: surroundings[:, -1],
        "to_goal": to_goal,
        "bearing": lambda to_goal: to_goal[:, :2],
        "distance": lambda to_goal: to_goal[:, 2],
    },
    rewards=[progress, outcome, crowding],
    ends=[arrived, collided],
    scene=sd.Scene(picture, x=(-5.2, 5.2), y=(-5.2, 5.2), size=(520, 520), background=walls),
)
problem = sd.Problem(
    task,
    equations,
    scripted=sd.Controller(take_the_gap, compile=False),  # Numba has no minimum along an axis.
    preset=sd.Preset(
        steps=2_000_000, num_envs=128, rollout=48, minibatch=1024, epochs=4, learning_rate=2e-3
    ),
)
