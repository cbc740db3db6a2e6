"""Generates Python expressions, and evaluates functions alone and inside an environment."""

import math
import random
import warnings

import numpy as np

import simduct as sd

STILL = sd.Equations(lambda push: 0.0, states={"place": ""}, inputs={"push": ""}, method="euler")
FAULT = "fault"
NAMES = {
    "math": math,
    "np": np,
    "ROW": np.array([0.0, -1.5, 4.0]),
    "COUNTS": np.array([0, 3, -7]),
    "BYTES": np.array([100, -128, 7], np.int8),
    "PLAIN": [0, 2, -5],
    "DIGITS": 3,
}
VALUES = [0.0, 1.0, -1.0, 2.0, -2.5, 0.15, 0.5, 7.0, -40.0, 800.0, 1e12, 1e-200]

_FORMS = {  # In a form, f stands for a float, i for an integer and b for a boolean; all Python's.
    "f": [
        *(
            f"({{f}} {sign} {{{other}}})"
            for sign in ("+", "-", "*", "/", "//", "%")
            for other in "fi"
        ),
        *(
            f"math.{name}({{f}})"
            for name in ("sqrt", "log", "exp", "acos", "tanh", "log1p", "cosh")
        ),
        *("({i} / {i})", "({f} * {b})", "({f} ** 2)", "({f} ** -1)", "math.pow({f}, {f})"),
        *("({f} * 10 ** {i})", "({f} * 2 ** -{i})", "({f} if {b} else {f})", "round({f}, 1)"),
        *("max({f}, {f})", "min({f}, {f})", "abs({f})", "float({n})", "math.atan2({f}, {i})"),
    ],
    "i": [
        *(f"({{i}} {sign} {{i}})" for sign in ("+", "-", "*", "//", "%", "&", "^")),
        *("int({f})", "math.floor({f})", "round({f})", "({b} + {b})", "({b} - {b})", "(-{i})"),
        *("({i} ** 2)", "({i} << {i} % 9)", "({i} >> {i})", "abs({i})", "PLAIN[{i} % 3]"),
        *("int(BYTES[{i} % 3] + BYTES[0])", "int(COUNTS[{i} % 3] // COUNTS[{i} % 3])"),
    ],
    "b": [
        "({f} > {f})",
        "({i} == {i})",
        "({b} and {b})",
        "({b} | {b})",
        "(not {f})",
        "bool({n} < 1)",
    ],
    "n": [  # One of NumPy's floats, whose arithmetic never raises.
        *("({n} / {f})", "({f} / {n})", "({n} ** {f})", "({n} % {i})", "np.sqrt({f})"),
        *("np.log({f})", "ROW[{i} % 3]", "(ROW * {f}).sum()", "np.clip({f}, {f}, {f})"),
    ],
}
_LEAVES = {
    "f": ["x", "y", "x", "y", "0.5", "(-3.0)"],
    "i": ["int(y)", "round(x)", "2", "(-1)", "0", "DIGITS"],
    "b": ["(x > 0)", "(y >= 1)"],
    "n": ["ROW[0]", "ROW[1]", "np.float64(x)"],
}


def expression(generator: random.Random, kind="f", depth=3):
    """Return the text of a random expression of `x` and `y`."""
    if depth == 0:
        return generator.choice(_LEAVES[kind])
    first, *rest = generator.choice(_FORMS[kind]).split("{")
    parts = (
        expression(generator, part[0], generator.randrange(depth // 2, depth)) + part[2:]
        for part in rest
    )
    return first + "".join(parts)


def in_python(function, *arguments):
    """Return what an environment must give for a reward that calls `function`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            value = float(function(*arguments))
    except Exception:
        return FAULT
    return value if abs(value) <= 1e30 else FAULT


def agree(found, expected):
    if FAULT in (found, expected):
        return found == expected
    return math.isclose(found, expected, rel_tol=1e-10, abs_tol=1e-13)


def one_reward(functions):
    """Return a task whose reward is `functions[which](x, y)`, so that all compile at once."""
    names = {f"f{index}": function for index, function in enumerate(functions)}
    lines = [f"    if which == {k}: return 1.0 * f{k}(x, y)" for k in range(len(functions))]
    exec("\n".join(["def reward(which, x, y):", *lines, "    return 0.0"]), names)
    return task_with(rewards=[names["reward"]])


def task_with(**parts):
    signal = sd.Signal("", -1, 1)
    start = {"which": 0, "x": 0, "y": 0}
    seen = dict.fromkeys(start, "")
    return sd.Task(
        period=1, horizon=5, actions={"push": signal}, observations=seen, start=start, **parts
    )


def in_environment(env, which, x, y):
    """Return the reward of one step, or FAULT; and the kind of the fault."""
    env.reset(options={"which": which, "x": x, "y": y})
    try:
        _, reward, terminated, _, info = env.step([0.0])
    except (IndexError, NameError, ValueError):  # With compile=False, these reach the debugger.
        assert not env.compiled
        return FAULT, "error"
    assert not terminated
    return (FAULT if "fault" in info else reward), info.get("fault")


def make(task, *, compile):
    return sd.make(task, STILL, compile=compile, incidents=False, fault_limit=10**4)
