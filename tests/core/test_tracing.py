import cmath
import functools
import math
import random
import textwrap
from dataclasses import dataclass
from math import cos as cosine
from math import tan
from types import FunctionType, SimpleNamespace

import numpy as np
import pytest

import simduct as sd
from simduct.core.formula import Formula
from simduct.core.tracing.bytecode import Tracer
from simduct.core.tracing.checks import trace
from simduct.core.tracing.values import Known, traced_signal
from simduct.policy.scripted import ScriptedPolicy

PAIRS, TO_RADIANS, IN_DEGREES = 4, math.pi / 180, True
SETTINGS = {"pairs": 4, "scale": TO_RADIANS}
MOTOR = SimpleNamespace(pairs=4, scale=TO_RADIANS)
UNITS = {"deg": "deg", "other": "deg", "rad": "rad", "rev": "rev", "mrad": "mrad", "u": ""}
UNITS |= {"rpm": "rpm", "dps": "deg/s", "spin": "rad/s", "time": "s", "joints": "deg"}
UNITS |= {"mm": "mm", "m": "m", "percent": "%", "celsius": "degC", "kelvin": "K"}


def mistakes(function):
    signals = {n: traced_signal(n, unit, is_array=n == "joints") for n, unit in UNITS.items()}
    return trace(Formula.of("it", function, {"y": ()}), signals).mistakes


def sin(degrees):
    return math.sin(math.radians(degrees))


def wave(x, harmonic=1, *, degrees=False):
    if degrees:
        x = math.radians(x)
    return math.sin(harmonic * x)


def wave_in(x, unit):
    return math.sin(x) if unit == "rad" else sin(x)


def scaled_by(factor):
    return lambda deg: np.sin(factor * deg)


def wrapped(angle):
    return (angle + 180) % 360 - 180


@dataclass
class Cam:
    lobes: float

    def lift(self, angle):
        return math.cos(self.lobes * angle)

    @property
    def in_degrees(self):
        return True


CAM, RIGHT_CAM = Cam(3), Cam(3 * TO_RADIANS)
THIRD = functools.partial(wave, harmonic=3)


def through_variables(deg, other):
    error, unused = deg - other, 0
    error += unused
    if error > 180:
        error -= 360
    return math.cos(error)


def in_a_branch(deg, u):
    if u > 0:
        return 0.0
    return math.sin(deg)


def in_a_loop(deg):
    total = 0.0
    for k in range(3):
        total += math.sin((2 * k + 1) * deg)
    return total


def over_an_array(joints):
    total = 0.0
    for joint in joints:
        total += math.cos(joint)
    return total


def in_an_inner_function(deg):
    def height():
        return math.sin(deg)

    return height()


def with_a_constant(deg, *, pairs=2):
    return math.sin(pairs * deg)


def converts_first(deg, u):
    deg, u = np.radians(deg), 0
    return np.sin(deg) + u


def converts_in_place(joints):
    same = joints
    same *= TO_RADIANS
    return np.sin(joints).sum()


def converts_each_element(joints):
    for k in range(2):
        joints[k] = math.radians(joints[k])
    return np.sin(joints).sum()


def converts_into_its_argument(joints):
    np.radians(joints, out=joints)
    return np.sin(joints).sum()


def converts_in_a_list(deg):
    angles, factors = [deg], [2]
    angles[0], factors[0] = math.radians(deg), TO_RADIANS
    return math.sin(angles[0]) + math.sin(factors[0] * deg)


def converts_after_defining(deg):
    def height():
        return math.sin(deg)

    deg = math.radians(deg)
    return height()


def converts_from_inside(deg):
    def convert():
        nonlocal deg
        deg = math.radians(deg)

    convert()
    return math.sin(deg)


def converts_in_a_late_round(deg):
    for k in range(3):
        if k == 2:
            deg = deg * TO_RADIANS
    return math.sin(deg)


def converts_after_an_exception(deg):
    try:
        factor = SETTINGS["missing"] * 0 + 1
    except KeyError:
        factor = TO_RADIANS
    return math.sin(factor * deg)


