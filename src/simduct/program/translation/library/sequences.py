"""The builtins that work on sequences, and the methods of lists and dictionaries.

They are handled even for constants, so that their items keep their identities.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from simduct.program.translation.library.constants import DICTS, VARYING, constant, required
from simduct.program.translation.library.indexing import entry_or, extend, get_item, set_items
from simduct.program.translation.library.iteration import for_each, iterate
from simduct.program.translation.library.operators import DICT_VIEW, as_object, binary, truth
from simduct.program.translation.state.heap import ARRAYS, SEQUENCES, new_list
from simduct.program.translation.state.objects import (
    Complex,
    LocalArray,
    LocalDict,
    LocalIterator,
    LocalList,
    Missing,
    Numbers,
    Object,
    Store,
    Type,
    described,
    negated,
)
from simduct.program.translation.state.refusal import MOST_SORTED, Refusal
from simduct.program.translation.state.state import Exit, State

_NONE = Missing.UNASSIGNED
_CLASSES = {  # Of each type of number, in NumPy and in Python.
    Type.BOOL: (np.bool_, bool),
    Type.NARROW: (np.integer, int),
    Type.INT: (np.int64, int),
    Type.FLOAT: (np.float64, float),
}


def _fold(
    state: State,
    function: Callable[[Object, Object], Object],
    iterable: Object,
    first: Object,
    prepare: Callable[[Object], Object] = lambda item: item,
) -> Object:
    """Return what `functools.reduce` would. Without a first value, that is the first item."""
    total = object()  # It is kept in the heap, so that it is merged if an item is filtered.

    def add(item: Object) -> None:
        item = prepare(item)
        state.contents[total] = state.distribute(
            lambda before: item if before is _NONE else function(before, item),
            state.contents[total],
        )

    state.contents[total] = first
    for_each(state, iterable, add)
    return state.contents.pop(total)


def _or_default(state: State, result: Object, default: Object = _NONE) -> Object:
    def present(each: Object) -> Object:
        if each is _NONE and default is _NONE:
            state.fail("ValueError")
        return default if each is _NONE else each

    return state.distribute(present, result)


def _total(name: str, state: State, iterable: Object, /, start: Object = None) -> Object:
    start = int(name == "multiply") if start is None else start
    return _fold(state, functools.partial(binary, state, name), iterable, start)


def _extreme(
    name: str, state: State, *items: Object, key: Object = None, default: Object = _NONE
) -> Object:
    """Return `min` or `max`, which keep the earlier item unless the later one compares better."""

    def better(best: Object, item: Object) -> Object:
        comparison = "less" if name == "minimum" else "greater"
        is_better = truth(state, binary(state, comparison, item[0], best[0]))
        chosen = state.choose(is_better, item[0], best[0])
        if isinstance(chosen, Numbers) and type(item[0]) in (int, float) and item[0] == item[0]:
            # Only here does the operator treat NaN as Python does.
            value = state.code.apply(name, state.real(best[0]), state.real(item[0]))
            chosen = Numbers(value, chosen.types, chosen.is_python)
        return chosen, chosen if key is None else state.choose(is_better, item[1], best[1])

    def paired(item: Object) -> Object:
        return item if key is None else state.call(key, [item], {}), item

    pair = _fold(state, better, items[0] if len(items) == 1 else items, _NONE, paired)
    return _or_default(state, state.distribute(lambda p: p if p is _NONE else p[1], pair), default)


def _search(wanted: bool, state: State, iterable: Object, /) -> Object:
    """Return `any` or `all`, which stop at the first item whose truth is `wanted`."""

    def run(exits: list[Exit]) -> bool:
        def test(item: Object) -> None:
            is_wanted = truth(state, item) if wanted else negated(truth(state, item))
            state.branch(is_wanted, lambda: state.leave(exits, wanted), lambda: None)

        for_each(state, iterable, test)
        return not wanted

    return state.block(run)


def _sorted(
    state: State, iterable: Object, /, *, key: Object = None, reverse: Object = False
) -> Object:
    items = list(iterate(state, iterable))
    keys = items if key is None else [state.call(key, [item], {}) for item in items]
    is_reversed = bool(required(state, reverse, "an order"))
    if (plain := constant(state, tuple(keys))) is not VARYING:
        order = sorted(range(len(items)), key=plain.__getitem__, reverse=is_reversed)
        return new_list([items[index] for index in order])
    if len(items) > MOST_SORTED:
        raise Refusal(f"sorts more than {MOST_SORTED} values")
    pairs = list(zip(keys, items, strict=True))
    for end in range(1, len(pairs)):  # Insertion by exchanges keeps the order of equal keys.
        for k in range(end, 0, -1):
            first, second = pairs[k - 1 : k + 1]
            goes_first = binary(state, "greater" if is_reversed else "less", second[0], first[0])
            swapped = state.choose(truth(state, goes_first), (second, first), (first, second))
            pairs[k - 1 : k + 1] = swapped
    return new_list([item for _, item in pairs])


def _len(state: State, thing: Object, /) -> int:
    thing = thing.real if isinstance(thing, Complex) else thing
    if isinstance(thing, ARRAYS) and thing.shape:
        return int(thing.shape[0])
    if isinstance(thing, (*SEQUENCES, str, set, frozenset)):
        return len(state.items(thing))
    if isinstance(thing, LocalDict) or type(thing) in DICTS:
        return len(state.entries(thing))
    raise Refusal(f"takes the length of {described(thing)}")


def _zip(state: State, *iterables: Object, strict: Object = False) -> Object:
    return LocalIterator(zip(*(iterate(state, each) for each in iterables), strict=bool(strict)))


def _map(state: State, function: Object, *iterables: Object) -> Object:
    return LocalIterator(state.call(function, row, {}) for row in _zip(state, *iterables).items)


def _enumerate(state: State, iterable: Object, start: Object = 0) -> Object:
    return LocalIterator(enumerate(iterate(state, iterable), required(state, start, "a start")))


def _reversed(state: State, sequence: Object, /) -> Object:
    if isinstance(sequence, LocalDict) or type(sequence) in DICTS:
        sequence = tuple(state.entries(sequence))
    indices = reversed(range(_len(state, sequence)))
    return LocalIterator(get_item(state, sequence, index) for index in indices)


def _itertools(function: Any, state: State, *arguments: Object, **keywords: int) -> Object:
    """Call a function of `itertools` that only rearranges the items of its arguments."""
    given = [each if type(each) is int else iterate(state, each) for each in arguments]
    return LocalIterator(function(*given, **keywords))


def _dict(state: State, source: Object = (), /, **entries: Object) -> Object:
    if isinstance(source, LocalDict) or type(source) in DICTS:
        source = tuple(state.entries(source).items())
    pairs = (tuple(iterate(state, pair)) for pair in iterate(state, source))
    return LocalDict(Store({required(state, k, "a key"): item for k, item in pairs} | entries))


def _isinstance(state: State, thing: Object, classes: Any, /) -> bool:
    if isinstance(thing, Numbers):
        sides = [thing.is_python] if isinstance(thing.is_python, bool) else [False, True]
        answers = {
            issubclass(_CLASSES[each][side], classes) for each in thing.types for side in sides
        }
        if len(answers) == 1 and Type.NARROW not in thing.types:
            return answers.pop()
    if isinstance(thing, Numbers | Complex | LocalIterator):
        raise Refusal("calls isinstance on a value whose type may depend on a signal")
    own = {LocalArray: np.ndarray, LocalList: list, LocalDict: dict}
    kind = own.get(type(thing), type(thing))
    if kind.__module__.startswith("simduct.program."):  # It stands for a function or a method.
        raise Refusal("calls isinstance on a function")
    return issubclass(kind, classes)


def _changed(name: str, state: State, target: Object, *arguments: Object) -> Object:
    """Call a method that changes a list, and that takes an index or does not look at its items."""
    items = list(state.items(target))
    if name in ("insert", "pop") and arguments:
        arguments = required(state, arguments[0], "a position in a list"), *arguments[1:]
    try:
        result = getattr(items, name)(*arguments)
    except IndexError:
        state.fail("IndexError")
    set_items(state, target, items)
    return result


def _index(state: State, sequence: Object, wanted: Object) -> Object:
    def run(exits: list[Exit]) -> None:
        for index, item in enumerate(iterate(state, sequence)):
            is_equal = truth(state, binary(state, "equal", item, wanted))
            state.branch(is_equal, functools.partial(state.leave, exits, index), lambda: None)
        state.fail("ValueError")

    return state.block(run)


def _get(state: State, mapping: Object, key: Object, default: Object = None) -> Object:
    return entry_or(state, state.entries(mapping), key, default)


def _dict_view(name: str, state: State, mapping: Object) -> Object:
    """Return the keys, values or items. The result is out of date once the dict is changed."""
    view = new_list(list(getattr(state.entries(mapping), name)()))
    if isinstance(mapping, LocalDict):
        view.store.may_be(mapping.store)
    view.store.owner = DICT_VIEW
    return view


def _fsum(state: State, iterable: Object, /) -> Object:
    return state.call(float, [_total("add", state, iterable)], {})


LIST_METHODS: dict[str, Callable[..., Object]] = {
    **{n: functools.partial(_changed, n) for n in ("append", "insert", "pop", "reverse", "clear")},
    "extend": extend,
    "index": _index,
    "copy": lambda state, items: new_list(state.items(items)),
    "sort": lambda state, items, **how: set_items(
        state, items, state.items(_sorted(state, items, **how))
    ),
}
DICT_METHODS: dict[str, Callable[..., Object]] = {
    **{name: functools.partial(_dict_view, name) for name in ("keys", "values", "items")},
    "get": _get,
    "copy": _dict,
}
_REARRANGING = itertools.chain, itertools.product, itertools.pairwise, itertools.combinations

HANDLERS: dict[object, Callable[..., Object]] = {
    **{each: functools.partial(_itertools, each) for each in _REARRANGING},
    sum: functools.partial(_total, "add"),
    math.prod: functools.partial(_total, "multiply"),
    math.fsum: _fsum,
    min: functools.partial(_extreme, "minimum"),
    max: functools.partial(_extreme, "maximum"),
    any: functools.partial(_search, True),
    all: functools.partial(_search, False),
    sorted: _sorted,
    len: _len,
    zip: _zip,
    map: _map,
    enumerate: _enumerate,
    reversed: _reversed,
    dict: _dict,
    list: lambda state, items=(): new_list(list(iterate(state, items))),
    tuple: lambda state, items=(): tuple(iterate(state, items)),
    bool: lambda state, thing=False: as_object(state, truth(state, thing)),
    isinstance: _isinstance,
    operator.getitem: get_item,
    functools.reduce: lambda state, function, items, first=_NONE: _or_default(
        state, _fold(state, lambda *pair: state.call(function, pair, {}), items, first)
    ),
}
