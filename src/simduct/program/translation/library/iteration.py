"""Iterates over sequences, arrays, dictionaries and iterators, whose lengths are constants."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from simduct.program.translation.library.constants import DICTS
from simduct.program.translation.state.objects import (
    Choice,
    LocalArray,
    LocalDict,
    LocalIterator,
    LocalList,
    Missing,
    Object,
    described,
    unaltered,
)
from simduct.program.translation.state.refusal import Refusal
from simduct.program.translation.state.state import State


def iterate(state: State, iterable: Object) -> Iterator[Object]:
    """Return the items. Each is read only when it is due, because a loop may change later ones."""
    return map(_certain, _counted(state, iterable))


def for_each(state: State, iterable: Object, body: Callable[[Object], object]) -> None:
    """Call `body` for each item. One that a generator may filter out is run in a branch."""
    for item in _counted(state, iterable):
        if _may_be_filtered(item):
            state.branch(item.condition, lambda: None, functools.partial(body, item.otherwise))
        else:
            body(item)


def _may_be_filtered(item: Object) -> bool:
    return isinstance(item, Choice) and item.chosen is Missing.FILTERED


def _certain(item: Object) -> Object:
    if _may_be_filtered(item):
        raise Refusal("uses a sequence whose length depends on a signal")
    return item


def _counted(state: State, iterable: Object) -> Iterator[Object]:
    def counted(item: Object) -> Object:
        state.count_iteration()
        return unaltered(item)

    return (item for item in map(counted, _items(state, iterable)) if item is not Missing.FILTERED)


def _items(state: State, iterable: Object) -> Iterator[Object]:
    if isinstance(iterable, LocalIterator):
        return iterable.use()
    if isinstance(iterable, LocalList):
        return _list_items(state, iterable)
    if isinstance(iterable, LocalArray) and iterable.shape:
        store, types, dtype = iterable.store, iterable.types, iterable.dtype
        if len(iterable.shape) == 1:
            return (state.element(iterable, place) for place in iterable.places)
        return (LocalArray(store, row, types, dtype) for row in iterable.places)
    if isinstance(iterable, LocalDict) or type(iterable) in DICTS:
        return (key for key in state.entries(iterable))
    is_array = type(iterable) in (np.ndarray, np.memmap) and iterable.ndim
    if (
        is_array
        or isinstance(iterable, tuple)
        or type(iterable) in (list, range, str, set, frozenset)
    ):
        return (item for item in iterable)
    raise Refusal(f"iterates over {described(iterable)}")


def _list_items(state: State, iterable: LocalList) -> Iterator[Object]:
    index = 0
    while index < len(items := state.items(iterable)):
        yield items[index]
        index += 1
