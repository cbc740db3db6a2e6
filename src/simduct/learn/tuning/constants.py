"""The numbers among a scripted controller's constants, and the ranges in which they are tuned."""

import inspect
import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.formula import Formula, name_of
from simduct.core.source_writer import SourceWriter

MOST_NUMBERS = 32  # That are tuned at once.
DIGITS = 4  # The significant digits of every value that is tried, and so of those that are printed.

_REACH = 1000.0  # By default, a number may become this many times larger or smaller.
_DECADES_AROUND_ZERO = 9  # A range that holds 0 is linear this far below its end, by default.
_DECADES_AROUND_ZERO_IF_BOUNDED = 3
_LARGEST = 1e100  # In magnitude.


@dataclass(frozen=True)
class Number:
    """A numeric constant, or one element of a constant that is a tuple, a list or an array.

    A *position* from 0 to 1 stands for a value from `low` to `high`. The scale is logarithmic. If
    the range holds 0, it is so for both signs, and linear within `linear` of 0.

    Attributes:
        name: Such as "kp" or "gains[1]".
        index: Its place in the flattened constant.
        written_whole: Whether it is given as an integer.
        whole: Whether it takes only integers.
    """

    name: str
    constant: str
    index: int
    given: float
    low: float
    high: float
    linear: float
    written_whole: bool
    whole: bool

    def value_at(self, position: float) -> float:
        """Return the rounded value at a position."""
        if not 0 < position < 1:
            return self.low if position <= 0 else self.high
        first, last = self._scaled(self.low), self._scaled(self.high)
        return self.nearest(self.linear * math.sinh(first + position * (last - first)))

    def nearest(self, value: float) -> float:
        """Return a value rounded, and within the range."""
        rounded = round(value) if self.whole else float(f"{value:.{DIGITS}g}")
        return min(max(rounded, self.low), self.high)

    def position_of(self, value: float) -> float:
        first, last = self._scaled(self.low), self._scaled(self.high)
        return min(max((self._scaled(value) - first) / (last - first), 0.0), 1.0)

    def _scaled(self, value: float) -> float:
        return math.asinh(value / self.linear)


def numbers_in(formula: Formula) -> list[Number]:
    """Return the numbers among a formula's constants, each with its default range.

    Each that is given as an integer is marked as `whole`.
    """
    found = []
    for constant, value in formula.constants.items():
        for index, (suffix, given) in enumerate(_elements(value).items()):
            if _is_number(given):
                ends = sorted([given / _REACH, given * _REACH]) if given else [-_REACH, _REACH]
                low, high = (float(f"{end:.{DIGITS}g}") for end in ends)
                linear = _linear_part(low, high, _DECADES_AROUND_ZERO)
                name, whole = constant + suffix, isinstance(given, numbers.Integral)
                found.append(
                    Number(name, constant, index, float(given), low, high, linear, whole, whole)
                )
    return found


def may_be_real(formula: Formula, number: Number) -> bool:
    """Return whether a number is given as an integer, but not annotated as one."""
    annotation = inspect.signature(formula.function).parameters[number.constant].annotation
    return number.whole and annotation not in (int, "int")


def choose(formula: Formula, found: Sequence[Number], texts: Iterable[str]) -> list[Number]:
    """Return the numbers that `--vary` names, with its ranges; by default all but whole ones."""
    chosen = {}
    for text in texts:
        name, equals, ends = (part.strip() for part in text.partition("="))
        if not (named := [each for each in found if name in (each.name, each.constant)]):
            remedy = suggest(name, [each.name for each in found]) if found else _example(formula)
            raise InputError(f'--vary {text}: {formula.label} has no number "{name}". {remedy}')
        for each in named:
            if each.whole and not equals:
                raise InputError(f"--vary {text}: a whole number needs a range, {name}=LOW..HIGH.")
            chosen[each.name] = _bounded(each, ends, text) if equals else each
    usual = [each for each in found if not each.whole]
    tuned = [chosen[each.name] for each in found if each.name in chosen] or usual
    if found and not tuned:
        raise InputError(
            f"The constants of {formula.label} are whole numbers, which are tuned only in a range "
            f"that you give, as in --vary {found[0].name}=LOW..HIGH."
        )
    if not tuned:
        raise InputError(f"The {formula.label} has no constants to tune. {_example(formula)}")
    if len(tuned) > MOST_NUMBERS:
        raise InputError(
            f"At most {MOST_NUMBERS} numbers are tuned at once, and these are {len(tuned)}. "
            "Name fewer with --vary."
        )
    return tuned


