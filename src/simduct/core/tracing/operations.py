"""What operators and the functions of `math` and NumPy do to traced values."""

import cmath
import functools
import inspect
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from simduct.core.tracing.values import (
    DEGREE,
    VARYING,
    Items,
    Known,
    Marker,
    Term,
    TermSum,
    Traced,
    angle_from,
    as_mutable,
    computed_from,
    either,
    number_in,
    terms_in,
    traced_signal,
)
from simduct.core.units.conversion import ANGLE, DURATION, parse_unit

LOOKS_UP = "looks up"

_MOST_FACTORS = 6  # The most factors that are kept of one product. Earlier ones are dropped.
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {"+": operator.add, "-": operator.sub}
_OPERATORS |= {"*": operator.mul, "/": operator.truediv, "//": operator.floordiv}
_OPERATORS |= {"%": operator.mod, "**": math.pow, "==": operator.eq, "!=": operator.ne}
_OPERATORS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TRIGONOMETRIC = [getattr(m, name) for m in (math, cmath, np) for name in ("sin", "cos", "tan")]
_INVERSES = [math.asin, math.acos, math.atan2, np.arcsin, np.arccos, np.arctan2]
_SCALINGS = [
    *((function, DEGREE) for function in (math.radians, np.radians, np.deg2rad)),
    *((function, 1 / DEGREE) for function in (math.degrees, np.degrees, np.rad2deg)),
]
_AS_OPERATORS = [(np.add, "+"), (np.subtract, "-"), (np.multiply, "*"), (np.divide, "/")]
_COPIES = [float, np.float64, np.float32, np.array, np.asarray, np.copy]
_KEEP_THE_FIRST = [
    *(abs, round, int, math.fabs, math.floor, math.ceil, math.fmod, math.remainder),
    *(np.abs, np.fabs, np.round, np.floor, np.ceil, np.clip, np.mod, np.fmod, np.sum, np.mean),
]
_KEEP_ANY = [min, max, np.minimum, np.maximum, np.min, np.max]
_WRITERS = [np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis]
_PURE_MODULES = {"numpy", "math", "cmath", "builtins"}
_READING_ATTRIBUTES = {"T", "copy", "shape", "size", "sum", "mean", "min", "max", "any", "all"}


@dataclass(frozen=True)
class Mistake:
    """A mistake of units: a trigonometric function of one term, or an operation on two terms.

    `action` names the function, or the subtraction, comparison or table look-up.
    """

    action: str
    terms: tuple[Term, ...]


@dataclass
class Notes:
    """What the tracer has observed about a function, besides its result.

    Attributes:
        writes: An array or a list may have been changed in place.
        shifts_temperature: 273.15 was added or subtracted.
        scalings: Each signal's name with a constant that it met in a product or a quotient.
        references: Each signal's name with a constant that it was compared with or taken from.
    """

    mistakes: list[Mistake] = field(default_factory=list)
    writes: bool = False
    shifts_temperature: bool = False
    scalings: set[tuple[str, float]] = field(default_factory=set)
    references: set[tuple[str, float]] = field(default_factory=set)

    def scales(self, name: str, factors: Iterable[float]) -> bool:
        """Return whether a signal was multiplied by one of these factors, or by its inverse."""
        met = [constant for signal, constant in self.scalings if signal == name]
        wanted = [each for factor in factors if factor != 1 for each in (factor, 1 / factor)]
        return any(math.isclose(one, other, rel_tol=5e-3) for one in met for other in wanted)


def apply_operator(symbol: str, left: Traced, right: Traced, notes: Notes) -> Traced:
    """Return the result of an arithmetic operator, which may be one in place, such as `*=`."""
    notes.writes |= symbol in ("*=", "/=") and not isinstance(left, Known)
    symbol = symbol.removesuffix("=")
    result = computed_from((left, right), _operated(symbol, left, right, notes))
    if not isinstance(result, TermSum | Known):
        return result
    if symbol not in ("*", "/"):
        return replace(result, factors=())
    # In `current / capacity / 3600`, both signals meet 1/3600, though neither is a term of it.
    inverted = (factor if symbol == "*" else 1 / factor for factor in _factors(right))
    factors = (*_factors(left), *inverted)[-_MOST_FACTORS:]
    if isinstance(result, TermSum):
        products = [math.prod(part) for n in (1, 2, 3) for part in combinations(factors, n)]
        notes.scalings |= {(name, product) for name in result.sources for product in products}
    return replace(result, factors=factors)


def _factors(value: Traced) -> tuple[float, ...]:
    if isinstance(value, TermSum | Known) and value.factors:
        return value.factors
    size = abs(number_in(value) or 0)
    return (size,) if 1e-30 < size < 1e30 else ()


