"""Points out what float32 does to a controller in a long run, which no single step shows."""

from collections.abc import Iterator

import numpy as np

from simduct.core.values import PREVIOUS, TIME
from simduct.policy.controller.scope import Scope
from simduct.program.interpreter import run
from simduct.program.program import Program

_ROUNDING = 2.0**-24  # The largest error of a float32, as a share of its value.
_NOTABLE = 1e-4  # As a share of a filter's value.


def float32_notes(scope: Scope) -> Iterator[str]:
    """Yield a note for each function of the time, and for each filter that would stall."""
    for name, program in scope.functions.items():
        if program.inputs.keys() & {TIME, PREVIOUS + TIME}:
            yield (
                f'"{name}" reads the time, which float32 rounds by a few tenths of a millisecond '
                "for each hour since the reset. If that is too coarse, add --dtype float64."
            )
        if (gain := _filter_gain(name, program)) and _ROUNDING / gain > _NOTABLE:
            yield (
                f'"{name}" is a slow filter. In float32 its last steps are rounded away, so it can '
                f"stop up to {min(_ROUNDING / gain, 1):.2%} of its value short of its source. If "
                "that is too far, add --dtype float64."
            )


def _filter_gain(name: str, program: Program) -> float | None:
    """Return the least share of its value that a signal forgets in a step, if it forgets any."""
    if PREVIOUS + name not in program.inputs:
        return None
    inputs = {
        n: np.zeros((2, program.operations[at].size)) for n, (at, _) in program.inputs.items()
    }
    inputs[PREVIOUS + name][1] = 1
    from_zero, from_one = run(program, inputs)[name].astype(np.float64)
    with np.errstate(invalid="ignore"):
        gains = 1 - (from_one - from_zero)
    gains = gains[gains > 1e-12]  # That of an integral is 0, apart from rounding.
    return float(gains.min()) if gains.size else None
