"""Chooses which of an FMU's variables become signals, and gives them names, units and bounds."""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simduct.core.errors import InputError, log, suggest
from simduct.core.signal import MOST_ELEMENTS, Signal
from simduct.core.units.conversion import Conversion
from simduct.core.values import Floats, Value
from simduct.models.fmu.description import BaseUnit, Declaration, FmuDescription
from simduct.models.fmu.units import as_difference, signal_unit
from simduct.models.naming import is_usable

# An FMU with more parameters and inner states than this offers only those that the user names.
MOST_UNNAMED = 300
LARGEST_DEFAULT = 1e29  # This replaces any larger start value, which would count as diverged.

_ALIAS = re.compile(r"(?:_D_|\$)outputAlias_(.+)")
_DTYPES = {"Real": "float64", "Integer": "int32", "Boolean": "bool"}
_GIVEN = ("input", "parameter")


@dataclass(frozen=True)
class Variable:
    """A variable of the FMU that is a signal.

    Attributes:
        role: "input", "parameter", "output" or "state".
        to_signal: From the FMU's numbers to the signal's unit.
        default: The start value of an input or parameter, in the signal's unit.
    """

    declared: Declaration
    role: str
    signal: Signal
    to_signal: Conversion
    default: Floats | None

    def numbers(self, value: Value) -> list[float]:
        """Return the elements of the signal's `value` as the FMU takes them."""
        elements = np.broadcast_to(np.asarray(value, np.float64), self.signal.shape).ravel()
        return [self.number(each, index) for index, each in enumerate(elements.tolist())]

    def number(self, value: float, index: int = 0) -> float:
        """Return one element of the signal as the FMU takes it.

        An element that is at its default becomes the FMU's own start value, to the last bit, even
        if that is infinite. An integer that does not fit raises, since C would wrap it around.
        """
        declared = self.declared
        if self.default is not None and value == self.default.item(index):
            return declared.start[index % len(declared.start)]
        if (limits := _integer_range(declared.kind)) is None:
            return (value - self.to_signal.offset) / self.to_signal.scale
        low, high = limits
        # The greatest 64-bit integer is no float, and arrives as the float above it.
        whole = high if value == float(high) else round(value)
        if declared.items and whole not in declared.items:
            raise ValueError(f'"{declared.name}" takes {sorted(declared.items)}, not {value:g}.')
        if not low <= whole <= high:
            raise ValueError(f'"{declared.name}" takes {low} to {high}, not {value:g}.')
        return whole


def dtype_of(kind: str) -> np.dtype[Any]:
    """Return NumPy's type for an FMI type such as "Real" or "UInt8"."""
    return np.dtype(_DTYPES.get(kind, kind.lower()))


def choose_variables(
    description: FmuDescription, names: Mapping[str, str], units: Mapping[str, str]
) -> dict[str, Variable]:
    """Return the variables that become signals, by the names of the signals.

    They are those in `names`, all inputs and outputs, and the parameters and states if few.
    """
    known = _without_output_aliases(description.variables)
    for name, fmu_name in names.items():
        if fmu_name not in known:
            raise InputError(
                f'"{name}": the FMU has no number "{fmu_name}". {suggest(fmu_name, known)}'
            )
    chosen = dict(names)
    for fmu_name in _default_variables(known):
        if fmu_name not in names.values():
            name = _identifier(fmu_name)
            while name in chosen:
                name += "_"
            chosen[name] = fmu_name
    for name in units.keys() - chosen.keys():
        raise InputError(f'units: there is no signal "{name}". {suggest(name, chosen)}')

    variables: dict[str, Variable] = {}
    setters: dict[tuple[str, int], str] = {}
    for name, fmu_name in chosen.items():
        declared, role = known[fmu_name], _role(known[fmu_name])
        # Aliases share one value. If each were set, the last would overwrite the others.
        key = declared.kind, declared.reference
        if role != "output" and (setter := setters.setdefault(key, name)) != name:
            if role in _GIVEN and name in names:
                raise InputError(f'"{setter}" and "{name}" are one {role} of the FMU. Name one.')
            if role in _GIVEN:
                continue
            role = "output"
        try:
            variables[name] = _variable(name, declared, role, description.units, units.get(name))
        except InputError as error:
            if name in names or role == "input":
                raise
            log.warning('simduct: "%s" is left out. %s', name, error)
    return variables


