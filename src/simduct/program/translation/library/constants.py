"""Calls a library's function on constants, if it has no side effect."""

import cmath
import enum
import fractions
import math
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType, MappingProxyType, ModuleType, NoneType
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.program.translation.state.elements import are_constant, gather
from simduct.program.translation.state.heap import new_list
from simduct.program.translation.state.objects import (
    LocalArray,
    LocalDict,
    LocalList,
    Object,
    types_of,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State

DICTS = dict, OrderedDict, MappingProxyType  # Not `defaultdict`, which a read can change.
VARYING = object()
"""What `call_on_constants` returns if an argument is not a constant."""

_IMMUTABLE = (
    *(int, float, complex, str, bytes, NoneType, EllipsisType, range, slice, frozenset, set),
    *(np.generic, np.dtype, np.finfo, np.iinfo, enum.Enum, fractions.Fraction),
)
_NUMPY_WITH_EFFECTS = {
    *("save", "savez", "savez_compressed", "savetxt", "load", "loadtxt", "genfromtxt", "memmap"),
    *("fromfile", "fromregex", "frombuffer", "from_dlpack", "datetime64", "info", "test", "nditer"),
    *("seterr", "seterrcall", "setbufsize", "set_printoptions", "show_config", "show_runtime"),
    *("put", "putmask", "put_along_axis", "place", "copyto", "fill_diagonal", "ndarray"),
}


def _public(module: ModuleType) -> dict[str, object]:
    return {n: each for n, each in vars(module).items() if callable(each) and n[0] != "_"}


_PURE = {
    id(each): each
    for each in (
        *(abs, bool, complex, divmod, float, frozenset, int, pow, range, round, set, slice, str),
        *(fractions.Fraction, operator.neg, operator.pos, operator.invert),
        *(each for module in (math, cmath, np.linalg) for each in _public(module).values()),
        *(each for name, each in _public(np).items() if name not in _NUMPY_WITH_EFFECTS),
    )
    if each is not getattr(np.linalg, "test", None)
}


class _NotConstant(Exception):
    """An object depends on a signal, or could run a user's code."""


def is_pure(function: object) -> bool:
    """Return whether a call of a library's function only returns a result."""
    if isinstance(function, np.ufunc):  # Those that only take objects call a user's code.
        return any("O" not in each for each in function.types)
    return id(function) in _PURE


def constant(state: State, thing: Object) -> Any:
    """Return an object as plain Python data, or `VARYING`."""
    try:
        return _Copies(state).plain(thing)
    except _NotConstant:
        return VARYING


def required(state: State, thing: Object, what: str) -> Any:
    """Return an object as plain Python data, or refuse it by the name `what`."""
    if (plain := constant(state, thing)) is VARYING:
        raise Refusal(f"uses {what} that depends on a signal")
    return plain


def call_on_constants(
    state: State,
    function: Callable[..., Any],
    arguments: Sequence[Object],
    keywords: Mapping[str, Object] = MappingProxyType({}),
) -> Object:
    """Return what a pure function gives, or `VARYING`. An exception ends the present path."""
    copies = _Copies(state)
    try:
        plain = [copies.plain(each) for each in arguments]
        named = {name: copies.plain(each) for name, each in keywords.items()}
    except _NotConstant:
        return VARYING
    try:
        result = function(*plain, **named)
    except (MemoryError, RecursionError):
        raise
    except Exception as error:
        if "read-only" in str(error):
            raise Refusal("lets a NumPy function write into an array") from None
        state.fail(type(error).__name__)
    return copies.restored(result)


class _Copies:
    """Makes the read-only copies that a call gets, and finds them again in its result."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._originals: dict[int, tuple[Object, Any]] = {}

    def plain(self, thing: Object) -> Any:
        if isinstance(thing, _IMMUTABLE) or (isinstance(thing, type) and is_pure(thing)):
            return thing
        copy: Any
        if isinstance(thing, tuple):
            copy = tuple(map(self.plain, thing))
        elif isinstance(thing, LocalList) or type(thing) is list:
            copy = list(map(self.plain, self._state.items(thing)))
        elif isinstance(thing, LocalDict) or type(thing) in DICTS:
            copy = {key: self.plain(each) for key, each in self._state.entries(thing).items()}
        elif isinstance(thing, LocalArray):
            copy = self._elements(thing)
            copy.flags.writeable = False
        elif type(thing) in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            copy = thing.view(np.ndarray)
            copy.flags.writeable = False
        else:
            raise _NotConstant
        self._originals[id(copy)] = thing, copy
        return copy

    def restored(self, result: Any) -> Object:
        if id(result) in self._originals:
            return self._originals[id(result)][0]
        if isinstance(result, tuple):
            return tuple.__new__(type(result), map(self.restored, result))
        if type(result) is list:
            return new_list([self.restored(each) for each in result])
        return self._array(result) if type(result) is np.ndarray else result

    def _elements(self, array: LocalArray) -> Array:
        code, references = self._state.code, self._state.references(array)
        if array.dtype is None or not are_constant(code, references):
            raise _NotConstant
        elements = gather(code, references).constant if references.size else references
        return np.array(elements, array.dtype)

    def _array(self, result: Array) -> Object:
        """Return a new array as one that the function may change, unless it views another's."""
        viewed: list[Object] = [
            original
            for original, copy in self._originals.values()
            if isinstance(copy, np.ndarray) and np.may_share_memory(copy, result)
        ]
        if viewed and all(isinstance(each, np.ndarray) for each in viewed):
            return result
        is_held = types_of(result.dtype) is not None
        if is_held and result.dtype.kind in "iu" and result.size:
            is_held = np.abs(result.astype(float)).max() < 2**53
        if not is_held:
            if viewed:
                raise Refusal(f"views an array as {result.dtype.name}")
            return result
        array = self._state.copy_of(result)
        for each in viewed:
            array.store.may_be(self._state.array(each).store)
        return array
