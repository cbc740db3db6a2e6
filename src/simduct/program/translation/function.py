"""Translates a formula into a program."""

from collections.abc import Mapping

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.core.values import Shape
from simduct.program.program import Program

SUCCEEDED = "(succeeded)"  # No signal can have this name.


class UntranslatableError(InputError):
    """A function uses something that a program cannot hold. The message names it and its line."""


def translate(formula: Formula, shapes: Mapping[str, Shape]) -> Program:
    """Return the program of a formula whose arguments have the given shapes.

    It has an input for each of `formula.reads`, and a real output for each of `formula.returns`.
    The boolean output `SUCCEEDED` is false where the function would have raised an exception.
    """
    raise UntranslatableError(f"{formula.label} cannot be translated.")
