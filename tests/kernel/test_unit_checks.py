"""Follows a value along each route from a task to a model and back."""

import math
import random

import numpy as np
import pytest

import simduct as sd

PLAIN = sd.Signal("", -1, 1)


def plant(unit):
    """Two states that stay where they start, and an input, all in one unit."""
    return sd.Equations(
        lambda u: (0.0, 0.0),
        states={"a": unit, "b": unit},
        inputs={"u": ""},
        parameters={"drive": 0},
        units={"drive": unit},
        outputs={"stored": sd.Signal("", shape=(3,))},
        measure=lambda a, b, drive: np.array([a, b, drive]),
    )


def begin(model_unit, options=None, **parts):
    usual = {"actions": {"u": PLAIN}, "observations": {"u": PLAIN}, "rewards": [lambda: 0.0]}
    task = sd.Task(period=1, horizon=9, dtype="float64", **usual | parts)
    env = sd.make(task, plant(model_unit), compile=False)
    env.reset(seed=0, options=options)
    return env


def stored(env):
    """The numbers that the model has after a step."""
    env.step(np.zeros(env.action_space.shape))
    return env.signals()["stored"].tolist()


@pytest.mark.parametrize(
    ("model_unit", "given", "expected"),
    [
        ("degC", "18 degC", 18),
        ("K", "18 degC", 291.15),
        ("degC", "68 degF", 20),
        ("m", "18 mm", 0.018),
        ("mm", "18 mm", 18),
        ("rad/s", "60 rpm", math.tau),
        ("", "50 %", 0.5),
    ],
)
def test_a_copy_has_the_unit_of_its_original(model_unit, given, expected):
    env = begin(model_unit, start={"a": given, "b": lambda a: a, "drive": lambda b: b})
    assert stored(env) == pytest.approx([expected] * 3)
    assert env.signals()["drive"] == pytest.approx(float(given.split()[0]))
    env = begin(model_unit, start={"a": given}, derived={"drive": lambda a: a})
    assert stored(env)[2] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model_unit", "parts", "unit", "expected"),
    [
        ("degC", {"start": {"a": "18 degC", "b": lambda a: a + 2}}, "degC", 20),
        ("K", {"start": {"a": "18 degC", "b": lambda a: a + 2}}, "degC", 293.15),
        ("K", {"start": {"a": "18 degC", "b": 20}}, "degC", 293.15),
        ("degC", {"start": {"a": "18 degC"}, "rewards": [lambda a, b: a - b]}, "degC", 0),
        ("degC", {"start": {"b": 20}}, "degC", 20),
        ("degC", {"start": {"b": 0}}, "degC", 0),
        ("degC", {"start": {"b": lambda: 20}}, "degC", 20),
        ("degC", {"options": {"b": 20}}, "degC", 20),
        ("degC", {"rewards": [lambda b: -((b - 21) ** 2)]}, "degC", 0),
        ("degC", {"rewards": [lambda b: sd.tolerance(b, 20, 22, margin=1)]}, "degC", 0),
        ("degF", {"ends": [lambda previous_b: previous_b > 150]}, "degF", 0),
        ("degC", {"ends": [lambda b: b > 250]}, "degC", 0),
        ("rpm", {"ends": [lambda b: abs(b) > 3000]}, "rpm", 0),
        ("%", {"rewards": [lambda b: -abs(b - 80)]}, "%", 0),
        ("L", {"start": {"c": 2, "b": lambda c: 5 * c}, "rewards": [lambda c: c]}, "L", 10),
        ("cm", {"start": {"b": sd.Choice([20, 20])}}, "cm", 20),
        ("cm", {"observations": {"b": sd.Signal(low=0, high=100)}}, "cm", 0),
        ("m", {"start": {"a": "18 mm", "b": lambda a: a / 2}}, "mm", 0.009),
        ("m", {"start": {"a": "18 cm", "b": lambda a: a + 2}}, "cm", 0.2),
        ("W", {"start": {"a": "3 kW", "b": lambda a: math.hypot(a, 4)}}, "kW", 5000),
    ],
)
def test_an_unstated_unit_is_refused_and_the_remedy_works(model_unit, parts, unit, expected):
    with pytest.raises(sd.InputError) as raised:
        begin(model_unit, **parts)
    assert f'signals={{"b": "{unit}"}}' in str(raised.value)
    env = begin(model_unit, signals={"b": unit}, **parts)
    assert stored(env)[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model_unit", "parts", "expected"),
    [
        ("m", {"start": {"a": "18 mm", "b": lambda a: a / 1000}}, [0.018, 0.018, 0]),
        ("m", {"start": {"a": 2, "b": lambda a: 2 * a}}, [2, 4, 0]),
        ("mm", {"start": {"a": 0}}, [0, 0, 0]),
        ("degC", {"rewards": [lambda a: a - 273.15], "ends": [lambda a: a > 353.15]}, [0, 0, 0]),
        ("degC", {"ends": [lambda a: a - 273.15 > 80]}, [0, 0, 0]),
        ("rpm", {"rewards": [lambda a, b: a - b], "ends": [lambda a: a < 0]}, [0, 0, 0]),
        ("m", {"start": {"a": "20 cm", "b": lambda a: math.hypot(a / 100, 0)}}, [0.2, 0.2, 0]),
        ("m", {"start": {"a": "2 cm"}, "rewards": [lambda a, b: b - 1 * a]}, [0.02, 0, 0]),
        ("mm", {"start": {"a": "1 m", "b": lambda a: a + 1}}, [1000, 2000, 0]),
        ("K", {"start": {"a": 300, "b": lambda a: a + 1}}, [300, 301, 0]),
        ("rad", {"start": {"a": "180 deg", "b": lambda a: np.radians(a)}}, [math.pi, math.pi, 0]),
    ],
)
def test_si_is_taken_where_nothing_speaks_against_it(model_unit, parts, expected):
    assert stored(begin(model_unit, **parts)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model_unit", "parts", "message"),
    [
        ("m", {"derived": {"drive": lambda a: 2 * a}, "start": {"a": "1 mm"}}, 'reads "a" in "mm"'),
        ("L/s", {"derived": {"drive": lambda u: 5 * u}}, 'may be in "L/s"'),
        ("kW", {"derived": {"drive": lambda: 2}}, 'may be in "kW"'),
        ("degC", {"derived": {"drive": lambda u: 20 + u}}, 'may be in "degC"'),
        ("kW", {"actions": {"u": PLAIN, "drive": sd.Signal(low=0, high=2)}}, 'may be in "kW"'),
        ("m", {"rewards": [lambda a, b: abs(a - b)], "start": {"a": "1 mm"}}, "subtracts"),
        ("m", {"start": {"a": "1 mm", "b": lambda a: a}, "signals": {"b": "m"}}, "by 0.001"),
        ("K", {"start": {"a": "1 degC", "b": lambda a: a}, "signals": {"b": "K"}}, "in one unit"),
        ("degC", {"start": {"a": sd.Normal(0, 0.5, "K")}}, "may be a difference"),
        ("degC", {"options": {"a": "2 K"}}, "may be a difference"),
        ("degC", {"start": {"a": "2 delta_degC"}, "signals": {"a": "K"}}, "is a difference"),
        ("degC", {"actions": {"u": PLAIN, "drive": sd.Signal("K", -5, 5)}}, "may be a difference"),
        ("m", {"start": {"a": lambda b: b, "b": lambda a: a}}, "depend on themselves"),
    ],
)
def test_refused(model_unit, parts, message):
    with pytest.raises(sd.InputError, match=message):
        begin(model_unit, **parts)


