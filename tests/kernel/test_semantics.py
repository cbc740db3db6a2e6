"""A function means in an environment what it means in Python, or it is refused with its line."""

import collections
import copy
import inspect
import math
import random
import re
import types

import numpy as np
import pytest
from expressions import (
    FAULT,
    NAMES,
    VALUES,
    agree,
    expression,
    in_environment,
    in_python,
    make,
    one_reward,
    task_with,
)

import simduct as sd
from simduct.core.formula import Formula
from simduct.faults.counting import last_incident
from simduct.kernel.cpu.diagnosis import refuse_uncompilable
from simduct.kernel.cpu.freezer import Freezer

PLACES, AVOGADRO, MIXED = 3, 6 * 10**23, [3, 0.5]
LONG = [float(k) for k in range(150)]
ROW, COUNTS = np.array([1.0, 0.0, 3.0]), np.array([1, 2, 3])
BYTES, UNSIGNED = np.array([100, 100], np.int8), np.array([1, 2], np.uint8)
SINGLES = np.array([0.1, 0.2], np.float32)
GAINS = collections.namedtuple("Gains", "order zero")(2, np.float64(0))


def exponential_series(x, y):
    factorial, total = 1, 1.0
    for k in range(1, 30):
        factorial *= k
        total += x**k / factorial
    return total


def assigned_in_one_branch(x, y):
    if x > 0:
        reward = y
    return reward


def stored_in_a_list_of_zeros(x, y):
    slopes = [0] * 2
    slopes[1] = x
    return slopes[1]


def updated_from_itself(x, y):
    values = ROW * x
    values[1:] += values[:-1]
    return values[2]


def updated_from_a_longer_array(x, y):
    values = np.ones(int(x))
    values += ROW
    return values[0]


def stored_in_a_byte(x, y):
    cells = np.zeros(1, np.int8)
    cells[0] = x
    return cells[0]


def unpacked_from_a_mixed_list(x, y):
    count, step = MIXED
    return sum([step * k for k in range(count)]) + ROW[count - 1]


def caught(x, y):
    try:
        return 1 / x
    except Exception:
        return -1.0


def signs_in_a_local_list(x, y):
    errors = [x - k for k in range(3)]
    errors.append(y)
    return sum([(error > 0) - (error < 0) for error in errors])


def added_onto_itself(x, y):
    values = ROW * x
    np.add(values[:-1], values[1:], out=values[1:])
    return values[2]


def rotated(x, y):
    cos, sin = math.cos(x), math.sin(x)
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return (rotation * ROW).sum()


def reciprocal(value):
    return 1 / value


def applied(function, value):
    return function(value)