def constants_with(
    formula: Formula, tuned: Sequence[Number], values: Iterable[float]
) -> dict[str, Any]:
    """Return the constants that hold the `tuned` numbers, with these values in their places.

    A number that keeps its given value also keeps its type.
    """
    new = [
        (int if each.whole or (value == each.given and each.written_whole) else float)(value)
        for each, value in zip(tuned, values, strict=True)
    ]
    constants: dict[str, Any] = {}
    for name, items in _replaced(formula, tuned, new).items():
        if isinstance(given := formula.constants[name], np.ndarray):
            constants[name] = np.array(items).reshape(given.shape)
        else:
            constants[name] = type(given)(items) if isinstance(given, tuple | list) else items[0]
    return constants


def as_arguments(constants: Mapping[str, Any]) -> str:
    """Return constants as Python's keyword arguments."""
    return ", ".join(
        f"{name}=" + (f"np.array({value.tolist()})" if type(value) is np.ndarray else repr(value))
        for name, value in constants.items()
    )


def with_parameters(formula: Formula, tuned: Sequence[Number]) -> Formula:
    """Return a formula that reads the `tuned` numbers after its signals, to be compiled once."""
    source = SourceWriter(np=np, __name__=None)  # It counts as the user's code.
    signals = {name: f"s{index}" for index, name in enumerate(formula.reads)}
    parameters = [f"p{index}" for index in range(len(tuned))]
    codes = [_Code(f"int({p})" if n.whole else p) for n, p in zip(tuned, parameters, strict=True)]
    arguments = signals | {n: source.refer("c", value) for n, value in formula.constants.items()}
    for name, items in _replaced(formula, tuned, codes).items():
        texts = [item if type(item) is _Code else source.refer("c", item) for item in items]
        listed, given = ", ".join(texts), formula.constants[name]
        if isinstance(given, np.ndarray):
            arguments[name] = f"np.array([{listed}]).reshape({given.shape})"
        else:
            literals: dict[type, str] = {tuple: f"({listed},)", list: f"[{listed}]"}
            arguments[name] = literals.get(type(given), listed)
    call = ", ".join(f"{name}={text}" for name, text in arguments.items())
    with source.block(f"def controller({', '.join([*signals.values(), *parameters])}):"):
        source.line(f"return {source.define('function', formula.function)}({call})")
    reads = (*formula.reads, *(f"constant {each.name}" for each in tuned))
    return replace(formula, function=source.run()["controller"], reads=reads, constants={})


class _Code(str):
    """Generated text, as opposed to a string that a constant holds."""


def _replaced(
    formula: Formula, tuned: Collection[Number], new: Iterable[object]
) -> dict[str, list[Any]]:
    """Return the elements of each constant that holds a `tuned` number, with `new` in its place."""
    items = {n.constant: [*_elements(formula.constants[n.constant]).values()] for n in tuned}
    for number, value in zip(tuned, new, strict=True):
        items[number.constant][number.index] = value
    return items


def _elements(value: Any) -> dict[str, Any]:
    """Return a constant's elements by their subscripts. A long table counts as one element."""
    if type(value) is np.ndarray and value.ndim and value.size <= MOST_NUMBERS:
        places = (",".join(map(str, place)) for place in np.ndindex(value.shape))
        return {f"[{p}]": item for p, item in zip(places, value.ravel().tolist(), strict=True)}
    if type(value) in (tuple, list) and len(value) <= MOST_NUMBERS:
        return {f"[{index}]": item for index, item in enumerate(value)}
    return {"": value}


def _is_number(value: Any) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral | float | np.floating):
        return False
    size = abs(int(value) if isinstance(value, numbers.Integral) else float(value))
    return size == 0 or 1 / _LARGEST <= size <= _LARGEST


def _bounded(number: Number, ends: str, text: str) -> Number:
    try:
        low, high = map(float, ends.split(".."))
    except ValueError:
        raise InputError(f"--vary {text}: write a range, {number.name}=LOW..HIGH.") from None
    if not (_is_number(low) and _is_number(high) and low < high):
        raise InputError(f"--vary {text}: a range needs two finite numbers, the lower one first.")
    if number.whole and not (low.is_integer() and high.is_integer()):
        raise InputError(f"--vary {text}: {number.name} is a whole number, and so are its ends.")
    linear = 1.0 if number.whole else _linear_part(low, high, _DECADES_AROUND_ZERO_IF_BOUNDED)
    return replace(number, low=low, high=high, linear=linear)


def _linear_part(low: float, high: float, decades: int) -> float:
    """Return the magnitude below which a range's scale is linear: none of it, unless it holds 0."""
    nearer, farther = sorted([abs(low), abs(high)])
    return farther / 10.0**decades if low <= 0 <= high else nearer / _REACH


def _example(formula: Formula) -> str:
    signature = ", ".join([*formula.reads, "*", "kp=0.5", "ki=20.0"])
    return (
        "Write its gains as keyword-only arguments with defaults, as in "
        f"`def {name_of(formula.function).replace('<lambda>', 'control')}({signature}):`."
        f"{formula.place}"
    )
