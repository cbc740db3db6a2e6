"""Two agents in one Gazebo world: each balances a pole, and brings its cart close to the other.

    python examples/gazebo/two_carts.py

The carts face each other, so that one policy suits both.
docs/reference/gazebo.md says how to install Gazebo.
"""

from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

import simduct as sd

AGENTS = ["left", "right"]
GOAL = 0.5  # m from where a cart starts. At 0.75 m each, they touch.


def each(address):
    return [f"joint.{agent}::{address}" for agent in AGENTS]


def both(unit, limit):
    return sd.Signal(unit, -limit, limit, shape=(2,), scaled=False)


def upright(angle):
    return np.cos(angle)


def arrived(position):
    return -np.abs(position - GOAL)


def fallen(angle):
    return np.abs(angle) > 0.7


def policy(observation):
    """One agent's force, from its own observation."""
    position, velocity, angle, spin = observation
    force = 11 * (position - GOAL) + 13 * velocity + 89 * angle + 19 * spin
    return np.clip([force], -10, 10).astype(np.float32)


task = sd.Task(
    period=0.02,
    horizon=200,
    agents=AGENTS,
    actions={"force": both("N", 10)},
    observations={
        "position": both("m", 3),
        "velocity": both("m/s", 6),
        "angle": both("rad", 1),
        "spin": both("rad/s", 8),
    },
    start={"angle": sd.Uniform(-5, 5, "deg")},
    rewards=[upright, arrived],
    ends=[fallen],
)


def world():
    signals = {
        "force": each("rail.force"),
        "position": each("rail.position"),
        "velocity": each("rail.velocity"),
        "angle": each("hinge.position"),
        "spin": each("hinge.velocity"),
    }
    return sd.Gazebo(Path(__file__).with_name("carts.sdf"), signals=signals)


if __name__ == "__main__":
    # Gazebo takes far longer than the task's functions, so compiling them would gain nothing.
    with closing(sd.make_parallel(task, world(), compile=False)) as env:
        observations, _ = env.reset(seed=0)
        steps = Counter()
        while env.agents:
            steps.update(env.agents)
            observations, *_ = env.step(
                {agent: policy(observations[agent]) for agent in env.agents}
            )
    for agent, observation in observations.items():
        print(f"{agent} balanced for {steps[agent]} steps, and ended at {observation[0]:.2f} m")
