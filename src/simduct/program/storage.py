"""Turns a program into JSON and arrays, and back. Neither holds anything that can be executed."""

import math
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.program.interpreter import evaluate_all
from simduct.program.operators import ELEMENTWISE
from simduct.program.program import Kind, Operation, Program, Terminal

_MOST_ELEMENTS = 10**8  # In all values together.


def to_json(program: Program, arrays: MutableMapping[str, Array]) -> dict[str, Any]:
    """Return a program as JSON. Its constants and indices are added to `arrays`."""

    def entry(operation: Operation) -> dict[str, Any]:
        fields = {name: value for name, value in vars(operation).items() if name != "data"}
        if operation.data is not None:
            fields["data"] = f"data.{len(arrays)}"
            arrays[fields["data"]] = operation.data
        return {name: value for name, value in fields.items() if value != ""}

    ends = {"inputs": dict(program.inputs), "outputs": dict(program.outputs)}
    return {**ends, "operations": [entry(each) for each in program.operations]}


def from_json(stored: Mapping[str, Any], arrays: Mapping[str, Array]) -> Program:
    """Return the program that `to_json` stored.

    Raises `ValueError`, `LookupError` or `TypeError` if it is damaged. Printed C trusts a
    program's sizes and indices, so they are all checked here.
    """

    def operation(entry: Mapping[str, Any]) -> Operation:
        return Operation(
            entry["operator"],
            tuple(entry["operands"]),
            Kind(entry["kind"]),
            entry["size"],
            arrays[entry["data"]] if "data" in entry else None,
            *(str(entry.get(text, "")) for text in ("name", "section")),
        )

    inputs, outputs = (
        {name: Terminal(position, tuple(shape)) for name, (position, shape) in stored[end].items()}
        for end in ("inputs", "outputs")
    )
    program = Program(tuple(map(operation, stored["operations"])), inputs, outputs)
    _require_consistent(program)
    return program


def _require_consistent(program: Program) -> None:
    operations, terminals = (
        program.operations,
        [*program.inputs.values(), *program.outputs.values()],
    )
    if min((each.size for each in operations), default=1) < 1:
        raise ValueError("a value has no elements")
    if sum(each.size for each in operations) > _MOST_ELEMENTS:
        raise ValueError("its values are too large")
    for position, each in enumerate(operations):
        if not all(0 <= operand < position for operand in each.operands):
            raise ValueError("an operation comes before its operand")
        if each.operator in ("take", "matmul") and (each.data is None or each.data.min() < 0):
            raise ValueError("an operation lacks its indices")
        sizes = {operations[operand].size for operand in each.operands}
        if each.operator in ELEMENTWISE and not sizes <= {1, each.size}:
            raise ValueError("an operand has the wrong size")
    if any(at < 0 or operations[at].size != math.prod(shape) for at, shape in terminals):
        raise ValueError("an input or output has the wrong size")
    zeros = {name: np.zeros((1, *shape)) for name, (_, shape) in program.inputs.items()}
    for each, result in zip(operations, evaluate_all(program, zeros), strict=True):
        if result.shape != (1, each.size):
            raise ValueError("a result has the wrong size")
