"""The builder and the interpreter, against NumPy."""

import itertools

import numpy as np
import pytest

from simduct.program import builder
from simduct.program.builder import Builder, TooLargeError
from simduct.program.interpreter import run
from simduct.program.program import Kind


def operators_of(program):
    return [each.operator for each in program.operations]


@pytest.mark.parametrize("seed", range(5))
def test_values_broadcast_index_and_multiply_as_arrays_do(seed):
    generator, code = np.random.default_rng(seed), Builder()
    shapes = {"m": (2, 3), "v": (3,), "x": ()}
    given = {name: generator.normal(size=(4, *shape)) for name, shape in shapes.items()}
    weights, order = generator.normal(size=(3, 2)), generator.permutation(3)

    def compute(m, v, x, where, join):
        mixed = where(m > v, m * v, x - m)[:, order]
        return join([(mixed @ weights)[1], v[::-1] / 2, mixed[0, 1:], (weights * x)[0]])[1:8]

    values = [code.input(name, shape) for name, shape in shapes.items()]
    found = run(code.program({"out": compute(*values, code.where, code.join)}), given)["out"]
    expected = [compute(*row, np.where, np.hstack) for row in zip(*given.values(), strict=True)]
    np.testing.assert_allclose(found, expected, 1e-12)


def test_every_simplified_choice_between_booleans_is_right():
    rows = np.array(list(itertools.product([False, True], repeat=2)))
    forms = [lambda p, q: p, lambda p, q: ~p, lambda p, q: q, lambda p, q: True, lambda p, q: False]
    for three in itertools.product(forms, repeat=3):
        code = Builder()
        p, q = (code.input(name, (), Kind.BOOLEAN) for name in "pq")
        program = code.program({"out": code.where(*(form(p, q) for form in three))})
        found = run(program, {"p": rows[:, :1], "q": rows[:, 1:]})["out"][:, 0]
        assert (found == np.where(*(form(*rows.T) for form in three))).all()


def test_constants_are_computed_equal_operations_shared_and_unused_ones_dropped():
    code = Builder()
    x, unused = code.input("x", ()), code.input("unused", ())
    code.apply("sin", unused)
    program = code.program(
        {"out": code.apply("exp", x) * code.apply("cos", 0.0) + code.apply("exp", x)}
    )
    assert operators_of(program) == ["input", "input", "exp", "add"]


def test_the_name_of_a_number_is_not_given_to_its_other_uses():
    code = Builder()
    x = code.input("x", ())
    inner = code.program({"out": x * code.value(2.0).named("gain") + 2.0})
    outer = Builder()
    program = outer.program(outer.inline(inner, {"x": outer.input("y", ()) - 2.0}))
    assert sorted(each.name for each in program.operations if each.data is not None) == ["", "gain"]
    assert run(program, {"y": np.array([[5.0]])})["out"] == 8


def test_lookups_stay_within_their_tables():
    code = Builder()
    x = code.input("x", ())
    program = code.program({"item": code.lookup([5.0, 6, 7], x), "count": code.search([0.0, 1], x)})
    found = run(program, {"x": np.array([[-9.0], [1.0], [np.inf], [np.nan]])})
    assert found["item"].ravel().tolist() == [5, 6, 7, 5]
    assert found["count"].ravel().tolist() == [0, 2, 2, 0]


def test_misuse_is_refused(monkeypatch):
    code = Builder()
    x = code.input("x", (2,))
    with pytest.raises(ValueError, match="another kind or size"):
        code.input("x", (3,))
    with pytest.raises(ValueError, match="cannot be multiplied"):
        x @ np.ones(3)
    with pytest.raises(TypeError, match="not known"):
        bool(x > 0)
    monkeypatch.setattr(builder, "MOST_OPERATIONS", len(code.operations))
    with pytest.raises(TooLargeError):
        x + x
