"""Reads and writes the items of arrays, lists and dictionaries, at constant or computed indices."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from simduct.core.values import Array, Shape
from simduct.program.builder import Value
from simduct.program.translation.library.arithmetic import is_finite, truncated
from simduct.program.translation.library.constants import (
    DICTS,
    VARYING,
    call_on_constants,
    constant,
    required,
)
from simduct.program.translation.library.iteration import iterate
from simduct.program.translation.library.operators import LISTS, binary, contains, truth
from simduct.program.translation.state.elements import gather, references_to
from simduct.program.translation.state.heap import ARRAYS, OUTSIDE, SEQUENCES, new_list
from simduct.program.translation.state.objects import (
    BOOL,
    FLOAT,
    INT,
    Complex,
    LocalArray,
    LocalDict,
    LocalList,
    Numbers,
    Object,
    Type,
    described,
    negated,
    settled,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State


def get_item(state: State, container: Object, key: Object) -> Object:
    return state.distribute(functools.partial(_get_item, state), container, key)


def set_item(state: State, container: Object, key: Object, item: Object) -> None:
    state.distribute(functools.partial(_set_item, state, item=item), container, key)


def in_place(state: State, name: str, target: Object, operand: Object) -> Object:
    """Return the result of an operator such as `+=`, which changes an array or a list."""

    def apply(target: Object, operand: Object) -> Object:
        if isinstance(target, LISTS) and isinstance(operand, ARRAYS):
            return binary(state, name, target, operand)  # NumPy's operator gives an array.
        if isinstance(target, LISTS) and name == "add":
            extend(state, target, operand)
            return target
        result = binary(state, name, target, operand)
        if isinstance(target, Complex) and isinstance(target.real, ARRAYS):
            raise Refusal("changes a complex array")
        if isinstance(target, LISTS):
            set_items(state, target, state.items(result))
        elif isinstance(target, ARRAYS):
            array, new = state.array(target), state.array(result)
            if max(new.types) > max(*array.types, Type.INT if array.types != BOOL else Type.BOOL):
                state.fail("TypeError")
            if new.shape != array.shape:
                state.fail("ValueError")
            set_item(state, array, ..., new)
        elif isinstance(target, dict | LocalDict | set | frozenset):
            raise Refusal(f"changes {described(target)} with an operator")
        else:
            return result
        return target

    return state.distribute(apply, target, operand)


def extend(state: State, target: Object, items: Object) -> None:
    set_items(state, target, [*state.items(target), *iterate(state, items)])


def set_items(state: State, target: Object, items: Sequence[Object]) -> None:
    if not isinstance(target, LocalList):
        raise Refusal(f"changes {OUTSIDE}")
    state.write(target.store, tuple(items))


def viewed(state: State, array: LocalArray, places: Array) -> LocalArray:
    """Return the array that NumPy makes of `array` where it makes `places` of its places."""
    if places.ndim > 1:
        strides = [abs(s) for s, n in zip(places.strides, places.shape, strict=True) if n > 1]
        state.has_transposed |= strides != sorted(strides, reverse=True)
    if np.may_share_memory(places, array.places):
        return LocalArray(array.store, places, array.types, array.dtype)
    references = np.asarray(state.read(array.store)[places])
    return state.new_array(references, array.types, array.dtype)


def converted(state: State, numbers: Numbers, types: frozenset[Type]) -> Value:
    """Return numbers as the elements of an array of `types`."""
    if types == BOOL:
        return state.code.boolean(numbers.value)
    if Type.NARROW not in types and max(numbers.types) <= min(types):
        return numbers.real
    if types != INT:
        raise Refusal(
            "writes to an array of narrow integers, or one whose type depends on a signal"
        )
    state.fail_if(not numbers.value.shape, ~is_finite(numbers.real))
    return truncated(state, numbers.real)


def _get_item(state: State, container: Object, key: Object) -> Object:
    if isinstance(container, LocalDict) or type(container) in DICTS:
        return _entry(state, state.entries(container), key)
    if isinstance(container, Complex):
        return Complex(get_item(state, container.real, key), get_item(state, container.imag, key))
    plain = _plain_key(state, key)
    if isinstance(container, SEQUENCES):
        items = state.items(container)
        if plain is VARYING:
            return _computed_item(state, container, _list_index(state, key, len(items)))
        item = _indexed(state, items, plain)
        return new_list(item) if isinstance(plain, slice) and isinstance(container, LISTS) else item
    if plain is not VARYING and not isinstance(container, LocalArray):
        item = call_on_constants(state, operator.getitem, [container, plain])
        if item is not VARYING:
            return item
    if not isinstance(container, ARRAYS):
        raise Refusal(f"indexes {described(container)}")
    array = state.array(container)
    if plain is not VARYING:
        places = _indexed(state, array.places, plain)
        is_array = isinstance(places, np.ndarray)
        return viewed(state, array, places) if is_array else state.element(array, places)
    value = state.code.lookup(state.load(array).value, _flat_indices(state, array.shape, key))
    result = state.result(Numbers(value, array.types))
    if value.shape and not any(isinstance(each, (*ARRAYS, *SEQUENCES)) for each in _parts(key)):
        result.store.may_be(array.store)
    return result


def _set_item(state: State, container: Object, key: Object, item: Object) -> None:
    if isinstance(container, LocalDict):
        entries = state.entries(container)
        state.write(container.store, entries | {required(state, key, "a new key"): item})
    elif isinstance(container, LocalList):
        items = list(state.items(container))
        if (plain := _plain_key(state, key)) is VARYING:
            index = _list_index(state, key, len(items))
            items = [state.choose(_is_at(index, k), item, old) for k, old in enumerate(items)]
        else:
            _indexed(state, items, plain)
            items[plain] = list(iterate(state, item)) if isinstance(plain, slice) else item
        set_items(state, container, items)
    elif isinstance(container, LocalArray):
        state.distribute(functools.partial(_set_elements, state, container, key), item)
    elif isinstance(container, Complex) or np.iscomplexobj(container):
        raise Refusal("changes a complex array")
    else:
        raise Refusal(f"changes {OUTSIDE}")


def _set_elements(state: State, array: LocalArray, key: Object, item: Object) -> None:
    code, content, plain = state.code, state.read(array.store).copy(), _plain_key(state, key)
    if not array.places.flags.writeable:  # As after `np.broadcast_to`.
        state.fail("ValueError")
    if plain is not VARYING and not np.size(_indexed(state, array.places, plain)):
        return
    if array.dtype is not None and constant(state, item) is not VARYING:
        new = state.load(call_on_constants(state, np.array, [item, array.dtype])).value
    else:
        new = converted(state, state.load(item), array.types)
        new = code.apply("to_float32", new) if array.dtype == np.float32 else new
    if plain is not VARYING:
        references = content[array.places, ...]
        references[plain] = references_to(new)
    elif isinstance(key, LocalArray) and key.types == BOOL:
        if new.shape or key.shape != array.shape[: len(key.shape)]:
            raise Refusal("assigns an array through a mask that depends on a signal; use np.where")
        mask = state.load(key).value.reshape(*key.shape, *[1] * (len(array.shape) - len(key.shape)))
        references = references_to(code.where(mask, new, state.load(array).value))
    else:
        indices, value = _flat_indices(state, array.shape, key), state.load(array).value
        sources = np.broadcast_to(references_to(new), indices.shape)
        every = np.arange(value.size).reshape(value.shape)
        for place in np.ndindex(indices.shape):
            state.count_iteration()
            is_target = code.apply("equal", every, indices[place])
            value = code.where(is_target, gather(code, np.asarray(sources[place])), value)
        references = references_to(value)
    content[array.places] = references
    state.write(array.store, content)


def _parts(key: Object) -> tuple[Object, ...]:
    return key if isinstance(key, tuple) else (key,)


def _plain_key(state: State, key: Object) -> Any:
    return key if type(key) is int else constant(state, key)


def _indexed(state: State, container: Any, key: Any) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError, ValueError) as error:
        state.fail(type(error).__name__)


def _entry(state: State, entries: Any, key: Object) -> Object:
    if (plain := _plain_key(state, key)) is not VARYING:
        return _indexed(state, entries, plain)
    if not entries:
        state.fail("KeyError")
    state.fail_if(negated(truth(state, contains(state, key, entries))))
    return entry_or(state, entries, key, next(iter(entries.values())))


def entry_or(state: State, entries: Any, key: Object, default: Object) -> Object:
    """Return the entry of a key that may depend on a signal, or else `default`."""
    if (plain := _plain_key(state, key)) is not VARYING:
        return entries.get(plain, default)
    for known, item in entries.items():
        state.count_iteration()
        default = state.choose(truth(state, binary(state, "equal", key, known)), item, default)
    return default


def _is_at(index: Value, place: int) -> Value:
    return index.builder.apply("equal", index, place)


def _list_index(state: State, key: Object, length: int) -> Value:
    key = state.load(key) if isinstance(key, LocalArray) and not key.shape else key
    if not isinstance(key, Numbers) or (Type.BOOL in key.types and key.is_python is not True):
        raise Refusal(f"indexes a list or tuple with {described(key)} that is not an integer")
    return _from_zero(state, key, length)


def _from_zero(state: State, index: Numbers, length: int) -> Value:
    """Return a computed index as one from 0. One that is out of range is a failure."""
    if index.types & FLOAT:
        raise Refusal("uses a float as an index; convert it with int")
    if not length:
        state.fail("IndexError")
    value = index.real
    state.fail_if(value < -length)
    state.fail_if(value >= length)
    is_from_zero = state.bounds(value).low >= 0
    return value if is_from_zero else state.code.where(value < 0, value + length, value)


def _computed_item(state: State, sequence: Object, index: Value) -> Object:
    code, items = state.code, state.items(sequence)
    if all(isinstance(each, Numbers | np.floating) or type(each) in (int, float) for each in items):
        are_constant = len({*map(type, items)}) == 1 and not isinstance(items[0], Numbers)
        each = [state.load(item) for item in (items[:1] if are_constant else items)]
        flags = [numbers.is_python for numbers in each]
        is_python = flags[0]
        if any(flag is not is_python for flag in flags):
            is_python = settled(code.lookup(code.join(flags), index))
        types = frozenset[Type]().union(*(numbers.types for numbers in each))
        table = state.load(sequence).value
        return state.result(Numbers(code.lookup(table, index), types, is_python))
    result = items[-1]
    for place in reversed(range(len(items) - 1)):
        state.count_iteration()
        result = state.choose(_is_at(index, place), items[place], result)
    return result


def _flat_indices(state: State, shape: Shape, key: Object) -> Value:
    """Return the flat index of each element that a key with computed parts selects.

    NumPy indexes with zeros in their place. That gives the result's shape and a first index for
    each element, to which each computed part adds its own multiple of its axis's stride.
    """
    parts = [_plain_key(state, each) for each in _parts(key)]
    computed = {n: state.load(each) for n, each in enumerate(_parts(key)) if parts[n] is VARYING}
    if any(Type.BOOL in each.types for each in computed.values()):
        raise Refusal("selects with a mask that depends on a signal; use np.where")
    for n, each in computed.items():
        parts[n] = np.zeros(each.value.shape, int)
    widths = [
        0 if each is None or each is ... else np.ndim(each) if _is_mask(each) else 1
        for each in parts
    ]
    widths = [
        len(shape) - sum(widths) if p is ... else w for p, w in zip(parts, widths, strict=True)
    ]
    flat = state.code.real(
        _indexed(state, np.arange(math.prod(shape)).reshape(shape), tuple(parts))
    )
    for n, each in computed.items():
        axis, size = sum(widths[:n]), each.value.size
        offset = _from_zero(state, each, shape[axis]) * math.prod(shape[axis + 1 :])
        if each.value.shape:  # Find which of its elements each of the result's uses.
            along = np.arange(size).reshape(size, *[1] * (len(shape) - axis - 1))
            numbered = np.broadcast_to(along, (*shape[:axis], size, *shape[axis + 1 :]))
            own = np.arange(size).reshape(each.value.shape)
            offset = state.code.take(offset, numbered[(*parts[:n], own, *parts[n + 1 :])])
        flat = flat + offset
    return flat


def _is_mask(part: Any) -> bool:
    return np.asarray(part).dtype == np.bool_
