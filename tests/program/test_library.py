"""Each builtin and each function of `math` and NumPy, against the function itself."""

import bisect
import cmath
import functools
import itertools
import operator

import numpy as np
import pytest
from translated import assert_function_agrees, can_fail, of_expression, program_of

import simduct as sd

NAMES = {
    **{module.__name__: module for module in (bisect, cmath, functools, itertools, operator)},
    "sd": sd,
    "POINTS": [-2.0, 0.0, 0.5, 0.5, 2.0],
    "LEVELS": np.array([3.0, -1.0, 0.0, 2.0, 7.0]),
    "GRID": np.arange(24.0).reshape(2, 3, 4),
    "GAINS": {0: 1.5, 2: -3.0, "slow": 0.1, "fast": 9.0},
    "CURVE": np.poly1d([1.0, -2.0, 0.5]),
}
OF_ONE = "sqrt exp expm1 exp2 log log1p log2 log10 sin cos tan tanh sinh cosh cbrt fabs".split()  # noqa: SIM905
OF_ONE += ["radians", "degrees", "isfinite", "isnan", "isinf", "floor", "ceil", "trunc"]
INVERSES = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
SCALAR = [
    *(f"math.{name}(x)" for name in [*OF_ONE, *(f"a{n}" for n in INVERSES), "erf", "erfc", "modf"]),
    *(f"np.{name}(x)" for name in [*OF_ONE, *(f"arc{n}" for n in INVERSES), "sign", "sinc"]),
    *(f"math.{name}(x, y)" for name in ("atan2", "copysign", "fmod", "remainder", "pow", "log")),
    *(f"x {sign} y" for sign in ("/", "//", "%", "**")),
    *(f"np.float64(x) {sign} y" for sign in ("/", "//", "%", "**")),
    *(f"x ** {n}" for n in (0, 1, 2, 3, 4, 5, -1, -2, 0.5, 1.5)),
    *("int(x)", "round(x)", "round(x, 1)", "round(x, 2)", "np.round(x, 1)", "divmod(x, y)"),
    *("max(x, y)", "min(x, 1)", "math.hypot(x, y, 1)", "math.isclose(x, y)", "bool(x)"),
]
EXTREMES = [0.0, -0.0, 1.0, -1.0, 0.15, 0.25, 2.675, -2.5, 1e-5, 1e3, 709.7, 710.0, -711.0, 1e12]

