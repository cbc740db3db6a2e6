"""NumPy's functions that combine elements along an axis, and its linear algebra."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from simduct.program.builder import Value
from simduct.program.translation.library.arithmetic import combine, is_nan, is_zero
from simduct.program.translation.library.constants import required
from simduct.program.translation.library.functions import applied
from simduct.program.translation.library.numpy_elementwise import as_numpy, floats
from simduct.program.translation.state.objects import (
    BOOL,
    FLOAT,
    INT,
    NARROW,
    Numbers,
    Object,
    Types,
    promoted,
)
from simduct.program.translation.state.refusal import MOST_SORTED, Refusal
from simduct.program.translation.state.state import State

_LARGEST_INVERTED = 3  # Rows of a matrix that depends on a signal.


def _along(
    state: State, function: Callable[[Value], Value], value: Value, axis: Object, keepdims: Object
) -> Value:
    """Reduce the given axes with a function that reduces the last one."""
    every, axis = range(len(value.shape)), required(state, axis, "an axis")
    axes = every if axis is None else normalize_axis_tuple(axis, len(every))
    kept = [each for each in every if each not in axes]
    moved = value.rearranged(lambda places: places.transpose(*kept, *axes))
    result = function(moved.reshape(*(value.shape[each] for each in kept), -1))
    if required(state, keepdims, "keepdims"):
        return result.reshape(*(1 if n in axes else size for n, size in enumerate(value.shape)))
    return result


def _reduced(name: str, value: Value) -> Value:
    return value.builder.reduce(name, value)


def _columns(state: State, value: Value) -> list[Value]:
    columns = []
    for index in range(value.shape[-1]):
        state.count_iteration()
        columns.append(value[..., index])
    return columns


def _stacked(columns: list[Value]) -> Value:
    joined = columns[0].builder.join(columns).reshape(len(columns), *columns[0].shape)
    return joined.rearranged(lambda places: np.moveaxis(places, 0, -1))


def _mean(value: Value) -> Value:
    return _reduced("sum", value) / value.shape[-1]


def _variance(value: Value, ddof: float) -> Value:
    gaps = value - _mean(value)[..., None]
    return _reduced("sum", gaps * gaps) / max(value.shape[-1] - ddof, 0)


def _in_order(state: State, value: Value) -> list[Value]:
    """Return the elements along the last axis in ascending order, with NaN last."""
    code, columns = state.code, _columns(state, value)
    if len(columns) > MOST_SORTED:
        raise Refusal(f"sorts more than {MOST_SORTED} values")
    for end in range(1, len(columns)):
        for k in range(end, 0, -1):
            first, second = columns[k - 1 : k + 1]
            lesser = code.where((second < first) | is_nan(first), second, first)
            columns[k - 1 : k + 1] = lesser, applied("maximum", first, second)
    return columns


def _median(state: State, value: Value) -> Value:
    ordered = _in_order(state, value)
    half = len(ordered) // 2
    middle = ordered[half] if len(ordered) % 2 else (ordered[half - 1] + ordered[half]) / 2.0
    return state.code.where(is_nan(ordered[-1]), ordered[-1], middle)


def _place_of_largest(state: State, value: Value) -> Value:
    place = _reduced("argmax", value)
    state.finder.declare(place.position, 0, value.shape[-1] - 1)
    return place


# Each function of the last axis, and the least type of its result, or the type that it always has.
_REDUCTIONS: dict[object, tuple[Callable[[State, Value], Value], Types, bool]] = {
    np.sum: (lambda _, x: _reduced("sum", x), INT, False),
    np.prod: (lambda state, x: functools.reduce(Value.__mul__, _columns(state, x)), INT, False),
    **dict.fromkeys([np.min, np.amin], (lambda _, x: _reduced("min", x), BOOL, False)),
    **dict.fromkeys([np.max, np.amax], (lambda _, x: _reduced("max", x), BOOL, False)),
    np.ptp: (lambda _, x: _reduced("max", x) - _reduced("min", x), INT, False),
    np.mean: (lambda _, x: _mean(x), FLOAT, True),
    np.median: (_median, FLOAT, True),
    np.any: (lambda _, x: _reduced("any", x), BOOL, True),
    np.all: (lambda _, x: _reduced("all", x), BOOL, True),
    np.argmax: (_place_of_largest, INT, True),
    np.argmin: (lambda state, x: _place_of_largest(state, -x), INT, True),
    np.count_nonzero: (lambda state, x: _reduced("sum", state.code.boolean(x)), INT, True),
}


def _at_least(types: Types, least: Types) -> Types:
    """Return the types of a total. That of unsigned integers is unsigned, and so stays narrow."""
    return promoted(types - NARROW, least) | (types & NARROW)


def _reduction(
    which: object, state: State, a: Object, axis: Object = None, *, keepdims: Object = False
) -> Object:
    numbers, (function, types, is_fixed) = state.load(a), _REDUCTIONS[which]
    value = numbers.value if is_fixed else numbers.real
    result = _along(state, functools.partial(function, state), value, axis, keepdims)
    types = types if is_fixed else _at_least(numbers.types, types)
    return state.result(Numbers(state.code.boolean(result) if types == BOOL else result, types))


def _spread(
    is_root: bool,
    state: State,
    a: Object,
    axis: Object = None,
    *,
    ddof: Object = 0,
    keepdims: Object = False,
) -> Object:
    function = functools.partial(_variance, ddof=required(state, ddof, "ddof"))
    variance = _along(state, function, state.real(a), axis, keepdims)
    return floats(state, applied("sqrt", variance) if is_root else variance)


def _average(state: State, a: Object, axis: Object = None, weights: Object = None) -> Object:
    if weights is None:
        return _reduction(np.mean, state, a, axis)
    value, shares = state.real(a), state.real(weights)
    if shares.shape != value.shape:
        shares = shares.reshape(
            *(-1 if n == axis % len(value.shape) else 1 for n in range(len(value.shape)))
        )
    total, whole = (
        _along(state, functools.partial(_reduced, "sum"), each, axis, False)
        for each in (value * shares, shares)
    )
    state.fail_if(is_zero(whole))
    return floats(state, total / whole)


def _norm(
    state: State, x: Object, ord: Object = None, axis: Object = None, keepdims: Object = False
) -> Object:
    value, order = state.real(x), required(state, ord, "the order of a norm")
    is_of_vectors = type(axis) is int or (axis is None and len(value.shape) == 1)
    if order not in ((None, 2, 1, math.inf) if is_of_vectors else (None, "fro")):
        raise Refusal(f"takes a norm of the order {order}")

    def norm(rows: Value) -> Value:
        if order in (1, math.inf):
            return _reduced("sum" if order == 1 else "max", applied("absolute", rows))
        return applied("sqrt", _reduced("sum", rows * rows))

    return floats(state, _along(state, norm, value, axis, keepdims))


def _on_last_axis(
    state: State, function: Callable[[Value], Value], value: Value, axis: Object
) -> Value:
    """Apply a function that works along the last axis, and keeps it, along another one."""
    if (axis := required(state, axis, "an axis")) is None:
        return function(value.reshape(-1))
    result = function(value.rearranged(lambda places: np.moveaxis(places, axis, -1)))
    return result.rearranged(lambda places: np.moveaxis(places, -1, axis))


def _running(
    step: Callable[[Value, Value], Value], state: State, a: Object, axis: Object = None
) -> Object:
    def totals(rows: Value) -> Value:
        return _stacked(list(itertools.accumulate(_columns(state, rows), step)))

    numbers = state.load(a)
    value = _on_last_axis(state, totals, numbers.real, axis)
    return state.result(Numbers(value, _at_least(numbers.types, INT)))


def _sort(state: State, a: Object, axis: Object = -1) -> Object:
    numbers = state.load(a)
    value = _on_last_axis(state, lambda x: _stacked(_in_order(state, x)), numbers.real, axis)
    value = state.code.boolean(value) if numbers.types == BOOL else value
    return state.result(Numbers(value, numbers.types))


def _diff(state: State, a: Object, n: Object = 1, axis: Object = -1) -> Object:
    if required(state, n, "an order") == 0:
        return a  # NumPy makes no copy.
    types = state.load(a).types
    name = "not_equal" if types == BOOL else "subtract"

    def gaps(rows: Value) -> Value:
        for _ in range(required(state, n, "an order")):
            later, earlier = Numbers(rows[..., 1:], types), Numbers(rows[..., :-1], types)
            rows = combine(state, name, later, earlier).value
        return rows

    return state.result(Numbers(_on_last_axis(state, gaps, state.load(a).value, axis), types))


def _dot(state: State, a: Object, b: Object) -> Object:
    left, right = as_numpy(state, a), as_numpy(state, b)
    name = "matmul" if left.value.shape and right.value.shape else "multiply"
    return state.result(combine(state, name, left, right))


def _reshaped_product(
    name: str, shape: tuple[int, ...], state: State, a: Object, b: Object
) -> Object:
    left, right = state.load(a), state.load(b)
    left = Numbers(left.value.reshape(*shape), left.types)
    return state.result(combine(state, name, left, Numbers(right.value.reshape(-1), right.types)))


def _cross(state: State, a: Object, b: Object) -> Object:
    left, right = state.load(a), state.load(b)
    x, y, types = left.real, right.real, promoted(left.types, right.types)
    if not types <= INT | FLOAT or {x.shape[-1], y.shape[-1]} not in ({2}, {3}):
        raise ValueError("it needs vectors of floats that both have 2 or 3 elements")
    first, second = (0, 1) if x.shape[-1] == 2 else ([1, 2, 0], [2, 0, 1])
    value = x[..., first] * y[..., second] - x[..., second] * y[..., first]
    return state.result(Numbers(value, types))


def _convolve(state: State, a: Object, v: Object, mode: str = "full") -> Object:
    left, right = state.load(a), state.load(v)
    short, long = sorted((left.real, right.real), key=lambda each: each.size)
    if len(short.shape) != 1 or len(long.shape) != 1:
        raise ValueError("it needs two vectors")
    count = len(np.convolve(np.ones(long.size), np.ones(short.size), mode))  # type: ignore[call-overload]
    first = (long.size + short.size - 1 - count) // 2
    places = np.arange(first, first + count)[:, None] - np.arange(short.size)
    is_inside = (places >= 0) & (places < long.size)
    windows = state.code.take(state.code.join([long, 0.0]), np.where(is_inside, places, long.size))
    product = combine(state, "matmul", Numbers(windows, left.types), Numbers(short, right.types))
    return state.result(product)


def _square(state: State, a: Object) -> Value:
    matrix = state.real(a)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError("it needs a square matrix")
    if matrix.constant is None and matrix.shape[0] > _LARGEST_INVERTED:
        raise Refusal(f"inverts a matrix of over {_LARGEST_INVERTED} rows that depends on a signal")
    return matrix


def _cofactor(matrix: Value, row: int, column: int) -> Value:
    if matrix.size == 1:
        return matrix.builder.real(1.0)
    minor = _determinant(matrix.rearranged(lambda p: np.delete(np.delete(p, row, 0), column, 1)))
    return -minor if (row + column) % 2 else minor


def _determinant(matrix: Value) -> Value:
    terms = (matrix[0, k] * _cofactor(matrix, 0, k) for k in range(matrix.shape[0]))
    return functools.reduce(Value.__add__, terms)


def _inverse(state: State, a: Object) -> Value:
    matrix = _square(state, a)
    if matrix.constant is not None:
        return state.real(state.call(np.linalg.inv, [a], {}))
    determinant, rows = _determinant(matrix), range(matrix.shape[0])
    state.fail_if(is_zero(determinant))
    adjugate = state.code.join([_cofactor(matrix, column, row) for row in rows for column in rows])
    return adjugate.reshape(*matrix.shape) / determinant


HANDLERS: dict[object, Callable[..., Object]] = {
    **{function: functools.partial(_reduction, function) for function in _REDUCTIONS},
    np.var: functools.partial(_spread, False),
    np.std: functools.partial(_spread, True),
    np.average: _average,
    np.cumsum: functools.partial(_running, Value.__add__),
    np.cumprod: functools.partial(_running, Value.__mul__),
    np.sort: _sort,
    np.diff: _diff,
    np.dot: _dot,
    np.vdot: functools.partial(_reshaped_product, "matmul", (-1,)),
    np.outer: functools.partial(_reshaped_product, "multiply", (-1, 1)),
    np.cross: _cross,
    np.convolve: _convolve,
    np.trace: lambda state, a: _reduction(np.sum, state, state.call(np.diagonal, [a], {}), -1),
    np.allclose: lambda state, *given, **named: state.call(
        bool, [_reduction(np.all, state, state.call(np.isclose, given, named))], {}
    ),
    np.linalg.norm: _norm,
    np.linalg.det: lambda state, a: floats(state, _determinant(_square(state, a))),
    np.linalg.inv: lambda state, a: floats(state, _inverse(state, a)),
    np.linalg.solve: lambda state, a, b: floats(state, _inverse(state, a) @ state.real(b)),
}
