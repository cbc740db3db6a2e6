"""Runs a program in NumPy, in float64, on a batch of calls."""

from collections.abc import Mapping, Sequence

import numpy as np

from simduct.core.values import Array
from simduct.program.operators import OPERATORS
from simduct.program.program import Operation, Program


def run(program: Program, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the outputs, with a row of flat elements for each call, given such inputs."""
    rows = max((len(inputs[name]) for name in program.inputs), default=1)
    values = evaluate_all(program, inputs)
    return {
        name: np.broadcast_to(values[position], (rows, values[position].shape[1]))
        for name, (position, _) in program.outputs.items()
    }


def evaluate_all(program: Program, inputs: Mapping[str, Array]) -> list[Array]:
    """Return the result of every operation. One that depends on no input has a single row."""
    given = {position: inputs[name] for name, (position, _) in program.inputs.items()}
    values: list[Array] = []
    with np.errstate(all="ignore"):
        for position, operation in enumerate(program.operations):
            if operation.operator == "input":
                values.append(
                    np.asarray(given[position], operation.kind).reshape(-1, operation.size)
                )
            else:
                values.append(evaluate(operation, [values[each] for each in operation.operands]))
    return values


def evaluate(operation: Operation, operands: Sequence[Array]) -> Array:
    """Return the result of one operation that is not an input."""
    if operation.operator == "constant":
        return np.asarray(operation.data, operation.kind)[None]
    return np.asarray(OPERATORS[operation.operator](operation, *operands), operation.kind)
