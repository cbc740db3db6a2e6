"""The operators of a program. What they do in NumPy here is what every back end must do.

An operand is an array with one column for each element, and either one row or one for each call.
No operator fails: a result outside its function's domain is NaN or infinite, as in IEEE 754.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from simduct.core.values import Array
from simduct.program.program import Operation

Evaluate: TypeAlias = Callable[..., Array]
"""A function of the `Operation` and its operands."""

ARITHMETIC = (
    *("add", "subtract", "multiply", "divide", "power", "floor_divide", "remainder"),
    *("minimum", "maximum", "negative", "absolute", "floor", "ceil", "rint"),
    *("sqrt", "exp", "expm1", "log", "log1p", "tanh"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
)
"""NumPy's functions of these names, from reals to reals. `minimum` and `maximum` pass NaN on."""

COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isfinite"
"""NumPy's functions of these names, from reals to booleans."""

LOGIC = "logical_and", "logical_or", "logical_not"
"""NumPy's functions of these names, from booleans to booleans."""

ELEMENTWISE = (*ARITHMETIC, *COMPARISONS, *LOGIC, "where", "to_real", "to_float32", "to_int16")
"""The operators whose operands each have the size of the result, or a single element."""

REDUCTIONS = "sum", "min", "max", "argmax", "all", "any"
"""The operators that reduce each of `size` equal, consecutive parts of their operand.

`all` and `any` work on booleans, and the others on reals. `argmax` gives the first of equals.
"""

FIXED_POINT = "to_int16", "dense_int16", "interpolate_int16", "relu_int16"
"""The operators whose results are int16. A back end must give exactly the same numbers."""

LARGEST_INT16, LARGEST_INT32 = 2**15 - 1, 2**31 - 1
SEGMENTS = 128  # Between the entries of the table of "interpolate_int16".


def _ufunc(name: str) -> Evaluate:
    function: Any = getattr(np, name)
    return lambda _, *operands: function(*operands)


def _reduction(name: str) -> Evaluate:
    function: Any = getattr(np, name)
    return lambda operation, values: function(values.reshape(len(values), operation.size, -1), 2)


def _take(operation: Operation, values: Array) -> Array:
    """Return the elements at the constant indices in `data`."""
    assert operation.data is not None
    return values[:, operation.data]


def _join(_: Operation, *parts: Array) -> Array:
    rows = max(map(len, parts))
    return np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in parts])


def _lookup(_: Operation, table: Array, indices: Array) -> Array:
    """Return the elements at computed indices. Those are held within the table, and NaN is 0."""
    held = np.where(indices > 0, np.minimum(indices, table.shape[1] - 1), 0)
    return np.take_along_axis(table, held.astype(np.intp), axis=1)


def _search(_: Operation, edges: Array, values: Array) -> Array:
    """Return how many of the constant, ascending `edges` are at most each value. NaN gives 0."""
    (row,) = edges
    return np.where(np.isnan(values), 0, np.searchsorted(row, values, "right"))


def _matmul(operation: Operation, left: Array, right: Array) -> Array:
    """Multiply two matrices that are stored row by row. `data` is (rows, terms, columns)."""
    assert operation.data is not None
    rows, terms, columns = operation.data
    left, right = left.reshape(len(left), rows, terms), right.reshape(len(right), terms, columns)
    product = left.reshape(-1, terms) @ right[0] if len(right) == 1 else left @ right
    return product.reshape(-1, rows * columns)


def _to_int16(_: Operation, values: Array) -> Array:
    """Round to the nearest, with ties to even, and saturate at +-`LARGEST_INT16`. NaN gives 0."""
    return np.asarray(np.rint(np.nan_to_num(values).clip(-LARGEST_INT16, LARGEST_INT16)))


def _dense_int16(operation: Operation, values: Array, table: Array) -> Array:
    """Return each unit's bias plus its weighted sum, shifted right by `data[0]` bits and saturated.

    The constant `table` has a row for each unit: the lower and the upper word of an int32 bias,
    and then the weights. The shift is from 0 to 16, and rounds down. A table is refused unless
    every partial sum fits in 32 bits, whatever the values are.
    """
    assert operation.data is not None
    (shift,) = operation.data.tolist()
    rows = table.reshape(operation.size, 2 + values.shape[1]).astype(np.float64)
    biases, weights = rows[:, 0] % 2**16 + 2**16 * rows[:, 1], rows[:, 2:]
    if not 0 <= shift <= 16 or largest_sums(weights, biases).max() > LARGEST_INT32:
        raise ValueError("a sum of a fixed-point layer could overflow")
    sums = values @ weights.T + biases  # float64 holds them exactly.
    return np.asarray(np.floor(sums / 2**shift).clip(-LARGEST_INT16, LARGEST_INT16))


def largest_sums(weights: Array, biases: Array) -> Array:
    """Return a bound of the partial sums of "dense_int16", for each row of weights."""
    return np.asarray(2.0**15 * np.abs(weights).sum(axis=1) + np.abs(biases))


def _interpolate_int16(_: Operation, values: Array, table: Array) -> Array:
    """Return an odd function, by linear interpolation that is rounded to the nearest.

    The constant `table` holds its values at 0, 256, ... 32768. They ascend from 0.
    """
    entries = table.reshape(SEGMENTS + 1).astype(np.int32)
    sizes = np.minimum(np.abs(values.astype(np.int32)), LARGEST_INT16)
    segments, fractions = sizes >> 8, sizes & 255
    rises = (np.diff(entries)[segments] * fractions + 128) >> 8
    return np.asarray(np.sign(values) * (entries[segments] + rises))


OPERATORS: dict[str, Evaluate] = {
    **{name: _ufunc(name) for name in (*ARITHMETIC, *COMPARISONS, *LOGIC, "where")},
    **{name: _reduction(name) for name in REDUCTIONS},
    "to_real": lambda _, values: values,
    "to_float32": lambda _, values: values.astype(np.float32),
    "take": _take,
    "join": _join,
    "lookup": _lookup,
    "search": _search,
    "matmul": _matmul,
    "to_int16": _to_int16,
    "dense_int16": _dense_int16,
    "interpolate_int16": _interpolate_int16,
    "relu_int16": lambda _, values: np.maximum(values, 0),
}
"""What each operator computes. The result is then converted to the operation's kind."""