def recursive(deg, *, depth=30):
    return recursive(deg, depth=depth - 1) if depth else sin(deg)


WRONG = [
    lambda deg: math.sin(2 * deg),
    lambda deg: np.cos(deg / 2),
    lambda deg: abs(tan(-deg)),
    lambda deg: cosine(deg - 30),
    lambda deg: np.sin(PAIRS * deg + 0.1),
    lambda deg: np.sin(SETTINGS["pairs"] * deg),
    lambda deg: np.sin(MOTOR.pairs * deg),
    lambda deg, other: np.cos(abs(deg - other)),
    lambda deg, rad: np.cos(rad + 0.5 * deg),
    lambda deg: np.sin(np.clip(deg, -90, 90)),
    lambda deg: np.sin(max(deg, 0)),
    lambda deg, u: np.sin(deg if u > 0 else 0),
    lambda deg: np.sin(np.array([deg, 2 * deg])).sum(),
    lambda deg: np.sin(wrapped(deg)),
    lambda deg: np.exp(1j * deg).real,
    lambda deg: cmath.exp(-2j * deg).real,
    lambda deg: wave(deg, harmonic=3),
    lambda deg: wave_in(deg, "rad"),
    lambda deg: THIRD(deg),
    lambda deg: CAM.lift(deg),
    lambda deg: (lambda x: math.sin(x))(deg),
    lambda deg: sum(math.sin(k * deg) for k in range(1, 4)),
    lambda deg: max([math.sin(k * deg) for k in range(1, 4)]),
    lambda deg: np.sin(np.degrees(deg)),
    lambda deg: np.sin(deg * 180 / np.pi),
    lambda deg: np.sin(np.radians(np.radians(deg))),
    lambda rad: np.sin(np.radians(rad)),
    lambda rad: np.sin(np.degrees(rad)),
    lambda rev: np.sin(rev),
    lambda mrad: np.sin(2 * mrad),
    lambda rpm, time: np.sin(rpm * time),
    lambda rpm, time: np.sin(time * PAIRS * rpm),
    lambda dps, time, rad: np.sin(dps * time + rad),
    lambda joints: np.sin(joints[0] - joints[1]),
    lambda joints: np.cos(joints[1:]).sum(),
    lambda mm, m: abs(mm - m),
    lambda mm, m: abs(mm) > m,
    lambda rpm, spin: -((rpm - spin) ** 2),
    lambda deg, m: deg - math.atan2(m, 2),
    eval("lambda deg: sin(2 * deg)", {"sin": np.sin}),
    scaled_by(2),
    through_variables,
    in_a_branch,
    in_a_loop,
    over_an_array,
    in_an_inner_function,
    with_a_constant,
]

