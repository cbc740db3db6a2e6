"""Converts between a signal's physical values and the scaled values of a policy.

`Signal.scaling` defines the constants, and this module the formulas. The `write_` functions print
them through an `Arithmetic`, so the compiled loop and an export do the same operations.
"""

from typing import Protocol, TypeAlias, TypeVar

from simduct.core.signal import Signal
from simduct.core.values import Floats

Pair: TypeAlias = tuple[Floats, Floats]
"""A scaling's middle and half-width, or a range's low and high ends, for each element."""

Term = TypeVar("Term")


class Arithmetic(Protocol[Term]):
    """A writer of code, whose terms are the text of expressions or the values of a program."""

    def affine(self, value: Term, factor: Floats | float, offset: Floats | float, /) -> Term:
        """Return `value * factor + offset`."""

    def clip(self, value: Term, low: Term | Floats, high: Term | Floats, /) -> Term:
        """Return `value` held between two limits, each a constant or another value."""


def to_physical(scaled: Floats, middle: Floats | float, half: Floats | float) -> Floats:
    return middle + half * scaled


def to_scaled(physical: Floats, middle: Floats | float, half: Floats | float) -> Floats:
    return (physical - middle) / half


def slew_per_step(signal: Signal, period: float) -> Floats:
    """Return how far each element of an action with a slew limit may move in one period."""
    return signal.flat("slew") * period


def write_observation(
    code: Arithmetic[Term], value: Term, scaling: Pair | None, ends: Pair | None
) -> Term:
    """Write `to_scaled`, with a multiplication for its slower division, and clip to `ends`."""
    if scaling:
        middle, half = scaling
        value = code.affine(code.affine(value, 1.0, -middle), 1 / half, 0.0)
    return code.clip(value, *ends) if ends else value


def write_command(code: Arithmetic[Term], action: Term, scaling: Pair, ends: Pair) -> Term:
    """Write `to_physical`, and clip to `ends`."""
    middle, half = scaling
    return code.clip(code.affine(action, half, middle), *ends)


def write_slew(code: Arithmetic[Term], command: Term, last: Term, step: Floats) -> Term:
    """Return the expression that clips `command` to within `step` of the `last` command."""
    return code.clip(command, code.affine(last, 1.0, -step), code.affine(last, 1.0, step))
