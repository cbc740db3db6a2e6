"""Chooses which of an FMU's variables become signals, and gives them names, units and bounds."""

import copy
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simduct.core.errors import InputError, log, suggest
from simduct.core.signal import Signal
from simduct.core.values import Floats
from simduct.models.fmu.units import pint_unit
from simduct.models.naming import is_usable

MOST_UNASKED = 300  # Parameters and inner states. A larger FMU offers only those that are named.

_ALIAS = re.compile(r"(?:_D_|\$)outputAlias_(.+)")
_NUMERIC = re.compile(r"Real|Integer|Boolean|Enumeration|Float(32|64)|U?Int(8|16|32|64)")


@dataclass(frozen=True)
class Variable:
    """`role` is "input", "parameter", "output" or "state". `kind` is the FMI type."""

    reference: int
    kind: str
    role: str
    signal: Signal
    start: Floats | None


def choose_variables(
    description: Any, names: Mapping[str, str], units: Mapping[str, str]
) -> dict[str, Variable]:
    """All inputs and outputs, what `names` asks for, and parameters and states if they are few."""
    known = {v.name: v for v in description.modelVariables if _NUMERIC.fullmatch(v.type or "")}
    for name, foreign in names.items():
        if foreign not in known:
            raise InputError(
                f'"{name}": the FMU has no number "{foreign}". {suggest(foreign, known)}'
            )
    # OpenModelica keeps a state that is also an output under another name, which alone can be set.
    for foreign in list(known):
        if (alias := _ALIAS.fullmatch(foreign)) and alias[1] in known:
            state = copy.copy(known.pop(foreign))
            state.name, state.causality = alias[1], known[alias[1]].causality
            known[alias[1]] = state
    states = {each.derivative.name for each in known.values() if each.derivative}
    ports = [n for n, each in known.items() if each.causality in ("input", "output")]
    inner = [n for n, each in known.items() if each.causality == "parameter" or n in states]
    chosen = dict(names)
    for foreign in dict.fromkeys([*ports, *(inner if len(inner) <= MOST_UNASKED else ())]):
        if foreign not in names.values():
            name = _identifier(foreign)
            while name in chosen:
                name += "_"
            chosen[name] = foreign
    for name in units.keys() - chosen.keys():
        raise InputError(f'units: there is no signal "{name}". {suggest(name, chosen)}')

    bases = {unit.name: unit.baseUnit for unit in description.unitDefinitions}
    version = int(description.fmiVersion[0])
    variables = {}
    for name, foreign in chosen.items():
        try:
            variables[name] = _variable(known[foreign], bases, units.get(name), version)
        except InputError as error:
            problem = f'{error} Give its unit, as in units={{"{name}": "V"}}.'
            if name in names or known[foreign].causality == "input":
                raise InputError(problem) from None
            log.warning('simduct: "%s" is left out. %s', name, problem)
    return variables


def _identifier(foreign: str) -> str:
    name = re.sub(r"\W+", "_", foreign).strip("_")
    return name if is_usable(name) else f"fmu_{name}"


def _variable(variable: Any, bases: Mapping[str, Any], unit: str | None, version: int) -> Variable:
    def said(attribute: str) -> Any:
        return getattr(variable, attribute) or getattr(variable.declaredType, attribute, None)

    if unit is None and (written := said("unit")):
        unit = pint_unit(f'"{variable.name}"', written, bases.get(written))
    role = variable.causality if variable.causality in ("input", "parameter") else "output"
    if role == "output" and variable.initial == "exact" and variable.variability != "constant":
        role = "state"
    shape = tuple(variable.shape or ())
    low, high = float(said("min") or -math.inf), float(said("max") or math.inf)
    if variable.type == "Boolean":
        low, high = 0.0, 1.0
    if not low < high:
        low, high = -math.inf, math.inf
    # A solver may stray a little past an output's bounds, so only what is set is held to them.
    sane = (
        (low, high) if role in ("input", "parameter") and math.isfinite(min(-low, high)) else None
    )
    start = None
    if variable.start is not None and role in ("input", "parameter"):
        words = str(variable.start).replace("true", "1").replace("false", "0").split()
        start = np.resize(np.array(words, np.float64), shape)
    enumeration = "Integer" if version == 2 else "Int64"
    kind = enumeration if variable.type == "Enumeration" else variable.type
    signal = Signal(unit, low, high, shape=shape, sane=sane)
    return Variable(variable.valueReference, kind, role, signal, start)