RIGHT = [
    lambda deg: np.sin(np.radians(deg)),
    lambda deg: np.sin(2 * np.deg2rad(deg)),
    lambda deg: math.sin(deg * math.pi / 180),
    lambda deg: math.sin(deg / 180 * math.pi),
    lambda deg: math.sin(deg * 0.01745),
    lambda deg: math.sin(deg * 0.0175 * 200),
    lambda deg: math.sin(deg / 57.3),
    lambda deg: math.sin(deg / 57),
    lambda deg: math.sin(50 * deg * 22 / 7 / 180),
    lambda deg: math.sin(deg * math.pi / 90),
    lambda deg: math.sin(math.tau * deg / 10),
    lambda deg: math.sin(deg * math.radians(1)),
    lambda deg: math.sin(deg * SETTINGS["scale"]) + math.sin(deg * MOTOR.scale),
    lambda deg, u: math.sin(deg * u),
    lambda deg: sin(deg),
    lambda deg: wave(deg, 2, degrees=IN_DEGREES),
    lambda deg: wave(deg, degrees=CAM.in_degrees),
    lambda deg: wave_in(deg, "deg"),
    lambda deg: wave_in(deg, "DEG".lower()),
    lambda deg: RIGHT_CAM.lift(deg),
    lambda deg: np.exp(-deg),
    lambda deg: np.tanh(deg),
    lambda deg: np.sin(np.array([deg, 2 * deg]) * TO_RADIANS).sum(),
    lambda rad: np.sin(2 * rad) + np.sin(rad / 57) + np.sin(60 * rad),
    lambda rad: sin(np.degrees(rad)),
    lambda rad: np.sin(rad * 57.3 * 0.01745),
    lambda rev: np.sin(2 * np.pi * rev) + np.sin(6.28 * rev) + np.sin(6.3 * 10 * rev),
    lambda rev: sin(360 * rev) + sin(rev * 2 * 36),
    lambda mrad: np.sin(200 * mrad / 1000) + np.sin(mrad * 1e-3),
    lambda rpm, time: np.sin(rpm / 60 * time * math.tau) + sin(6 * rpm * time),
    lambda rpm, time: np.sin(0.1047 * rpm * time),
    lambda dps, time: np.sin(np.radians(dps) * time) + np.sin(np.radians(dps * time)),
    lambda spin, time: np.sin(spin * time),
    lambda rpm: np.sin(rpm / 4),
    lambda mm, m: mm / 1000 - m,
    lambda mm, m: 0.001 * mm - mm,
    lambda mm, m: -abs(mm) - abs(m),
    lambda mm, m: mm > 1000 * m,
    lambda percent, u: percent - u,
    lambda celsius, kelvin: celsius - kelvin,
    lambda deg, m: deg - math.degrees(math.atan2(m, 2)),
    scaled_by(TO_RADIANS),
    functools.partial(with_a_constant, pairs=2 * TO_RADIANS),
    converts_first,
    converts_in_place,
    converts_each_element,
    converts_into_its_argument,
    converts_in_a_list,
    converts_after_defining,
    converts_from_inside,
    converts_in_a_late_round,
    converts_after_an_exception,
    recursive,
]


def lines(functions):
    return [f"line {getattr(f, 'func', f).__code__.co_firstlineno}" for f in functions]


@pytest.mark.parametrize("function", WRONG, ids=lines(WRONG))
def test_a_mistake_is_found(function):
    assert mistakes(function)


@pytest.mark.parametrize("function", RIGHT, ids=lines(RIGHT))
def test_what_is_right_passes(function):
    assert not mistakes(function)


def test_the_message_names_the_line_in_the_helper_and_the_remedy():
    line = wave.__code__.co_firstlineno + 3
    assert mistakes(lambda deg: wave(deg)) == [
        (
            'it takes the sin of "deg", which it gets in "deg", not in radians. '
            f"Write np.radians(deg). See {__file__}, line {line}."
        )
    ]
    assert "Multiply it by 6.28319" in mistakes(lambda rev: np.sin(rev))[0]
    assert "Leave the conversion out" in mistakes(lambda rad: sin(rad))[0]


def test_generated_programs_are_judged_as_running_them_shows():
    """Each is run, to measure how fast the argument of its sine grows with the angle."""
    neutral = ["x = x + 30", "x = -x", "x = 2 * x", "x = x / 2", "x = same(x)", "x = float(x)"]
    neutral += ["x, y = 0, x; x = y", "x = (x, 1)[0]", "x = x if u > 0 else x - 5", "x -= u"]
    neutral += ["for _ in range(2): x = x + 1", "x = (lambda v: v)(x)", "x = twice(by=2, v=x)"]
    converting = ["x = math.radians(x)", "x = x * math.pi / 180", "x /= 57.3", "x *= 0.01745"]
    converting += ["x = twice(x, np.pi / 180)", "if FLAG: x = np.deg2rad(x)"]
    chance = random.Random(0)
    for _ in range(200):
        steps = chance.choices(neutral, k=chance.randrange(4))
        if chance.random() < 0.5:
            steps.insert(chance.randint(0, len(steps)), chance.choice(converting))
        body = textwrap.indent("\n".join(["x = deg", *steps, "return sin(x)"]), "    ")
        scope = {"math": math, "np": np, "FLAG": True, "sin": lambda x: x}
        scope |= {"same": lambda v: v, "twice": lambda v, by: by * v}
        exec(f"def program(deg, u):\n{body}", scope)
        slope = abs(scope["program"](2.0, 1.0) - scope["program"](1.0, 1.0))
        is_right = math.isclose(
            2 ** round(math.log2(slope / TO_RADIANS)) * TO_RADIANS, slope, rel_tol=1e-3
        )
        scope["sin"] = math.sin
        assert bool(mistakes(scope["program"])) != is_right, body


