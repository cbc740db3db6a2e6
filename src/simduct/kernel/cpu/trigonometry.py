"""A sine without branches or calls, so that a loop that uses it can be vectorised."""

import math

import numpy as np

# pi/2 in three parts. The first two have 33 bits, so their products with a count of quarter
# turns are exact for angles up to about a million radians (Cody and Waite's reduction).
_HEAD = float.fromhex("0x1.921fb544p+0")
_BODY = float.fromhex("0x1.0b4611a6p-34")
_TAIL = float.fromhex("0x1.3198a2e037073p-69")
LARGEST_ANGLE = 1e15  # Floats this large are an eighth of a radian apart: no phase is left.

# Adding this rounds a float to a whole number, and leaves that number in its lowest bits.
_ROUNDER = 1.5 * 2.0**52

# Chebyshev fits in r^2 on [-pi/4, pi/4], good to 2e-17, of (sin(r) - r) / r^3 and of
# (cos(r) - 1 + r^2 / 2) / r^4.
_S0, _S1, _S2 = -0.16666666666666666, 0.008333333333330946, -0.0001984126983675497
_S3, _S4, _S5 = 2.755731610068303e-06, -2.5051131455427943e-08, 1.5918101230273893e-10
_C0, _C1, _C2 = 0.041666666666666664, -0.0013888888888887395, 2.4801587298763433e-05
_C3, _C4, _C5 = -2.7557317270560326e-07, 2.0876146024689743e-09, -1.1382614868556182e-11


def fma(a: float, b: float, c: float) -> float:
    """Return `a * b + c`. Compiled, it is rounded once, if the processor has that instruction."""
    return a * b + c


def shifted_sine(angle: float, quarters: int) -> float:
    """Return the sine of `angle`, up to `LARGEST_ANGLE`, plus some quarter turns."""
    rounded = fma(angle, 2 / math.pi, _ROUNDER)
    turns = rounded - _ROUNDER
    r = fma(turns, -_TAIL, fma(turns, -_BODY, fma(turns, -_HEAD, angle)))
    r2 = r * r
    r4 = r2 * r2
    odd = fma(r4, fma(r4, fma(r2, _S5, _S4), fma(r2, _S3, _S2)), fma(r2, _S1, _S0))
    even = fma(r4, fma(r4, fma(r2, _C5, _C4), fma(r2, _C3, _C2)), fma(r2, _C1, _C0))
    sine, cosine = fma(r * r2, odd, r), fma(r4, even, fma(r2, -0.5, 1.0))
    quadrant = np.float64(rounded).view(np.int64) + quarters
    value = np.float64(cosine if quadrant & 1 else sine).view(np.int64)
    return float(np.int64(value ^ (quadrant >> 1 << 63)).view(np.float64))
