"""NumPy's operations where Numba's differ, and those of long lists, written for Numba to compile.

Each implementation takes the code of its line first.
"""

import functools
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.kernel.cpu.semantics.rules.scalars import (
    Implementation,
    implementation,
    stop_if,
    to_integer,
)
from simduct.kernel.stops import Reason


@implementation()
def unchanged(line: int, value: Any) -> Any:
    return value


@functools.cache
def cast_array(dtype: np.dtype[Any]) -> Implementation:
    """Return the conversion of an array to one of NumPy's scalar types."""
    kind = dtype.type

    @implementation(kind)
    def cast(line: int, array: Array) -> Any:
        return array.astype(kind)

    return cast


@functools.cache
def cast_number(dtype: np.dtype[Any]) -> Implementation:
    """Return the conversion by which a number joins NumPy's operands of another type."""
    kind, whole = dtype.type, dtype.kind in "iu"

    @implementation(kind)
    def convert(line: int, number: Any) -> Any:
        result: Any = kind(number)
        changed = (result != number) | ((result < 0) != (number < 0))
        stop_if(whole & changed, line, Reason.INTEGER_RANGE)
        return result

    return convert


@functools.cache
def unary(function: np.ufunc, cast: Implementation) -> Implementation:
    """Return one call of a ufunc, in the type that NumPy would choose for it."""

    @implementation(function, cast.py_func.__qualname__)
    def apply(line: int, a: Any) -> Any:
        return function(cast(line, a))

    return apply


@functools.cache
def binary(
    function: np.ufunc, first: Implementation, second: Implementation, *, result: np.dtype[Any]
) -> Implementation:
    """Return one call of a ufunc, in the types that NumPy would choose for it.

    Numba would fuse an expression's operators into one loop over wider types.
    """
    particulars = function, first.py_func.__qualname__, second.py_func.__qualname__, result
    integers, bits = result.kind in "iu", 8 * result.itemsize

    @implementation(*particulars)
    def apply(line: int, a: Any, b: Any) -> Any:
        return function(first(line, a), second(line, b))

    @implementation(*particulars)
    def integer_power(line: int, a: Any, b: Any) -> Any:
        stop_if(np.any(b < 0), line, Reason.NEGATIVE_EXPONENT)
        return np.power(first(line, a), second(line, b))

    @implementation(*particulars)
    def floor_quotient(line: int, a: Any, b: Any) -> Any:
        """Return `a // b`. Numba's ufunc rounds `a / b` down, so 1 // 0.1 would be 10, not 9."""
        return first(line, a) // second(line, b)

    @implementation(*particulars)
    def shift(line: int, a: Any, b: Any) -> Any:
        stop_if(np.any((b < 0) | (b >= bits)), line, Reason.SHIFT)
        return function(first(line, a), second(line, b))

    if function in (np.left_shift, np.right_shift):
        return shift
    if function is np.power and integers:
        return integer_power
    return floor_quotient if function is np.floor_divide and not integers else apply


@functools.cache
def in_place(operation: Implementation) -> Implementation:
    """Return an augmented assignment to an array, whose other operand may overlap with it."""

    @implementation(operation.py_func.__qualname__)
    def update(line: int, array: Array, other: Any) -> Any:
        result = operation(line, array, other)
        stop_if(result.shape != array.shape, line, Reason.SHAPE)
        array[...] = result
        return array

    return update


@functools.cache
def with_output(operation: Implementation, inputs: int) -> Implementation:
    """Return a ufunc's call with `out`, which may overlap with the inputs."""

    @implementation(operation.py_func.__qualname__)
    def of_one(line: int, a: Any, out: Array) -> Any:
        out[...] = operation(line, a)
        return out

    @implementation(operation.py_func.__qualname__)
    def of_two(line: int, a: Any, b: Any, out: Array) -> Any:
        out[...] = operation(line, a, b)
        return out

    return of_one if inputs == 1 else of_two


@implementation()
def clip_as_floats(line: int, integers: Array, low: Any, high: Any) -> Any:
    """Return `np.clip` of integers between floats. Numba would truncate the bounds."""
    return np.clip(integers.astype(np.float64), low, high)


@implementation()
def clip(line: int, value: Any, low: Any, high: Any) -> Any:
    """Return `np.clip` of single numbers, which Numba has for arrays only."""
    raised = low if (value < low) | (low != low) else value
    return high if (raised > high) | (high != high) else raised


@functools.cache
def kron(dtype: np.dtype[Any]) -> Implementation:
    """Return `np.kron` with a result of that type. Numba's has the type of the first factor."""
    kind = dtype.type

    @implementation(kind)
    def product(line: int, a: Array, b: Array) -> Any:
        return np.kron(a.astype(kind), b)

    return product


@implementation()
def select(line: int, conditions: Any, choices: Any, default: Any = 0) -> Any:
    """Return `np.select` of single numbers, which is how SymPy writes a piecewise function."""
    stop_if(len(conditions) != len(choices), line, Reason.SHAPE)
    for index in range(len(conditions)):
        if conditions[index]:
            return choices[index]
    return default


@implementation()
def concatenate_lists(line: int, first: Any, second: Any) -> Any:
    return np.concatenate((np.asarray(first), np.asarray(second)))


@implementation()
def repeat_list(line: int, items: Array, count: int) -> Any:
    return items[np.arange(len(items) * max(count, 0)) % max(len(items), 1)]


@implementation()
def repeat_list_reflected(line: int, count: int, items: Array) -> Any:
    return repeat_list(line, items, count)


@implementation()
def only_item(line: int, result: Any) -> Any:
    """Take a function's one result out of the sequence in which it was returned."""
    stop_if(len(result) != 1, line, Reason.SHAPE)
    return result[0]


@implementation()
def flat_index(line: int, flat: Any, index: int) -> Any:
    """Return an index into `array.flat`, which Numba neither checks nor counts from the end."""
    stop_if((index < -len(flat)) | (index >= len(flat)), line, Reason.INDEX)
    return np.int64(index) + len(flat) * (index < 0)


@implementation()
def require_mask(line: int, array: Array, mask: Array) -> None:
    for axis in range(mask.ndim):
        stop_if(mask.shape[axis] != array.shape[axis], line, Reason.INDEX)


@functools.cache
def cast_to_integer(dtype: np.dtype[Any], *, real: bool) -> Implementation:
    """Return the conversion of a number to one of NumPy's integer types, within which it must lie.

    `real` says whether the number is a float, which loses its fraction.
    """
    convert = cast_number(dtype)

    @implementation(dtype)
    def truncate(line: int, number: float) -> Any:
        return convert(line, to_integer(line, number))

    return truncate if real else convert
