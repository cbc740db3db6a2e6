"""Replaces each marked operation by its implementation, once Numba has inferred the types."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from numba.core import ir, types

from simduct.kernel.cpu.semantics.operands import RefusalError
from simduct.kernel.cpu.semantics.passes.operations import (
    INDIRECT,
    LARGE_INTEGER,
    TYPING_ONLY,
    Operation,
    signature_of,
)
from simduct.kernel.cpu.semantics.rules import scalars, selection
from simduct.kernel.cpu.semantics.rules.scalars import Implementation
from simduct.kernel.cpu.semantics.statements import Rewrite, assignments, is_expression

_KEEP_INTEGERS = {*scalars.ROUNDINGS, math.ldexp}


class TypedFunction:
    """A function whose variables have types, with the means to add typed calls to it.

    Args:
        state: The state of Numba's compiler.
        code_of: Returns the code of the line at a place, to which a stop adds its reason.
    """

    def __init__(self, state: Any, code_of: Callable[[ir.Loc], int]) -> None:
        self.ir, self.types, self.signatures = state.func_ir, state.typemap, state.calltypes
        self.context, self.metadata, self._code_of = state.typingctx, state.metadata, code_of

    def operation(self, value: Any) -> Operation | None:
        """Return the operation that a statement's value calls, if it is a marked one."""
        callee = self.types[value.func.name] if is_expression(value, "call") else None
        return callee if isinstance(callee, Operation) else None

    def argument_types(self, call: ir.Expr) -> list[types.Type]:
        starred = self.types[call.vararg.name] if call.vararg else ()
        return [*(self.types[each.name] for each in call.args), *starred]

    def add(self, rewrite: Rewrite, value: Any, kind: types.Type, place: ir.Loc) -> ir.Var:
        variable = rewrite.assign(value, place)
        self.types[variable.name] = kind
        return variable

    def call(
        self,
        rewrite: Rewrite,
        implementation: Implementation,
        operands: Sequence[ir.Var],
        place: ir.Loc,
        starred: ir.Var | None = None,
    ) -> ir.Expr:
        """Return a call of `implementation`, after appending what that needs."""
        function = ir.Global(implementation.__name__, implementation, place)
        callee = self.add(rewrite, function, types.Dispatcher(implementation), place)
        line = self.add(rewrite, ir.Const(self._code_of(place), place), types.int64, place)
        call = ir.Expr.call(callee, [line, *operands], (), place, vararg=starred)
        kinds = self.argument_types(call)[1:]
        self.signatures[call] = signature_of(self.context, implementation, kinds)
        return call

    def append_call(
        self,
        rewrite: Rewrite,
        implementation: Implementation,
        operands: Sequence[ir.Var],
        place: ir.Loc,
    ) -> ir.Var:
        """Append a call of `implementation`, and return the variable that holds its result."""
        call = self.call(rewrite, implementation, operands, place)
        return self.add(rewrite, call, self.signatures[call].return_type, place)

    def retype(self, name: str, kind: types.Type) -> None:
        del self.types[name]  # Numba's map refuses to overwrite.
        self.types[name] = kind


def resolve(function: TypedFunction) -> None:
    """Replace each marked operation by its implementation, or restore it if Numba's is right."""
    as_floats = _integers_used_as_floats(function)
    for name in as_floats:
        function.retype(name, types.float64)
    for block in function.ir.blocks.values():
        rewrite = Rewrite(block)
        for statement in rewrite.old:
            if isinstance(statement, ir.Assign):
                name = statement.target.name
                if isinstance(function.types[name], Operation) or name.startswith(TYPING_ONLY):
                    continue
                if function.operation(statement.value):
                    statement.value = _resolved(
                        function, rewrite, statement.value, name in as_floats
                    )
            rewrite.keep(statement)


