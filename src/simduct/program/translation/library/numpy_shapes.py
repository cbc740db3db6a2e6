"""NumPy's functions that make arrays, or select, repeat and reorder their elements.

NumPy itself does the work, on the references of which arrays are made.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simduct.core.values import Shape
from simduct.program.translation.library.constants import VARYING, call_on_constants, required
from simduct.program.translation.library.indexing import converted, get_item, viewed
from simduct.program.translation.library.iteration import iterate
from simduct.program.translation.library.numpy_elementwise import floats
from simduct.program.translation.state.elements import references_to
from simduct.program.translation.state.heap import ARRAYS, new_list
from simduct.program.translation.state.objects import (
    BOOL,
    NARROW,
    Complex,
    LocalArray,
    Numbers,
    Object,
    promoted,
    types_of,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State

_VIEWING = (
    *(np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims),
    *(np.flip, np.flipud, np.fliplr, np.rot90, np.atleast_1d, np.atleast_2d, np.diagonal),
    *(np.broadcast_to, np.split, np.array_split, np.roll, np.tile, np.repeat, np.delete),
)
_JOINING = np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack


def shape_of(state: State, thing: Object) -> Shape:
    thing = thing.real if isinstance(thing, Complex) else thing
    return tuple((thing if isinstance(thing, ARRAYS) else state.array(thing)).shape)


def as_type(state: State, thing: Object, dtype: Object = None) -> LocalArray:
    """Return a new array of a thing's elements, converted to `dtype` unless that is None."""
    array = state.array(thing)
    if dtype is None:
        return state.new_array(state.references(array), array.types, array.dtype)
    wanted = np.dtype(required(state, dtype, "a type"))
    if (types := types_of(wanted)) in (None, NARROW) or wanted == np.float16:
        raise Refusal(f"converts a value that depends on a signal to {wanted.name}")
    assert types is not None
    value = converted(state, state.load(array), types)
    value = state.code.apply("to_float32", value) if wanted == np.float32 else value
    return state.new_array(references_to(value), types, wanted)


def _asarray(state: State, a: Object, dtype: Object = None) -> Object:
    if isinstance(a, ARRAYS) and (dtype is None or (a.dtype is not None and a.dtype == dtype)):
        return a
    result = as_type(state, a, dtype)
    if isinstance(a, LocalArray) and a.dtype is None:  # A signal decides whether it is copied.
        result.store.may_be(a.store)
    return result


def _scalar_or_array(state: State, array: LocalArray) -> Object:
    return array if array.shape else state.element(array, array.places.item())


def _scalar(dtype: object, state: State, thing: Object, /) -> Object:
    return _scalar_or_array(state, state.array(_asarray(state, thing, dtype)))


def _options(state: State, given: Sequence[Object], named: dict[str, Object]) -> Any:
    if {"out", "order", "dtype"} & set(named):
        raise TypeError
    what = "a shape, an axis or a count"
    return required(state, tuple(given), what), required(state, named, what)


def _view(function: Any, state: State, a: Object, /, *given: Object, **named: Object) -> Object:
    if not isinstance(a, LocalArray):
        result = call_on_constants(state, function, [a, *given], named)
        if result is not VARYING:
            return result
    array, (given, named) = state.array(a), _options(state, given, named)
    places = function(array.places, *given, **named)
    if isinstance(places, list):
        return new_list([viewed(state, array, each) for each in places])
    result = viewed(state, array, np.asarray(places))
    if function in (np.reshape, np.ravel) and state.has_transposed and len(array.shape) > 1:
        # Whether this is a view depends on how NumPy stores the array, which is not tracked.
        result = as_type(state, result)
        result.store.may_be(array.store)
    return result


def _arranged(state: State, things: Sequence[Object], function: Callable[..., Any]) -> Object:
    """Return the new array that a function makes of several. It may fill in zeros."""
    arrays = [state.array(each) for each in things]
    types = promoted(*(each.types for each in arrays))
    zero = references_to(state.code.value(False if types == BOOL else 0.0))
    return state.new_array(
        function(*(state.references(a, types) - zero for a in arrays)) + zero, types
    )


