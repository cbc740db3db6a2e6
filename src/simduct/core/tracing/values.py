"""What the tracer knows of a value. None stands for a value of which it knows nothing."""

import enum
import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from types import CodeType
from typing import Any, TypeAlias

from simduct.core.units.conversion import ANGLE, Dimensions, parse_unit

DEGREE = math.pi / 180

# The relative error of a constant, such as 6.3, that still counts as the right conversion.
_ROUGH = 0.025
# The relative error of a constant, such as 57.3, that counts as a conversion where none is due.
_CLOSE = 5e-4


@dataclass(frozen=True, eq=False)
class Known:
    """A constant: a number, a module, a function or any other object.

    Attributes:
        factors: The numbers of which it is the product, if the function has multiplied them.
    """

    value: Any
    factors: tuple[float, ...] = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Known) or type(self.value) is not type(other.value):
            return False
        plain = isinstance(self.value, numbers.Number | str)
        return self.value is other.value or (plain and bool(self.value == other.value))

    def __hash__(self) -> int:
        return hash(type(self.value))


@dataclass(frozen=True)
class Term:
    """A constant `factor` times a signal.

    Attributes:
        name, unit: The signal's name and unit, for messages.
        declared: The SI value of 1 in that unit.
        scale: The SI value of 1 in the unit that the term has. Converting an angle changes it.
        multiplied: Whether the function has multiplied it, and so may have converted it.
        imaginary: Whether the factor is to be multiplied by 1j.
        mutable: Whether it is held in an array or a list, which could be changed in place.
    """

    name: str
    unit: str
    dimensions: Dimensions
    declared: float
    scale: float
    factor: float = 1.0
    multiplied: bool = False
    imaginary: bool = False
    mutable: bool = False

    def times(self, constant: float) -> "Term":
        """Return this term times a constant. One that converts an angle changes the scale."""
        product = replace(self, factor=self.factor * constant, multiplied=True)
        if "angle" not in dict(self.dimensions):
            return product
        conversions = [(self.scale, _ROUGH)] * (not math.isclose(self.scale, 1))
        for ratio, tolerance in (*conversions, (DEGREE, _CLOSE), (1 / DEGREE, _CLOSE)):
            for found, rest in ((constant, self.factor), (product.factor, 1.0)):
                if math.isclose(abs(found), ratio, rel_tol=tolerance):
                    factor = math.copysign(rest, product.factor)
                    return replace(product, factor=factor, scale=self.scale / ratio)
        return product

    def clashes_with(self, dimensions: Dimensions, scale: float) -> bool:
        """Return whether a unit measures the same quantity as this term, on another scale.

        Plain numbers never clash, as a reward may well subtract one from a percentage.
        """
        alike = bool(dimensions) and dimensions == self.dimensions
        return alike and not math.isclose(scale, self.scale)

    @property
    def unconverted(self) -> bool:
        """Whether the term is not in SI, and its factor, such as 2 or 1/3, is no conversion."""
        gain = abs(self.factor / self.scale)
        if self.dimensions == ANGLE:  # The second case is a rounded 2 pi, as in 63 * turns.
            is_right = _is_simple(gain, most_parts=1000) or (self.scale > 1 and gain > 1)
        else:
            is_right = math.isclose(gain, 1)
        return self.scale != 1 and _is_simple(self.factor) and not is_right


@dataclass(frozen=True)
class TermSum:
    """A value that depends on signals. Unless it is `exact`, it holds more than its `terms`.

    Attributes:
        sources: The signals that it is computed from, whether or not they are among its terms.
        factors: The constants by which it has been multiplied since the last addition.
    """

    terms: tuple[Term, ...] = ()
    exact: bool = False
    sources: frozenset[str] = field(default=frozenset(), compare=False)
    factors: tuple[float, ...] = field(default=(), compare=False)

    @property
    def signal(self) -> Term | None:
        """The only term, if the value is one signal, unchanged; otherwise None."""
        if self.exact and len(self.terms) == 1 and self.uniform and self.terms[0].factor == 1:
            return self.terms[0]
        return None

    @property
    def uniform(self) -> Term | None:
        """The first term, if the value only adds and subtracts signals of one unit."""
        units = {(term.dimensions, term.scale) for term in self.terms}
        plain = len(units) == 1 and not any(term.multiplied for term in self.terms)
        return self.terms[0] if plain else None


