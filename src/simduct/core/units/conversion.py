"""Parses and converts units. Each becomes a scale and an offset once, before any stepping."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from simduct.core.errors import InputError
from simduct.core.units.coherent import coherent_dimensions
from simduct.core.units.spelling import LONGEST_UNIT, TEN, Factor, Factors, SpellingError, read_unit
from simduct.core.units.table import OFFSETS, Word, definitions, lookalikes, symbol_of
from simduct.core.values import Floats, Value, as_floats

Dimensions = frozenset[tuple[str, float]]

TEMPERATURE: Dimensions = frozenset({("temperature", 1)})
DURATION: Dimensions = frozenset({("time", 1)})
ANGLE: Dimensions = frozenset({("angle", 1)})

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(rf"\s*((?>{_NUMBER}))\s*+((?:1\s*/|(?![\d.,])).*?)\s*")
_NAMED = ("V", "W", "J", "N", "Pa", "T", "Wb", "dB", "dBW")
_BASES = {"mass": "kg", "length": "m", "time": "s", "current": "A", "temperature": "K"}
_BASES |= {"substance": "mol", "angle": "rad"}
_HINTS = {
    "coulomb": '"C" is the coulomb; degrees Celsius are "degC"',
    "farad": '"F" is the farad; degrees Fahrenheit are "degF"',
    "gram": '"g" is the gram; standard gravity is "g_0"',
    "pound": '"lb" is a mass; the force is "lbf"',
    "nanometer": '"nm" is the nanometre; the torque is "Nm"',
}


@dataclass(frozen=True)
class Conversion:
    """A linear conversion from one unit to another. Call it with a value."""

    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, value: Value) -> Value:
        return value * self.scale + self.offset

    def inverse(self) -> "Conversion":
        return Conversion(1 / self.scale, -self.offset / self.scale + 0.0)


@dataclass(frozen=True)
class Unit:
    """What the text of a unit means: a value is `value * scale + offset` in SI.

    Attributes:
        dimensions: The powers of length, time and so on. The angle counts as one of them.
    """

    factors: Factors
    dimensions: Dimensions
    scale: float
    offset: float = 0.0

    @property
    def physical(self) -> dict[str, float]:
        """The unit's dimensions without the angle."""
        return {name: power for name, power in self.dimensions if name != "angle"}

    @property
    def is_si(self) -> bool:
        return self.scale == 1 and self.offset == 0

    @property
    def is_difference(self) -> bool:
        """Whether it is a difference of temperatures, to which no offset applies."""
        names = [each.word.name for each in self.factors]
        return self.dimensions == TEMPERATURE and (len(names) > 1 or names[0].startswith("delta_"))

    @property
    def is_temperature(self) -> bool:
        """Whether it is a temperature that is not marked as a difference."""
        return self.dimensions == TEMPERATURE and not self.is_difference

    @property
    def is_level(self) -> bool:
        """Whether it is logarithmic, as the decibel is."""
        return any(name.endswith("level") for name, _ in self.dimensions)

    @property
    def counts_turns(self) -> bool:
        """Whether it has revolutions that are not part of a speed, as "mm/rev" has."""
        return self.has("turn") and all(part.dimensions != DURATION for part in self.parts)

    @property
    def parts(self) -> list["Unit"]:
        """Each word of the unit as a unit of its own, without its exponent."""
        return [_multiplied((Factor(each.word, 1),)) for each in self.factors]

    def has(self, *names: str) -> bool:
        """Return whether a factor of the unit, without its prefix, has one of these names."""
        return any(each.word.name in names for each in self.factors)

    def power_of(self, dimension: str) -> float:
        return dict(self.dimensions).get(dimension, 0)

    def same_as(self, other: "Unit") -> bool:
        """Return whether both units give the same number for the same quantity."""
        alike = (self.dimensions, self.offset) == (other.dimensions, other.offset)
        return alike and math.isclose(self.scale, other.scale, rel_tol=1e-12)


def split_quantity(what: str, quantity: object) -> tuple[Floats, str | None]:
    """Return the value and the unit of `"0.4 ohm"` or `([1, 2], "kg")`. A number has no unit."""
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


def parse_unit(what: str, text: str) -> Unit:
    """Return the meaning of a unit, or raise `InputError` if it is unknown or ambiguous."""
    try:
        return _parsed(text)
    except SpellingError as error:
        shown = text[:LONGEST_UNIT]
        if error.choices:
            choices = " or ".join(f'"{choice}"' for choice in error.choices)
            raise InputError(
                f'{what} has the ambiguous unit "{shown}". Write it with {choices}, '
                "whichever is meant."
            ) from None
        close = " or ".join(f'"{each}"' for each in lookalikes(error.word)[:3])
        hint = f' For "{error.word}", did you mean {close}?' if close and error.word else ""
        raise InputError(
            f'{what} has the unknown unit "{shown}".{hint} Write units as in "V", "rpm", '
            '"kg*m^2" or "degC", and "" for a plain number.'
        ) from None


def is_ambiguous(text: str) -> bool:
    """Return whether a text could be any of several units."""
    try:
        _parsed(text)
    except SpellingError as error:
        return bool(error.choices)
    return False


