import itertools

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import simduct as sd
from simduct.tasks import fleet

pytestmark = pytest.mark.slow

APART = {
    "position": [[0, 0], [4, 4], [-4, 4], [-4, -4]],
    "heading": 0,
    "goal": [[3, 0], [0, 4], [0, 4], [0, 4]],
    "obstacles": [[4, -4]] * 6,
}


@pytest.fixture(scope="module")
def env():
    return sd.make_parallel("simduct/Fleet-v0", details=True)


def drive(env, command, steps, **changes):
    """The first AGV's return and last info."""
    env.reset(seed=0, options=APART | changes)
    earned = 0
    for _ in range(steps):
        if "agv_0" in env.agents:
            _, rewards, _, _, infos = env.step({"agv_0": np.array(command)})
            earned += rewards["agv_0"]
    return earned, infos["agv_0"]


def test_pettingzoo_passes_it(env):
    parallel_api_test(env, 300)


def test_unequal_wheels_drive_on_a_circle(env):
    drive(env, [0.4, 0.8], 30, wheels=[[0.4, 0.8], *[[0, 0]] * 3])
    radius, turn = 0.6, 3.0
    expected = [radius * np.sin(turn), radius * (1 - np.cos(turn))]
    assert env.signals()["position"][0] == pytest.approx(expected, abs=0.01)


def test_arriving_pays_and_neither_spinning_nor_crashing_does(env):
    arrival, info = drive(env, [1, 1], 100)
    assert info["ends"] == {"arrived": True, "collided": False}
    crash, info = drive(env, [1, 1], 100, position=[[0, 0], [2, 0.3], [-4, 4], [-4, -4]])
    assert info["ends"] == {"arrived": False, "collided": True}
    assert "agv_1" not in env.agents
    assert crash < drive(env, [-1, 1], 250)[0] < 0 < arrival


def test_layouts_are_free_and_the_sensors_agree_with_walking_along_each_ray(env):
    ways = np.arange(0, fleet.SIGHT, 0.002)
    for seed, k in itertools.product(range(10), range(fleet.AGVS)):
        env.reset(seed=seed)
        now = env.signals()
        others = np.delete(now["position"], k, 0) @ [1, 1j], now["obstacles"] @ [1, 1j]
        rays = np.exp(1j * (now["heading"][k] + fleet.RAYS))[:, None]
        points = now["position"][k] @ [1, 1j] + rays * (ways + fleet.RADIUS)
        hit = np.maximum(abs(points.real), abs(points.imag)) > fleet.WALL
        for centres, size in zip(others, (fleet.RADIUS, fleet.OBSTACLE), strict=True):
            hit |= (abs(points[..., None] - centres) < size).any(axis=2)
        expected = np.where(hit.any(axis=1), ways[hit.argmax(axis=1)], fleet.SIGHT)
        assert now["ranges"][k] == pytest.approx(expected, abs=0.003)
        assert now["clearance"][k] >= 0.5
        assert now["distance"][k] >= 1.5
