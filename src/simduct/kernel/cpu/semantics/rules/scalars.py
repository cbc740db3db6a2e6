"""Python's arithmetic on single numbers, written for Numba to compile.

Each implementation takes the stop code of its line first (see `kernel.stops`), and stops where
Python would raise.
"""

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from simduct.kernel.cpu.intermediate import inlined
from simduct.kernel.cpu.intrinsics import shifted_sine
from simduct.kernel.cpu.trigonometry import LARGEST_ANGLE
from simduct.kernel.stops import Reason

Implementation: TypeAlias = Any
"""A function that Numba compiles for whichever types it is called with."""

_TWO_TO_63 = 2.0**63
_EXACT_POWERS_OF_TEN = tuple(10.0**n for n in range(23))


def implementation(*particulars: object) -> Callable[[Callable[..., Any]], Implementation]:
    """Return a decorator that has Numba compile a function when it is first needed.

    A closure names its `particulars`, so that its symbol in machine code is its own.
    """

    def decorate(function: Callable[..., Any]) -> Implementation:
        words = (str(getattr(each, "__name__", each)) for each in particulars)
        function.__qualname__ = "_".join([function.__name__, *words]).replace(".", "_")
        return inlined(function)

    return decorate


@intrinsic
def stop_if(_: Any, condition: Any, line: Any, reason: Any) -> Any:
    """Raise if `condition` holds, with the stop's code as the status that callers pass up."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with cgutils.if_unlikely(builder, arguments[0]):
            context.call_conv.set_static_user_exc(builder, ArithmeticError)
            builder.ret(builder.trunc(builder.add(*arguments[1:]), cgutils.int32_t))
        return context.get_dummy_value()

    return types.none(types.boolean, types.int64, reason), generate


@intrinsic
def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` with one rounding, on any processor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


def _overflowing(name: str) -> Any:
    """Return an intrinsic that gives an integer operation's result, and whether it overflowed."""

    @intrinsic
    def overflowing(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pair = getattr(builder, f"{name}_with_overflow")(*arguments)
            parts = [builder.extract_value(pair, index) for index in range(2)]
            return context.make_tuple(builder, signature.return_type, parts)

        return types.Tuple((types.int64, types.boolean))(types.int64, types.int64), generate

    return overflowing


@implementation()
def require_bound(line: int, bound: bool) -> None:
    stop_if(not bound, line, Reason.UNBOUND)


def _exact(name: str) -> Implementation:
    overflowing = _overflowing(name)

    @implementation(name)
    def exact(line: int, a: int, b: int) -> Any:
        result, overflowed = overflowing(a, b)
        stop_if(overflowed, line, Reason.INTEGER_RANGE)
        return result

    return exact


add, subtract, multiply = _exact("sadd"), _exact("ssub"), _exact("smul")


@implementation()
def negate(line: int, a: int) -> Any:
    return subtract(line, 0, a)


@implementation()
def absolute(line: int, a: int) -> Any:
    return negate(line, a) if a < 0 else np.int64(a)


@implementation()
def floor_divide(line: int, a: int, b: int) -> Any:
    stop_if(b == 0, line, Reason.ZERO_DIVISION)
    return negate(line, a) if b == -1 else np.int64(a) // np.int64(b)


@implementation()
def shift_left(line: int, a: int, b: int) -> Any:
    stop_if(b < 0, line, Reason.SHIFT)
    count = np.int64(min(b, 63))
    result = np.int64(a) << count
    stop_if((result >> count != a) | ((b > 63) & (a != 0)), line, Reason.INTEGER_RANGE)
    return result


@implementation()
def shift_right(line: int, a: int, b: int) -> Any:
    stop_if(b < 0, line, Reason.SHIFT)
    return np.int64(a) >> np.int64(min(b, 63))


@implementation()
def integer_power(line: int, base: int, exponent: int) -> Any:
    stop_if(exponent < 0, line, Reason.NEGATIVE_EXPONENT)
    result, factor, left = np.int64(1), np.int64(base), np.int64(exponent)
    while left:
        if left & 1:
            result = multiply(line, result, factor)
        left >>= 1
        if left:
            factor = multiply(line, factor, factor)
    return result


@implementation()
def integer_sum(line: int, items: Any, start: int = 0) -> Any:
    total = np.int64(start)
    for item in items:
        total = add(line, total, item)
    return total


@implementation()
def product_as_float(line: int, a: float, b: float) -> Any:
    """Multiply integers whose product is only ever used as a float. An integer has no -0."""
    result = np.float64(a) * np.float64(b) + 0.0
    stop_if(math.isinf(result), line, Reason.INTEGER_RANGE)
    return result


@implementation()
def negation_as_float(line: int, a: float) -> Any:
    return 0.0 - np.float64(a)


@functools.cache
def division(operation: Callable[[Any, Any], Any]) -> Implementation:
    """Return `/`, `//`, `%` or `divmod`, stopping at a divisor of zero."""

    @implementation(operation)
    def divide(line: int, a: Any, b: Any) -> Any:
        stop_if(b == 0, line, Reason.ZERO_DIVISION)
        return operation(a, b)

    return divide


@implementation()
def power(line: int, base: Any, exponent: Any) -> Any:
    result = (base * 1.0) ** (exponent * 1.0)
    finite = (abs(base) < math.inf) & (abs(exponent) < math.inf)
    stop_if(finite & (not abs(result) < math.inf), line, Reason.POWER)
    return result


@functools.cache
def fixed_power(count: int) -> Implementation:
    """Return a float's power with a constant whole exponent, which becomes multiplications."""

    @implementation(count)
    def fixed(line: int, base: float, exponent: int) -> Any:
        result = base**count
        # This difference is infinite only if the result is and the base is not.
        stop_if(abs(result) - abs(base) == math.inf, line, Reason.POWER)
        return result

    return fixed


@functools.cache
def real_function(function: Callable[..., float], arguments: int) -> Implementation:
    """Return a function of `math`. Like CPython, it stops if it makes a NaN or an infinity."""

    @implementation(function)
    def of_one(line: int, x: float) -> Any:
        result = function(np.float64(x))
        made_infinity = math.isinf(result) & math.isfinite(x)
        stop_if(made_infinity | (math.isnan(result) & (x == x)), line, Reason.DOMAIN)
        return result

    @implementation(function)
    def of_two(line: int, x: float, y: float) -> Any:
        result = function(np.float64(x), y)
        made_infinity = math.isinf(result) & math.isfinite(x) & math.isfinite(y)
        stop_if(made_infinity | (math.isnan(result) & (x == x) & (y == y)), line, Reason.DOMAIN)
        return result

    return of_one if arguments == 1 else of_two


@functools.cache
def complex_function(function: Callable[[complex], complex]) -> Implementation:
    @implementation(function)
    def of_complex(line: int, z: complex) -> Any:
        result = function(complex(z))
        stop_if(cmath.isfinite(complex(z)) & (not cmath.isfinite(result)), line, Reason.DOMAIN)
        return result

    return of_complex


@functools.cache
def sinusoid(quarters: int, *, numpy: bool) -> Implementation:
    """Return the sine, shifted by some quarter turns. NumPy's gives NaN for an infinite angle."""

    @implementation(quarters, numpy)
    def sine(line: int, angle: float) -> Any:
        size = abs(np.float64(angle))
        stop_if((size > LARGEST_ANGLE) & (size < math.inf or not numpy), line, Reason.ANGLE)
        return shifted_sine(np.float64(angle), quarters)

    return sine


@implementation()
def to_integer(line: int, x: float) -> Any:
    stop_if(not math.isfinite(x), line, Reason.NOT_FINITE)
    stop_if((x >= _TWO_TO_63) | (x < -_TWO_TO_63), line, Reason.INTEGER_RANGE)
    return np.int64(x)


@implementation()
def widen_integer(line: int, n: int) -> Any:
    """Return `int(n)` in 64 bits. Numba's `int` keeps the type, and with it its narrow range."""
    stop_if((n > 0) & (np.int64(n) < 0), line, Reason.INTEGER_RANGE)
    return np.int64(n)


@implementation()
def to_float(line: int, x: float) -> Any:
    return np.float64(x)


@functools.cache
def rounding(to_whole: np.ufunc) -> Implementation:
    """Return one of `ROUNDINGS`, which give integers."""

    @implementation(to_whole)
    def rounded(line: int, x: float) -> Any:
        return to_integer(line, to_whole(np.float64(x)))

    return rounded


def _rounding_as_float(to_whole: np.ufunc) -> Implementation:
    @implementation(to_whole)
    def rounded_as_float(line: int, x: float) -> Any:
        stop_if(not math.isfinite(x), line, Reason.NOT_FINITE)
        return to_whole(x) + 0.0

    return rounded_as_float


@implementation()
def round_to_digits(line: int, x: float, digits: int) -> Any:
    """Round the exact value, as Python does: 0.15 is a little less than that, and becomes 0.1."""
    stop_if(abs(digits) >= len(_EXACT_POWERS_OF_TEN), line, Reason.ROUNDING)
    scale = _EXACT_POWERS_OF_TEN[abs(digits)]
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < 2.0**52:
        return np.float64(x)
    lost = _fma(x, scale, -scaled) if digits >= 0 else _fma(-scaled, scale, x)
    whole = np.rint(scaled)
    if abs(scaled - whole) == 0.5 and lost != 0:
        whole = np.copysign(scaled + np.copysign(0.5, lost), x)
    return whole / scale if digits >= 0 else whole * scale


@implementation()
def round_either(line: int, x: float, digits: int) -> Any:
    """Round a float that may be Python's or NumPy's, provided that both would agree."""
    result = round_to_digits(line, x, digits)
    stop_if(abs(result - np.round(x, digits)) > 0.5 * 10.0**-digits, line, Reason.ROUNDING)
    return result


@implementation()
def round_integer(line: int, n: int, digits: int) -> Any:
    if digits >= 0:
        return np.int64(n)
    scale = integer_power(line, 10, -digits)
    whole, rest = divmod(np.int64(n), scale)
    upward = rest > scale - rest or (rest == scale - rest and whole & 1 == 1)
    return multiply(line, whole + upward, scale)


@implementation()
def contains(line: int, items: Any, value: float) -> bool:
    """Return `value in items`. Numba would first truncate a float to a set's integer type."""
    for item in items:  # noqa: SIM110
        if item == value:
            return True
    return False


INTEGER_OPERATIONS: dict[object, Implementation] = {
    operator.add: add,
    operator.sub: subtract,
    operator.mul: multiply,
    operator.floordiv: floor_divide,
    operator.lshift: shift_left,
    operator.rshift: shift_right,
    operator.pow: integer_power,
    operator.neg: negate,
    operator.pos: widen_integer,
    operator.abs: absolute,
}
ROUNDINGS: dict[object, np.ufunc] = {
    int: np.trunc,
    round: np.rint,
    math.ceil: np.ceil,
    math.floor: np.floor,
    math.trunc: np.trunc,
}
AS_FLOATS: dict[object, Implementation] = {
    **{function: _rounding_as_float(to_whole) for function, to_whole in ROUNDINGS.items()},
    operator.mul: product_as_float,
    operator.pow: power,
    operator.neg: negation_as_float,
}
