"""Refuses the sine of a signal in degrees, which would give noise and no error."""

import dis
import inspect
import math
from collections.abc import Iterator, Mapping

import numpy as np

from simduct.core.errors import InputError
from simduct.core.formula import Formula, Function
from simduct.core.units import is_degrees

_OF_RADIANS = [getattr(module, name) for module in (math, np) for name in ("sin", "cos", "tan")]


def require_radians(formula: Formula, units: Mapping[str, str | None]) -> None:
    """`units` has the unit in which it sees each signal."""
    for callee, name in _direct_calls(formula.function):
        unit = units.get(name) if name in formula.reads else None
        if unit and any(callee is each for each in _OF_RADIANS) and is_degrees(unit):
            raise InputError(
                f'{formula.label} takes the {callee.__name__} of "{name}", which it gets in '
                f'"{unit}", not in radians. Write np.radians({name}).{formula.place}'
            )


def _direct_calls(function: Function) -> Iterator[tuple[Function, str]]:
    """What it calls as in `f(x)` or `module.f(x)`, with each `x` that it never assigns to."""
    if not inspect.isfunction(function):
        return
    steps = [s for s in dis.get_instructions(function) if s.opname not in ("PUSH_NULL", "PRECALL")]
    stored = {name for s in steps if "STORE_" in s.opname for name in np.ravel([s.argval])}
    callee = argument = None
    for step in steps:
        if step.opname == "LOAD_GLOBAL":
            callee, argument = function.__globals__.get(step.argval), None
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and (callee is math or callee is np):
            callee = vars(callee).get(step.argval)
        elif step.opname in ("LOAD_FAST", "LOAD_DEREF") and argument is None:
            argument = step.argval
        else:
            if step.opname == "CALL" and callable(callee) and argument and argument not in stored:
                yield callee, argument
            callee = argument = None