def si_unit(what: str, unit: str) -> str:
    """Return the SI unit of the same dimension, which is `unit` itself if it is one."""
    parsed = parse_unit(what, unit)
    if parsed.is_si:
        return unit
    if parsed.is_difference:
        return "delta_degC"
    powers: dict[str, float] = defaultdict(float)
    for (word, power), part in zip(parsed.factors, parsed.parts, strict=True):
        for symbol, inner in _in_si(word, part):
            powers[symbol] += inner * power
    above = "*".join(_with_power(symbol, power) for symbol, power in powers.items() if power > 0)
    below = [_with_power(symbol, -power) for symbol, power in powers.items() if power < 0]
    return "/".join([above or "1", *below]) if below else above


def conversion(what: str, source: str, target: str) -> Conversion:
    """Return how to express in `target` a value that is given in `source`.

    If either is a temperature difference, such as "delta_degC", so is the other.
    """
    start, end = parse_unit(what, source), parse_unit(what, target)
    if start.factors == end.factors:
        return Conversion()
    if reason := _why_not_convertible(start, end):
        raise InputError(f'{what} cannot be converted from "{source}" to "{target}"{reason}')
    quotient = (*start.factors, *(Factor(word, -power) for word, power in end.factors))
    relative = start.is_difference or end.is_difference
    offset = 0.0 if relative else (start.offset - end.offset) / end.scale
    return Conversion(_multiplied(quotient).scale, offset)


def _why_not_convertible(start: Unit, end: Unit) -> str | None:
    """Return the end of a sentence that says why there is no conversion, if there is none."""
    first, second = start.physical, end.physical
    if first != second and (start.is_level or end.is_level):
        return " by a scale and an offset. Use a derived signal."
    if first != second:
        words = [word.prefix + word.name for word, _ in (*start.factors, *end.factors)]
        hints = [f" {_HINTS[word]}." for word in dict.fromkeys(words) if word in _HINTS]
        return (
            f": one is {_described(start)} and the other {_described(end)}. Correct the unit."
            + "".join(hints)
        )
    if start.power_of("angle") == end.power_of("angle"):
        return None
    # The radian is 1, so "N*m*s/rad" is "N*m*s". But 1 Hz is 2 pi rad/s to an engineer.
    rotates = any(unit.has("turn", "revolutions_per_minute") for unit in (start, end))
    if first == {"time": -1} or (set(first) == {"time"} and rotates):
        return (
            ": only one of them counts an angle, so a factor of 2 pi is in doubt. "
            'Use "rad/s", "rpm" or "rps" for both.'
        )
    if any(unit.has("hertz") or unit.counts_turns for unit in (start, end)):
        return (
            ": one of them counts cycles or turns, and the other does not, so a factor of 2 pi is "
            'in doubt. Write both with "rad" or "rev", or both without.'
        )
    if not first and any(not unit.dimensions and unit.scale != 1 for unit in (start, end)):
        return ": one is an angle and the other a ratio. Use a derived signal."
    return None


def _described(unit: Unit) -> str:
    powers = sorted(unit.dimensions, key=lambda each: (-each[1], each[0]))
    return " * ".join(_with_power(name, power) for name, power in powers) or "a plain number"


def _with_power(symbol: str, power: float) -> str:
    return symbol if power == 1 else f"{symbol}^{power:.15g}"


def _in_si(word: Word, unit: Unit) -> Iterable[tuple[str, float]]:
    """Return the SI symbols, with their powers, that replace one word of a unit."""
    if not unit.dimensions:
        return []
    if _multiplied((Factor(plain := Word("", word.name), 1),)).is_si:
        return [(symbol_of(plain), 1)]
    if named := [symbol for symbol in _NAMED if _parsed(symbol).dimensions == unit.dimensions]:
        return [(named[0], 1)]
    powers = dict(unit.dimensions)
    return [(symbol, powers[name]) for name, symbol in _BASES.items() if name in powers]


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> Unit:
    first, second = read_unit(text)
    unit = _multiplied(first)
    if not math.isclose(unit.scale, _multiplied(second).scale, rel_tol=1e-9):
        raise SpellingError("a/(b*c)", "a/(b/c)", "a*c/b")
    return unit


@functools.lru_cache(maxsize=4096)
def _multiplied(factors: Factors) -> Unit:
    alone = len(factors) == 1 and factors[0].power == 1
    offset = OFFSETS.get(factors[0].word.name, 0.0) if alone else 0.0
    coherent = coherent_dimensions((word.prefix + word.name, power) for word, power in factors)
    if coherent is not None:  # These need not wait for pint to load.
        return Unit(factors, frozenset(coherent.items()), 1.0, offset)
    powers: dict[str, float] = defaultdict(float)
    for word, power in factors:
        powers["ten" if word == TEN else word.prefix + word.name] += power
    registry = _registry()
    dimensions = registry.get_dimensionality(registry.UnitsContainer(powers))
    powers["kilogram"] -= dimensions["[mass]"]  # pint's own root is the gram.
    container = registry.UnitsContainer({name: power for name, power in powers.items() if power})
    try:
        scale = float(registry.get_root_units(container)[0])
    except OverflowError:
        scale = math.inf
    if not 1e-100 < scale < 1e100:
        raise SpellingError
    return Unit(
        factors,
        frozenset((name.strip("[]"), power) for name, power in dimensions.items()),
        1.0 if math.isclose(scale, 1, rel_tol=1e-14) else scale,
        offset,
    )


@functools.cache
def _registry() -> Any:
    import pint  # It takes a tenth of a second, which `import simduct` need not pay.

    registry: pint.UnitRegistry[Any] = pint.UnitRegistry(None)
    registry.load_definitions([*definitions(), "ten = 10"])
    return registry
