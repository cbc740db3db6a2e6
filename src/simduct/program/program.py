"""The data types of a program."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from simduct.core.values import Array, Shape


class Kind(enum.StrEnum):
    """The type of a value's elements. Each value is the name of the interpreter's NumPy type.

    A back end chooses the precision of `REAL`. Whole numbers, such as indices, are reals too.
    """

    BOOLEAN = "bool"
    REAL = "float64"
    INT16 = "int16"


@dataclass(frozen=True, eq=False)
class Operation:
    """One operation, whose result is a flat vector of `size` elements.

    Attributes:
        operator: "input", "constant", or a key of `operators.OPERATORS`.
        operands: The positions of earlier operations in the program.
        data: A constant's elements, or the whole numbers that the operator needs.
        name: The variable that held the result in the source, if any. It is a user's text.
        section: What the operation is part of, such as a derived signal. It is a user's text.
    """

    operator: str
    operands: tuple[int, ...]
    kind: Kind
    size: int
    data: Array | None = None
    name: str = ""
    section: str = ""


class Terminal(NamedTuple):
    """An input or output: the position of its operation, and the shape of its elements."""

    position: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class Program:
    """A pure function from named inputs to named outputs. Each operation follows its operands."""

    operations: tuple[Operation, ...]
    inputs: Mapping[str, Terminal]
    outputs: Mapping[str, Terminal]