OTHERS = """
(x > 0) + (y > 0); (a[0] > 0) + (a[1] > 0); (a > 0) * (b > 0); ~(x > 0); ~(a > 0); -(x > 0)
(a > 0) ^ (b > 0); int(x) & 5; int(x) | 6; int(x) ^ 3; int(x) >> 1; 1 << int(x); int(x) ** int(y)
x and y; x or y; not x; -1 < x <= y < 3; x in (1, 2, y); x not in [0.5]; x is None; x == "text"
1 / max(a[0], 0.0); 1 / min(0.0, a[0]); 1 / [a[0], x][int(y) % 2]; 1 / a[0].item(); x / a[0]
math.atan2(int(x), -1); a.astype(int) // b.astype(int); a.astype(int) % 2; a.astype(np.float32)
sum(a); sum(v * v for v in a if v > 0); sum([x, y], 2); math.prod(a); math.fsum(a); len(m)
min(a); max(a, key=abs); max(range(3), key=lambda k: a[k]); max(v for v in a if v < 1)
min((v for v in a if v > 1), default=9); any(1 / v > 0 for v in (x, y)); all(a > 0); pow(x, 2)
sorted(a); sorted([x, y, 1], key=abs, reverse=True); list(reversed(a)); list(map(abs, a))
[k * v for k, v in enumerate(a, 1)]; [u * v for u, v in zip(a, b)]; [*a, x]; [x] * 2 + [y]
[u * v for u in a for v in (1, 2) if v > 1]; {k: k * x for k in range(3)}[2]; [1, 2, 3].index(x)
functools.reduce(operator.add, a); functools.partial(max, 1)(x); (z := x + 1) * z
[v - u for u, v in itertools.pairwise(a)]; [u * v for u, v in itertools.product(a, b)]
GAINS[x]; GAINS.get(x, 7); GAINS["fast" if x > 0 else "slow"]; sum(GAINS.values()) * x
(math.sin if x > 0 else math.cos)(y); isinstance(x, float) + isinstance(a, np.ndarray)
POINTS[int(x * 2)]; LEVELS[int(x * 2)]; a[int(x)]; m[int(x)]; m[:, int(x)]; m[int(x), int(y)]
GRID[1, int(x), 1:3]; GRID[..., int(x)]; GRID[None, :, int(x)]; LEVELS[a.astype(int)]
GRID[:, a.astype(int), [0, 1, 2]]; GRID[a.astype(int) % 2, :, b.astype(int)]; (x, y)[x > 0]
[(1, 2), (3, x)][int(y)]; [a, b][int(x)]; a[::-1]; a[[2, 0]]; m[LEVELS[:2] > 0]; a[:, None] * b
m @ a; a @ b; m.T @ m; GRID[..., :3] @ a; np.dot(m, a); a.dot(b); np.dot(x, a); np.outer(a, b)
np.vdot(m, m); np.cross(a, b); np.cross(m, a); np.trace(m); np.linalg.norm(a); np.linalg.norm(m)
np.linalg.norm(m, axis=1); np.linalg.norm(a, 1); np.linalg.norm(a, np.inf); math.dist(a, b)
np.linalg.det(np.outer(a, b) + np.eye(3)); np.linalg.inv(m.T @ m + np.eye(3))
np.linalg.solve(np.diag(a), b); np.linalg.solve(np.eye(3) * 2, a)
m.sum(); m.sum(0); m.mean(axis=1); np.min(m, axis=-1, keepdims=True); m.max((0, 1)); np.ptp(a)
m.argmax(); m.argmin(axis=1); (m > 0).any(axis=0); np.all(m); (m > 0).sum(); (m > 0).max()
m.prod(1); m.std(); np.var(m, 1, ddof=1); np.median(a); np.median(m); np.sort(m); np.sort(m, 0)
np.average(a, weights=b); np.average(m, 1, b); np.count_nonzero(a); m.cumsum(); np.cumsum(m, 0)
np.cumprod(a); np.diff(a); np.diff(m, axis=0); np.diff(a, 2); np.diff(a > 0); np.allclose(a, b)
np.convolve(a, [1, 2]); np.convolve(a, LEVELS, "same"); np.convolve(m.ravel(), b[:2], "same")
np.convolve(LEVELS, a, "valid"); np.sort(np.sqrt(a)); np.median(np.sqrt(a)); np.sqrt(a).max()
np.clip(a, -1, b); a.clip(0); a.clip(max=1); np.where(a > 0, a, x); np.where(x, 1, 2); np.abs(a)
np.select([a > 1, a > 0], [b, 2], -1); np.maximum(a, b); np.fmin(np.sqrt(a), b); np.square(a)
np.hypot(a, b); np.arctan2(a, b); np.copysign(a, b); np.fmod(a, b); np.mod(a, 2); np.power(a, b)
np.heaviside(a, 0.5); np.logaddexp(a, b); np.deg2rad(a); np.rad2deg(a); np.rint(a); np.fix(a)
np.logical_and(a, b > 0); np.logical_xor(a, b); np.logical_not(a); np.isclose(a, b); np.signbit(a)
np.nan_to_num(a / b, posinf=9); np.round(a * 100, -1); np.polyval([1, x, 3], a); CURVE(x)
np.interp(x, POINTS, LEVELS); np.interp(a, [0, 1, 2], b, -5, 5); np.interp(x, [1, 1, 2], [4, 5, 6])
np.searchsorted(POINTS, a); np.searchsorted(POINTS, np.sqrt(a), "right"); np.digitize(a, POINTS)
np.searchsorted(np.sort(a), b); bisect.bisect(POINTS, x); bisect.bisect_left(POINTS, x)
np.array([[x, 1], [y > 0, a[0]]]); np.array([x, y], int); np.asarray(a); np.full(2, x); m.tolist()
np.zeros_like(a) + x; np.ones_like(m, bool); np.full_like(a, x); np.linspace(x, y, 4); np.diag(a)
np.concatenate([a, [x], b[:0]]); np.stack([a, b], axis=1); np.vstack([m, a]); np.hstack([x, a])
np.column_stack([a, b > 0]); np.append(a[1:], x); np.insert(a, 1, x); np.delete(a, 1); np.triu(m)
np.roll(m, 1, axis=1); np.tile(a, 2); np.repeat(a, 2); np.flip(m); m.reshape(3, 2); m.T.flatten()
np.split(m, 3, axis=1); np.take(a, int(x)); m.take([0, 2], axis=1); sum(m.flat); m.shape[1] * x
np.atleast_1d(x); np.size(m) + np.ndim(x) + a.size; sd.tolerance(x, -1, 1, margin=y)
abs(complex(x, y) ** 2 - 1j); (complex(x, 1) / complex(y, x)).imag; (cmath.exp(1j * x) * y).real
cmath.phase(cmath.rect(y + 5, x)); (a * np.exp(-1j * b)).conj().imag; np.angle(1 + 1j * a)
"""


