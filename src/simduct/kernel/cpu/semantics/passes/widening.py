"""Guards arithmetic on a variable that may hold a narrow integer or a wide one.

Numba gives `max(cell, 0)`, or a total that starts as 0, one type, of 64 bits. In Python the value
may be an `int8`, whose sums and products wrap around. The two agree as long as every number fits
the narrow type, so compiled code stops when one does not.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from numba.core import ir, types
from numba.np.numpy_support import as_dtype

from simduct.kernel.cpu.semantics.operands import RefusalError, mixed_integers
from simduct.kernel.cpu.semantics.passes.resolution import TypedFunction
from simduct.kernel.cpu.semantics.rules import arrays, numpy_rules, selection
from simduct.kernel.cpu.semantics.statements import Rewrite, assignments, is_expression

_SELECTIONS = (max, min, np.clip, np.where)
_NARROW_RESULTS = "simduct_narrow_results"  # A key of the metadata of a compiled function.


def guard_widened_arithmetic(function: TypedFunction) -> None:
    """Test that integer results fit the narrow types they may have. Call this before `resolve`."""
    widened = _widened_variables(function)
    ends = (block.terminator for block in function.ir.blocks.values())
    results = [end.value for end in ends if isinstance(end, ir.Return)]
    function.metadata[_NARROW_RESULTS] = _narrow_types(function, results, widened)
    for block in function.ir.blocks.values():
        rewrite = Rewrite(block)
        for statement in rewrite.old:
            rewrite.keep(statement)
            if not (isinstance(statement, ir.Assign) and _operands(function, statement, widened)):
                continue
            call, result = statement.value, statement.target
            for narrow in sorted(widened[result.name], key=str):
                if isinstance(function.types[result.name], types.Array):
                    raise RefusalError(mixed_integers(narrow), call.loc)
                test = arrays.cast_number(as_dtype(narrow))
                for number in (*call.args, result):
                    if _element(function, number) == types.int64:
                        function.append_call(rewrite, test, [number], call.loc)


def _widened_variables(function: TypedFunction) -> dict[str, set[types.Type]]:
    """Return for each variable the narrow types that it may have in Python but has not here."""
    statements = list(assignments(function.ir))
    widened: dict[str, set[types.Type]] = defaultdict(set)
    while True:
        count = sum(map(len, widened.values()))
        for statement in statements:
            wide = _element(function, statement.target)
            sources = _choices(function, statement.value) or _operands(function, statement, widened)
            if isinstance(wide, types.Integer):
                kinds = _narrow_types(function, sources, widened)
                kinds |= _returned_by_helper(function, statement.value)
                widened[statement.target.name] |= kinds - {wide}
        if sum(map(len, widened.values())) == count:
            return widened


def _narrow_types(
    function: TypedFunction, variables: list[ir.Var], widened: dict[str, set[types.Type]]
) -> set[types.Type]:
    """Return the narrow integer types that any of the variables has, or may have in Python."""
    kinds = {k for each in variables for k in (_element(function, each), *widened[each.name])}
    return {kind for kind in kinds if isinstance(kind, types.Integer) and kind != types.int64}


def _returned_by_helper(function: TypedFunction, value: Any) -> set[types.Type]:
    callee = function.types[value.func.name] if is_expression(value, "call") else None
    if not isinstance(callee, types.Dispatcher):
        return set()
    compiled = callee.dispatcher.overloads.get(function.signatures[value].args)
    return set(compiled.metadata.get(_NARROW_RESULTS, ())) if compiled else set()


def _operands(
    function: TypedFunction, statement: ir.Assign, widened: dict[str, set[types.Type]]
) -> list[ir.Var]:
    """Return the operands of integer arithmetic whose result may be narrower in Python."""
    call = statement.value
    operation = function.operation(call)
    sequence = isinstance(function.types[statement.target.name], types.List | types.UniTuple)
    if not operation or sequence or _element(function, statement.target) != types.int64:
        return []
    applied = selection.operator_of(operation.function)
    if not (isinstance(applied, np.ufunc) or applied in numpy_rules.UFUNCS):
        return []
    operands = operation.operands(function.argument_types(call))
    certainly_wide = all(each.is_pythons for each in operands) or any(
        each.is_numpys and each.dtype == np.int64 and not widened[variable.name]
        for variable, each in zip(call.args, operands, strict=False)
        if each.is_number or each.is_array
    )
    return [] if certainly_wide else list(call.args)


def _element(function: TypedFunction, variable: ir.Var) -> types.Type:
    kind = types.unliteral(function.types[variable.name])
    return kind.dtype if isinstance(kind, types.Array | types.List | types.UniTuple) else kind


def _choices(function: TypedFunction, value: Any) -> list[ir.Var]:
    """Return the variables of which `value` is one, or a container, or an item."""
    if isinstance(value, ir.Var):
        return [value]
    if is_expression(value, "cast", "getitem", "static_getitem", "exhaust_iter"):
        return [value.value]
    if is_expression(value, "build_list", "build_tuple"):
        return list(value.items)
    if is_expression(value, "phi"):
        return [each for each in value.incoming_values if isinstance(each, ir.Var)]
    if is_expression(value, "call"):
        callee = function.types[value.func.name]
        called = getattr(callee, "function", getattr(callee, "typing_key", None))
        return list(value.args) if called in _SELECTIONS else []
    return []
