"""The rules for operations that NumPy would carry out. NumPy itself is asked for their types."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simduct.kernel.cpu.semantics.operands import (
    GLOBAL_WRITE,
    Operand,
    RefusalError,
    mixed_integers,
)
from simduct.kernel.cpu.semantics.rules import arrays
from simduct.kernel.cpu.semantics.rules.scalars import Implementation

_COMPARISONS: dict[object, np.ufunc] = {
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
}
_ARITHMETIC: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.true_divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
}
UFUNCS: dict[object, np.ufunc] = {
    **_COMPARISONS,
    **_ARITHMETIC,  # type: ignore[dict-item]
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
}
AUGMENTED = {getattr(operator, f"i{each.__name__.rstrip('_')}"): each for each in _ARITHMETIC}

_WEAK = {"i": int, "f": float, "c": complex}
_RIGHT_ON_BOOLEANS = {np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert}
_WRONG_ON_INTEGERS = {np.power, np.left_shift, np.right_shift}


def operation(
    function: object, plain: object, operands: Sequence[Operand]
) -> Implementation | None:
    """Return the implementation of an operator on NumPy's values, or None to keep Numba's.

    `plain` is `function` without its assignment, such as `add` for `iadd`.
    """
    if plain is divmod:
        if any(each.is_narrow for each in operands):
            raise RefusalError("it takes divmod of a narrow type; convert that with int(...)")
        return None
    applied, target = UFUNCS[plain], operands[0]
    loop = _loop(applied, operands)
    if function in AUGMENTED and target.is_array:
        _require_writable(target, loop[-1])
        simple = operands[1].is_number and applied is not np.floor_divide
        if simple and _is_native(applied, operands, loop):
            return None
        return arrays.in_place(_exact(applied, operands, loop))
    return None if _is_native(applied, operands, loop) else _exact(applied, operands, loop)


def ufunc(function: np.ufunc, operands: Sequence[Operand]) -> Implementation | None:
    """Return the implementation of a call of a ufunc, or None to keep Numba's."""
    simple = function.signature is None and function.nout == 1 and len(operands) >= function.nin
    if not (simple and all(each.is_number or each.is_array for each in operands)):
        return None
    operands, outputs = operands[: function.nin], operands[function.nin :]
    loop = _loop(function, operands)
    if function is np.sign and loop[0].kind == "u":  # Numba takes the highest bit for the sign.
        raise RefusalError("it takes the sign of an unsigned integer; write value > 0")
    if outputs and outputs[0].is_array:
        _require_writable(outputs[0], loop[-1])
        return arrays.with_output(_exact(function, operands, loop), function.nin)
    if function is not np.floor_divide and _is_native(function, operands, loop):
        return None
    return _exact(function, operands, loop)


def _require_writable(target: Operand, result: np.dtype[Any]) -> None:
    if not target.type.mutable:
        raise RefusalError(GLOBAL_WRITE)
    if not np.can_cast(result, target.dtype, "same_kind"):
        raise RefusalError(
            f"it updates an array of {target.dtype} in place with {result} values, which NumPy "
            "refuses; make the array of floats"
        )


def _loop(function: np.ufunc, operands: Sequence[Operand]) -> tuple[np.dtype[Any], ...]:
    """Return the types in which NumPy would take the operands, and that of its result.

    A number of Python's adopts the type of NumPy's operand, where one of NumPy's would widen it.
    """

    def resolve(weak: Callable[[Operand], bool]) -> tuple[np.dtype[Any], ...]:
        kinds: Any = [_WEAK.get(o.dtype.kind, o.dtype) if weak(o) else o.dtype for o in operands]
        try:
            return function.resolve_dtypes((*kinds, None))
        except TypeError:
            names = " and ".join(str(each.dtype) for each in operands)
            raise RefusalError(
                f"NumPy has no {function.__name__} of {names}; convert with astype(int) or int(...)"
            ) from None

    loop = resolve(lambda each: each.is_pythons)
    otherwise = resolve(lambda each: each.is_number and not each.is_numpys)
    if otherwise[-1] != loop[-1] and otherwise[-1].kind in "iu":
        guarded = loop[-1] == np.int64 and all(each.is_number for each in operands)
        if not guarded:  # `widening` tests the results of single numbers.
            raise RefusalError(mixed_integers(otherwise[-1]))
    # Numba has no float16, to which NumPy turns booleans and bytes. The difference is rounding.
    return tuple(np.dtype(np.float32) if each == np.float16 else each for each in loop)


def _is_native(
    function: np.ufunc, operands: Sequence[Operand], loop: Sequence[np.dtype[Any]]
) -> bool:
    """Return whether Numba, which computes in 64 bits, gets NumPy's result."""
    if function in _COMPARISONS.values():
        return all(each != np.float32 for each in loop)
    if all(each == np.bool_ for each in loop):
        return function in _RIGHT_ON_BOOLEANS
    if all(each == np.int64 for each in loop):
        harmless = 0 < (operands[-1].constant or 0) < 64
        narrow = any(each.is_narrow for each in operands)
        return not narrow and (harmless or function not in _WRONG_ON_INTEGERS)
    exponent = operands[-1]
    if function is np.power and exponent.is_integer and (exponent.constant or 0) <= 0:
        return False  # Numba raises for zero to a negative integer, where NumPy gives infinity.
    wide = any(each.dtype in (np.float64, np.complex128) for each in operands)
    wide |= not any(each.is_narrow for each in operands)
    return wide and all(each in (np.float64, np.complex128, np.bool_) for each in loop)


def _exact(
    function: np.ufunc, operands: Sequence[Operand], loop: Sequence[np.dtype[Any]]
) -> Implementation:
    casts = [
        arrays.unchanged
        if operand.dtype == wanted
        else (arrays.cast_array if operand.is_array else arrays.cast_number)(wanted)
        for operand, wanted in zip(operands, loop, strict=False)
    ]
    if len(casts) == 1:
        return arrays.unary(function, *casts)
    return arrays.binary(function, *casts, result=loop[-1])
