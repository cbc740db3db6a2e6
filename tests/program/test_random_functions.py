"""Random functions, whose programs must compute and fail as plain Python does."""

import ast
import itertools
import random

import numpy as np
import pytest
from expressions import NAMES, VALUES, expression
from translated import SHAPES, assert_agrees, defined, results_in_python, samples

from simduct.core.formula import Formula
from simduct.program.translation.function import UntranslatableError

STATED = "always raises", "narrow integers", "bitwise operator", "by one above"


def compare(text, formula, inputs, reasons):
    """Compare a function with its program, or check its refusal. Return whether it has one."""
    try:
        assert_agrees(formula, SHAPES, inputs)
        return True
    except UntranslatableError as error:
        refusal = str(error)
    except AssertionError as error:
        raise AssertionError(text) from error
    assert any(reason in refusal for reason in reasons), (refusal, text)
    if "always raises" in refusal:
        assert all(each is None for each in results_in_python(formula, inputs)), text
    return False


def integer_limits(text):
    """Yield each part of an expression, innermost first, and the greatest integer that it may be.

    A real cannot hold a longer integer, and Python would never finish a power to a long one.
    """
    nodes = list(ast.walk(ast.parse(text)))
    exponents = [node.right for node in nodes if isinstance(getattr(node, "op", None), ast.Pow)]
    for node in reversed(nodes):
        if isinstance(node, ast.BinOp | ast.Call | ast.UnaryOp):
            part = eval(f"lambda x, y: {ast.unparse(node)}", dict(NAMES))
            yield part, 1000 if node in exponents else 2**53


def has_long_integer(limits, x, y):
    row = {"x": np.array([x]), "y": np.array([y])}
    results = ((results_in_python(part, row)[0], limit) for part, limit in limits)
    return any(isinstance(each, int) and abs(each) > limit for each, limit in results)


def compare_expressions(seed, count):
    generator, translated = random.Random(seed), 0
    for _ in range(count):
        text = expression(generator, generator.choice("ffibn"))
        formula = Formula.of(text, defined(f"f = lambda x, y: {text}", **NAMES), {"out": ()})
        limits = list(integer_limits(text))
        pairs = generator.sample(list(itertools.product(VALUES, VALUES)), 12)
        pairs = [pair for pair in pairs if not has_long_integer(limits, *pair)]
        inputs = {"x": np.array([x for x, _ in pairs]), "y": np.array([y for _, y in pairs])}
        translated += bool(pairs) and compare(text, formula, inputs, STATED)
    assert translated > 0.7 * count


NUMBERS = [
    *("x", "y", "u", "v", "u", "v", "1.5", "0.0", "a[0]", "out[1]", "view[0]", "kept[-1]"),
    *("({n} + {n})", "({n} - {n})", "({n} * {n})", "({n} / {n})", "max({n}, {n})", "min({n}, 1)"),
    *("math.sqrt({n})", "math.log({n})", "({n} if {c} else {n})", "({n} or {n})", "late"),
    *("out[int({n})]", "kept[int({n})]", "helper({n}, out)", "sum(w for w in a if w > {n})"),
]
CONDITIONS = ["{n} > {n}", "{n} == 0", "0 < {n} <= 2", "({c} and {c})", "({c} or not {c})"]
ACTIONS = [
    *("u = {n}", "v = {n}", "u += {n}", "late = {n}", "u, v = v, u", "out[0] = {n}"),
    *("view[1] -= {n}", "out[int({n})] = {n}", "view *= {n}", "kept[0] = {n}", "out[:2] = view"),
]
EXITS = ["return {n} + out.sum()", "raise ValueError", "assert {c}"]
FRAME = """
def helper(w, array):
    if w < 0:
        return -w
    array[2] += 1
    return w

def f(x, y, a):
    u, v, out, kept = x, 1.0, a.copy(), [y, 2.0]
    view = out[1:]
    if x != 2:
        late = y
{}
    return u + 2 * v + out @ [3, 5, 7] + kept[0]
"""


def filled(generator, forms, depth=2):
    choices = [each for each in forms if depth > 0 or "{" not in each] or ["x > y"]
    first, *rest = generator.choice(choices).split("{")
    kinds = {"n": NUMBERS, "c": CONDITIONS}
    return first + "".join(filled(generator, kinds[p[0]], depth - 1) + p[2:] for p in rest)


def block(generator, depth, in_loop=False):
    """Yield the lines of some random statements."""

    def inner(header, in_loop=in_loop, exits=()):
        yield header
        yield from ("    " + line for line in block(generator, depth - 1, in_loop))
        if exits and generator.random() < 0.4:
            yield "    " + filled(generator, exits)

    exits = EXITS + ["break", "continue"] * 2 * in_loop
    for _ in range(generator.randint(1, 2)):
        kind = generator.choice(["action", "if", "if", "for"] if depth else ["action"])
        if kind == "action":
            yield filled(generator, ACTIONS)
        elif kind == "if":
            yield from inner(f"if {filled(generator, CONDITIONS)}:", exits=exits)
            if generator.random() < 0.3:
                yield from inner(f"elif {filled(generator, CONDITIONS)}:", exits=exits)
        else:
            yield from inner(f"for {generator.choice(['_ in range(2)', 'v in view'])}:", True)
        if kind != "action" and generator.random() < 0.4:
            yield from inner("else:", exits=exits)


def compare_statements(seed, count):
    generator, translated = random.Random(seed), 0
    inputs = samples({name: SHAPES[name] for name in "xya"}, 30, seed)
    for _ in range(count):
        text = FRAME.format("\n".join("    " + line for line in block(generator, 3)))
        formula = Formula.of("f", defined(text), {"out": ()})
        translated += compare(text, formula, inputs, ["always raises", "integers or floats"])
    assert translated > 0.8 * count


def test_random_expressions():
    compare_expressions(0, 150)


def test_random_branches_loops_and_writes():
    compare_statements(0, 30)


@pytest.mark.slow
def test_many_random_functions():
    compare_expressions(1, 600)
    compare_statements(1, 100)
