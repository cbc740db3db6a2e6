"""Reads and edits Numba's intermediate representation of a function, before it has types."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from numba.core import ir

_MOST_BITS = 4096  # Of an integer that is worked out while compiling.
_FOLDED = {
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod),
    *(operator.pow, operator.lshift, operator.rshift, operator.and_, operator.or_, operator.xor),
    *(operator.neg, operator.pos, float, np.float64, np.uint64),
}


def assignments(function: ir.FunctionIR) -> Iterator[ir.Assign]:
    for block in function.blocks.values():
        yield from block.find_insts(ir.Assign)


def is_expression(value: object, *kinds: str) -> bool:
    return isinstance(value, ir.Expr) and value.op in kinds


def operation_of(expression: ir.Expr) -> tuple[Callable[..., Any], list[ir.Var]]:
    """Return the operator and the operands of a unary, binary or augmented operation."""
    if expression.op == "unary":
        return expression.fn, [expression.value]
    return expression.fn, [expression.lhs, expression.rhs]


class Rewrite:
    """Builds a block's new body, statement by statement."""

    def __init__(self, block: ir.Block) -> None:
        self._block = block
        self.old, block.body = block.body, []

    def keep(self, statement: ir.Stmt) -> None:
        self._block.body.append(statement)

    def assign(self, value: Any, place: ir.Loc) -> ir.Var:
        """Append the assignment of `value` to a new variable, and return that."""
        variable = self._block.scope.make_temp(place)
        self.keep(ir.Assign(value, variable, place))
        return variable

    def constant(self, value: Any, place: ir.Loc) -> ir.Var:
        """Append the assignment of a constant to a new variable, and return that variable."""
        return self.assign(ir.Global("simduct", value, place), place)


def fold_constants(function: ir.FunctionIR, originals: Mapping[int, Any]) -> dict[str, Any]:
    """Evaluate all arithmetic on constants in Python, and return each constant variable's value.

    `originals` maps the id of a frozen container to the user's own, whose items still have their
    own types.
    """
    constants: dict[str, Any] = {}
    statements = list(assignments(function))
    while True:
        count = len(constants)
        for statement in statements:
            if statement.target.name not in constants:
                with contextlib.suppress(LookupError, ArithmeticError, TypeError, ValueError):
                    constants[statement.target.name] = _fold(statement, constants, originals)
        if len(constants) == count:
            return constants


def _fold(statement: ir.Assign, constants: Mapping[str, Any], originals: Mapping[int, Any]) -> Any:
    """Return the statement's value. What raises here is left to raise when it is reached."""
    value = statement.value
    if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
        return value.value
    if isinstance(value, ir.Var):
        return constants[value.name]
    if is_expression(value, "exhaust_iter"):
        if not isinstance(unpacked := constants[value.value.name], tuple):
            raise TypeError
        return unpacked
    if is_expression(value, "getattr") and isinstance(constants[value.value.name], ModuleType):
        result = vars(constants[value.value.name])[value.attr]
        if type(result) is not int:
            return result
    elif is_expression(value, "getattr") and isinstance(constants[value.value.name], tuple):
        named = constants[value.value.name]
        return named[getattr(named, "_fields", ()).index(value.attr)]
    elif is_expression(value, "static_getitem"):
        frozen = constants[value.value.name]
        result = originals.get(id(frozen), frozen)[value.index]
        if not _is_python_number(result):
            if not isinstance(frozen, tuple):
                raise TypeError
            return frozen[value.index]
    elif is_expression(value, "binop", "unary"):
        operation, operands = operation_of(value)
        result = _compute(operation, [constants[each.name] for each in operands])
    elif is_expression(value, "call") and not (value.kws or value.vararg):
        result = _compute(constants[value.func.name], [constants[each.name] for each in value.args])
    else:
        raise LookupError
    statement.value = ir.Const(result, statement.loc)
    return result


def _compute(operation: Callable[..., Any], operands: list[Any]) -> Any:
    if operation not in _FOLDED or not all(map(_is_python_number, operands)):
        raise TypeError
    if all(isinstance(each, int) for each in operands):
        bits = operands[0].bit_length()
        growth = {operator.pow: bits * operands[-1], operator.lshift: operands[-1]}
        if max(bits, growth.get(operation, 0)) > _MOST_BITS:
            raise OverflowError
    if isinstance(result := operation(*operands), complex):
        raise TypeError
    return result


def _is_python_number(value: object) -> bool:
    return type(value) in (bool, int, float)