@dataclass(frozen=True)
class Items:
    """A tuple, a list or an array that the function has put together."""

    values: tuple["Traced", ...]


@dataclass(frozen=True)
class Closure:
    """A function, with the values of its free variables and of its defaults."""

    code: CodeType
    scope: Mapping[str, Any] = field(compare=False)
    cells: tuple["Traced", ...] = ()
    defaults: tuple[tuple[str, "Traced"], ...] = ()


class Marker(enum.Enum):
    """A value on the traced stack that is neither a constant nor a function of signals."""

    NULL = enum.auto()  # What Python puts on its stack beside a function that has no `self`.
    WHOLE = enum.auto()  # A whole number that counts a loop.


Traced: TypeAlias = Known | TermSum | Items | Closure | Marker | None

VARYING = TermSum()


def traced_signal(name: str, unit: str | None, *, is_array: bool = False) -> TermSum:
    """Return a signal as a function receives it."""
    if unit is None:
        return VARYING
    parsed = parse_unit(f'signal "{name}"', unit)
    term = Term(name, unit, parsed.dimensions, parsed.scale, parsed.scale, mutable=is_array)
    return TermSum((term,), exact=True, sources=frozenset({name}))


def angle_from(function: str) -> TermSum:
    """Return the result of an inverse trigonometric function."""
    return TermSum((Term(f"{function}(...)", "rad", ANGLE, 1.0, 1.0),), exact=True)


def number_in(value: Traced) -> float | None:
    """Return a traced value as a float if it is a constant real number, or else None."""
    if isinstance(value, Known) and isinstance(value.value, numbers.Real):
        return float(value.value) if abs(value.value) < 1e300 else None  # type: ignore[operator]
    return None


def terms_in(value: Traced) -> list[Term]:
    if isinstance(value, Items):
        return [term for each in value.values for term in terms_in(each)]
    return list(value.terms) if isinstance(value, TermSum) else []


def computed_from(operands: Iterable[Traced], result: Traced) -> Traced:
    """Return the result of an operation, with the sources of its operands added to its own."""
    if not isinstance(result, TermSum):
        return result
    sources = (each.sources for each in operands if isinstance(each, TermSum))
    return replace(result, sources=result.sources.union(*sources))


def as_mutable(value: Traced) -> Traced:
    """Return a value marked as mutable, because it has been put into a list or an array."""
    if isinstance(value, Items):
        return Items(tuple(map(as_mutable, value.values)))
    if isinstance(value, TermSum):
        return replace(value, terms=tuple(replace(term, mutable=True) for term in value.terms))
    return None


def either(first: Traced, second: Traced) -> Traced:
    """Return what is known of a value that is one of the two."""
    return computed_from((first, second), _in_common(first, second))


def _in_common(first: Traced, second: Traced) -> Traced:
    if first == second:
        return first
    if isinstance(first, TermSum) and isinstance(second, TermSum):
        return TermSum(first.terms) if first.terms == second.terms else VARYING
    for one, other in ((first, second), (second, first)):
        if isinstance(one, TermSum) and number_in(other) is not None:
            return TermSum(one.terms)
    if not (isinstance(first, Items) and isinstance(second, Items)):
        return None
    alike = len(first.values) == len(second.values)
    return Items(tuple(map(either, first.values, second.values))) if alike else None


def _is_simple(number: float, most_parts: int = 16) -> bool:
    """Return whether a number is a ratio of small integers, as a harmonic or a pole count is."""
    if not 0 < abs(number) < 1e6:
        return False
    ratio = Fraction(abs(number)).limit_denominator(most_parts)
    return ratio.numerator <= 100 and math.isclose(ratio, abs(number), rel_tol=1e-9)