SCALARS = [
    (lambda x, y: x * 10**-PLACES, 2),
    (lambda x, y: x * 10 ** (7 * PLACES) / AVOGADRO, 2),
    (lambda x, y: y * 10 ** int(x), -3, 2, 25),
    (lambda x, y: 10 ** -int(x) + 1, 3),
    (lambda x, y: 3 ** int(x) % 7, 39),
    (lambda x, y: x - math.floor(x), 1e25, -2.5),
    (exponential_series, 2),
    (lambda x, y: (x > 0) + (x > 1) - (x > 5), 2, 0.5),
    (lambda x, y: max(0, math.sqrt(x)), -2, 4),
    (lambda x, y: max(0, x**0.5), -2, 4),
    (lambda x, y: math.acos(x) > 0.5, -2, 0),
    (lambda x, y: 1 / (1 + math.exp(x)), 1000, 1),
    (lambda x, y: min(1, x**20), 1e20, 0.5),
    (lambda x, y: min(1, (x * 1e300) ** 2), 1e20, 1e-300, 1),
    (lambda x, y: min(1, math.sin(x) ** -2) + math.cos(x) ** 2, 0, 1),
    (lambda x, y: max(0, math.sin(x * 1e300 * 1e300)), 0, 1),
    (lambda x, y: 7 // int(x), 0, -2),
    (lambda x, y: min(reciprocal(x), 5), 0, 1),
    (lambda x, y: applied(math.log, x) > 0, 0, 2),
    (lambda x, y: round(x, 1) + round(100 * x, ndigits=-1), 0.15, 0.25, 0.35, -2.65),
    (lambda x, y: x in {1, 2}, 1, 1.5),
    (lambda x, y: np.clip(x, 3, 1), 0),
    (assigned_in_one_branch, 1, -1),
    (stored_in_a_list_of_zeros, 0.5),
    (caught, 0, 2),
    (signs_in_a_local_list, 1, 5),
    (lambda x, y: any([x > 0, y > 5]) + 2 * all((x, y)), 0, 1, -1),
    (lambda x, y: math.frexp(x)[1] * 2**40 - 1, 9),
    (lambda x, y: np.int32(x * 1e9), 2.1, 3),
    (lambda x, y: min(np.float64(x) ** -2, 7), 0, 2),
]
ARRAYS = [
    (lambda x, y: len(LONG + LONG) + len(2 * LONG[1:]) + (LONG + LONG)[int(x)], 200),
    (lambda x, y: min(1 / LONG[int(x)], 5), 0),
    (lambda x, y: min(reciprocal(ROW[1]), 5) + min(x / GAINS.zero, 1) + GAINS.order**-1, 2),
    (lambda x, y: max(0, np.sqrt(x)), -2),
    (lambda x, y: BYTES[0] + BYTES[1], 0),
    (lambda x, y: UNSIGNED[0] - UNSIGNED[1], 0),
    (lambda x, y: x * (BYTES[0] if x > 0 else 1), 2, -2),
    (lambda x, y: BYTES[0] * int(x), 2, 300),
    (lambda x, y: (BYTES * 2)[0] * x + int(BYTES[0]) * 3, 1),
    (lambda x, y: (SINGLES[0] == 0.1) + float(SINGLES[0] * x), 1.1),
    (lambda x, y: (((ROW > 0) + (ROW > 2)) * x).sum(), 2),
    (lambda x, y: (COUNTS ** int(x))[1], -1, 3),
    (lambda x, y: np.floor_divide(1.0, x), 0.1),
    (lambda x, y: ROW.flat[int(x)], -1, 7),
    (lambda x, y: ROW[UNSIGNED > 0].sum(), 0),
    (updated_from_itself, 1),
    (updated_from_a_longer_array, 2, 3),
    (stored_in_a_byte, 3.7, 300),
    (unpacked_from_a_mixed_list, 0),
    (lambda x, y: np.clip(COUNTS, 1.5, x).sum(), 2.25),
    (lambda x, y: np.kron(COUNTS, ROW * x).sum(), 0.3),
    (added_onto_itself, 1),
    (rotated, 0.3),
]


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize(
    "cases", [SCALARS, pytest.param(ARRAYS, marks=pytest.mark.slow)], ids=["scalars", "arrays"]
)
def test_a_function_gives_what_python_gives_and_faults_where_python_raises(cases, compile):
    env = make(one_reward([function for function, *_ in cases]), compile=compile)
    for which, (function, *values) in enumerate(cases):
        for x in map(float, values):
            found, _ = in_environment(env, which, x, 2.0)
            assert agree(found, in_python(function, x, 2.0)), (inspect.getsource(function), x)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_generated_expressions_agree_in_python_uncompiled_and_compiled(seed):
    generator = random.Random(seed)
    texts = [expression(generator, generator.choice("ffib")) for _ in range(20 + 40 * seed)]
    functions = [eval(f"lambda x, y: {text}", dict(NAMES)) for text in texts]
    plain, compiled = (make(one_reward(functions), compile=each) for each in (False, True))
    outcomes = collections.Counter()
    for which, (text, function) in enumerate(zip(texts, functions, strict=True)):
        for x, y in (generator.choices(VALUES[:-2] * 4 + VALUES, k=2) for _ in range(12)):
            if "**" in text and max(abs(x), abs(y)) > 100:
                continue  # Python itself might work for ever on such a power.
            expected = in_python(function, x, y)
            assert in_environment(plain, which, x, y)[0] == expected, (text, x, y)
            found, _ = in_environment(compiled, which, x, y)
            if found == FAULT != expected:  # The one limit, which is never silent.
                assert "at most 64 bits" in last_incident(compiled).cause, (text, x, y)
                outcomes["limit"] += 1
            else:
                assert agree(found, expected), (text, x, y)
                outcomes[expected == FAULT] += 1
    assert outcomes[False] > outcomes[True] > 5 * outcomes["limit"]


def off_limits(x):
    margin = 1.0
    return math.acos(x) > margin


def too_many_grains(y):
    return (2 ** int(y) + 1) % 10


@pytest.mark.slow
@pytest.mark.parametrize("compile", [True, False])
def test_a_fault_names_the_line_and_an_integer_that_outgrows_64_bits_is_one(compile):
    env = make(task_with(rewards=[too_many_grains], ends=[off_limits]), compile=compile)
    assert in_environment(env, 0, -2.0, 0.0) == (FAULT, "diverged")
    line = off_limits.__code__.co_firstlineno + 2
    assert last_incident(env).cause.startswith('"off_limits"')
    assert last_incident(env).cause.endswith(f"{__file__}, line {line}.")
    assert in_environment(env, 0, 1.0, 62.0) == (5, None)
    assert in_environment(env, 0, 1.0, 64.0) == ((FAULT, "error") if compile else (7, None))
    assert ('"too_many_grains" needs an integer' in last_incident(env).cause) == compile


def total_of_bytes(x):
    total = 0
    for value in BYTES[: int(x)]:
        total += value
    return total - 1


@pytest.mark.slow
def test_a_total_of_narrow_integers_is_right_until_it_would_wrap_around():
    def cell(k):
        return BYTES[k] if k < 2 else 0

    task = task_with(rewards=[total_of_bytes, lambda y: max(cell(0), 0) * int(y)])
    env = make(task, compile=True)
    assert in_environment(env, 0, 1.0, -1.0) == (-1, None)
    assert in_environment(env, 0, 1.0, 2.0) == (FAULT, "error")
    assert in_environment(env, 0, 2.0, 0.0) == (FAULT, "error")
    assert last_incident(env).cause.endswith(f"line {total_of_bytes.__code__.co_firstlineno + 3}.")


MEMORY, HISTORY, BUFFER = {"sum": 0.0}, [0.0], np.zeros(1)
SETTINGS = types.SimpleNamespace(gain=1.0, last=np.zeros(1))
MATRIX, MASKED = (
    np.array([[1.0, 2.0], [3.0, 4.0]]).view(np.matrix),
    np.ma.array([1.0, 9.0], mask=[0, 1]),
)
HUGE, INEXACT, WALLS = [1, 10**21], [0.5, 2**60 + 1], [[1, 1], [2, 2]]


def add_to(memory, x):
    memory["sum"] += x


def writes_a_dictionary_in_a_helper(x):
    add_to(MEMORY, x)
    return x


def writes_a_dictionary(x):
    MEMORY["sum"] += x
    return x


def appends(x):
    HISTORY.append(x)
    return x


def writes_an_array(x):
    BUFFER[0] = x
    return x


def writes_an_attribute(x):
    SETTINGS.gain = x
    return x


def writes_an_attributes_array(x):
    SETTINGS.last[0] = x
    return x


def writes_its_default(x, *, memory=BUFFER):
    memory += x
    return x


def counter():
    count = 0

    def writes_an_enclosed_name(x):
        nonlocal count
        count += 1
        return x

    return writes_an_enclosed_name


def fill(items):
    items[0] = items[1] = ROW[0]


def counts_numpys_numbers_in_a_list(x):
    items = [x, x]
    fill(items)
    return (items[0] > 0) + (items[1] > 0)


def starred(*values, gain=1.0):
    return gain * values[0]


def refusal(function):
    """Return the error that `make` would raise, without compiling a whole loop."""
    formula, walk = Formula.of("reward", function, {"reward": ()}), Freezer()
    binding = types.SimpleNamespace(argument_shapes=lambda _: [()])
    with pytest.raises(sd.InputError) as caught:  # noqa: PT012
        walk.freeze(formula)
        refuse_uncompilable(walk, binding, [formula])
    return str(caught.value)


@pytest.mark.parametrize(
    ("function", "offset", "message"),
    [
        (writes_a_dictionary, 1, "lives outside it"),
        (appends, 1, "lives outside it"),
        (writes_an_array, 1, "lives outside it"),
        (writes_an_attribute, 1, "lives outside it"),
        (writes_an_attributes_array, 1, "lives outside it"),
        (writes_its_default, 1, "lives outside it"),
        (counter(), 2, "lives outside it"),
        (lambda x: (BYTES * max(BYTES[0], 0))[0], 0, "int8 values, which wrap around"),
        (lambda x: (ROW[0] > x) + (ROW[2] > x), 0, r"\+ means or"),
        (counts_numpys_numbers_in_a_list, 3, r"\+ means or"),
        (lambda x: (int(x), 1) in WALLS, 0, "a list with a tuple"),
        (lambda x: (int(x), 1) == WALLS[int(x)], 0, "a list with a tuple"),
        (lambda x: COUNTS.clip(0.5, x).sum(), 0, "clips integers between floats"),
        (lambda x: ~(x > 0), 0, "write not"),
        (lambda x: (MATRIX * MATRIX)[0, 0], 0, "reads a matrix"),
        (lambda x: MASKED.sum(), 0, "reads a MaskedArray"),
        (lambda x: (LONG - 1)[0], 0, "long list"),
        (lambda x: len(range(x)), 0, r"write int\(...\)"),
        (lambda x: AVOGADRO % int(x), 0, "over 63 bits"),
        (lambda x: HUGE[int(x)], 0, "over 63 bits"),
        (lambda x: INEXACT[int(x)], 0, "over 53 bits"),
    ],
)
def test_what_would_mean_something_else_is_refused_with_its_line(function, offset, message):
    assert re.search(message, text := refusal(function)), text
    assert f"{__file__}, line {function.__code__.co_firstlineno + offset}" in text


def test_a_helper_with_an_argument_after_a_starred_one_is_refused():
    assert f"line {starred.__code__.co_firstlineno}." in refusal(lambda x: starred(x, x))


@pytest.mark.slow
def test_make_leaves_the_users_data_as_it_is():
    before = copy.deepcopy(MEMORY)
    with pytest.raises(sd.InputError, match=r'(?s)lives outside it.*memory\["sum"\] \+= x'):
        make(task_with(rewards=[writes_a_dictionary_in_a_helper]), compile=True)
    assert before == MEMORY


@pytest.mark.slow
def test_functions_from_sympy_compile():
    sympy = pytest.importorskip("sympy")
    x, y, place, push = sympy.symbols("x y place push")
    reward = sympy.Max(x, 0) + sympy.Piecewise((y, (x > 0) & (x < 1)), (sympy.sin(x) ** 2, True))
    slope = sympy.lambdify((place, push), [sympy.sqrt(2) * push - place], "math")
    model = sd.Equations(slope, states={"place": ""}, inputs={"push": ""}, method="euler")
    env = sd.make(task_with(rewards=[sympy.lambdify((x, y), reward)]), model)
    for value in (0.5, -2, 3):
        env.reset(options={"x": value, "y": 4})
        assert env.step([1.0])[1] == pytest.approx(float(reward.subs({x: value, y: 4})))
        assert env.signals()["place"] == pytest.approx(math.sqrt(2))
