"""Arithmetic and comparisons of real numbers and arrays, by Python's rules and by NumPy's."""

import functools

import numpy as np

from simduct.program.builder import Value
from simduct.program.translation.state.objects import (
    BOOL,
    FLOAT,
    INT,
    NARROW,
    Flag,
    Numbers,
    Type,
    Types,
    both,
    negated,
    promoted,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State

COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
BITWISE = "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"

_LARGEST_FACTOR = 2**24  # The greatest whole number up to which float32 holds them all.
_MOST_FACTORS = 4  # A whole power up to this is written as products, which are far quicker.


def combine(state: State, name: str, left: Numbers, right: Numbers) -> Numbers:
    """Apply the operator that NumPy calls `name`."""
    code, is_python = state.code, both(left.is_python, right.is_python)
    if name in COMPARISONS:
        return Numbers(code.apply(name, left.value, right.value), BOOL, is_python)
    if name == "matmul":
        return _matrix_product(state, left, right)
    if name == "divide":
        state.fail_if(is_python, is_zero(right.real))
        return Numbers(left.real / signed(state, right), FLOAT, is_python)
    if name in BITWISE:
        return _bitwise(state, name, left, right, is_python)
    if left.types == right.types == BOOL and is_python is False and name in ("add", "multiply"):
        return Numbers(
            left.value | right.value if name == "add" else left.value & right.value, BOOL
        )
    types = _result_types(left, right, is_python)
    if name == "power":
        return _power(state, left, right, types, is_python)
    if name == "multiply" and types == INT:
        factors = [each.value.constant for each in (left, right)]
        if any(each is not None and np.abs(each).max() > _LARGEST_FACTOR for each in factors):
            raise Refusal(f"multiplies an integer by one above {_LARGEST_FACTOR:,}; use a float")
    value = code.apply(name, left.value, right.value)
    if name in ("floor_divide", "remainder"):
        state.fail_if(is_python, is_zero(right.real))
        if Type.INT in types and is_python is not True and state.bounds(right.real).may_be_zero:
            if types != INT:
                raise Refusal("divides NumPy numbers that a signal makes integers or floats")
            value = code.where(is_zero(right.real), 0.0, value)
        elif name == "remainder" and types == INT and (known := right.real.constant) is not None:
            ends = np.append(known - np.sign(known), 0)
            state.finder.declare(value.position, ends.min(), ends.max())
    return Numbers(value, types, is_python)


def unary(state: State, name: str, operand: Numbers) -> Numbers:
    """Apply "negative", "positive", "absolute" or "invert"."""
    if operand.types == BOOL and operand.is_python is False and name in ("invert", "absolute"):
        return Numbers(~operand.value if name == "invert" else operand.value, BOOL)
    types = _result_types(operand, operand, operand.is_python)
    if name == "invert":
        if types != INT:
            raise Refusal("applies ~ to a float")
        return Numbers(-1.0 - operand.real, INT, operand.is_python)
    value = operand.real if name == "positive" else state.code.apply(name, operand.value)
    return Numbers(value, types, operand.is_python)


def is_zero(value: Value) -> Value:
    return value.builder.apply("equal", value, 0.0)


def is_finite(value: Value) -> Value:
    return value.builder.apply("isfinite", value)


def is_nan(value: Value) -> Value:
    return value.builder.apply("not_equal", value, value)


def signed(state: State, numbers: Numbers) -> Value:
    """Return numbers for a use in which the sign of a zero matters. An integer's zero has none."""
    value = numbers.real
    if Type.FLOAT in numbers.types or not state.bounds(value).may_be_zero:
        return value
    return state.code.where(is_zero(value), 0.0, value)


def truncated(state: State, value: Value) -> Value:
    code = state.code
    if state.bounds(value).low >= 0:
        return code.apply("floor", value)
    return code.where(value < 0, code.apply("ceil", value), code.apply("floor", value))


def power(state: State, base: Value, exponent: Value, raises: Flag) -> Value:
    """Return a power. Where `raises`, one that is complex or too large is a failure."""
    code, known = state.code, exponent.constant
    number = known.item() if known is not None and not exponent.shape else None
    if number == 0.5:
        state.fail_if(raises, base < 0, is_finite(base))
        return code.apply("sqrt", base)
    if number is not None and number in range(1, _MOST_FACTORS + 1):
        square = base * base
        result = {1: base, 2: square, 3: square * base, 4: square * square}[int(number)]
    else:
        result = 1.0 / base if number == -1 else code.apply("power", base, exponent)
    state.fail_if(raises, ~is_finite(result), is_finite(base), is_finite(exponent))
    return result


def _result_types(left: Numbers, right: Numbers, is_python: Flag) -> Types:
    types = promoted(left.types, right.types)
    if Type.NARROW in left.types | right.types and types != FLOAT:
        raise Refusal("computes with narrow integers, which wrap around; convert them with int")
    if Type.BOOL in types and is_python is not True:
        raise Refusal("does arithmetic on NumPy's booleans; convert them with int")
    return promoted(types, INT)


def _power(
    state: State, base: Numbers, exponent: Numbers, types: Types, is_python: Flag
) -> Numbers:
    if Type.INT in types and state.bounds(exponent.real).low < 0:
        if is_python is not True and types != INT:
            raise Refusal("takes a power of NumPy numbers that a signal makes integers or floats")
        state.fail_if(negated(is_python), exponent.real < 0)
        types = types if is_python is False else types | FLOAT
    return Numbers(power(state, base.real, exponent.real, is_python), types, is_python)


def _matrix_product(state: State, left: Numbers, right: Numbers) -> Numbers:
    types, first, second = _result_types(left, right, False), left.real, right.real
    if len(second.shape) > 2:
        raise Refusal("multiplies by a stack of matrices")
    if len(first.shape) <= 2:
        return Numbers(first @ second, types)
    product = first.reshape(-1, first.shape[-1]) @ second
    return Numbers(product.reshape(*first.shape[:-1], *second.shape[1:]), types)


def _bitwise(state: State, name: str, left: Numbers, right: Numbers, is_python: Flag) -> Numbers:
    code, is_shift = state.code, name.endswith("shift")
    if left.types == right.types == BOOL and not is_shift:
        operator = {"bitwise_and": "logical_and", "bitwise_or": "logical_or"}.get(name, "not_equal")
        return Numbers(code.apply(operator, left.value, right.value), BOOL, is_python)
    if (left.types | right.types) & (FLOAT | NARROW):
        raise Refusal("uses a bitwise operator on a float or a narrow integer")
    if is_shift:
        state.fail_if(is_python, right.real < 0)
        if is_python is not True and state.bounds(right.real).low < 0:
            raise Refusal("shifts a NumPy integer by a count that may be negative")
        scale = code.apply("power", 2.0, right.value)
        operator = "multiply" if name == "left_shift" else "floor_divide"
        return Numbers(code.apply(operator, left.value, scale), INT, is_python)
    number, mask = (right, left) if right.value.constant is None else (left, right)
    if mask.value.constant is None or mask.value.shape or not 0 <= mask.value.constant < 2**53:
        raise Refusal("uses a bitwise operator on integers, of which none is a constant from 0")
    common = _masked(number.real, int(mask.value.constant))
    if name == "bitwise_and":
        state.finder.declare(common.position, 0, int(mask.value.constant))
    else:
        common = number.real + mask.real - common * (1.0 if name == "bitwise_or" else 2.0)
    return Numbers(common, promoted(left.types, right.types), is_python)


def _masked(number: Value, mask: int) -> Value:
    """Return `number & mask`, as the sum of the number's bits in each run of ones in the mask."""
    code, parts = number.builder, []
    while mask:
        lowest = mask & -mask
        past = (mask + lowest) & ~mask
        part = code.apply("remainder", number, past)
        parts.append(part - code.apply("remainder", number, lowest) if lowest > 1 else part)
        mask -= past - lowest
    return functools.reduce(Value.__add__, parts) if parts else code.real(np.zeros(number.shape))
