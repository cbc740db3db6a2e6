"""The pieces of C's text: types, literals, expressions, indices and comments."""

import enum
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simduct.core.values import Array, Shape

WIDTH = 100
INDENT = "    "

# The spaces at which a line is best broken: after a comma, or before the loosest operator.
_BREAKS = [*map(re.compile, (r"(?<=,) | [?:] ", r" \|\| ", " && ", " [-+] ", " [*/] "))]


class Binding(enum.IntEnum):
    """How tightly an expression's outermost operator binds, from the tightest to the loosest."""

    ATOM = enum.auto()
    UNARY = enum.auto()
    PRODUCT = enum.auto()
    SUM = enum.auto()
    COMPARISON = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    CHOICE = enum.auto()


class Expression(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, loosest: int) -> str:
        """Return its text, in parentheses if it binds more loosely than `loosest`."""
        return self.text if self.binding <= loosest else f"({self.text})"


@dataclass(frozen=True)
class Type:
    """A scalar type of C.

    Attributes:
        dtype: NumPy's name for it.
        reader: The macro that reads it from a constant table.
        suffix: What follows a real literal, or the name of a function of math.h.
    """

    name: str
    dtype: str
    reader: str
    suffix: str = ""

    @property
    def size(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def is_real(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    def converted(self, values: Array) -> Array:
        """Return numbers in this type. An integer type takes the closest, and 0 for NaN."""
        if np.dtype(self.dtype).kind == "i":
            ends = np.iinfo(self.dtype)
            values = np.nan_to_num(np.asarray(values, np.float64)).clip(ends.min, ends.max)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(self.dtype)

    def literal(self, number: float) -> Expression:
        (text,) = self.literals(np.array([number]))
        return Expression(text, Binding.UNARY if text[0] in "-(" else Binding.ATOM)

    def literals(self, values: Array) -> list[str]:
        """Return the shortest literal that gives each element exactly."""
        numbers = self.converted(values).ravel()
        if self.dtype == "bool":
            return ["true" if each else "false" for each in numbers]
        if not self.is_real:
            lowest = np.iinfo(self.dtype).min  # Its digits alone would have a wider type.
            return [f"{self.dtype.upper()}_MIN" if n == lowest else str(n) for n in numbers]
        words = {"nan": "({})NAN", "inf": "({})INFINITY", "-inf": "-({})INFINITY"}
        texts = map(str, numbers)
        return [words[t].format(self.name) if t in words else t + self.suffix for t in texts]

    def initialiser(self, values: Array, shape: Shape) -> str:
        """Return the elements on one line, in braces for each axis."""
        texts = self.literals(values)
        for length in reversed(shape):
            starts = range(0, len(texts), length)
            texts = ["{" + ", ".join(texts[at : at + length]) + "}" for at in starts]
        return texts[0]


BOOL = Type("bool", "bool", "READ_BOOL")
INT16 = Type("int16_t", "int16", "READ_INT16")
INT32 = Type("int32_t", "int32", "READ_INT32")
REALS = {
    "float32": Type("float", "float32", "READ_REAL", "f"),
    "float64": Type("double", "float64", "READ_REAL"),
}


@dataclass(frozen=True)
class Index:
    """A flat index: a constant, plus multiples of expressions of type int."""

    offset: int = 0
    terms: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def of(expression: Expression | str) -> "Index":
        return Index(0, ((str(expression), 1),))

    def __add__(self, other: "Index | int") -> "Index":
        other = other if isinstance(other, Index) else Index(other)
        return Index(self.offset + other.offset, self.terms + other.terms)

    def __mul__(self, factor: int) -> "Index":
        terms = tuple((text, own * factor) for text, own in self.terms if factor)
        return Index(self.offset * factor, terms)

    def __str__(self) -> str:
        whole = str(self.offset) if self.offset or not self.terms else ""
        for text, factor in self.terms:
            if factor != 1 and re.search("[/%]", text):
                text = f"({text})"
            sign = " - " if factor < 0 else " + "
            whole += sign if whole else sign.strip(" +")
            whole += text if abs(factor) == 1 else f"{abs(factor)} * {text}"
        return whole

    def along(self, shape: Shape) -> list["Index"]:
        """Return the index along each axis of an array that is stored row by row."""
        axes = []
        for axis, length in enumerate(shape):
            stride = math.prod(shape[axis + 1 :])
            if not self.terms or length == 1:
                axes.append(Index(self.offset // stride % length))
            elif length == math.prod(shape):
                axes.append(self)
            else:
                text = str(self) if str(self).isidentifier() else f"({self})"
                text += f" / {stride}" * (stride > 1)
                axes.append(Index.of(text + f" % {length}" * (math.prod(shape[:axis]) > 1)))
        return axes


def subscripts(indices: Iterable[Index | int]) -> str:
    return "".join(f"[{each}]" for each in indices)


def call(function: str, *arguments: Expression | str | int) -> Expression:
    return Expression(f"{function}({', '.join(map(str, arguments))})")


def unary(symbol: str, operand: Expression) -> Expression:
    """Return an expression with a sign, a negation or a cast before it."""
    return Expression(symbol + operand.within(Binding.ATOM), Binding.UNARY)


def binary(left: Expression, symbol: str, right: Expression, binding: Binding) -> Expression:
    """Return an expression that keeps the order of evaluation, and with it the rounding."""
    if binding is Binding.SUM and right.binding is Binding.UNARY and right.text[0] == "-":
        symbol, right = "-" if symbol == "+" else "+", Expression(right.text[1:])
    if binding in (Binding.AND, Binding.OR):  # Compilers warn of && within || without parentheses.
        sides = [
            s.text if s.binding is binding else s.within(Binding.COMPARISON) for s in (left, right)
        ]
    else:
        sides = [left.within(binding), right.within(binding - 1)]
    return Expression(f"{sides[0]} {symbol} {sides[1]}", binding)


def choice(condition: Expression, chosen: Expression, otherwise: Expression) -> Expression:
    test, first, second = (each.within(Binding.OR) for each in (condition, chosen, otherwise))
    return Expression(f"{test} ? {first} : {second}", Binding.CHOICE)


def comment(*paragraphs: str, indent: str = "") -> list[str]:
    """Return the lines of a comment. Paragraphs that begin with a space are not filled."""
    lines: list[str] = []
    for paragraph in paragraphs:
        if paragraph.startswith(" "):
            lines += ["", *map(_harmless, paragraph.split("\n"))]
        else:
            text = " ".join(_harmless(paragraph).split())
            lines += ["", *textwrap.wrap(text, WIDTH - len(indent) - 6, break_on_hyphens=False)]
    if len(lines) == 2:
        return [f"{indent}/* {lines[1]} */"]
    return [f"{indent}/*", *(f"{indent} * {line}".rstrip() for line in lines[1:]), f"{indent} */"]


def wrapped(statement: str, indent: str) -> Iterator[str]:
    """Yield the lines of a statement, which is broken outside as many brackets as possible."""
    margin = indent
    while len(margin) + len(statement) > WIDTH:
        room, depth, breaks = WIDTH - len(margin), 0, []
        for at, character in enumerate(statement[: room + 1]):
            depth += (character in "([{") - (character in ")]}")
            if character == " " and at > room // 3:
                found = (n for n, each in enumerate(_BREAKS) if each.match(statement, at))
                rank = next(found, None)
                breaks.append((rank is None, depth, rank or 0, -at))
        if not breaks:
            break
        end = -min(breaks)[-1]
        yield margin + statement[:end]
        statement, margin = statement[end + 1 :], indent + INDENT
    yield margin + statement


def filled(initialiser: str, indent: str) -> list[str]:
    """Return a long list of literals as full lines."""
    following = indent + " " * initialiser.startswith("{")
    return textwrap.wrap(
        initialiser,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=following,
        break_on_hyphens=False,
    )


def _harmless(text: str) -> str:
    """Return text that cannot end or begin a comment, form a trigraph, or join two lines."""
    text = "".join(each if each.isprintable() else " " for each in text).replace("\\", "/")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
