"""Defines a signal's unit as FMI does: by powers of SI's base units, a factor and an offset."""

import re
from dataclasses import dataclass

from simduct.core.errors import InputError
from simduct.core.units.conversion import Unit, parse_unit

_BASES = {"mass": "kg", "length": "m", "time": "s", "current": "A", "temperature": "K"}
_BASES |= {"substance": "mol", "luminosity": "cd", "angle": "rad"}


@dataclass(frozen=True)
class UnitDefinition:
    """A unit in an FMU.

    Attributes:
        base: The attributes of its `BaseUnit`. None if FMI cannot express it, as with the decibel.
        is_difference: Whether it is a difference of temperatures.
    """

    name: str
    base: dict[str, str] | None
    is_difference: bool


def define_unit(text: str) -> UnitDefinition:
    unit = parse_unit("A signal", text)
    return UnitDefinition(_name(text, unit), _base(unit), unit.is_difference)


def _name(text: str, unit: Unit) -> str:
    """Return the unit as Modelica spells it, such as "kg.m2", if that means the same."""
    name = re.sub(r"(\^|\*\*)(?=-?\d+(?![\d.]))", "", text).replace("*", ".").strip() or "1"
    try:
        return name if parse_unit("A signal", name).same_as(unit) else text
    except InputError:
        return text


def _base(unit: Unit) -> dict[str, str] | None:
    powers = dict(unit.dimensions)
    if powers.keys() - _BASES.keys() or any(power % 1 for power in powers.values()):
        return None
    base = {symbol: str(int(powers[name])) for name, symbol in _BASES.items() if name in powers}
    if unit.scale != 1:
        base["factor"] = repr(unit.scale)
    if unit.offset:
        base["offset"] = repr(unit.offset)
    return base
