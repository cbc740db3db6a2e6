"""The functions of `math`, and the builtins that work on single numbers."""

import functools
import math
import operator
from collections.abc import Callable

from simduct.program.builder import Value
from simduct.program.program import Kind
from simduct.program.translation.library import functions
from simduct.program.translation.library.arithmetic import (
    is_finite,
    is_nan,
    is_zero,
    power,
    signed,
    truncated,
)
from simduct.program.translation.library.constants import required
from simduct.program.translation.library.functions import applied
from simduct.program.translation.library.iteration import iterate
from simduct.program.translation.library.operators import binary, unary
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

_MOST_DIGITS = 11  # Ten to this power has 26 significant bits, as `_rounded` needs.

_LAST_EXP, _LAST_COSH = 709.782712893384, 710.4758600739439  # Greater arguments overflow.

# For each function, the conditions that all hold where it raises.
_OUTSIDE: dict[str, Callable[[Value], list[Value]]] = {
    "sqrt": lambda x: [x < 0],
    **dict.fromkeys(["log", "log2", "log10"], lambda x: [x <= 0]),
    "log1p": lambda x: [x <= -1],
    **dict.fromkeys(["arcsin", "arccos"], lambda x: [applied("absolute", x) > 1]),
    "arccosh": lambda x: [x < 1],
    "arctanh": lambda x: [applied("absolute", x) >= 1],
    **dict.fromkeys(["sin", "cos", "tan"], lambda x: [functions.is_infinite(x)]),
    # These test the argument, because a result in float32 overflows long before Python's does.
    **dict.fromkeys(["exp", "expm1"], lambda x: [x > _LAST_EXP, is_finite(x)]),
    **dict.fromkeys(
        ["sinh", "cosh"], lambda x: [applied("absolute", x) > _LAST_COSH, is_finite(x)]
    ),
    "exp2": lambda x: [x >= 1024, is_finite(x)],
}


def _scalar(state: State, thing: Object) -> Numbers:
    numbers = state.load(thing)
    if numbers.value.shape:
        raise Refusal("passes an array or a sequence where a single number is needed")
    return numbers


def _real(state: State, thing: Object) -> Value:
    return _scalar(state, thing).real


def _python(state: State, value: Value) -> Object:
    return state.result(Numbers(value, BOOL if value.kind is Kind.BOOLEAN else FLOAT, True))


def _of_one(name: str, state: State, thing: Object, /) -> Object:
    x = _real(state, thing)
    result = functions.OF_ONE[name](x)
    if name in _OUTSIDE:
        state.fail_if(*_OUTSIDE[name](x))
    return _python(state, result)


def _log(state: State, x: Object, base: Object = None, /) -> Object:
    natural = _of_one("log", state, x)
    return (
        natural if base is None else binary(state, "divide", natural, _of_one("log", state, base))
    )


def _whole(name: str, state: State, thing: Object, /) -> Object:
    """Return the `int` that "floor", "ceil", "rint" or "trunc" gives."""
    numbers = _scalar(state, thing)
    value = numbers.real
    if Type.FLOAT in numbers.types:
        state.fail_if(~is_finite(value))
        value = truncated(state, value) if name == "trunc" else applied(name, value)
    return state.result(Numbers(value, INT, True))


def _round(state: State, number: Object, ndigits: Object = None) -> Object:
    if ndigits is None:
        return _whole("rint", state, number)
    numbers = _scalar(state, number)
    digits = operator.index(required(state, ndigits, "a number of digits"))
    if not 0 <= digits <= _MOST_DIGITS:
        raise Refusal(f"rounds to {digits} digits, and only 0 to {_MOST_DIGITS} can be translated")
    code, x, scale = state.code, numbers.real, 10.0**digits
    rounded = applied("rint", x * scale)
    if digits and numbers.is_python is not False:
        rounded = code.where(numbers.is_python, _rounded(x, scale), rounded)
    return state.result(Numbers(rounded / scale, promoted(numbers.types, INT), numbers.is_python))


def _rounded(x: Value, scale: float) -> Value:
    """Round the exact product of `x` and `scale`, as Python does: 0.15 is below 3/20.

    Only a product that was rounded to a half is in doubt. Dekker's method finds its error.
    """
    code, product, spread = x.builder, x * scale, x * (2.0**27 + 1)
    upper = spread - (spread - x)
    error = (upper * scale - product) + (x - upper) * scale
    is_half = code.apply("equal", product - applied("floor", product), 0.5)
    return applied("rint", code.where(is_half, product + 0.5 * functions.sign(error), product))


def _remainder(function: Callable[..., Value], state: State, x: Object, y: Object, /) -> Object:
    dividend, divisor = _real(state, x), _real(state, y)
    state.fail_if(is_zero(divisor), ~is_nan(dividend))
    state.fail_if(functions.is_infinite(dividend), ~is_nan(divisor))
    return _python(state, function(dividend, divisor))


def _with_signs(function: Callable[..., Value], state: State, x: Object, y: Object, /) -> Object:
    return _python(state, function(*(signed(state, _scalar(state, each)) for each in (x, y))))


def _isclose(
    state: State, a: Object, b: Object, *, rel_tol: Object = 1e-9, abs_tol: Object = 0.0
) -> Object:
    x, y, relative, least = (_real(state, each) for each in (a, b, rel_tol, abs_tol))
    state.fail_if((relative < 0) | (least < 0))
    size = applied("maximum", applied("absolute", x), applied("absolute", y))
    return _python(state, functions.is_close(x, y, applied("maximum", relative * size, least)))


def _dist(state: State, p: Object, q: Object, /) -> Object:
    pairs = zip(iterate(state, p), iterate(state, q), strict=True)
    return _python(state, functions.hypot(*(_real(state, a) - _real(state, b) for a, b in pairs)))


def _modf(state: State, thing: Object, /) -> Object:
    x = _real(state, thing)
    whole = truncated(state, x)
    fraction = state.code.where(functions.is_infinite(x), 0.0, x - whole)
    return _python(state, fraction), _python(state, whole)


def _pow(state: State, x: Object, y: Object, /) -> Object:
    return _python(state, power(state, _real(state, x), _real(state, y), True))


HANDLERS: dict[object, Callable[..., Object]] = {
    **{
        getattr(math, name.replace("arc", "a")): functools.partial(_of_one, name)
        for name in functions.OF_ONE
    },
    **{getattr(math, n): functools.partial(_whole, n) for n in ("floor", "ceil", "trunc")},
    math.log: _log,
    math.pow: _pow,
    math.atan2: functools.partial(_with_signs, functools.partial(applied, "arctan2")),
    math.copysign: functools.partial(_with_signs, functions.copysign),
    math.fmod: functools.partial(_remainder, functions.fmod),
    math.remainder: functools.partial(_remainder, functions.nearest_remainder),
    math.hypot: lambda state, *xs: _python(state, functions.hypot(*(_real(state, x) for x in xs))),
    math.erf: lambda state, x: _python(state, functions.erf(_real(state, x))),
    math.erfc: lambda state, x: _python(state, functions.erfc(_real(state, x))),
    math.isclose: _isclose,
    math.dist: _dist,
    math.modf: _modf,
    int: functools.partial(_whole, "trunc"),
    float: lambda state, x: _python(state, _real(state, x)),
    round: _round,
    abs: lambda state, x: unary(state, "absolute", x),
    pow: lambda state, base, exp: binary(state, "power", base, exp),
    divmod: lambda state, *pair: tuple(
        binary(state, n, *pair) for n in ("floor_divide", "remainder")
    ),
}
