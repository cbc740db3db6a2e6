"""Mathematical functions of reals, which `math` and NumPy share, composed of a program's operators.

Each takes values and returns one. None fails, because only `math` does.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from simduct.core.values import Array
from simduct.program.builder import Value
from simduct.program.translation.library.arithmetic import is_finite, is_nan

_LAST_ERFC = 26.0  # Its value there is below 1e-295.
_ERFC_DEGREE = 22


def applied(name: str, *operands: Value) -> Value:
    return operands[0].builder.apply(name, *operands)


def is_infinite(x: Value) -> Value:
    return x.builder.apply("equal", applied("absolute", x), math.inf)


def signbit(x: Value) -> Value:
    return (x < 0) | (1.0 / x < 0)  # The second test finds -0.0.


def copysign(x: Value, y: Value) -> Value:
    size = applied("absolute", x)
    return x.builder.where(signbit(y), -size, size)


def sign(x: Value) -> Value:
    return x.builder.where(x > 0, 1.0, x.builder.where(x < 0, -1.0, x))


def hypot(*sides: Value) -> Value:
    return applied("sqrt", functools.reduce(Value.__add__, (each * each for each in sides)))


def fmod(x: Value, y: Value) -> Value:
    return _odd(x, applied("remainder", applied("absolute", x), applied("absolute", y)))


def nearest_remainder(x: Value, y: Value) -> Value:
    """Return `math.remainder`. Reducing by twice the divisor first keeps it exact."""
    size = applied("absolute", y)
    rest = applied("remainder", applied("absolute", x), 2.0 * size)
    past = rest - size
    beyond = x.builder.where(past >= 0.5 * size, past - size, past)
    return _odd(x, x.builder.where(rest > 0.5 * size, beyond, rest))


def is_close(x: Value, y: Value, tolerance: Value) -> Value:
    is_near = (applied("absolute", x - y) <= tolerance) & is_finite(x) & is_finite(y)
    return is_near | applied("equal", x, y)


def _odd(x: Value, of_magnitude: Value) -> Value:
    return x.builder.where(x < 0, -of_magnitude, of_magnitude)


def _logarithm(base: float, x: Value) -> Value:
    """Return a logarithm that is whole at the base's powers, because its floor is often taken."""
    code, result = x.builder, applied("log", x) / math.log(base)
    whole = applied("rint", result)
    is_power = applied("absolute", code.apply("power", base, whole) - x) < 3e-16 * x
    return code.where(is_power, whole, result)


def _cosh(x: Value) -> Value:
    root = applied("exp", 0.5 * x)  # `exp(x)` would overflow before the result does.
    inverse = 1.0 / root
    return 0.5 * root * root + 0.5 * inverse * inverse


def _arcsinh(x: Value) -> Value:
    size = applied("absolute", x)
    return _odd(x, applied("log1p", size + size * (size / (1.0 + applied("sqrt", 1.0 + x * x)))))


def _arccosh(x: Value) -> Value:
    return applied("log1p", x - 1.0 + applied("sqrt", x - 1.0) * applied("sqrt", x + 1.0))


def _erfc_of_magnitude(x: Value) -> Value:
    """Return `erfc(|x|)` as `t * exp(p(t) - x * x)`, where `t = 2 / (2 + |x|)`."""
    coefficients, (offset, scale) = _erfc_series()
    t = 2.0 / (2.0 + x.builder.apply("minimum", applied("absolute", x), _LAST_ERFC))
    along, series = offset + scale * t, x.builder.real(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        series = series * along + coefficient
    return t * applied("exp", series - x * x)


@functools.cache
def _erfc_series() -> tuple[Array, tuple[float, float]]:
    def exponent(t: Array) -> Array:
        return np.array([math.log(math.erfc(z) * (2 + z) / 2) + z * z for z in 2 / t - 2])

    fit = np.polynomial.Chebyshev.interpolate(exponent, _ERFC_DEGREE, [2 / (2 + _LAST_ERFC), 1])
    return np.polynomial.chebyshev.cheb2poly(fit.coef), fit.mapparms()


def erf(x: Value) -> Value:
    near_zero = x * (1.0 - x * x / 3.0) * (2 / math.sqrt(math.pi))
    return x.builder.where(x * x < 1e-7, near_zero, _odd(x, 1.0 - _erfc_of_magnitude(x)))


def erfc(x: Value) -> Value:
    tail = _erfc_of_magnitude(x)
    return x.builder.where(x < 0, 2.0 - tail, tail)


_OPERATORS = "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "tan"

OF_ONE: dict[str, Callable[[Value], Value]] = {
    **{n: functools.partial(applied, n) for n in (*_OPERATORS, "arcsin", "arccos", "arctan")},
    "fabs": functools.partial(applied, "absolute"),
    "log2": functools.partial(_logarithm, 2.0),
    "log10": functools.partial(_logarithm, 10.0),
    "exp2": lambda x: x.builder.apply("power", 2.0, x),
    "cbrt": lambda x: _odd(x, x.builder.apply("power", applied("absolute", x), 1 / 3)),
    "cosh": _cosh,
    "sinh": lambda x: applied("tanh", x) * _cosh(x),
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda x: 0.5 * (applied("log1p", x) - applied("log1p", -x)),
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "isfinite": is_finite,
    "isnan": is_nan,
    "isinf": is_infinite,
}
"""The functions of one number, by their names in NumPy."""
