"""The attributes and methods of numbers, arrays, lists and dictionaries."""

import functools
import math
from collections.abc import Callable

import numpy as np

from simduct.program.translation.library import complex_numbers
from simduct.program.translation.library.constants import (
    DICTS,
    VARYING,
    call_on_constants,
    constant,
)
from simduct.program.translation.library.indexing import get_item, set_item
from simduct.program.translation.library.iteration import iterate
from simduct.program.translation.library.numpy_shapes import as_type, shape_of
from simduct.program.translation.library.sequences import DICT_METHODS, LIST_METHODS
from simduct.program.translation.state.heap import ARRAYS, new_list
from simduct.program.translation.state.objects import (
    INT,
    NARROW,
    Complex,
    LocalArray,
    LocalDict,
    LocalIterator,
    LocalList,
    Method,
    Numbers,
    Object,
    described,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State

_AS_FUNCTIONS = {  # The methods that do what NumPy's function of the same name does.
    *("sum", "prod", "mean", "std", "var", "min", "max", "argmin", "argmax", "any", "all", "dot"),
    *("cumsum", "cumprod", "clip", "round", "copy", "ravel", "squeeze", "swapaxes", "repeat"),
    *("take", "diagonal", "trace", "searchsorted", "argsort", "nonzero", "conj", "conjugate"),
}
_PLAIN = int, float, complex, str, range, np.finfo, np.iinfo, np.dtype


def has_known_attributes(thing: Object) -> bool:
    own = Numbers, Complex, LocalArray, LocalList, LocalDict, LocalIterator, Method
    is_builtin = type(thing) in (*_PLAIN, bool, list, tuple, *DICTS)
    return is_builtin or isinstance(thing, (*own, np.ndarray, np.generic, np.dtype))


def attribute(state: State, thing: Object, name: str) -> Object:
    """Return an attribute of an object for which `has_known_attributes` holds."""
    if isinstance(thing, LocalList | list | tuple) and name in LIST_METHODS:
        return Method(name, LIST_METHODS[name], thing)
    if isinstance(thing, (LocalDict, *DICTS)) and name in DICT_METHODS:
        return Method(name, DICT_METHODS[name], thing)
    if isinstance(thing, Complex) and name in ("real", "imag"):
        return getattr(thing, name)
    if isinstance(thing, Complex) and name in ("conj", "conjugate"):
        return Method(name, complex_numbers.conjugate, thing)
    if isinstance(thing, (Numbers, Complex, np.generic, *ARRAYS)):
        found = _of_array(state, thing, name)
        if found is not None:
            return found
    if isinstance(thing, _PLAIN):
        found = getattr(thing, name)
        return Method(name, _on_constants, found) if callable(found) else found
    raise Refusal(f'uses "{name}" of {described(thing)}')


def _of_array(state: State, thing: Object, name: str) -> Object:
    if name in _AS_FUNCTIONS:
        return functools.partial(getattr(np, name), thing)
    if name in _METHODS:
        return Method(name, _METHODS[name], thing)
    shape = shape_of(state, thing)
    match name:
        case "shape" | "ndim" | "size":
            return {"shape": shape, "ndim": len(shape), "size": math.prod(shape)}[name]
        case "T" | "real" | "imag":
            return state.call(np.transpose if name == "T" else getattr(np, name), [thing], {})
        case "dtype":
            return state.array(thing).dtype
        case "flat":
            return LocalIterator(get_item(state, thing, index) for index in np.ndindex(shape))
    return None


def _on_constants(state: State, method: Object, *given: Object, **named: Object) -> Object:
    if (result := call_on_constants(state, method, given, named)) is VARYING:
        raise Refusal(f"calls {method.__name__} on a value that depends on a signal")
    return result


def _astype(state: State, array: Object, dtype: Object) -> Object:
    if constant(state, array) is not VARYING:
        return call_on_constants(state, lambda plain, wanted: plain.astype(wanted), [array, dtype])
    result = as_type(state, array, dtype)
    return result if result.shape else state.element(result, 0)


def _item(state: State, array: Object) -> Object:
    numbers = state.load(array)
    types = numbers.types - NARROW | INT if numbers.types & NARROW else numbers.types
    return state.result(Numbers(numbers.value.reshape(), types, True))


def _tolist(state: State, array: Object) -> Object:
    if not shape_of(state, array):
        return _item(state, array)
    return new_list([_tolist(state, each) for each in iterate(state, array)])


def _with_axes(function: object, state: State, array: Object, *axes: Object) -> Object:
    """Call a method that takes its shape or axes either as a tuple or one by one."""
    return state.call(function, [array, *([axes] if len(axes) > 1 else axes)], {})


_METHODS: dict[str, Callable[..., Object]] = {
    "astype": _astype,
    "item": _item,
    "tolist": _tolist,
    "reshape": functools.partial(_with_axes, np.reshape),
    "transpose": functools.partial(_with_axes, np.transpose),
    "flatten": lambda state, array: as_type(state, state.call(np.ravel, [array], {})),
    "fill": lambda state, array, value: set_item(state, array, ..., value),
    "sort": lambda state, array: set_item(state, array, ..., state.call(np.sort, [array], {})),
}
