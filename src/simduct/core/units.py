"""Units. They are resolved once, into a scale and an offset, and never met while stepping."""

import functools
import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Floats, Value, as_floats

if TYPE_CHECKING:
    import pint

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(rf"\s*((?>{_NUMBER}))\s*+((?:1\s*/|(?![\d.,])).*?)\s*")
_LONGEST_UNIT = 100
_POWER = re.compile(r"\*\*\s*(?>[-+]?([\d.]+)|\([-+]?([\d.]+)(?:/[1-9]\d*)?\))(?!\w|\s*\*\*)")
_LARGEST_POWER = 10_000  # Of all exponents of a unit together.
_PLAIN = ("", "s")  # A task with no other units is spared the half second that pint takes to load.
_NAMED = ("V", "ohm", "H", "F", "Wb", "T", "W", "N", "N*m", "Pa")
_SPELLINGS = {
    r"(?<![A-Za-z])[Mm]eg(?=[A-Z])": "M",
    r"(?i:newtonmeter)|Nm\b": "N*m",
    "Newton|NEWTON": "N",
    "Ohm|OHM": "ohm",
    "Tesla|TESLA": "T",
    "_per_": "/",
    r"\bRPM\b": "rpm",
    r"\brev\b": "revolution",
    "^cel$": "degC",
    "^[1-]$": "",
}


@dataclass(frozen=True)
class Conversion:
    """Takes a value from one unit to another."""

    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, value: Value) -> Value:
        return value * self.scale + self.offset

    def inverse(self) -> "Conversion":
        return Conversion(1 / self.scale, -self.offset / self.scale + 0.0)


def split_quantity(what: str, quantity: object) -> tuple[Floats, str | None]:
    """The value and unit of `"0.4 ohm"` or `([1, 2], "kg")`. Bare numbers have no unit."""
    if isinstance(quantity, str):
        if not (match := _QUANTITY.fullmatch(quantity)):
            raise InputError(
                f'{what} must be a number and its unit, such as "0.4 ohm", not {quantity!r}.'
            )
        return as_floats(what, float(match[1])), match[2] or None
    if isinstance(quantity, tuple) and len(quantity) == 2 and isinstance(quantity[1], str):
        return as_floats(what, quantity[0]), quantity[1]
    if hasattr(quantity, "units") and hasattr(quantity, "magnitude"):  # A pint quantity.
        return as_floats(what, quantity.magnitude), f"{quantity.units:D}"
    return as_floats(what, quantity), None


def respell(unit: str) -> str:
    """A unit as other tools write it, such as "mNewtonMeter", in pint's spelling."""
    for theirs, ours in _SPELLINGS.items():
        unit = re.sub(theirs, ours, unit.strip())
    return unit


def si_unit(what: str, unit: str) -> str:
    """The SI unit of the same dimension; `unit` itself if it is one."""
    if unit in _PLAIN:
        return unit
    base = _base(_parse(what, unit))
    if conversion(what, unit, f"{base:D}") == Conversion():
        return unit
    return next((name for name in _NAMED if _base(_parse(what, name)) == base), f"{base:~C}")


def is_degrees(unit: str) -> bool:
    return bool(_parse("An angle", unit) == _registry().degree)


def conversion(what: str, source: str, target: str) -> Conversion:
    """How to express in `target` a value that is given in `source`."""
    if source == target and source in _PLAIN:
        return Conversion()
    start, end = _parse(what, source), _parse(what, target)
    if start == end:
        return Conversion()
    problem = f'{what} cannot be converted from "{source}" to "{target}"'
    if start.dimensionality != end.dimensionality:
        raise InputError(
            f"{problem}: one is {start:D} ({start.dimensionality}) and the other {end:D} "
            f"({end.dimensionality}). Correct the unit; write a product as in N*m."
        )
    # To pint a radian is 1, so it would take 1 Hz for 1 rad/s where an engineer means 2 pi.
    if dict(start.dimensionality) == {"[time]": -1} and _has_angle(start) != _has_angle(end):
        raise InputError(
            f"{problem}: only one of them counts an angle, so a factor of 2 pi is in doubt. "
            'Use "rad/s", "rpm" or "rps" for both.'
        )
    zero, one, far = (_convert(problem, value, start, end) for value in (0.0, 1.0, 1024.0))
    scale = one if zero == 0 else (far - zero) / 1024
    if not math.isclose(far, 1024 * (one - zero) + zero, rel_tol=1e-9):
        raise InputError(f"{problem} by a scale and an offset. Use a derived signal.")
    return Conversion(1.0 if math.isclose(scale, 1, rel_tol=1e-14) else scale, zero)


def _convert(problem: str, value: float, start: "pint.Unit", end: "pint.Unit") -> float:
    try:
        with np.errstate(all="ignore"):
            return float(_registry().convert(value, start, end))
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"{problem}: {error}") from None


def _base(unit: "pint.Unit") -> Any:
    return _registry().Quantity(1.0, unit).to_base_units().units


def _has_angle(unit: "pint.Unit") -> bool:
    return "radian" in str(_registry().get_root_units(unit)[1])


def _parse(what: str, unit: str) -> "pint.Unit":
    if len(unit) <= _LONGEST_UNIT and _has_small_powers(unit):
        try:
            parsed: pint.Unit = _registry().parse_units("1" + unit if unit[:1] == "/" else unit)
        except Exception:  # pint's parser raises a dozen unrelated types.
            pass
        else:
            return parsed
    raise InputError(
        f'{what} has the unknown unit "{unit[:_LONGEST_UNIT]}". Write units as in "V", "rpm", '
        '"kg*m^2" or "degC", and "" for a plain number.'
    )


def _has_small_powers(unit: str) -> bool:
    """pint works out whatever it is given, and would take for ever over "9**9**9"."""
    from pint.util import string_preprocessor

    text = string_preprocessor(unit)
    powers = [max(int("".join(found).partition(".")[0] or 0), 1) for found in _POWER.findall(text)]
    return len(powers) == text.count("**") and math.prod(powers) <= _LARGEST_POWER


@functools.cache
def _registry() -> "pint.UnitRegistry[Any]":
    import pint  # It takes a third of a second, which `import simduct` need not pay.

    return pint.UnitRegistry()