def test_any_function_can_be_followed():
    """The standard library uses nearly every instruction that this Python has."""
    import argparse
    import asyncio.tasks
    import dataclasses
    import statistics

    modules = argparse, asyncio.tasks, dataclasses, statistics, textwrap
    found = [f for m in modules for f in vars(m).values() if isinstance(f, FunctionType)]
    assert len(found) > 80
    for function in found:
        copy = FunctionType(function.__code__, {}, closure=function.__closure__)
        assert Tracer().call(Known(copy), [traced_signal("x", "m")] * 3, {})[1] == []


def make(reward, unit="deg", rate=lambda push: push, state="rad", parameters=None, **parts):
    task = sd.Task(
        period=1,
        horizon=3,
        actions={"push": sd.Signal("", -1, 1)},
        observations={"push": sd.Signal("", -1, 1)},
        start={"angle": sd.Uniform(30, 30.001, unit)},
        rewards=[reward],
        **parts,
    )
    declared = {"states": {"angle": state}, "inputs": {"push": ""}, "parameters": parameters or {}}
    return sd.make(task, sd.Equations(rate, **declared), compile=False)


@pytest.mark.parametrize("unit", ["deg", "degrees", "°"])
@pytest.mark.parametrize(
    "parts",
    [
        {"reward": lambda angle: np.sin(2 * angle)},
        {"reward": lambda previous_angle: np.sin(previous_angle)},
        {"reward": lambda angle, pairs: np.sin(pairs * angle), "parameters": {"pairs": 4}},
        {"reward": lambda twice: np.sin(twice), "derived": {"twice": lambda angle: 2 * angle}},
        {"reward": lambda: 0, "ends": [lambda angle: np.cos(angle) < 0]},
    ],
)
def test_a_task_with_the_sine_of_degrees_is_refused(parts, unit):
    with pytest.raises(sd.InputError, match=r"not in radians. Write np.radians\(\w*angle\)"):
        make(unit=unit, **parts)


@pytest.mark.parametrize("rate", [lambda angle: -math.sin(angle), lambda angle, p: tan(p * angle)])
def test_so_are_equations(rate):
    with pytest.raises(sd.InputError, match=r'equation .* takes the \w+ of "angle"'):
        make(lambda: 0, rate=rate, state="deg", parameters={"p": 3})


def test_so_is_a_scripted_controller():
    angle = {"angle": sd.Signal("deg", -90, 90)}
    task = sd.Task(period=1, horizon=3, actions=angle, observations=angle, rewards=[lambda: 0])
    with pytest.raises(sd.InputError, match=r'controller .* takes the sin of "angle"'):
        ScriptedPolicy(task, lambda angle: math.sin(2 * angle))


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"reward": lambda angle: np.sin(np.radians(angle))}, 0.5),
        ({"reward": lambda angle: np.sin(angle), "unit": "rad"}, math.sin(30)),
        ({"reward": lambda a: np.sin(a), "derived": {"a": lambda angle: np.radians(angle)}}, 0.5),
        ({"reward": lambda angle, k: np.sin(k * angle), "parameters": {"k": TO_RADIANS}}, 0.5),
    ],
)
def test_a_task_that_converts_is_run(parts, expected):
    (env := make(**parts)).reset(seed=0)
    assert env.step([0])[1] == pytest.approx(expected, abs=1e-3)
