"""Complex numbers and arrays, as pairs of real ones."""

import cmath
from collections.abc import Callable

import numpy as np

from simduct.program.builder import Value
from simduct.program.translation.library.arithmetic import is_finite, is_zero
from simduct.program.translation.state.objects import (
    BOOL,
    FLOAT,
    Complex,
    Flag,
    LocalArray,
    Numbers,
    Object,
    both,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State


def is_complex(thing: Object) -> bool:
    if isinstance(thing, np.ndarray | np.generic):
        return thing.dtype.kind == "c"
    return isinstance(thing, Complex | complex)


def combine(state: State, name: str, left: Object, right: Object) -> Object:
    """Apply the operator that NumPy calls `name` to operands of which one is complex."""
    (a, b, left_is_python), (c, d, right_is_python) = _parts(state, left), _parts(state, right)
    code, is_python = state.code, both(left_is_python, right_is_python)
    if not is_complex(right) and not c.shape and state.load(right).types == FLOAT:
        is_python = left_is_python  # Python's complex takes NumPy's float for a float.
    if name in ("add", "subtract"):
        return _made(state, code.apply(name, a, c), code.apply(name, b, d), is_python)
    if name in ("equal", "not_equal"):
        are_equal = code.apply("equal", a, c) & code.apply("equal", b, d)
        return state.result(Numbers(are_equal if name == "equal" else ~are_equal, BOOL, is_python))
    if name == "multiply":
        real, imag = _times(a, c) - _times(b, d), _times(a, d) + _times(b, c)
        return _made(state, real, imag, is_python)
    if name == "divide":
        state.fail_if(is_python, is_zero(c), is_zero(d))
        if not is_complex(right):
            return _made(state, a / c, b / c, is_python)
        real, imag, scale = _times(a, c) + _times(b, d), _times(b, c) - _times(a, d), c * c + d * d
        return _made(state, real / scale, imag / scale, is_python)
    if name == "power" and type(right) is int and right == 2:
        return combine(state, "multiply", left, left)
    raise Refusal(f"applies {name} to a complex number")


def negative(state: State, number: Object) -> Object:
    real, imag, is_python = _parts(state, number)
    return _made(state, -real, -imag, is_python)


def conjugate(state: State, number: Object) -> Object:
    real, imag, is_python = _parts(state, number)
    return _made(state, real, -imag, is_python) if is_complex(number) else number


def absolute(state: State, number: Object) -> Object:
    real, imag, is_python = _parts(state, number)
    length = state.code.apply("sqrt", real * real + imag * imag)
    return state.result(Numbers(length, FLOAT, is_python))


def exp(state: State, number: Object, *, is_python: bool = False) -> Object:
    real, imag, _ = _parts(state, number)
    length = state.code.apply("exp", real)
    state.fail_if(is_python, ~is_finite(length), is_finite(real))
    return _polar(state, length, imag, is_python)


def _polar(state: State, length: Value, angle: Value, is_python: bool) -> Object:
    code = state.code
    state.fail_if(is_python, ~is_finite(angle), code.apply("equal", angle, angle))
    real, imag = (length * code.apply(name, angle) for name in ("cos", "sin"))
    return _made(state, real, imag, is_python)


def _phase(state: State, number: Object, is_python: bool) -> Object:
    real, imag, _ = _parts(state, number)
    return state.result(Numbers(state.code.apply("arctan2", imag, real), FLOAT, is_python))


def _complex(state: State, real: Object = 0.0, imag: Object = 0.0) -> Object:
    (a, b, _), (c, d, _) = _parts(state, real), _parts(state, imag)
    if a.shape or c.shape:
        raise Refusal("passes an array to complex")
    return _made(state, a - d, b + c, True)


def _parts(state: State, number: Object) -> tuple[Value, Value, Flag]:
    real, imag = (number.real, number.imag) if is_complex(number) else (number, 0.0)
    loaded = state.load(real)
    return loaded.real, state.real(imag), loaded.is_python


def _times(first: Value, second: Value) -> Value:
    """Multiply two parts. A real number's imaginary part, which is 0, needs no operation."""
    for each in (first, second):
        if not each.shape and each.constant == 0:
            return each
    return first * second


def _made(state: State, real: Value, imag: Value, is_python: Flag) -> Complex:
    shape = np.broadcast_shapes(real.shape, imag.shape)
    values = (state.code.broadcast(each, shape) for each in (real, imag))
    parts = [state.result(Numbers(each, FLOAT, is_python)) for each in values]
    for part in parts:
        if isinstance(part, LocalArray):
            part.store.owner = "a complex array"
    return Complex(*parts)


def _as_numpy(state: State, number: Object) -> Complex:
    return _made(state, *_parts(state, number)[:2], False)


def _conjugate_in_numpy(state: State, number: Object) -> Object:
    """Return `np.conjugate`, which copies a real array, whereas the method does not."""
    if is_complex(number):
        return conjugate(state, _as_numpy(state, number))
    loaded = state.load(number)
    return state.result(Numbers(loaded.value, loaded.types))


HANDLERS: dict[object, Callable[..., Object]] = {
    complex: _complex,
    cmath.exp: lambda state, z: exp(state, z, is_python=True),
    cmath.rect: lambda state, r, phi: _polar(state, state.real(r), state.real(phi), True),
    cmath.phase: lambda state, z: _phase(state, z, True),
    np.angle: lambda state, z: _phase(state, z, False),
    np.conjugate: _conjugate_in_numpy,
    np.real: lambda state, z: z.real if is_complex(z) else z,
    np.imag: lambda state, z: (z if is_complex(z) else _as_numpy(state, z)).imag,
}
