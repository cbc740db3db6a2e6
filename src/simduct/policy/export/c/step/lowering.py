"""Rewrites a program with operators that are cheaper or clearer in C, and give the same results."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from simduct.core.values import Array
from simduct.program.program import Operation, Program, Terminal

_BOUNDS = {"minimum": "at_most", "maximum": "at_least"}


def lowered(program: Program, dtype: str) -> Program:
    """Return the program for reals of that type. It may keep operations that nothing reads."""
    uses = Counter(position for each in program.operations for position in each.operands)
    uses.update(position for position, _ in program.outputs.values())
    operations: list[Operation] = []
    moved: list[int] = []
    for position, old in enumerate(program.operations):
        new = dataclasses.replace(old, operands=tuple(moved[each] for each in old.operands))
        if new.operator == "to_float32" and dtype == "float32":
            (source,) = new.operands
            name = operations[source].name or new.name
            operations[source] = dataclasses.replace(operations[source], name=name)
            uses[source] += uses[position] - 1
            moved.append(source)
        else:
            moved.append(position)
        operations.append(_cheaper(new, operations, uses))
    outputs = {name: Terminal(moved[at], shape) for name, (at, shape) in program.outputs.items()}
    return Program(tuple(operations), program.inputs, outputs)


def _cheaper(operation: Operation, earlier: Sequence[Operation], uses: Counter[int]) -> Operation:
    def become(operator: str, *operands: int, data: Array | None = None) -> Operation:
        return dataclasses.replace(operation, operator=operator, operands=operands, data=data)

    def numbers(position: int) -> Array | None:
        """Return a constant's elements, unless one is NaN."""
        own = earlier[position]
        is_known = own.operator == "constant" and not np.isnan(np.asarray(own.data)).any()
        return own.data if is_known else None

    match operation.operator, operation.operands:
        case "multiply", (left, right) if left == right:
            return become("square", left)
        case "power", (left, right) if np.array_equal(np.asarray(numbers(right)), [2]):
            return become("square", left)
        case "equal", (left, right) if left == right:
            return become("is_number", left)
        case "lookup", (table, _) if earlier[table].size == 1:
            return become("take", table, data=np.zeros(operation.size, np.int64))
        case "minimum" | "maximum", (left, right):
            value, bound = (right, left) if numbers(right) is None else (left, right)
            if (high := numbers(bound)) is None:
                return operation
            inner = earlier[value]
            if (
                (operation.operator, inner.operator) == ("minimum", "at_least")
                and (uses[value], inner.name, inner.size) == (1, "", operation.size)
                and np.all(np.asarray(earlier[inner.operands[1]].data) <= high)
            ):
                return become("clip", *inner.operands, bound)
            return become(_BOUNDS[operation.operator], value, bound)
    return operation
