"""Finds what float32 would get wrong in a long run, which no single step shows."""

from collections.abc import Iterator

import numpy as np

from simduct.core.values import PREVIOUS, TIME
from simduct.policy.controller.scope import Scope
from simduct.policy.controller.sums import REMAINDER, compensated
from simduct.program.interpreter import run
from simduct.program.program import Program

_ROUNDING = 2.0**-24  # The largest error of a float32, as a share of its value.
_NOTABLE = 1e-4  # As a share of a filter's value.


def float32_losses(scope: Scope, scripted: Program | None) -> Iterator[str]:
    """Yield a note for each function of the time, and for each filter that would stall.

    `scripted` is the scripted controller in the export, whose memory is both input and output.
    """
    for name, program in scope.functions.items():
        if program.inputs.keys() & {TIME, PREVIOUS + TIME}:
            yield (
                f'"{name}" reads the time, which float32 rounds by a few tenths of a millisecond '
                "for each hour since the reset."
            )
        yield from _stall(program, PREVIOUS + name, name)
    if scripted:
        for name in scripted.outputs:
            yield from _stall(scripted, name, name)


def _stall(program: Program, earlier: str, name: str) -> Iterator[str]:
    is_compensated = REMAINDER + name in compensated(program, earlier, name).inputs
    if earlier in program.inputs and not is_compensated:
        shortfall = _ROUNDING / _least_gain(program, earlier, name)
        if shortfall > _NOTABLE:
            yield (
                f'"{name}" is a slow filter, which float32 can stop up to {min(shortfall, 1):.2%} '
                "of its value short of its source. It would not in the form y + gain * (x - y)."
            )


def _least_gain(program: Program, earlier: str, name: str) -> float:
    """Return the least share of its value that a signal forgets in a step; infinity for none."""
    inputs = {
        n: np.zeros((2, program.operations[at].size)) for n, (at, _) in program.inputs.items()
    }
    inputs[earlier][1] = 1
    from_zero, from_one = run(program, inputs)[name].astype(np.float64)
    with np.errstate(invalid="ignore"):
        gains = 1 - (from_one - from_zero)
    return float(gains.min(where=gains > 1e-12, initial=np.inf))  # A held value has a gain of 0.
