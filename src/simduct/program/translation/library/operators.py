"""Python's operators on objects of any kind. Each goes by the name of its function in NumPy."""

import functools
import operator
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from simduct.program.translation.library import arithmetic, complex_numbers
from simduct.program.translation.library.complex_numbers import is_complex
from simduct.program.translation.library.constants import (
    DICTS,
    VARYING,
    call_on_constants,
    constant,
    required,
)
from simduct.program.translation.library.iteration import iterate
from simduct.program.translation.state.heap import ARRAYS, new_list
from simduct.program.translation.state.objects import (
    BOOL,
    Complex,
    Flag,
    LocalArray,
    LocalDict,
    LocalList,
    Numbers,
    Object,
    both,
    described,
    negated,
    settled,
)
from simduct.program.translation.state.refusal import MOST_ELEMENTS, Refusal
from simduct.program.translation.state.state import State

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "matmul": operator.matmul,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "not_equal": operator.ne,
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "negative": operator.neg,
    "positive": operator.pos,
    "invert": operator.invert,
    "absolute": abs,
}
LISTS = list, LocalList

_CONTAINERS = tuple, *LISTS
DICT_VIEW = "the keys, values or items of a dict"
"""The owner of the list that stands for them. Their operators are not those of a list."""


def binary(state: State, name: str, left: Object, right: Object) -> Object:
    return state.distribute(functools.partial(_binary, state, name), left, right)


def unary(state: State, name: str, operand: Object) -> Object:
    return state.distribute(functools.partial(_unary, state, name), operand)


def truth(state: State, thing: Object) -> Flag:
    """Return what `bool` would."""
    if isinstance(thing, Numbers):
        return settled(state.code.boolean(thing.value))
    result = state.distribute(lambda each: as_object(state, _truth(state, each)), thing)
    return result if isinstance(result, bool) else truth(state, result)


def as_object(state: State, flag: Flag) -> Object:
    """Return a truth as Python's `bool`."""
    return flag if isinstance(flag, bool) else state.result(Numbers(flag, BOOL, True))


def is_same(state: State, left: Object, right: Object) -> Object:
    """Return `left is right`."""

    def compare(one: Object, other: Object) -> bool:
        varying = Numbers, Complex, LocalArray, LocalList
        is_uncertain = isinstance(one, varying) or isinstance(other, varying)
        # A choice between two tuples is a new tuple, which is neither of them.
        is_uncertain |= isinstance(one, tuple) and type(one) is type(other)
        if is_uncertain and one is not other and one is not None and other is not None:
            raise Refusal('uses "is" on a value that depends on a signal')
        return one is other

    return state.distribute(compare, left, right)


def contains(state: State, item: Object, container: Object) -> Object:
    """Return `item in container`."""

    def search(item: Object, container: Object) -> Object:
        if isinstance(container, LocalDict) or type(container) in DICTS:
            container = tuple(state.entries(container))
        found = call_on_constants(state, operator.contains, [container, item])
        if found is not VARYING:
            return found
        is_absent: Flag = True
        for each in iterate(state, container):
            if isinstance(each, ARRAYS):
                raise Refusal('uses "in" on the rows of an array')
            is_equal = truth(state, binary(state, "equal", each, item))
            is_absent = both(is_absent, negated(is_equal))
        return as_object(state, negated(is_absent))

    return state.distribute(search, item, container)


def _truth(state: State, thing: Object) -> Flag:
    if isinstance(thing, Complex):
        return truth(state, binary(state, "not_equal", thing, 0.0))
    if isinstance(thing, Numbers | LocalArray | np.ndarray):
        value = state.load(thing).value
        if value.size > 1:
            state.fail("ValueError")
        return settled(state.code.boolean(value).reshape())
    if isinstance(thing, _CONTAINERS):
        return bool(state.items(thing))
    if isinstance(thing, LocalDict) or type(thing) in DICTS:
        return bool(state.entries(thing))
    has_own = hasattr(type(thing), "__bool__") or hasattr(type(thing), "__len__")
    if has_own and constant(state, thing) is VARYING:
        raise Refusal(f"tests the truth of {described(thing)}")
    return bool(thing)


def _binary(state: State, name: str, left: Object, right: Object) -> Object:
    if any(isinstance(each, LocalList) and each.store.owner == DICT_VIEW for each in (left, right)):
        raise Refusal(f"applies an operator to {DICT_VIEW}; make a list of them")
    has_array = isinstance(left, ARRAYS) or isinstance(right, ARRAYS)
    has_container = isinstance(left, _CONTAINERS) or isinstance(right, _CONTAINERS)
    if has_container and not has_array and name in ("add", "multiply"):
        return _repeated(state, left, right) if name == "multiply" else _joined(state, left, right)
    if not (isinstance(left, Numbers) or isinstance(right, Numbers)):
        result = call_on_constants(state, BINARY[name], [left, right])
        if result is not VARYING:
            return result
    if any(each is None or isinstance(each, str) for each in (left, right)) and not has_array:
        if name in ("equal", "not_equal"):
            return name == "not_equal"
        if left is None or right is None:
            state.fail("TypeError")
    if has_container and not has_array:
        raise Refusal("applies an operator to a list or tuple that depends on a signal")
    if is_complex(left) or is_complex(right):
        return complex_numbers.combine(state, name, left, right)
    if all(isinstance(each, FunctionType | ModuleType) for each in (left, right)):
        return BINARY[name](left, right)
    return state.result(arithmetic.combine(state, name, state.load(left), state.load(right)))


def _unary(state: State, name: str, operand: Object) -> Object:
    if (result := call_on_constants(state, UNARY[name], [operand])) is not VARYING:
        return result
    if is_complex(operand) and name in ("negative", "absolute"):
        return getattr(complex_numbers, name)(state, operand)
    if isinstance(operand, _CONTAINERS):
        state.fail("TypeError")
    return state.result(arithmetic.unary(state, name, state.load(operand)))


def _joined(state: State, left: Object, right: Object) -> Object:
    if isinstance(left, tuple) and isinstance(right, tuple):
        return (*left, *right)
    if isinstance(left, LISTS) and isinstance(right, LISTS):
        return new_list([*state.items(left), *state.items(right)])
    raise Refusal(f"adds {described(left)} and {described(right)}")


def _repeated(state: State, left: Object, right: Object) -> Object:
    sequence, count = (left, right) if isinstance(left, _CONTAINERS) else (right, left)
    items, times = tuple(state.items(sequence)), required(state, count, "a list of a length")
    if len(items) * operator.index(times) > MOST_ELEMENTS:
        raise Refusal(f"makes a list of more than {MOST_ELEMENTS:,} items")
    items *= operator.index(times)
    return new_list(items) if isinstance(sequence, LISTS) else items
