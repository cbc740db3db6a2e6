"""Replaces each operation that has a rule by a call whose type that rule decides."""

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numba.core import errors, ir, types, typing
from numba.extending import typeof_impl

from simduct.kernel.cpu.semantics.operands import Operand
from simduct.kernel.cpu.semantics.origins import Origin, OriginAnalysis, flat
from simduct.kernel.cpu.semantics.rules import selection
from simduct.kernel.cpu.semantics.rules.scalars import Implementation
from simduct.kernel.cpu.semantics.statements import (
    Rewrite,
    assignments,
    is_expression,
    operation_of,
)

LARGE_INTEGER = "large integer"  # The operation that gives a constant of over 63 bits.
TYPING_ONLY = "$typing_only"  # Begins the names of variables that go once types are inferred.
INDIRECT = "indirect"  # A call of a function that was passed in, which is the first operand.

_SINES = (math.sin, math.cos, np.sin, np.cos)


class Operation(types.Callable, types.Opaque):  # type: ignore[misc]
    """One operation in a user's function, as a callable type that Numba's type inference asks.

    Attributes:
        function: The operator or library function, a `rules.Result`, or a marker from above.
        original: The value that stood in the statement, which returns if no rule replaces it.
        known: What is known of each operand before it has a type. The last stands for any more.
    """

    def __init__(self, function: Any, original: Any, known: Sequence[Mapping[str, Any]]) -> None:
        self.function, self.original, self.known = function, original, known
        super().__init__(f"{getattr(function, '__name__', function)}")

    @property
    def key(self) -> int:
        return id(self.known)

    def operands(self, kinds: Sequence[types.Type]) -> list[Operand]:
        known = [*self.known, *[*self.known[-1:]] * len(kinds)]
        return [Operand(types.unliteral(k), **each) for k, each in zip(kinds, known, strict=False)]

    def choose(self, kinds: Sequence[types.Type]) -> Implementation | None:
        """Return the implementation for operands of these types, or None to keep Numba's."""
        operands = self.operands(kinds)
        if self.function != INDIRECT:
            return selection.choose(self.function, operands)
        function = getattr(kinds[0], "typing_key", getattr(kinds[0], "instance_type", None))
        return selection.choose(function, operands[1:]) if selection.has_rule(function) else None

    def native_signature(self, context: Any, kinds: Sequence[types.Type]) -> Any:
        if self.function == INDIRECT:
            callee, *kinds = kinds
        else:
            callee = context.resolve_value_type(self.function)
        callee = callee.instance_type if isinstance(callee, types.TypeRef) else callee
        if (signature := context.resolve_function_type(callee, tuple(kinds), {})) is None:
            raise errors.TypingError(f"Invalid use of {callee} with parameters {tuple(kinds)}")
        return signature

    def get_call_type(self, context: Any, kinds: Sequence[types.Type], _: Any) -> Any:
        if self.function == LARGE_INTEGER:
            result = types.int64
        elif implementation := self.choose(kinds):
            given = kinds[1:] if self.function == INDIRECT else kinds
            result = signature_of(context, implementation, given).return_type
        elif isinstance(self.function, selection.Result):
            result = kinds[0]
        else:
            result = self.native_signature(context, kinds).return_type
        return typing.signature(result, *kinds)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, _: Any) -> "Operation":
        return self


typeof_impl.register(Operation)(lambda operation, _: operation)  # It is its own type.


def signature_of(context: Any, implementation: Implementation, kinds: Sequence[types.Type]) -> Any:
    """Compile an implementation for operands of these types, and return its signature."""
    given = (types.int64, *map(types.unliteral, kinds))
    return types.Dispatcher(implementation).get_call_type(context, given, {})