def _operated(symbol: str, left: Traced, right: Traced, notes: Notes) -> Traced:
    first, second = number_in(left), number_in(right)
    if symbol in ("+", "-"):
        notes.shifts_temperature |= any(272.9 < abs(each or 0) < 273.2 for each in (first, second))
    if isinstance(left, Known) and isinstance(right, Known):
        return _computed(symbol, left.value, right.value)
    if symbol == "*" and isinstance(right, TermSum) and not isinstance(left, TermSum):
        left, right, second = right, left, first
    if symbol in ("+", "-", "*") and all(map(_is_whole, (left, right))):
        return Marker.WHOLE
    if not (isinstance(left, TermSum) or isinstance(right, TermSum)):
        return None
    if symbol in ("+", "-"):
        return _added(left, right, -1 if symbol == "-" else 1, notes)
    if not isinstance(left, TermSum):
        return VARYING
    if symbol == "*":
        return _multiplied(left, right)
    if symbol == "/" and second:
        return _multiplied(left, Known(1 / second))
    return TermSum(left.terms) if symbol == "%" else VARYING


def compare(symbol: str, left: Traced, right: Traced, notes: Notes) -> Traced:
    if isinstance(left, Known) and isinstance(right, Known):
        return _computed(symbol, left.value, right.value)
    if isinstance(left, TermSum) and isinstance(right, TermSum):
        _note_mismatch("compares", left.uniform, right.uniform, notes)
    _note_reference(left, right, notes)
    return _untraced([left, right])


def negate(value: Traced) -> Traced:
    if isinstance(value, TermSum):
        return replace(value, terms=tuple(replace(t, factor=-t.factor) for t in value.terms))
    return _computed("*", value.value, -1) if isinstance(value, Known) else None


def attribute(owner: Traced, name: str, notes: Notes) -> Traced:
    """Return an attribute, if it can be read without running any of the user's code."""
    if not isinstance(owner, Known):
        notes.writes |= name not in _READING_ATTRIBUTES
        return None
    if isinstance(module := owner.value, ModuleType):
        is_lazy = module.__name__ == "simduct" and hasattr(module, name)
        return Known(getattr(module, name)) if is_lazy or name in vars(module) else None
    with suppress(AttributeError):
        found = inspect.getattr_static(owner.value, name)
        if isinstance(found, MemberDescriptorType | staticmethod | FunctionType):
            return Known(getattr(owner.value, name))
        if isinstance(owner.value, tuple) and name in getattr(owner.value, "_fields", ()):
            return Known(getattr(owner.value, name))
        return None if hasattr(type(found), "__get__") else Known(found)
    return None


def item(container: Traced, index: Traced) -> Traced:
    """Return `container[index]`."""
    key = index.value if isinstance(index, Known) else None
    with suppress(LookupError, TypeError, ValueError):
        if isinstance(container, Items) and isinstance(key, int):
            return container.values[key]
        plain = isinstance(container, Known) and type(container.value) in (dict, list, tuple)
        if plain and isinstance(key, int | str):
            return Known(container.value[key])  # type: ignore[union-attr]
    if isinstance(container, TermSum):
        # Each element gets its own name, so that two of them do not cancel as one term would.
        shown = key if isinstance(key, int | tuple) else "..."
        terms = (replace(t, name=f"{t.name.partition('[')[0]}[{shown}]") for t in container.terms)
        return replace(container, terms=tuple(terms))
    return None


def element(iterable: Traced) -> Traced:
    """Return what is known of the loop variable in any one iteration over `iterable`."""
    if isinstance(iterable, Items) and iterable.values:
        return functools.reduce(either, iterable.values)
    return iterable if isinstance(iterable, TermSum) or iterable is Marker.WHOLE else None


def call_library(
    function: object, values: Sequence[Traced], keywords: Mapping[str, Traced], notes: Notes
) -> Traced:
    """Return the result of a function whose code is not followed."""
    first, name = next(iter(values), None), getattr(function, "__name__", "")
    notes.writes |= _may_write(function, values, keywords)
    if _is_one_of(function, _TRIGONOMETRIC) or _is_one_of(function, [np.exp, cmath.exp]):
        angles = [t for t in terms_in(first) if t.dimensions == ANGLE and t.unconverted]
        wrong = [term for term in angles if term.imaginary == (name == "exp")]
        notes.mistakes += [Mistake(name, (term,)) for term in wrong]
    for each, constant in _SCALINGS:
        if function is each:
            return apply_operator("*", first, Known(constant), notes)
    for ufunc, symbol in _AS_OPERATORS:
        if function is ufunc and len(values) == 2:
            return apply_operator(symbol, first, values[1], notes)
    if function is range:
        return Marker.WHOLE
    if _is_one_of(function, _COPIES):
        is_array = _is_one_of(function, [np.array, np.asarray, np.copy])
        return as_mutable(first) if is_array else first
    if isinstance(first, TermSum) and _is_one_of(function, _INVERSES):
        return angle_from(name)
    if isinstance(first, TermSum) and _is_one_of(function, _KEEP_THE_FIRST):
        return TermSum(first.terms)
    if function is np.where and len(values) == 3:
        return either(values[1], values[2])
    if _is_one_of(function, _KEEP_ANY) and len(sums := [v for v in values if terms_in(v)]) == 1:
        return TermSum(sums[0].terms) if isinstance(sums[0], TermSum) else VARYING
    return _untraced(values)