@pytest.mark.parametrize(("unit", "read"), [("degC", 5), ("K", 5), ("degF", 9), (None, 5)])
@pytest.mark.parametrize("given", ["5 K", "5 degC", "9 degF", "9 delta_degF"])
def test_a_difference_of_temperatures_gets_no_offset(unit, read, given):
    env = begin("delta_degC", {"a": given}, observations={"a": sd.Signal(unit)})
    assert stored(env)[0] == pytest.approx(5)
    assert env.signals()["a"] == pytest.approx(read)


@pytest.mark.parametrize("model_unit", ["degC", "K"])
def test_a_driven_input_begins_at_zero_in_the_tasks_unit(model_unit):
    task = sd.Task(
        period=1,
        horizon=9,
        actions={"u": PLAIN},
        observations={"drive": "degC"},
        derived={"drive": lambda previous_drive, u: previous_drive + u},
        rewards=[lambda: 0.0],
    )
    model = sd.Equations(lambda: 0.0, states={"x": ""}, inputs={"drive": model_unit})
    env = sd.make(task, model, compile=False)
    env.reset()
    assert env.step([1])[0] == pytest.approx([1])


def test_an_action_wider_than_the_model_takes_is_refused():
    inputs = {"u": sd.Signal("N", [-9, -2], [9, 2])}
    model = sd.Equations(lambda u: u[0], states={"x": ""}, inputs=inputs)
    for action in sd.Signal("N", -5, 5, shape=(2,)), sd.Signal("N", [-9, -np.inf], 2, scaled=False):
        parts = {"actions": {"u": action}, "observations": {"x": ""}, "rewards": [lambda x: x]}
        with pytest.raises(sd.InputError, match=r"element 1 of .* takes only -2 to 2"):
            sd.make(sd.Task(period=1, horizon=9, **parts), model, compile=False)


def test_what_a_task_sees_does_not_depend_on_the_models_unit():
    """Draws, noise, slew, sanity bounds, options and previous values stay in the task's unit."""
    scales = {"K": (1, 0), "degC": (1, 273.15), "degF": (5 / 9, 459.67 * 5 / 9), "mK": (1e-3, 0)}
    chance = random.Random(0)
    for task_unit, given_unit in (chance.sample(list(scales), 2) for _ in range(4)):

        def written(kelvins, unit=task_unit):
            return (kelvins - scales[unit][1]) / scales[unit][0]

        step = 1 / scales[task_unit][0]
        limits = written(250), written(350)
        std = 3 / scales[given_unit][0]
        parts = {
            "actions": {
                "u": PLAIN,
                "drive": sd.Signal(task_unit, *limits, slew=step, safe=written(300)),
            },
            "observations": {
                "a": sd.Signal(task_unit, noise=step, sane=limits),
                "previous_drive": task_unit,
            },
            "start": {"a": sd.Normal(written(290, given_unit), std, given_unit)},
            "options": {"b": "20 degC"},
        }
        runs = []
        for model_unit, (scale, offset) in scales.items():
            env = begin(model_unit, **parts)
            runs.append([env.step([0, 1])[0] for _ in range(2)])
            a, b, drive = env.signals()["stored"] * scale + offset
            assert (b, drive) == pytest.approx((293.15, 302))
            assert 0 < abs(a - 290) < 12
            assert runs[-1][1][1] == pytest.approx(written(301))
        assert np.allclose(runs, runs[0], rtol=1e-9)