class OperationMarker:
    """Rewrites a function in static single-assignment form, before Numba infers its types.

    Args:
        result: What returning does, if it is a task's function with one result.
        variant: Returns the version of a user's helper for arguments of the given origins.
    """

    def __init__(
        self,
        function: ir.FunctionIR,
        constants: Mapping[str, Any],
        origins: OriginAnalysis,
        result: selection.Result | None,
        variant: Callable[..., Any],
    ) -> None:
        self._function, self._constants, self._origins = function, constants, origins
        self._result, self._variant = result, variant
        self._values = {each.target.name: each.value for each in assignments(function)}

    def run(self) -> None:
        for block in self._function.blocks.values():
            rewrite = Rewrite(block)
            for statement in rewrite.old:
                if isinstance(statement, ir.Assign):
                    self._mark(rewrite, statement)
                elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
                    self._widen_list(rewrite, statement)
                rewrite.keep(statement)

    def _mark(self, rewrite: Rewrite, statement: ir.Assign) -> None:
        value, place = statement.value, statement.loc

        def call(function: Any, operands: Sequence[ir.Var], starred: ir.Var | None = None) -> Any:
            known = [self._known(each) for each in [*operands, *filter(None, [starred])]]
            callee = rewrite.constant(Operation(function, value, known), place)
            return ir.Expr.call(callee, list(operands), (), place, vararg=starred)

        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            if type(value.value) is int and abs(value.value) >= 2**63:
                statement.value = call(LARGE_INTEGER, [])
        elif is_expression(value, "binop", "inplace_binop", "unary"):
            if selection.has_rule(value.fn):
                statement.value = call(*operation_of(value))
        elif is_expression(value, "cast") and self._result:
            value = value.value
            statement.value.value = rewrite.assign(call(self._result, [value]), place)
        elif is_expression(value, "call") and value.func.name in self._constants:
            function = self._constants[value.func.name]
            if (function is np.array or function is np.asarray) and value.args:
                self._widen_rows(rewrite, value.args[0])
            if variant := self._variant(function, *self._origins.of_call(value)):
                value.func = rewrite.constant(variant, place)
            elif selection.has_rule(function) and _make_positional(function, value):
                statement.value = call(function, value.args, value.vararg)
        elif is_expression(value, "call") and not (value.kws or self._is_method(value.func)):
            statement.value = call(INDIRECT, [value.func, *value.args], value.vararg)

    def _widen_list(self, rewrite: Rewrite, write: ir.SetItem | ir.StaticSetItem) -> None:
        """Let a list that starts as `[0, 0]` or `[0] * n` hold the floats that are stored in it."""
        index = write.index_var if isinstance(write, ir.StaticSetItem) else write.index
        sliced = self._definition(index)
        if is_expression(sliced, "call") and self._constants.get(sliced.func.name) is slice:
            return
        if literal := self._list_literal(write.target):
            _pretend_call(rewrite, literal, "append", write.value)

    def _widen_rows(self, rewrite: Rewrite, matrix: ir.Var) -> None:
        """Give all rows of `[[1, 0], [x, 1]]` one type, without which Numba makes no array."""
        display = self._definition(matrix)
        rows = display.items if is_expression(display, "build_list") else []
        if all(is_expression(self._values.get(row.name), "build_list") for row in rows):
            for index, row in enumerate(rows):
                _pretend_call(rewrite, row, "extend", rows[index - 1])

    def _list_literal(self, variable: ir.Var) -> ir.Var | None:
        """Return the variable of the list display from which `variable` is copied or repeated."""
        value: Any = self._values.get(variable.name)
        if is_expression(value, "binop") and value.fn is operator.mul:
            return self._list_literal(value.lhs) or self._list_literal(value.rhs)
        if isinstance(value, ir.Var):
            return self._list_literal(value)
        return variable if is_expression(value, "build_list") else None

    def _known(self, variable: ir.Var) -> dict[str, Any]:
        constant, value = self._constants.get(variable.name), self._definition(variable)
        return {
            "origin": flat(self._origins[variable]) or Origin.EITHER,
            "constant": constant if type(constant) in (bool, int, float) else None,
            "negated": is_expression(value, "unary") and value.fn is operator.neg,
            "bounded": self._is_sine(variable),
        }

    def _is_sine(self, variable: ir.Var) -> bool:
        value = self._definition(variable)
        return is_expression(value, "call") and self._constants.get(value.func.name) in _SINES

    def _is_method(self, callee: ir.Var) -> bool:
        return is_expression(self._definition(callee), "getattr")

    def _definition(self, variable: ir.Var) -> Any:
        value = self._values.get(variable.name)
        return self._definition(value) if isinstance(value, ir.Var) else value


def _pretend_call(rewrite: Rewrite, items: ir.Var, name: str, argument: ir.Var) -> None:
    """Append a call of a list's method that never runs, but makes Numba widen the list's type."""
    place = argument.loc
    method, result = (items.scope.redefine(TYPING_ONLY, place) for _ in range(2))
    rewrite.keep(ir.Assign(ir.Expr.getattr(items, name, place), method, place))
    rewrite.keep(ir.Assign(ir.Expr.call(method, [argument], (), place), result, place))


def _make_positional(function: Callable[..., Any], call: ir.Expr) -> bool:
    """Pass a call's keyword arguments by position. Return False if that is not possible."""
    if not call.kws:
        return True
    try:
        bound = inspect.signature(function).bind(*call.args, **dict(call.kws))
    except (TypeError, ValueError):
        return False
    if bound.kwargs or call.vararg:
        return False
    call.args, call.kws = list(bound.args), ()
    return True
