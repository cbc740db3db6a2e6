"""Estimates what a controller's C needs on a Cortex-M4F, built by GCC with -Os and newlib.

The figures here are fitted to what arm-none-eabi-size and -fstack-usage report for GCC 12.
"""

from typing import TypedDict

from simduct.policy.export.c.body import Body
from simduct.policy.export.c.interface import Interface, layout_of
from simduct.policy.export.c.prelude import functions_in

# Bytes of flash, for reals of type float.
_OPERATION, _LOOP, _HELPER = 10, 20, 30
_FUNCTIONS = {
    "acos": 700,
    "asin": 600,
    "atan": 450,
    "atan2": 600,
    "ceil": 150,
    "exp": 600,
    "expm1": 700,
    "floor": 150,
    "fmod": 450,
    "log": 600,
    "log1p": 650,
    "pow": 2300,
    "rint": 200,
    "sqrt": 200,
    "cos": 300,
    "sin": 300,
    "tan": 300,
    "tanh": 1050,
}
# The functions of angles share the code that reduces an angle, which needs much flash and stack.
_OF_ANGLES, _REDUCTION_FLASH, _REDUCTION_STACK = {"cos", "sin", "tan"}, 3850, 480

# The chip has no instructions for doubles, so all code grows, and routines are added.
_GROWTH_FOR_DOUBLES, _ROUTINES_FOR_DOUBLES = 1.6, 1800

_FRAME = 32  # Bytes of stack for the registers that a function saves.
_MOST_SPILLED = 16  # Scalar variables that are on the stack at one time.


class Resources(TypedDict):
    """The first three are bytes, and the others what one step takes. The self-test is left out."""

    flash: int
    state: int
    stack: int
    multiply_adds: int
    library_calls: int
    other_operations: int


def resources_of(step: Body, interface: Interface) -> Resources:
    real = interface.real
    texts = [*step.lines, *(helper.definition(real) for helper in step.helpers.values())]
    functions = _FUNCTIONS.keys() & functions_in("\n".join(texts), real)
    has_angles = bool(functions & _OF_ANGLES)
    code = _OPERATION * step.printed + _LOOP * step.loops + _HELPER * len(step.helpers)
    code += sum(_FUNCTIONS[name] for name in functions) + _REDUCTION_FLASH * has_angles
    frames = _FRAME * (1 + bool(functions)) + _REDUCTION_STACK * has_angles
    if real.size == 8:
        code = round(_GROWTH_FOR_DOUBLES * code) + _ROUTINES_FOR_DOUBLES
        frames = round(_GROWTH_FOR_DOUBLES * frames)
    return Resources(
        flash=code + sum(table.values.nbytes for table in step.tables.values()),
        state=layout_of(interface.state).itemsize,
        stack=step.array_bytes + real.size * min(step.variables, _MOST_SPILLED) + frames,
        multiply_adds=step.work["multiply_adds"],
        library_calls=step.work["library_calls"],
        other_operations=step.work["other_operations"],
    )
