"""The margin to an end condition, against the condition in plain Python."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from translated import defined

from simduct.core.formula import Formula
from simduct.learn.refinement.margins import Margin
from simduct.program.translation.function import translate

RANDOM = np.random.default_rng(0)
USUAL = {name: RANDOM.uniform(-3, 3, (60, size)) for name, size in {"x": 1, "y": 1, "a": 3}.items()}

LIMITS = st.sampled_from([-1.5, -0.25, 0.5, 2])
COMPARISONS = st.builds(
    "{} {} {}".format,
    st.sampled_from(["x", "abs(y)", "x * y", "a[1] - x", "max(x, y)", "a.sum()"]),
    st.sampled_from(["<", "<=", ">", ">="]),
    LIMITS,
) | st.builds(
    str.format,
    st.sampled_from(["-2 < x < {}", "np.any(a > {})", "(a < {}).all()", "any(v > {} for v in a)"]),
    LIMITS,
)
CONDITIONS = st.recursive(
    COMPARISONS,
    lambda parts: st.builds(
        str.format,
        st.sampled_from(
            ["({}) and ({})", "({}) or ({})", "not ({})", "({}) if ({}) else ({})", "({}) | ({})"]
        ),
        *[parts] * 3,
    ),
    max_leaves=9,
)


def margin_of(body, usual=USUAL):
    """A condition with that body, and its margin."""
    function = defined("def f(x, y, a):\n    " + body.replace("\n", "\n    "))
    program = translate(Formula.of("end", function, {"end": ()}), {"x": (), "y": (), "a": (3,)})
    return function, Margin(program, "end", usual)


def assert_measures(body):
    function, margin = margin_of(body)
    holds = [bool(function(x.item(), y.item(), a)) for x, y, a in zip(*USUAL.values(), strict=True)]
    margins = margin(USUAL)
    np.testing.assert_array_equal(margins < 0, holds)
    moved = margin(
        {name: each + 1e-6 * RANDOM.normal(size=each.shape) for name, each in USUAL.items()}
    )
    assert (moved != margins).all()
    np.testing.assert_allclose(moved, margins, atol=1e-4)


@given(CONDITIONS)
def test_it_is_negative_where_a_condition_holds_and_has_a_slope(condition):
    assert_measures(f"return {condition}")


@pytest.mark.parametrize(
    "body",
    [
        "if x > 1:\n    return True\nif y < -1:\n    return True\nreturn False",
        "if x > 0:\n    return y > 1\nreturn y < -1",
        "if abs(x) < 1:\n    return False\nreturn a[0] > 0",
        "return 1.0 if x > 1 else 0.0",
        "for each in a:\n    if each > 2:\n        return True\nreturn False",
        "return x > math.inf or y > 1",
        "return any([x > 1 + n / 500 for n in range(500)])",
        "found = False\nfor n in range(500):\n    found = found or x > 1 + n / 500\nreturn found",
    ],
)
def test_it_follows_statements(body):
    assert_measures(body)


def test_a_comparison_that_python_would_not_reach_may_be_undefined():
    _, margin = margin_of("return x > 0 and math.log(x) > 0.5")
    x, margins = USUAL["x"][:, 0], margin(USUAL)
    np.testing.assert_array_equal(np.sign(margins), np.sign(np.exp(0.5) - x))
    assert (np.abs(margins[x > 1]) < 10).all()


def test_a_usual_margin_is_1_in_any_unit():
    for unit in (1, 1000):
        usual = {name: unit * each for name, each in USUAL.items()}
        assert np.median(margin_of(f"return x > {5 * unit}", usual)[1](usual)) == pytest.approx(1)
