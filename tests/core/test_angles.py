import math
from math import tan

import numpy as np
import pytest

import simduct as sd


def make(reward=lambda angle: angle, unit="deg", rate=lambda push: push, state="rad"):
    task = sd.Task(
        period=1,
        horizon=3,
        actions={"push": sd.Signal("", -1, 1)},
        observations={"push": sd.Signal("", -1, 1)},
        start={"angle": sd.Uniform(30, 30.001, unit)},
        rewards=[reward],
    )
    model = sd.Equations(rate, states={"angle": state}, inputs={"push": ""})
    return sd.make(task, model, compile=False)


def sin(degrees):
    return math.sin(math.radians(degrees))


def converts_first(angle, push):
    angle, push = np.radians(angle), 0
    return np.sin(angle) + push


@pytest.mark.parametrize("unit", ["deg", "degrees", "°"])
@pytest.mark.parametrize(
    "reward",
    [
        lambda angle: np.cos(angle),
        lambda angle, push: push - 2 * math.sin(angle),
        lambda angle: abs(tan(angle)),
        lambda previous_angle: np.sin(previous_angle),
    ],
)
def test_the_sine_of_degrees_is_refused(reward, unit):
    with pytest.raises(sd.InputError, match=r"not in radians. Write np.radians\(\w*angle\)"):
        make(reward, unit)


def test_so_it_is_in_equations():
    with pytest.raises(sd.InputError, match=r'equation .* takes the sin of "angle"'):
        make(rate=lambda angle: -math.sin(angle), state="deg")


@pytest.mark.parametrize(
    ("reward", "unit", "expected"),
    [
        (lambda angle: np.sin(np.radians(angle)), "deg", 0.5),
        (lambda angle: math.sin(angle * math.pi / 180), "deg", 0.5),
        (lambda angle: sin(angle), "deg", 0.5),
        (converts_first, "deg", 0.5),
        (lambda angle: np.sin(angle), "rad", math.sin(30)),
    ],
)
def test_what_is_right_passes(reward, unit, expected):
    (env := make(reward, unit)).reset(seed=0)
    assert env.step([0])[1] == pytest.approx(expected, abs=1e-3)