def _resolved(function: TypedFunction, rewrite: Rewrite, call: ir.Expr, as_float: bool) -> Any:
    operation, kinds = function.types[call.func.name], function.argument_types(call)
    del function.signatures[call]
    if operation.function == LARGE_INTEGER:
        if not as_float or operation.original.value.bit_length() > 1023:
            raise RefusalError(
                "it computes exactly with an integer of over 63 bits; write that as a float, "
                "such as 1e21",
                call.loc,
            )
        return ir.Const(float(operation.original.value), call.loc)
    if as_float:
        implementation = scalars.AS_FLOATS[selection.operator_of(operation.function)]
    else:
        implementation = operation.choose(kinds)
    if implementation:
        operands = call.args[1:] if operation.function == INDIRECT else call.args
        return function.call(rewrite, implementation, operands, call.loc, call.vararg)
    if not isinstance(operation.function, selection.Result):
        signature = operation.native_signature(function.context, kinds)
        function.signatures[operation.original] = signature
    return operation.original


def _integers_used_as_floats(function: TypedFunction) -> set[str]:
    """Return the variables of integer products, powers and roundings that only become floats.

    Computing those in floats changes nothing but rounding, and has neither the limit of 64 bits
    nor a trouble with negative exponents. So `x * 10**n` and `x**k / factorial` are right for any
    `n` and `k`. Sums stay exact integers, since their terms may cancel.
    """
    values = {each.target.name: each.value for each in assignments(function.ir)}
    products = {name for name, value in values.items() if _is_product(function, name, value)}
    copies = {
        name
        for name, value in values.items()
        if function.types[name] == types.int64
        and (isinstance(value, ir.Var) or is_expression(value, "phi"))
    }
    readers: dict[str, list[ir.Stmt]] = defaultdict(list)
    for block in function.ir.blocks.values():
        for statement in block.body:
            for name in _names_read(statement):
                readers[name].append(statement)

    def takes_float(reader: ir.Stmt, name: str) -> bool:
        if not isinstance(reader, ir.Assign):
            return False
        target, value = reader.target.name, reader.value
        if operation := function.operation(value):
            exponent = operation.function is operator.pow and value.args[0].name != name
            return (target in chosen and not exponent) or _converts(function, operation, value)
        copy = isinstance(value, ir.Var) or is_expression(value, "phi")
        return copy and (target in chosen or function.types[target] == types.float64)

    chosen = products | copies
    while exact := {n for n in chosen if not all(takes_float(each, n) for each in readers[n])}:
        chosen -= exact
    needed = chosen & products  # A copy of any other integer may as well stay an integer.
    while more := {n for n in chosen - needed if needed & set(_names_read(values[n]))}:
        needed |= more
    return needed


def _names_read(node: Any) -> list[str]:
    node = node.value if isinstance(node, ir.Assign) else node
    if isinstance(node, ir.Var):
        return [node.name]
    return [each.name for each in node.list_vars()] if isinstance(node, ir.Inst) else []


def _is_product(function: TypedFunction, name: str, value: Any) -> bool:
    if not (operation := function.operation(value)) or function.types[name] != types.int64:
        return False
    if operation.function == LARGE_INTEGER or value.vararg:
        return not value.vararg
    operands = operation.operands(function.argument_types(value))
    if operation.function in scalars.ROUNDINGS:
        return len(operands) == 1 and operands[0].type == types.float64
    pythons = all(each.is_pythons and each.is_integer for each in operands)
    return pythons and selection.operator_of(operation.function) in scalars.AS_FLOATS


def _converts(function: TypedFunction, operation: Operation, call: ir.Expr) -> bool:
    """Return whether Python would turn the integers among an operation's operands into floats."""
    applied = selection.operator_of(operation.function)
    if isinstance(applied, selection.Result) or applied in (float, operator.truediv):
        return True
    if getattr(applied, "__module__", None) == "math":
        return applied not in _KEEP_INTEGERS
    kinds = [getattr(each, "dtype", each) for each in function.argument_types(call)]
    return getattr(applied, "__module__", None) == "_operator" and types.float64 in kinds
