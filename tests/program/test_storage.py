"""A stored program comes back as it was, and a damaged one is refused."""

import copy
import json

import numpy as np
import pytest
from translated import SHAPES, of_expression, program_of, samples

from simduct.program.interpreter import run
from simduct.program.storage import from_json, to_json

TEXT = (
    "np.interp(x, [0, 1, 2], a) / y + (m @ a).sum() + np.where(a > 0, a, [x, y, 1]).max() + 1 / x"
)
REFUSALS = ValueError, LookupError, TypeError


@pytest.fixture(scope="module")
def stored():
    program, arrays = program_of(of_expression(TEXT)), {}
    return program, json.loads(json.dumps(to_json(program, arrays))), arrays


def test_a_program_comes_back_as_it_was(stored):
    program, header, arrays = stored
    loaded, inputs = from_json(header, arrays), samples(SHAPES)
    assert (loaded.inputs, loaded.outputs) == (program.inputs, program.outputs)
    for before, after in zip(program.operations, loaded.operations, strict=True):
        np.testing.assert_equal(vars(after), vars(before))
    np.testing.assert_equal(run(loaded, inputs), run(program, inputs))


@pytest.mark.parametrize(
    ("operator", "field", "damage"),
    [
        ("add", "operator", lambda _: "system"),
        ("add", "operator", lambda _: "input"),
        ("add", "operands", lambda old: [*old, old[0]]),
        ("add", "operands", lambda old: [old[0], -1]),
        ("add", "operands", lambda old: [old[0], 999]),
        ("add", "kind", lambda _: "bool"),
        ("add", "size", float),
        ("add", "size", lambda _: 2),
        ("add", "size", lambda _: 10**12),
        ("where", "operands", lambda old: old[::-1]),
        ("join", "operands", lambda old: old * 2),
        ("search", "operands", lambda old: old[::-1]),
        ("constant", "data", lambda old: old.astype(np.int8)),
        ("constant", "data", lambda old: np.append(old, 1.0)),
        ("take", "data", lambda old: old + 99),
        ("take", "data", lambda old: old - 99),
        ("take", "data", lambda old: old > 0),
        ("matmul", "data", lambda old: old[::-1]),
    ],
)
def test_a_damaged_operation_is_refused(stored, operator, field, damage):
    _, header, arrays = copy.deepcopy(stored)
    entry = next(each for each in header["operations"] if each["operator"] == operator)
    holder, key = (arrays, entry["data"]) if field == "data" else (entry, field)
    holder[key] = damage(holder[key])
    with pytest.raises(REFUSALS):
        from_json(header, arrays)


@pytest.mark.parametrize(
    "damage",
    [
        {"inputs": {}},
        {"inputs": 3},
        {"operations": [3]},
        {"outputs": {"out": [-1, []]}},
        {"outputs": {"out": [0, [-1, -1]]}},
        {"outputs": {"out": [999, []]}},
    ],
)
def test_damaged_inputs_and_outputs_are_refused(stored, damage):
    _, header, arrays = stored
    with pytest.raises(REFUSALS):
        from_json(header | damage, arrays)
