"""NumPy's functions that work on each element alone."""

import bisect
import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from simduct.program.builder import Value
from simduct.program.program import Kind
from simduct.program.translation.library import arithmetic, complex_numbers, functions
from simduct.program.translation.library.arithmetic import is_nan, is_zero, signed, truncated
from simduct.program.translation.library.complex_numbers import is_complex
from simduct.program.translation.library.constants import VARYING, constant, required
from simduct.program.translation.library.functions import applied
from simduct.program.translation.library.iteration import iterate
from simduct.program.translation.library.operators import BINARY, UNARY, binary, unary
from simduct.program.translation.state.elements import references_to
from simduct.program.translation.state.objects import (
    BOOL,
    FLOAT,
    INT,
    Numbers,
    Object,
    Type,
    promoted,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State


def as_numpy(state: State, thing: Object) -> Numbers:
    numbers = state.load(thing)
    return Numbers(numbers.value, numbers.types)


def floats(state: State, value: Value) -> Object:
    """Return the result of a function that gives floats, or booleans."""
    return state.result(Numbers(value, BOOL if value.kind is Kind.BOOLEAN else FLOAT))


def _of_floats(function: Callable[..., Value], count: int, state: State, *things: Object) -> Object:
    if len(things) != count:
        raise Refusal("lets a NumPy function write into an array")
    loaded = [state.load(each) for each in things]
    return floats(state, function(*(signed(state, x) if count > 1 else x.real for x in loaded)))


def _of_own_type(function: Callable[..., Value], state: State, *things: Object) -> Object:
    """Apply a function whose result has the type of its arguments."""
    loaded = [state.load(each) for each in things]
    types, value = promoted(*(x.types for x in loaded)), function(*(x.real for x in loaded))
    return state.result(Numbers(state.code.boolean(value) if types == BOOL else value, types))


def _binary(name: str, state: State, x: Object, y: Object, /) -> Object:
    return state.result(arithmetic.combine(state, name, as_numpy(state, x), as_numpy(state, y)))


def _unary(name: str, state: State, x: Object, /) -> Object:
    if is_complex(x):
        return state.result(as_numpy(state, unary(state, name, x)))
    return state.result(arithmetic.unary(state, name, as_numpy(state, x)))


def _extreme(name: str, state: State, x: Object, y: Object, /) -> Object:
    def ignoring_nan(a: Value, b: Value) -> Value:
        return state.code.where(is_nan(b) | (a >= b if name == "fmax" else a <= b), a, b)

    function = ignoring_nan if name[0] == "f" else functools.partial(applied, name)
    return _of_own_type(function, state, x, y)


def _logical(name: str, state: State, x: Object, y: Object, /) -> Object:
    truths = (state.code.boolean(state.load(each).value) for each in (x, y))
    return floats(state, applied(name, *truths))


def _exp(state: State, x: Object, /) -> Object:
    if is_complex(x):
        return complex_numbers.exp(state, x)
    return floats(state, applied("exp", state.real(x)))


def _clip(
    state: State, a: Object, a_min: Object = None, a_max: Object = None, **ends: Object
) -> Object:
    low, high = ends.pop("min", a_min), ends.pop("max", a_max)
    if ends:
        raise TypeError
    a = state.result(as_numpy(state, a))
    a = a if low is None else _extreme("maximum", state, a, low)
    return a if high is None else _extreme("minimum", state, a, high)


def _where(state: State, condition: Object, *sides: Object) -> Object:
    if not sides:
        raise Refusal("uses np.where with one argument, whose result's size depends on a signal")
    first, second = map(state.load, sides)
    value = state.code.where(state.load(condition).value, first.value, second.value)
    types = promoted(first.types, second.types)
    return state.new_array(references_to(value), types)


def _select(state: State, condlist: Object, choicelist: Object, default: Object = 0) -> Object:
    pairs = list(zip(iterate(state, condlist), iterate(state, choicelist), strict=True))
    for condition, choice in reversed(pairs):
        default = _where(state, condition, choice, default)
    return default


def _round(state: State, a: Object, decimals: Object = 0) -> Object:
    digits = operator.index(required(state, decimals, "a number of digits"))
    scale = 10.0 ** abs(digits)
    if digits < 0:
        return _of_own_type(lambda x: applied("rint", x / scale) * scale, state, a)
    return _of_own_type(lambda x: applied("rint", x * scale) / scale, state, a)


def _isclose(
    state: State, a: Object, b: Object, rtol: Object = 1e-5, atol: Object = 1e-8
) -> Object:
    x, y = state.real(a), state.real(b)
    tolerance = state.real(atol) + state.real(rtol) * applied("absolute", y)
    return floats(state, functions.is_close(x, y, tolerance))


def _nan_to_num(
    state: State, x: Object, *, nan: Object = 0.0, posinf: Object = None, neginf: Object = None
) -> Object:
    code, largest = state.code, float(np.finfo(float).max)

    def replaced(value: Value) -> Value:
        result = code.where(is_nan(value), state.real(nan), value)
        for sign, given in ((1, posinf), (-1, neginf)):
            end = state.real(sign * largest if given is None else given)
            result = code.where(code.apply("equal", value, sign * math.inf), end, result)
        return result

    return _of_own_type(replaced, state, x)


def _count_below(state: State, edges: Object, x: Value, side: str) -> Value:
    """Return the place of each element among ascending edges. NaN comes last, as in NumPy."""
    code, table = state.code, state.real(edges)
    if len(table.shape) != 1 or side not in ("left", "right"):
        raise ValueError("it needs a vector, and the side left or right")
    if (known := table.constant) is None:
        x = x.reshape(*x.shape, 1)
        count = code.reduce("sum", ~(x <= table if side == "left" else x < table))
    elif not (known[:-1] <= known[1:]).all():
        raise Refusal("searches a table that is not ascending")
    elif side == "left":
        count = table.size - code.search(-known[::-1], -x)
    else:
        count = code.where(is_nan(x), table.size, code.search(known, x))
    state.finder.declare(count.position, 0, table.size)
    return count


def _searchsorted(state: State, a: Object, v: Object, side: str = "left") -> Object:
    return state.result(Numbers(_count_below(state, a, state.real(v), side), INT))


def _bisect(side: str, state: State, a: Object, x: Object) -> Object:
    value = state.real(x).reshape()
    count = _count_below(state, a, value, side)
    if side == "left" and state.bounds(value).may_be_nan:
        count = state.code.where(is_nan(value), 0.0, count)
    return state.result(Numbers(count, INT, True))


def _digitize(state: State, x: Object, bins: Object, right: Object = False) -> Object:
    required(state, bins, "a table of bins")
    return _searchsorted(state, bins, x, "left" if required(state, right, "a side") else "right")


def _interp(
    state: State, x: Object, xp: Object, fp: Object, left: Object = None, right: Object = None
) -> Object:
    code, at, points, values = state.code, state.real(x), state.real(xp), state.real(fp)
    known = np.asarray(required(state, xp, "a table of points"), float)
    if known.ndim != 1 or values.shape != known.shape:
        raise ValueError("its points and values must be vectors of one length")
    widths = np.diff(known, append=math.inf)
    if not (widths >= 0).all() or not np.isfinite(known).all():
        raise Refusal("interpolates between points that are not finite and ascending")
    if constant(state, fp) is not VARYING and not np.isfinite(constant(state, fp)).all():
        raise Refusal("interpolates between values that are not finite")
    following = values[np.minimum(np.arange(1, len(known) + 1), len(known) - 1)]
    slopes = ((following - values) / np.where(widths > 0, widths, math.inf)).named("slopes")
    held = code.clip(at, known[0], known[-1])
    cell = code.search(known[1:], held) if len(known) > 1 else code.real(np.zeros(at.shape))
    slope, start, value = (code.lookup(each, cell) for each in (slopes, points, values))
    result = slope * (held - start) + value
    if left is not None or widths[0] == 0:
        result = code.where(at < known[0], values[0] if left is None else state.real(left), result)
    if right is not None:
        result = code.where(at > known[-1], state.real(right), result)
    return floats(state, result)


def _polyval(state: State, p: Object, x: Object) -> Object:
    at = state.result(as_numpy(state, x))
    first, *others = iterate(state, state.array(p))
    total = _where(state, np.ones(state.load(at).value.shape, bool), first, at)
    total = state.result(state.load(total))
    for coefficient in others:
        total = binary(state, "add", binary(state, "multiply", total, at), coefficient)
    return total


def _heaviside(x: Value, at_zero: Value) -> Value:
    return x.builder.where(is_zero(x), at_zero, x.builder.apply("maximum", functions.sign(x), 0.0))


def _logaddexp(x: Value, y: Value) -> Value:
    gap = x.builder.where(applied("equal", x, y), 0.0, applied("absolute", x - y))
    return applied("maximum", x, y) + applied("log1p", applied("exp", -gap))


def _sinc(x: Value) -> Value:
    angle = math.pi * x.builder.where(is_zero(x), 1e-20, x)
    return applied("sin", angle) / angle


def _fmod(state: State, x: Object, y: Object, /) -> Object:
    if Type.FLOAT not in promoted(state.load(x).types, state.load(y).types):
        raise Refusal("calls np.fmod on integers")
    return _of_floats(functions.fmod, 2, state, x, y)


def _whole(name: str, state: State, x: Object, /) -> Object:
    if name == "trunc":
        return _of_own_type(functools.partial(truncated, state), state, x)
    return _of_own_type(functools.partial(applied, name), state, x)


_OF_ONE: dict[str, Callable[[Value], Value]] = {
    **functions.OF_ONE,
    "deg2rad": functions.OF_ONE["radians"],
    "rad2deg": functions.OF_ONE["degrees"],
    "rint": functools.partial(applied, "rint"),
    "signbit": functions.signbit,
    "logical_not": operator.invert,
    "sinc": _sinc,
}
_OF_TWO: dict[str, Callable[[Value, Value], Value]] = {
    "arctan2": functools.partial(applied, "arctan2"),
    "float_power": functools.partial(applied, "power"),
    "hypot": functions.hypot,
    "copysign": functions.copysign,
    "heaviside": _heaviside,
    "logaddexp": _logaddexp,
}

HANDLERS: dict[object, Callable[..., Object]] = {
    **{getattr(np, n): functools.partial(_of_floats, each, 1) for n, each in _OF_ONE.items()},
    **{getattr(np, n): functools.partial(_of_floats, each, 2) for n, each in _OF_TWO.items()},
    **{getattr(np, name): functools.partial(_binary, name) for name in BINARY},
    **{getattr(np, name): functools.partial(_unary, name) for name in UNARY},
    **{
        getattr(np, n): functools.partial(_extreme, n)
        for n in ("minimum", "maximum", "fmin", "fmax")
    },
    **{getattr(np, name): functools.partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    **{getattr(np, n): functools.partial(_logical, n) for n in ("logical_and", "logical_or")},
    np.logical_xor: functools.partial(_logical, "not_equal"),
    np.fix: functools.partial(_whole, "trunc"),
    np.sign: lambda state, x, /: _of_own_type(functions.sign, state, x),
    np.square: lambda state, x, /: _binary("power", state, x, 2),
    np.exp: _exp,
    np.fmod: _fmod,
    np.clip: _clip,
    np.where: _where,
    np.select: _select,
    np.round: _round,
    np.around: _round,
    np.isclose: _isclose,
    np.nan_to_num: _nan_to_num,
    np.searchsorted: _searchsorted,
    np.digitize: _digitize,
    np.interp: _interp,
    np.polyval: _polyval,
    bisect.bisect_left: functools.partial(_bisect, "left"),
    bisect.bisect_right: functools.partial(_bisect, "right"),
}