def _without_output_aliases(variables: Mapping[str, Declaration]) -> dict[str, Declaration]:
    """Return the variables with OpenModelica's output aliases under their outputs' names.

    OpenModelica keeps a state that is also an output under another name, and only that one can be
    set.
    """
    known = dict(variables)
    for fmu_name in variables:
        if (alias := _ALIAS.fullmatch(fmu_name)) and (output := known.get(alias[1])):
            state = known.pop(fmu_name)
            known[output.name] = replace(
                state,
                name=output.name,
                causality=output.causality,
                unit=state.unit or output.unit,
                relative=state.relative or output.relative,
            )
    return known


def _default_variables(known: Mapping[str, Declaration]) -> list[str]:
    """Return the FMU's names of the variables that are signals without being named."""
    usable = {name: each for name, each in known.items() if _is_offered(each)}
    ports = [name for name, each in usable.items() if each.causality in ("input", "output")]
    inner = [n for n, each in usable.items() if each.causality == "parameter" or each.is_state]
    return list(dict.fromkeys([*ports, *(inner if len(inner) <= MOST_UNNAMED else ())]))


def _is_offered(declared: Declaration) -> bool:
    """Return False for an empty array, and for a variable whose start would be a fault."""
    if not math.prod(declared.shape):
        return False
    if declared.causality == "parameter":
        return not any(map(math.isnan, declared.start))
    huge = any(not abs(each) <= LARGEST_DEFAULT for each in declared.start)
    return declared.causality == "input" or not huge


def _identifier(fmu_name: str) -> str:
    name = re.sub(r"\W+", "_", fmu_name).strip("_")
    return name if is_usable(name) else f"fmu_{name}"


def _role(declared: Declaration) -> str:
    if declared.causality in _GIVEN:
        return declared.causality
    return "state" if declared.exact and declared.causality in ("output", "local") else "output"


def _variable(
    name: str, declared: Declaration, role: str, bases: Mapping[str, BaseUnit], unit: str | None
) -> Variable:
    if not 0 < (size := math.prod(declared.shape)) <= MOST_ELEMENTS:
        raise InputError(
            f'"{declared.name}" has {size:,} elements, and a signal 1 to {MOST_ELEMENTS:,}.'
        )
    unit, to_signal = _unit(name, declared, bases, unit)
    default = None
    if role in _GIVEN and declared.start and not any(map(math.isnan, declared.start)):
        start = to_signal(np.resize(np.array(declared.start, np.float64), declared.shape))
        default = np.array(np.clip(start, -LARGEST_DEFAULT, LARGEST_DEFAULT))
    low, high = sorted(float(to_signal(end)) for end in _bounds(declared))
    sane = None
    # A solver may stray a little past an output's bounds, so only what is set is held to them.
    if role in _GIVEN and math.isfinite(min(-low, high)):
        ends = np.append([low, high], () if default is None else default)
        sane = float(ends.min()), float(ends.max())  # Some exporters start outside the bounds.
    signal = Signal(unit, low, high, shape=declared.shape, sane=sane)
    return Variable(declared, role, signal, to_signal, default)


def _unit(
    name: str, declared: Declaration, bases: Mapping[str, BaseUnit], given: str | None
) -> tuple[str | None, Conversion]:
    what, unit, to_signal = f'"{declared.name}"', given, Conversion()
    # Only floats have units, so an integer is never rescaled.
    if given is None and (own := declared.unit) and not _integer_range(declared.kind):
        try:
            unit, to_signal = signal_unit(what, own, bases.get(own))
        except InputError as error:
            raise InputError(f'{error} Give its unit, as in units={{"{name}": "V"}}.') from None
    return as_difference(what, unit, to_signal) if unit and declared.relative else (unit, to_signal)


def _bounds(declared: Declaration) -> tuple[float, float]:
    """Return the range that both the type and the description allow, unless that is empty."""
    least, most = _integer_range(declared.kind) or (-math.inf, math.inf)
    if len(declared.items) > 1:
        least, most = min(declared.items), max(declared.items)
    low, high = max(declared.low, least), min(declared.high, most)
    return (float(low), float(high)) if low < high else (float(least), float(most))


@functools.cache
def _integer_range(kind: str) -> tuple[int, int] | None:
    """Return the least and greatest value of an FMI type, or None if it is a float."""
    if (dtype := dtype_of(kind)).kind in "iu":
        limits = np.iinfo(dtype.name)
        return limits.min, limits.max
    return (0, 1) if dtype.kind == "b" else None
