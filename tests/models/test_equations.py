import math

import numpy as np
import pytest
from plants import SWING, slider_task
from scipy.integrate import solve_ivp

import simduct as sd


def forced(angle, spin, time):
    return spin, -math.sin(angle) + math.cos(2 * time)


def error_after_a_second(method, step):
    positions = ["angle"] * (method == "semi_implicit_euler")
    states = {"angle": "rad", "spin": "rad/s"}
    model = sd.Equations(forced, states=states, method=method, step=step, positions=positions)
    simulator = model.open(0.5)
    simulator.reset({"angle": 1.0, "spin": 0.0}, 0)
    simulator.advance({})
    exact = solve_ivp(lambda t, y: forced(*y, t), (0, 1), [1, 0], "DOP853", rtol=1e-13, atol=1e-14)
    return np.linalg.norm([*simulator.advance({}).values()] - exact.y[:, -1])


@pytest.mark.parametrize(
    ("method", "order"), [("euler", 1), ("semi_implicit_euler", 1), ("rk4", 4)]
)
def test_order_of_convergence(method, order):
    coarse, fine = (error_after_a_second(method, step) for step in (1 / 40, 1 / 80))
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.05)


def test_semi_implicit_euler_keeps_a_springs_energy():
    states = {"x": "m", "v": "m/s"}
    spring = sd.Equations(
        lambda x, v: (v, -x),
        states=states,
        method="semi_implicit_euler",
        positions=["x"],
        step=0.05,
    )
    simulator = spring.open(200)
    simulator.reset({"x": 1.0, "v": 0.0}, 0)
    assert math.hypot(*simulator.advance({}).values()) == pytest.approx(1, abs=0.02)


def test_a_discrete_update_runs_once_for_each_step():
    doubling = sd.Equations(lambda n: 2 * n, states={"n": ""}, method="discrete", step=0.25)
    simulator = doubling.open(1)
    simulator.reset({"n": 1.0}, 0)
    assert simulator.advance({}) == {"n": 16}


def test_equations_conform():
    sd.check_model(SWING, 0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "rk45"}, 'Did you mean "rk4"'),
        ({"method": "semi_implicit_euler"}, "go together"),
        ({"outputs": {"y": "m"}}, "go together"),
        ({"parameters": {"position": 1}}, 'declare "position" twice'),
        ({"function": lambda sped: sped}, 'reads "sped".*Did you mean "speed"'),
        ({"function": lambda speed, k=2: speed}, "make it keyword-only"),
        ({"function": lambda *values: 0}, "one ordinary argument for each signal"),
        ({"function": lambda speed: (speed, speed)}, 'must return a number for "position"'),
        ({"step": 0.3}, r"whole number of solver steps.*Make it 0.6 s, or .* 0.25 s"),
        ({"step": 1e-9}, "the limit is 1,000,000"),
    ],
)
def test_refused_before_anything_is_compiled(changes, message):
    parts = {
        "function": lambda speed: speed,
        "states": {"position": "m"},
        "inputs": {"speed": "m/s"},
    }
    with pytest.raises(sd.InputError, match=message):
        sd.make(slider_task(), sd.Equations(**(parts | changes)))


@pytest.mark.parametrize("compiled", [True, False])
def test_equations_that_change_an_argument_in_place_get_the_same_result(compiled):
    def lag(speed, push):
        push -= speed
        return push

    pair = sd.Signal(shape=(2,))
    task = sd.Task(
        period=0.5,
        horizon=9,
        actions={"push": sd.Signal(None, -1, 1, shape=(2,))},
        observations={"speed": pair},
        rewards=[lambda: 0.0],
    )
    model = sd.Equations(lag, states={"speed": pair}, inputs={"push": pair})
    env = sd.make(task, model, compile=compiled)
    env.reset()
    assert env.step([1.0, 1.0])[0] == pytest.approx(1 - np.exp(-0.5), abs=1e-3)
