"""Converts between a signal's physical values and the scaled values of a policy.

`Signal.scaling` defines the constants, and this module the formulas. The `write_` functions print
them through an `Arithmetic`, so the compiled loop and an exported graph do the same operations.
"""

from typing import Protocol, TypeAlias

from simduct.core.signal import Signal
from simduct.core.values import Floats

Pair: TypeAlias = tuple[Floats, Floats]
"""A scaling's middle and half-width, or a range's low and high ends, for each element."""


class Arithmetic(Protocol):
    """A writer of code, whose values are text: an expression or the name of a graph's node."""

    def affine(self, value: str, factor: Floats | float, offset: Floats | float, /) -> str:
        """Return `value * factor + offset`."""

    def clip(self, value: str, low: str | Floats, high: str | Floats, /) -> str:
        """Return `value` held between two limits, each a constant or another value."""


def to_physical(scaled: Floats, middle: Floats | float, half: Floats | float) -> Floats:
    return middle + half * scaled


def to_scaled(physical: Floats, middle: Floats | float, half: Floats | float) -> Floats:
    return (physical - middle) / half


def slew_per_step(signal: Signal, period: float) -> Floats:
    """Return how far each element of an action with a slew limit may move in one period."""
    return signal.flat("slew") * period


def write_observation(code: Arithmetic, value: str, scaling: Pair | None, ends: Pair | None) -> str:
    """Write `to_scaled`, with a multiplication for its slower division, and clip to `ends`."""
    if scaling:
        middle, half = scaling
        value = code.affine(code.affine(value, 1.0, -middle), 1 / half, 0.0)
    return code.clip(value, *ends) if ends else value


def write_command(code: Arithmetic, action: str, scaling: Pair, ends: Pair) -> str:
    """Write `to_physical`, and clip to `ends`."""
    middle, half = scaling
    return code.clip(code.affine(action, half, middle), *ends)


def write_slew(code: Arithmetic, command: str, last: str, step: Floats) -> str:
    """Return the expression that clips `command` to within `step` of the `last` command."""
    return code.clip(command, code.affine(last, 1.0, -step), code.affine(last, 1.0, step))
