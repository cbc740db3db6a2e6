"""Finds the unit of an FMU's variable. The FMU's own definition of a unit overrules its name."""

import math

from simduct.core.errors import InputError
from simduct.core.units.conversion import TEMPERATURE, Conversion, Unit, parse_unit, si_unit
from simduct.models.fmu.description import BaseUnit

_DIFFERENCE = "delta_degC"  # As large as a kelvin, but never converted with an offset.


def signal_unit(what: str, name: str, base: BaseUnit | None) -> tuple[str, Conversion]:
    """Return the unit of the signal, and the conversion to it from the FMU's numbers.

    The signal keeps the unit `name` if simduct understands it as the FMU defines it in `base`.
    Otherwise the signal is in SI, and the FMU's factor and offset convert it. Raises if the name
    is unknown and undefined, or if its definition looks like an exporter's omission.
    """
    if base is None:
        parse_unit(what, name)
        return name, Conversion()
    si = _product({**base.powers, "rad": base.radians})
    converted = si, Conversion(base.factor, base.offset)
    try:
        named = parse_unit(what, name)
    except InputError:
        return converted
    alike = named.physical == parse_unit(what, si).physical
    if alike and _has_same_size(named, base):
        # Exporters disagree on whether to list the radian. If it is listed, "1/s" means "rad/s".
        spins = si == "s^-1*rad" and not (named.power_of("angle") or named.has("hertz"))
        return converted if spins else (name, Conversion())
    if (base.factor, base.offset) == (1, 0) and (alike or not si):
        raise InputError(
            f'{what} has the unit "{name}", but the FMU defines that as "{si or 1}", so its '
            "numbers could be in either."
        )
    return converted


def as_difference(what: str, unit: str, to_signal: Conversion) -> tuple[str, Conversion]:
    """Return the unit and the conversion of a `relativeQuantity`, which takes no offset."""
    parsed = parse_unit(what, unit)
    if parsed.dimensions == TEMPERATURE:
        return _DIFFERENCE, Conversion(to_signal.scale * parsed.scale)
    if parsed.offset:  # A gauge pressure.
        return si_unit(what, unit), Conversion(to_signal.scale * parsed.scale)
    return unit, Conversion(to_signal.scale)


def _has_same_size(named: Unit, base: BaseUnit) -> bool:
    # The standard defines the hertz as 2 pi rad/s.
    turns = (1, math.tau) if named.has("hertz") and base.radians == 1 else (1,)
    same_scale = any(math.isclose(named.scale * each, base.factor, rel_tol=1e-5) for each in turns)
    # OpenModelica defines degC and degF without their offsets, and still means temperatures.
    return same_scale and (not base.offset or math.isclose(named.offset, base.offset, abs_tol=1e-3))


def _product(powers: dict[str, int]) -> str:
    return "*".join(unit + f"^{power}" * (power != 1) for unit, power in powers.items() if power)
