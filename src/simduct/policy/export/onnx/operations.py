"""Writes the operations of a program as ONNX nodes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simduct.core.values import Array
from simduct.policy.export.onnx.functions import limited, write_function
from simduct.policy.export.onnx.nodes import Nodes
from simduct.program.operators import ELEMENTWISE, REDUCTIONS
from simduct.program.program import Kind, Operation, Program


class _Tensor(NamedTuple):
    """The result of an operation. A constant has one row, and any other one for each call.

    Attributes:
        factors: For the product of a row and constant weights, the names of the two.
    """

    name: str
    operation: Operation
    factors: tuple[str, str] | None = None

    @property
    def constant(self) -> Array | None:
        return self.operation.data if self.operation.operator == "constant" else None


def write_operations(node: Nodes, program: Program, inputs: Mapping[str, str]) -> dict[str, str]:
    """Write a program whose constant parts are folded, as `Builder` does. Return its outputs."""
    given = {position: inputs[name] for name, (position, _) in program.inputs.items()}
    tensors: list[_Tensor] = []
    for position, operation in enumerate(program.operations):
        operands = [tensors[each] for each in operation.operands]
        if position in given:
            tensors.append(_Tensor(given[position], operation))
        elif operation.operator == "matmul":
            tensors.append(_matmul(node, operation, *operands))
        else:
            tensors.append(_Tensor(_write(node, operation, operands), operation))
    return {name: _rows(node, tensors[at]) for name, (at, _) in program.outputs.items()}


def _write(node: Nodes, operation: Operation, operands: list[_Tensor]) -> str:
    match operator := operation.operator:
        case "constant":
            return node.constant(np.reshape(_data(operation), (1, -1)), _dtype(node, operation))
        case "take":
            return _take(node, operands[0].name, _data(operation))
        case "join":
            return node("Concat", *(_rows(node, each) for each in operands), axis=1)
        case "lookup":
            return _lookup(node, *operands)
        case "search":
            return _search(node, _data(operands[0].operation), operands[1].name)
        case _ if operator in REDUCTIONS:
            parts = operation.size, operands[0].operation.size // operation.size
            return _reduce(node, operator, node.reshape(operands[0].name, parts))
        case _ if operator in ELEMENTWISE:
            return _elementwise(node, operation, operands)
    raise ValueError(f'ONNX graphs cannot hold the operator "{operator}".')


def _elementwise(node: Nodes, operation: Operation, operands: list[_Tensor]) -> str:
    operator, names = operation.operator, [each.name for each in operands]
    first, last = operands[0], operands[-1]
    is_bias = last.constant is not None and first.operation.size == operation.size
    if operator == "add" and first.factors and is_bias:
        return node("Gemm", *first.factors, node.constant(_data(last.operation)))
    is_limit = last.constant is not None and not np.isnan(last.constant).any()
    if operator in ("minimum", "maximum") and is_limit:
        return limited(node, operator, *names)
    if operator == "where" and operation.kind is Kind.BOOLEAN:  # Runtimes' Where lacks booleans.
        condition, chosen, otherwise = names
        sides = node("And", condition, chosen), node("And", node("Not", condition), otherwise)
        return node("Or", *sides)
    return write_function(node, operator, *names)


def _take(node: Nodes, value: str, indices: Array) -> str:
    if np.any(np.diff(indices) != 1):
        return node("Gather", value, node.integers(indices), axis=1)
    first, end, axis = (node.integers([each]) for each in (indices[0], indices[-1] + 1, 1))
    return node("Slice", value, first, end, axis)


def _lookup(node: Nodes, table: _Tensor, indices: _Tensor) -> str:
    places = _rows(node, indices)
    within = limited(node, "minimum", places, table.operation.size - 1)
    held = node.cast(node("Where", node("Greater", places, 0.0), within, 0.0), np.int64)
    if table.constant is None:
        return node("GatherElements", table.name, held, axis=1)
    return node("Gather", node.constant(table.constant, _dtype(node, table.operation)), held)


def _search(node: Nodes, edges: Array, values: str) -> str:
    """Write a binary search, which finds one bit of the count in each round."""
    bits = len(edges).bit_length()
    padded = np.full(2**bits, math.nan)  # No value reaches NaN.
    padded[1 : len(edges) + 1] = edges
    count = node.integers(0)
    for bit in reversed(range(bits)):
        candidate = node("Add", count, node.integers(2**bit))
        is_reached = node("LessOrEqual", node("Gather", padded, candidate), values)
        count = node("Where", is_reached, candidate, count)
    return node.cast(count)


def _reduce(node: Nodes, operator: str, parts: str) -> str:
    """Reduce the last of three axes. ONNX does not say what the largest of NaN and a number is."""

    def along(reduction: str, values: str) -> str:
        return node(reduction, values, axes=[2], keepdims=0)

    def is_set(reduction: str, flags: str) -> str:
        return node("Greater", along(reduction, node.cast(flags)), 0.0)

    if operator == "sum":
        return node("ReduceSum", parts, node.integers([2]), keepdims=0)
    if operator in ("all", "any"):
        return is_set("ReduceMin" if operator == "all" else "ReduceMax", parts)
    has_nan = is_set("ReduceMax", is_nan := node("IsNaN", parts))
    if operator == "argmax":
        places = (node("ArgMax", each, axis=2, keepdims=0) for each in (node.cast(is_nan), parts))
        return node.cast(node("Where", has_nan, *places))
    extreme = along("ReduceMin" if operator == "min" else "ReduceMax", parts)
    return node("Where", has_nan, math.nan, extreme)


def _matmul(node: Nodes, operation: Operation, left: _Tensor, right: _Tensor) -> _Tensor:
    rows, terms, columns = map(int, _data(operation))

    def matrix(tensor: _Tensor, *shape: int) -> str:
        if tensor.constant is None:
            return node.reshape(tensor.name, shape)
        return node.constant(tensor.constant.reshape(shape))

    weights = matrix(right, terms, columns)
    if rows == 1 and right.constant is not None:
        return _Tensor(node("Gemm", left.name, weights), operation, (left.name, weights))
    product = node("MatMul", matrix(left, rows, terms), weights)
    return _Tensor(node.reshape(product, (operation.size,)), operation)


def _rows(node: Nodes, tensor: _Tensor) -> str:
    """Return a tensor with a row for each call."""
    return tensor.name if tensor.constant is None else node.for_each_call(tensor.name)


def _data(operation: Operation) -> Array:
    assert operation.data is not None
    return operation.data


def _dtype(node: Nodes, operation: Operation) -> np.dtype[np.generic]:
    return node.dtype if operation.kind is Kind.REAL else np.dtype(operation.kind)
