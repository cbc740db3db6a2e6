"""Refuses a comparison of a global list with a tuple.

In Python the two are never equal. Compiled code holds such a list as a tuple, and would compare
their items.
"""

import operator
from collections.abc import Mapping
from typing import Any

from numba.core import ir

from simduct.kernel.cpu.semantics.operands import RefusalError
from simduct.kernel.cpu.semantics.statements import assignments, is_expression

_COMPARISONS = (operator.eq, operator.ne, operator.contains)


def refuse_lists_compared_with_tuples(
    function: ir.FunctionIR, constants: Mapping[str, Any], originals: Mapping[int, Any]
) -> None:
    """Raise at such a comparison. `originals` maps a frozen container's id to the user's own."""
    values = {each.target.name: each.value for each in assignments(function)}

    def sample(variable: ir.Var) -> Any:
        """Return a value of the variable's type in Python, or None if that is not known."""
        if variable.name in constants:
            return originals.get(id(constants[variable.name]), constants[variable.name])
        value: Any = values.get(variable.name)
        if isinstance(value, ir.Var):
            return sample(value)
        if is_expression(value, "getitem"):
            rows = sample(value.value)
            index: Any = values.get(value.index.name)
            sliced = is_expression(index, "call") and constants.get(index.func.name) is slice
            if isinstance(rows, list | tuple) and rows and not sliced:
                return rows[0]
        return () if is_expression(value, "build_tuple") else None

    for value in values.values():
        if not is_expression(value, "binop") or value.fn not in _COMPARISONS:
            continue
        first, second = sample(value.lhs), sample(value.rhs)
        if value.fn is operator.contains:  # Numba puts the container first.
            compared = [*first, second] if isinstance(first, list | tuple) else []
        else:
            compared = [first, second]
        if all(any(isinstance(each, kind) for each in compared) for kind in (list, tuple)):
            raise RefusalError(
                "it compares a list with a tuple, which in Python are never equal; write both "
                "with round brackets",
                value.loc,
            )
