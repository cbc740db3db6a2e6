"""Plain versions of reductions that Numba lacks: `any`, `all`, and those of `sympy.lambdify`.

The freezer puts them in place of the library's, and they are then compiled like a user's helpers.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinMethodType, CodeType
from typing import Any

import numpy as np


def substitute(value: Any, readers: Sequence[CodeType]) -> Any:
    """Return what stands in for a global `value`, which is usually `value` itself."""
    if not isinstance(value, BuiltinMethodType):
        return value
    constants = (constant for code in readers for constant in code.co_consts)
    if value is functools.reduce and any(isinstance(each, CodeType) for each in constants):
        return value  # Numba reduces with a nested function itself, though not with a ufunc.
    return _SUBSTITUTES.get(value, value)


def _reduce(function: Callable[[Any, Any], Any], items: Sequence[Any], start: Any = None) -> Any:
    if start is None:
        result, first = items[0], 1
    else:
        result, first = start, 0
    for index in range(first, len(items)):
        result = function(result, items[index])
    return result


def _any(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def _all(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def _logical_and(items: Sequence[Any]) -> Any:
    return _reduce(np.logical_and, items)


def _logical_or(items: Sequence[Any]) -> Any:
    return _reduce(np.logical_or, items)


_SUBSTITUTES: dict[object, object] = {
    all: _all,
    any: _any,
    functools.reduce: _reduce,
    np.logical_and.reduce: _logical_and,
    np.logical_or.reduce: _logical_or,
}