def call_table(axes: Mapping[str, str], values: Sequence[Traced], notes: Notes) -> Traced:
    """Trace a call of a `read_table` function, noting each argument whose unit its axis lacks."""
    for (axis, unit), value in zip(axes.items(), values, strict=False):
        if isinstance(value, TermSum) and (term := value.signal):
            given, due = parse_unit(term.name, term.unit), parse_unit(axis, unit)
            shifted = given.is_temperature and due.is_temperature and given.offset != due.offset
            if shifted or term.clashes_with(due.dimensions, due.scale):
                notes.mistakes.append(Mistake(LOOKS_UP, (term, *traced_signal(axis, unit).terms)))
    return VARYING


def _is_one_of(function: object, functions: Iterable[object]) -> bool:
    return any(function is each for each in functions)


def _may_write(function: object, values: Sequence[Traced], keywords: Mapping[str, Traced]) -> bool:
    """Return whether a call could change one of its arguments in place."""
    if "out" in keywords or _is_one_of(function, _WRITERS):
        return True
    if isinstance(function, np.ufunc):
        return len(values) > function.nin
    module = str(getattr(function, "__module__", "")).partition(".")[0]
    is_pure = module in _PURE_MODULES and not isinstance(function, MethodType)
    return bool(values or keywords) and not is_pure


def _is_whole(value: Traced) -> bool:
    return value is Marker.WHOLE or (isinstance(value, Known) and isinstance(value.value, int))


def _untraced(operands: Sequence[Traced]) -> Traced:
    return VARYING if any(isinstance(each, TermSum) for each in operands) else None


def _computed(symbol: str, left: object, right: object) -> Traced:
    numbers = all(isinstance(each, int | float | complex | np.number) for each in (left, right))
    texts = isinstance(left, str) and isinstance(right, str) and symbol in ("==", "!=")
    with suppress(ArithmeticError, KeyError, TypeError, ValueError), np.errstate(all="raise"):
        if numbers or texts:
            return Known(_OPERATORS[symbol](left, right))
    return None


def _note_mismatch(action: str, first: Term | None, second: Term | None, notes: Notes) -> None:
    if first and second and first.clashes_with(second.dimensions, second.scale):
        notes.mistakes.append(Mistake(action, (first, second)))


def _note_reference(left: Traced, right: Traced, notes: Notes) -> None:
    for one, other in ((left, right), (right, left)):
        is_one_signal = isinstance(one, TermSum) and one.uniform and len(one.terms) == 1
        if is_one_signal and (number := number_in(other)) is not None:
            notes.references.add((terms_in(one)[0].name, number))


def _added(left: Traced, right: Traced, sign: int, notes: Notes) -> TermSum:
    first, second = (each if isinstance(each, TermSum) else VARYING for each in (left, right))
    if sign < 0:
        _note_mismatch("subtracts", first.signal, second.signal, notes)
        _note_reference(left, right, notes)
    terms = {term.name: term for term in first.terms}
    for term in second.terms:
        if not (same := terms.pop(term.name, None)):
            terms[term.name] = replace(term, factor=sign * term.factor)
        elif (total := same.factor + sign * term.factor) and same.scale == term.scale:
            terms[term.name] = replace(term, factor=total, multiplied=True)
    complete = len(terms) == len(first.terms) + len(second.terms)
    return TermSum(tuple(terms.values()), first.exact and second.exact and complete)


def _multiplied(left: TermSum, right: Traced) -> TermSum:
    constant = right.value if isinstance(right, Known) else None
    if isinstance(constant, complex) and not constant.real:
        turned = (replace(t, imaginary=not t.imaginary) for t in left.terms)
        return _multiplied(TermSum(tuple(turned)), Known(constant.imag))
    if number := 1.0 if right is Marker.WHOLE else number_in(right):
        return replace(left, terms=tuple(term.times(number) for term in left.terms))
    if isinstance(right, TermSum):
        for rate, span in ((left, right), (right, left)):
            if span.terms and all(term.dimensions == DURATION for term in span.terms):
                return TermSum(tuple(_integrated(term, span.terms[0]) for term in rate.terms))
    return VARYING


def _integrated(rate: Term, span: Term) -> Term:
    """Return a term times a duration, which makes an angle of a speed."""
    powers = Counter({"time": 0.0, **dict(rate.dimensions)})
    powers.update(time=1)
    product = Term(
        f"{rate.name} * {span.name}",
        f"{rate.unit} * {span.unit}",
        frozenset((name, power) for name, power in powers.items() if power),
        rate.declared * span.declared,
        rate.scale * span.scale,
        rate.factor,
        imaginary=rate.imaginary != span.imaginary,
        mutable=rate.mutable or span.mutable,
    )
    return product.times(span.factor)
