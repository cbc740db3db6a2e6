"""Turns a program into JSON and arrays, and back. Neither holds anything that can be executed."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.program.interpreter import evaluate_all
from simduct.program.operators import ARITHMETIC, COMPARISONS, ELEMENTWISE, LOGIC, OPERATORS
from simduct.program.program import Kind, Operation, Program, Terminal

_MOST_ELEMENTS = 10**8  # In all values together.

# The kinds of each operator's operands and then of its result, by their initials: real, boolean
# or int16. An "a" is any kind, but the same one throughout, and a capital is a constant.
_SIGNATURES = {
    **{name: "r" * getattr(np, name).nin + "r" for name in ARITHMETIC},
    **{name: "r" * getattr(np, name).nin + "b" for name in COMPARISONS},
    **{name: "b" * getattr(np, name).nin + "b" for name in LOGIC},
    **dict.fromkeys(["sum", "min", "max", "argmax", "to_float32"], "rr"),
    **dict.fromkeys(["all", "any"], "bb"),
    **dict.fromkeys(["input", "constant"], "a"),
    **dict.fromkeys(["dense_int16", "interpolate_int16"], "iIi"),
    "relu_int16": "ii",
    "to_int16": "ri",
    "to_real": "ar",
    "where": "baaa",
    "take": "aa",
    "lookup": "ara",
    "search": "Rrr",
    "matmul": "rrr",
}
_INITIALS = {Kind.REAL: "r", Kind.BOOLEAN: "b", Kind.INT16: "i"}
_WITH_INDICES = "take", "matmul", "dense_int16"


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
    program's kinds, sizes and indices, so they are all checked here.
    """

    def operation(entry: Mapping[str, Any]) -> Operation:
        entry = dict(entry)
        return Operation(
            entry["operator"],
            tuple(entry["operands"]),
            Kind(entry["kind"]),
            entry["size"],
            arrays[entry["data"]] if "data" in entry else None,
            *(str(entry.get(text, "")) for text in ("name", "section")),
        )

    inputs, outputs = (
        {name: Terminal(at, tuple(shape)) for name, (at, shape) in dict(stored[end]).items()}
        for end in ("inputs", "outputs")
    )
    program = Program(tuple(map(operation, stored["operations"])), inputs, outputs)
    _require_consistent(program)
    return program


def _require_consistent(program: Program) -> None:
    operations = program.operations
    terminals = [*program.inputs.values(), *program.outputs.values()]
    sizes = [*(each.size for each in operations), *(n for _, shape in terminals for n in shape)]
    if not all(type(size) is int and size > 0 for size in sizes):
        raise ValueError("a size is not a positive whole number")
    if sum(each.size for each in operations) > _MOST_ELEMENTS:
        raise ValueError("its values are too large")
    for position, each in enumerate(operations):
        if not all(type(operand) is int and 0 <= operand < position for operand in each.operands):
            raise ValueError("an operation comes before its operand")
        operands = [operations[operand] for operand in each.operands]
        _require_kinds(each, operands)
        _require_data(each, operands)
        if each.operator in ELEMENTWISE and not {o.size for o in operands} <= {1, each.size}:
            raise ValueError("an operand has the wrong size")
    for at, shape in terminals:
        if type(at) is not int or at < 0 or operations[at].size != math.prod(shape):
            raise ValueError("an input or output has the wrong size")
    inputs = [position for position, each in enumerate(operations) if each.operator == "input"]
    if inputs != sorted(at for at, _ in program.inputs.values()):
        raise ValueError("an input lacks its operation or its name")
    zeros = {name: np.zeros((1, *shape)) for name, (_, shape) in program.inputs.items()}
    for each, result in zip(operations, evaluate_all(program, zeros), strict=True):
        if result.shape != (1, each.size):
            raise ValueError("a result has the wrong size")


def _require_kinds(operation: Operation, operands: Sequence[Operation]) -> None:
    if operation.operator not in (*OPERATORS, "input", "constant"):
        raise ValueError("an operator is unknown")
    is_join = operation.operator == "join"
    signature = "a" * max(len(operands) + 1, 2) if is_join else _SIGNATURES[operation.operator]
    kinds = "".join(_INITIALS[each.kind] for each in (*operands, operation))
    if not any(kinds == signature.lower().replace("a", each) for each in _INITIALS.values()):
        raise ValueError("an operation has the wrong number or kinds of operands")
    for letter, each in zip(signature, operands, strict=False):
        if letter.isupper() and each.operator != "constant":
            raise ValueError("a table is not constant")


def _require_data(operation: Operation, operands: Sequence[Operation]) -> None:
    """Check what running the operation would not, before it could allocate more than its size."""
    operator, data, sizes = operation.operator, operation.data, [each.size for each in operands]
    if operator == "constant":
        due = np.dtype(operation.kind), (operation.size,)
        is_right = data is not None and (data.dtype, data.shape) == due
    elif operator in _WITH_INDICES:
        is_right = (
            data is not None and data.dtype.kind == "i" and data.ndim == 1 and data.min() >= 0
        )
        if is_right and operator == "matmul":
            rows, terms, columns = np.asarray(data).tolist()
            is_right = [*sizes, operation.size] == [rows * terms, terms * columns, rows * columns]
    elif operator == "search":
        edges = np.asarray(operands[0].data)
        is_right = bool((edges[:-1] <= edges[1:]).all())
    else:
        is_right = data is None and (operator != "join" or sum(sizes) == operation.size)
    if not is_right:
        raise ValueError("an operation's elements or indices do not fit it")
