"""Translates functions that are given as text, and compares their programs with plain Python."""

import hashlib
import linecache
import math
import textwrap
import warnings

import numpy as np

from simduct.core.formula import Formula
from simduct.program.interpreter import run
from simduct.program.translation.function import SUCCEEDED, translate

SHAPES = {"x": (), "y": (), "a": (3,), "b": (3,), "m": (2, 3)}
EDGES = [0.0, 1.0, -1.0, 2.0, -2.5, 0.15, 0.5, 3.0, -4.0]


def defined(text, **names):
    """Return the function `f` of some source, which pytest has not rewritten, in "task.py"."""
    text = textwrap.dedent(text).strip() + "\n"
    file = f"/{hashlib.sha256(text.encode()).hexdigest()[:8]}/task.py"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names = {"math": math, "np": np, "__name__": "__main__", **names}
    exec(compile(text, file, "exec"), names)
    return names["f"]


def of_expression(text, **names):
    """Return a function of the arguments in `SHAPES` that an expression uses."""
    used = compile(text, "", "eval")
    codes = [used, *(each for each in used.co_consts if hasattr(each, "co_names"))]
    arguments = [name for name in SHAPES if any(name in code.co_names for code in codes)]
    return defined(f"f = lambda {', '.join(arguments)}: {text}", **names)


def program_of(function, shape=()):
    return translate(Formula.of('derived signal "out"', function, {"out": shape}), SHAPES)


def samples(shapes, count=40, seed=0):
    """Return inputs, half of which are round numbers, so that ties and zeros occur."""
    generator = np.random.default_rng(seed)
    drawn = {name: generator.uniform(-3, 3, (count, *shape)) for name, shape in shapes.items()}
    for values in drawn.values():
        values[::2] = generator.choice(EDGES, values[::2].shape)
    return drawn


def results_in_python(call, inputs):
    """Return the result for each row of the inputs, or None where the function raises."""
    results = []
    with warnings.catch_warnings(action="ignore"):
        for row in zip(*inputs.values(), strict=True) if inputs else [()]:
            try:
                results.append(call(*(each.copy() if each.ndim else float(each) for each in row)))
            except Exception:
                results.append(None)
    return results


def assert_agrees(formula, shapes, inputs=None):
    """Assert that a formula's program fails and computes as Python does, and return the program."""
    program = translate(formula, shapes)
    inputs = inputs or samples({name: shapes[name] for name in formula.reads})
    inputs = {name: np.asarray(inputs[name], float) for name in formula.reads}
    found = run(program, inputs)
    for row, expected in enumerate(results_in_python(formula, inputs)):
        case = {name: values[row].tolist() for name, values in inputs.items()}
        assert found[SUCCEEDED][row, 0] == (expected is not None), case
        if expected is not None:
            expected = [expected] if len(formula.returns) == 1 else expected
            for name, value in zip(formula.returns, expected, strict=True):
                is_close = np.allclose(found[name][row], np.ravel(value), 1e-10, 1e-13, True)
                assert is_close, (case, found[name][row], value)
    return program


def assert_function_agrees(function, inputs=None):
    """Compare a function of the arguments in `SHAPES`. A call finds its result's shape."""
    formula = Formula.of("f", function, {})
    inputs = inputs or samples({name: SHAPES[name] for name in formula.reads})
    rows = {name: np.asarray(inputs[name], float) for name in formula.reads}
    result = next(each for each in results_in_python(formula.unchecked, rows) if each is not None)
    return assert_agrees(Formula.of("f", function, {"out": np.shape(result)}), SHAPES, inputs)


def can_fail(program):
    operation = program.operations[program.outputs[SUCCEEDED].position]
    return operation.operator != "constant" or not operation.data[0]