@pytest.mark.parametrize("text", SCALAR)
def test_functions_of_numbers_compute_and_raise_as_in_python(text):
    x, y = np.array(list(itertools.product(EXTREMES, EXTREMES if "y" in text else [0]))).T
    assert_function_agrees(of_expression(text), {"x": x, "y": y})


@pytest.mark.parametrize("line", OTHERS.strip().splitlines())
def test_builtins_and_numpy(line):
    for text in line.split("; "):
        try:
            assert_function_agrees(of_expression(text, **NAMES))
        except Exception as error:
            raise AssertionError(text) from error


@pytest.mark.parametrize(
    "text",
    ["math.sin(z)", "math.sqrt(z)", "math.exp(z)", "int(z)", "z ** 0.5", "z ** 2", "max(z, 1)",
     "max(1, z)", "min(z, x)", "math.fmod(z, 2)", "1 if z > 0 else 2", "math.log(z)", "1 / z"],
)  # fmt: skip
def test_nan_and_infinity_that_arise_inside(text):
    assert_function_agrees(of_expression(f"(lambda z: {text})(float(np.log(x) * y))"))


def test_a_logarithm_is_whole_at_the_powers_of_its_base():
    powers = [float(f"1e{n}") for n in range(-12, 13)] + [2.0**n for n in range(-30, 31)]
    text = "math.floor(math.log10(x)), math.floor(math.log2(x))"
    assert_function_agrees(of_expression(f"({text})"), {"x": powers})


@pytest.mark.parametrize(
    "text",
    [
        "x / 2 + x**2 + math.sin(x * y) + math.atan2(x, y) + int(x) + a[0] / a[1]",
        "math.sqrt(x * x + y**2) + math.sqrt(a @ a) + math.sqrt(abs(x)) + math.sqrt(max(0, x))",
        "x / (1 + y * y) + x / max(abs(y), 1e-9) + math.log(1 + math.exp(-abs(x)))",
        "(x / y if y else 0) + (x / y if abs(y) > 0.1 else 0) + (math.log(2 * x) if x > 0 else 0)",
        "math.acos(min(max(x, -1), 1)) + math.asin(np.clip(x, -1, 1)) + abs(x) ** 1.5",
        "a[int(x) % 3] + a[min(max(int(x), 0), 2)] + a[b.argmax()] + a[np.digitize(x, [0, 1])]",
        "sd.tolerance(x, -1, 1, margin=2) + (a[int(x)] if 0 <= x < 3 else 0)",
    ],
)
def test_a_check_that_cannot_fail_is_left_out(text):
    assert not can_fail(assert_function_agrees(of_expression(text, **NAMES)))


@pytest.mark.parametrize(
    ("text", "operators"),
    [
        ("x - y", ["subtract"]),
        ("x**2", ["multiply"]),
        ("min(max(x, -1), 1)", ["maximum", "minimum"]),
        ("1.0 if x > 0 and y > 0 else x", ["greater", "greater", "logical_and", "where"]),
        ("sum([x, y]) * math.cos(0)", ["add"]),
        ("x / y", ["equal", "divide", "logical_not"]),
    ],
)
def test_a_program_has_no_needless_operation(text, operators):
    found = [each.operator for each in program_of(of_expression(text)).operations]
    assert [each for each in found if each not in ("input", "constant")] == operators