def _join(
    function: Any, state: State, arrays: Object, /, *given: Object, **named: Object
) -> Object:
    given, named = _options(state, given, named)
    things = list(iterate(state, arrays))
    return _arranged(state, things, lambda *parts: function(parts, *given, **named))


def _filled(function: Any, state: State, a: Object, k: Object = 0) -> Object:
    if function is np.diag and len(shape_of(state, a)) == 2:
        return _view(np.diagonal, state, a, k)
    return _arranged(state, [a], lambda part: function(part, required(state, k, "a diagonal")))


def _append(state: State, arr: Object, values: Object, axis: Object = None) -> Object:
    axis = required(state, axis, "an axis")
    return _arranged(state, [arr, values], functools.partial(np.append, axis=axis))


def _insert(state: State, arr: Object, obj: Object, values: Object, axis: Object = None) -> Object:
    place, axis = required(state, (obj, axis), "a position")
    values = as_type(state, values, state.array(arr).dtype)
    return _arranged(state, [arr, values], lambda old, new: np.insert(old, place, new, axis))


def _take(state: State, a: Object, indices: Object, axis: Object = None) -> Object:
    array, axis = state.array(a), required(state, axis, "an axis")
    if axis is None:
        array, axis = _view(np.ravel, state, array), 0
    before = [slice(None)] * range(len(array.shape))[axis]
    return _scalar_or_array(state, as_type(state, get_item(state, array, (*before, indices))))


def _full(state: State, shape: Object, fill_value: Object, dtype: Object = None) -> Object:
    filling, shape = as_type(state, fill_value, dtype), required(state, shape, "a shape")
    references = np.broadcast_to(state.references(filling), shape)
    return state.new_array(references, filling.types, filling.dtype)


def _full_like(state: State, a: Object, fill_value: Object, dtype: Object = None) -> Object:
    array = state.array(a)
    if (dtype := array.dtype if dtype is None else dtype) is None:
        raise Refusal("makes an array like one whose type depends on a signal; give a dtype")
    return _full(state, array.shape, fill_value, dtype)


def _linspace(
    state: State, start: Object, stop: Object, num: Object = 50, endpoint: Object = True
) -> Object:
    count, has_end = required(state, (num, endpoint), "a number of points")
    first, last = state.real(start).reshape(), state.real(stop).reshape()
    points = np.arange(count) * ((last - first) / max(count - bool(has_end), 1)) + first
    is_pinned = has_end and count > 1
    return floats(state, state.code.join([points[:-1], last]) if is_pinned else points)


def _isscalar(state: State, thing: Object) -> bool:
    thing = thing.real if isinstance(thing, Complex) else thing
    return isinstance(thing, Numbers)


ALWAYS: dict[object, Callable[..., Object]] = {
    **{function: functools.partial(_view, function) for function in _VIEWING},
    # NumPy would leave whatever was in memory, which would differ from one translation to the next.
    np.empty: lambda state, *given, **named: state.call(np.zeros, given, named),
    np.empty_like: lambda state, *given, **named: state.call(np.zeros_like, given, named),
}
"""The handlers that are used for constants too."""

HANDLERS: dict[object, Callable[..., Object]] = {
    **{function: functools.partial(_join, function) for function in _JOINING},
    **{function: functools.partial(_filled, function) for function in (np.diag, np.triu, np.tril)},
    **{t: functools.partial(_scalar, t) for t in (np.float64, np.float32, np.int64, np.bool_)},
    np.array: as_type,
    np.copy: lambda state, a: as_type(state, a),
    np.asarray: _asarray,
    np.append: _append,
    np.insert: _insert,
    np.take: _take,
    np.full: _full,
    np.full_like: _full_like,
    np.zeros_like: lambda state, a, dtype=None: _full_like(state, a, 0, dtype),
    np.ones_like: lambda state, a, dtype=None: _full_like(state, a, 1, dtype),
    np.linspace: _linspace,
    np.shape: shape_of,
    np.ndim: lambda state, a: len(shape_of(state, a)),
    np.size: lambda state, a: int(np.prod(shape_of(state, a))),
    np.isscalar: _isscalar,
}
