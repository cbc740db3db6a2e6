"""Chooses how an operation is compiled, from the types and origins of its operands.

A rule returns an implementation, or None where Numba's own is right. It raises `RefusalError`
where compiled code cannot give Python's result, or where Python itself would always raise.
"""

import cmath
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numba.core import types

from simduct.kernel.cpu.semantics.operands import Operand, RefusalError
from simduct.kernel.cpu.semantics.origins import Origin
from simduct.kernel.cpu.semantics.rules import arrays, numpy_rules, scalars
from simduct.kernel.cpu.semantics.rules.scalars import Implementation

Function: TypeAlias = Callable[..., Any]

_ALIASES: dict[object, Function] = {abs: operator.abs, pow: operator.pow}
_DIVISIONS = {operator.truediv, operator.floordiv, operator.mod, divmod}
_QUARTER_TURNS = {math.sin: 0, math.cos: 1, np.sin: 0, np.cos: 1}
_CAN_RAISE = {
    *(math.acos, math.acosh, math.asin, math.atanh, math.cosh, math.exp, math.exp2, math.expm1),
    *(math.gamma, math.ldexp, math.lgamma, math.log, math.log10, math.log1p, math.log2),
    *(math.sinh, math.sqrt, math.tan),
}
_COMPLEX_CAN_RAISE = {
    *(cmath.atan, cmath.atanh, cmath.cos, cmath.cosh, cmath.exp, cmath.log, cmath.log10),
    *(cmath.sin, cmath.sinh),
}
_INTEGER_TYPES = {np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32}
_OTHERS = {
    *(divmod, float, map, sum, operator.contains, math.pow),
    *(np.clip, np.kron, np.select, *_INTEGER_TYPES),
    *(*_ALIASES, *scalars.ROUNDINGS, *_QUARTER_TURNS, *_CAN_RAISE, *_COMPLEX_CAN_RAISE),
}
_LONGEST_PRODUCT = 64  # The largest constant exponent that becomes multiplications.


@dataclass(frozen=True)
class Result:
    """Stands for the operation of returning the one result of a task's function."""

    dimensions: int


def has_rule(function: object) -> bool:
    """Return whether calls of a library's function go through `choose`."""
    return isinstance(function, Hashable) and (
        isinstance(function, np.ufunc)
        or function in _OTHERS
        or function in numpy_rules.UFUNCS
        or function in numpy_rules.AUGMENTED
    )


def operator_of(function: Any) -> Any:
    """Return the operator that `function` applies to numbers: `add` for `iadd`, and so on."""
    return numpy_rules.AUGMENTED.get(function) or _ALIASES.get(function, function)


def choose(function: Any, operands: Sequence[Operand]) -> Implementation | None:
    """Return what is compiled in place of `function(*operands)`, or None to leave it to Numba."""
    if isinstance(function, Result):
        return _result(function, operands[0])
    operation = operator_of(function)
    if operation in numpy_rules.UFUNCS or operation is divmod:
        return _operator(function, operation, operands)
    if isinstance(function, np.ufunc):
        if function in _QUARTER_TURNS and operands[0].is_real and not operands[0].is_narrow:
            return scalars.sinusoid(_QUARTER_TURNS[function], numpy=True)
        return numpy_rules.ufunc(function, operands)
    if operands and all(each.is_number for each in operands):
        return _function_of_numbers(function, operands)
    return _function_of_containers(function, operands) if operands else None


def _operator(
    function: Function, operation: Function, operands: Sequence[Operand]
) -> Implementation | None:
    if any(each.is_list for each in operands) and not any(map(_is_numpys_float, operands)):
        return _list_operator(function, operands)
    if not all(each.is_number or each.is_array for each in operands):
        return None
    if all(each.is_boolean for each in operands) and _differs_for_booleans(operation, operands):
        raise RefusalError(
            "it computes with comparisons of NumPy's numbers, for which + means or, and - is an "
            "error; put int(...) around one of them"
            if len(operands) == 2
            else "it puts - or ~ before a comparison; write not, or put int(...) around it"
        )
    if any(each.is_numpys for each in operands):
        return numpy_rules.operation(function, operation, operands)
    if any(each.is_narrow and each.dtype.kind != "i" for each in operands):
        raise RefusalError(
            "it computes with an item() of a narrow type, or an integer of over 63 bits; "
            "convert it with int(...) or float(...)"
        )
    return _python_operator(operation, operands)


def _is_numpys_float(operand: Operand) -> bool:
    """Return whether NumPy would turn a list beside this operand into an array.

    An integer would repeat the list instead.
    """
    return operand.is_numpys and (operand.is_array or not operand.is_integer)


def _differs_for_booleans(operation: Function, booleans: Sequence[Operand]) -> bool:
    """Return whether an operator on booleans must be refused.

    To `+`, `-` and `~`, Python's booleans are 0 and 1, while NumPy's are truth values.
    """
    if operation is operator.invert:
        return not booleans[0].is_numpys
    counting = operation in (operator.add, operator.sub, operator.neg, operator.pos)
    return counting and not all(each.is_pythons for each in booleans)


