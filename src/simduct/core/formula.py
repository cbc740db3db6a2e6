"""Wraps a user's function, whose argument names say which signals it reads."""

import functools
import inspect
import numbers
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import Shape, Value

Function: TypeAlias = Callable[..., Any]

_OUTSIDE_DOMAIN = re.compile("math domain error|expected a .*input|cannot convert float")


class ComplexResultError(InputError, ArithmeticError):
    """A function returned a complex number, as a root of a negative float is in Python."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A function whose argument names are the signals that it reads.

    Attributes:
        label: What messages call it, such as `reward "tracking"`.
        reads: The signals, in the order in which a call passes them.
        constants: Its other arguments: keyword-only, or bound by `functools.partial`.
        returns: The name and shape of each result. Several results are returned as a tuple.
    """

    label: str
    function: Function
    reads: tuple[str, ...]
    constants: Mapping[str, object]
    returns: Mapping[str, Shape]

    @classmethod
    def of(cls, label: str, function: Function, returns: Mapping[str, Shape]) -> "Formula":
        """Return the formula of a function, or raise `InputError` if its signature is unfit."""
        bound = function if isinstance(function, functools.partial) else None
        function = bound.func if bound else function
        try:
            signature = inspect.signature(function)
            given = signature.bind_partial(*bound.args, **bound.keywords) if bound else None
        except (TypeError, ValueError) as error:
            raise InputError(f"{label} must be a Python function: {error}.") from None
        constants = dict(given.arguments) if given else {}
        reads = []
        for name, parameter in signature.parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise InputError(
                    f'{label} takes "{parameter}" as a {parameter.kind.description} argument. '
                    "Give it one ordinary argument for each signal that it reads."
                )
            if name in constants:
                continue
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                reads.append(name)
            elif parameter.default is parameter.empty:
                raise InputError(
                    f'{label} has the constant "{name}" without a value. '
                    "Give it a default, or bind it with functools.partial."
                )
            else:
                constants[name] = parameter.default
        return cls(label, function, tuple(reads), constants, returns)

    def require_reads(self, provided: Collection[str], lack: str = "nothing provides") -> None:
        """Raise `InputError` unless every signal that the function reads is in `provided`."""
        for name in self.reads:
            if name not in provided:
                parameter = inspect.signature(self.function).parameters[name]
                remedy = (
                    suggest(name, provided)
                    if parameter.default is parameter.empty
                    else f'If it is a constant, make it keyword-only: "*, {parameter}".'
                )
                raise InputError(f'{self.label} reads "{name}", which {lack}. {remedy}')

    def __call__(self, *values: Value) -> Any:
        """Call the function as plain Python, with floats and arrays, and return the same types.

        NumPy's scalars are not passed on, because their arithmetic differs from that of floats.
        """
        result = self.checked(self.unchecked(*map(_as_floats, values)))
        return _as_floats(result) if len(self.returns) == 1 else tuple(map(_as_floats, result))

    def unchecked(self, *values: Value) -> Any:
        """Call the function with its constants, without converting or checking anything."""
        if not self.constants:
            return self.function(*values)
        return self.function(**dict(zip(self.reads, values, strict=True)), **self.constants)

    def checked(self, result: Any) -> Any:
        """Return `result`, or raise `InputError` if its shapes are not those in `returns`.

        A single value is taken out of its tuple.
        """
        if len(self.returns) == 1:
            ((name, shape),) = self.returns.items()
            if is_sequence(result) and len(result) == 1:
                result = result[0] if np.shape(result[0]) == shape else result
            self._require_shape(name, result, shape)
            return result
        several = is_sequence(result)
        if not several or len(result) != len(self.returns):
            found = f"{len(result)}" if several else repr(result)
            raise InputError(
                f"{self.label} must return {len(self.returns)} values "
                f"({', '.join(self.returns)}), but returns {found}.{self.place}"
            )
        for (name, shape), value in zip(self.returns.items(), result, strict=True):
            self._require_shape(name, value, shape)
        return result

    def _require_shape(self, name: str, value: object, shape: Shape) -> None:
        if not shape and isinstance(value, numbers.Real):
            return
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or array.shape != shape:
            expected = f"an array of shape {shape}" if shape else "a number"
            noun = "one" if shape else "an array"
            found = f"{noun} of shape {array.shape}" if array.ndim else repr(value)
            raise (ComplexResultError if array.dtype.kind == "c" else InputError)(
                f'{self.label} must return {expected} for "{name}", '
                f"but returns {found}.{self.place}"
            )

    @property
    def place(self) -> str:
        """A sentence that gives the function's file and line, or "" if they are unknown."""
        code = getattr(self.function, "__code__", None)
        return f" See {code.co_filename}, line {code.co_firstlineno}." if code else ""


def is_arithmetic_error(error: Exception) -> bool:
    """Return whether Python raised because a number overflowed, or left a function's domain."""
    if isinstance(error, TypeError):  # A fractional power of a negative float is complex.
        return "complex" in str(error)
    outside_domain = isinstance(error, ValueError) and _OUTSIDE_DOMAIN.match(str(error))
    return isinstance(error, ArithmeticError) or bool(outside_domain)


def _as_floats(value: Value) -> Value:
    if isinstance(value, float | int):
        return float(value)
    array = np.asarray(value, np.float64)
    return array if array.ndim else float(array)


def name_of(function: object) -> str:
    """Return the name of a function, or of the function inside a `functools.partial`."""
    if isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def is_sequence(result: object) -> bool:
    return isinstance(result, tuple | list) or (isinstance(result, np.ndarray) and result.ndim > 0)