def _python_operator(operation: Function, operands: Sequence[Operand]) -> Implementation | None:
    last = operands[-1]
    integers = all(each.is_integer for each in operands)
    if operation in _DIVISIONS and last.constant not in (None, 0, -1):
        return None
    if integers and operation is operator.pow and last.is_negative:
        return scalars.power
    if integers and operation in scalars.INTEGER_OPERATIONS:
        return scalars.INTEGER_OPERATIONS[operation]
    if operation in _DIVISIONS:
        return scalars.division(operation)
    if operation is operator.pow:
        short = isinstance(last.constant, int) and abs(last.constant) <= _LONGEST_PRODUCT
        if short and last.constant > 0 and operands[0].bounded:
            return None  # It cannot overflow, and a test would slow the loop.
        return scalars.fixed_power(int(last.constant)) if short else scalars.power
    return None


def _list_operator(function: Function, operands: Sequence[Operand]) -> Implementation:
    """Return a list's `+` or `*` for a long list that is held as an array, and refuse the rest."""
    if all(Origin.NUMPY not in each.origin for each in operands):
        sequences = [each.is_list or isinstance(each.type, types.Sequence) for each in operands]
        if function is operator.add and all(sequences):
            return arrays.concatenate_lists
        if function is operator.mul and any(each.is_integer for each in operands):
            return arrays.repeat_list if operands[0].is_list else arrays.repeat_list_reflected
    raise RefusalError(
        "it applies an operator to a long list, which can only be joined with + and repeated "
        "with *; make it an array with np.array(...) to compute with its elements"
    )


def _function_of_numbers(function: Any, operands: Sequence[Operand]) -> Implementation | None:
    first, count = operands[0], len(operands)
    if function in _COMPLEX_CAN_RAISE and count == 1:
        return scalars.complex_function(function)
    if not all(each.is_real for each in operands):
        return None
    if function is np.clip and count == 3:
        return arrays.clip
    if function is round and count == 2:
        return _round(first)
    if function is math.pow and count == 2:
        return scalars.power
    if function in _CAN_RAISE and count <= 2:
        return scalars.real_function(function, count)
    if count > 1:
        return None
    if function in _QUARTER_TURNS:
        return scalars.sinusoid(_QUARTER_TURNS[function], numpy=False)
    if function in _INTEGER_TYPES and not first.is_numpys:  # NumPy's own numbers wrap around.
        return arrays.cast_to_integer(np.dtype(function), real=not first.is_integer)
    if function is float:
        return None if first.type == types.float64 else scalars.to_float
    if function in scalars.ROUNDINGS:
        if first.is_integer:
            return scalars.widen_integer
        return scalars.rounding(scalars.ROUNDINGS[function])
    return None


def _round(number: Operand) -> Implementation | None:
    if number.is_integer:
        return scalars.round_integer
    if number.is_numpys:
        return None
    return scalars.round_to_digits if number.is_pythons else scalars.round_either


def _function_of_containers(function: Any, operands: Sequence[Operand]) -> Implementation | None:
    first = operands[0]
    item = getattr(first.type, "dtype", None)
    if function is map and has_rule(getattr(first.type, "typing_key", None)):
        raise RefusalError("it maps a library's function; write a list comprehension")
    if function is operator.contains and isinstance(first.type, types.Set | types.DictType):
        return scalars.contains if operands[1].is_number else None
    if function is np.clip and len(operands) == 3:
        return arrays.clip_as_floats if clips_between_floats([o.type for o in operands]) else None
    if function is np.kron and len(operands) == 2 and all(each.is_array for each in operands):
        return arrays.kron(np.result_type(*(each.dtype for each in operands)))
    if function is np.select and isinstance(item, types.Boolean):
        return arrays.select
    if function is sum and isinstance(item, types.Integer):
        if item != types.int64:
            raise RefusalError(f"it sums {item} values, which wrap around; write np.sum(...)")
        counting = all(each.is_integer for each in operands[1:])
        return scalars.integer_sum if counting and not first.is_numpys else None
    return None


def clips_between_floats(kinds: Sequence[types.Type]) -> bool:
    """Return whether the arguments of `np.clip` are an array of integers and a bound of floats."""
    values, *bounds = (getattr(kind, "dtype", kind) for kind in kinds)
    integers = isinstance(kinds[0], types.Array) and isinstance(
        values, types.Integer | types.Boolean
    )
    return integers and any(isinstance(bound, types.Float) for bound in bounds)


def _result(result: Result, value: Operand) -> Implementation | None:
    if _depth(value.type) == result.dimensions + 1:
        return arrays.only_item
    return scalars.to_float if value.is_real and value.type != types.float64 else None


def _depth(kind: types.Type) -> int:
    """Return how many indices lead from a value of that type to a number."""
    if isinstance(kind, types.Array):
        return int(kind.ndim)
    if isinstance(kind, types.BaseTuple):
        return 1 + max(map(_depth, kind), default=0)
    return 1 + _depth(kind.dtype) if isinstance(kind, types.List) else 0
