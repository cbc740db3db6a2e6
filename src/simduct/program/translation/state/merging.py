"""Merges what two branches have computed, so that a condition chooses between them."""

from dataclasses import dataclass

import numpy as np

from simduct.core.values import Array
from simduct.program.builder import Value
from simduct.program.translation.state.elements import gather, references_to
from simduct.program.translation.state.heap import ARRAYS, OUTSIDE, Heap
from simduct.program.translation.state.objects import (
    Choice,
    Complex,
    LocalArray,
    LocalList,
    Missing,
    Numbers,
    Object,
    Store,
    Unknown,
    settled,
    unaltered,
)
from simduct.program.translation.state.refusal import Refusal

_SCALARS = Numbers, int, float, np.bool_, np.integer, np.floating
_MOST_MERGED_SINGLY = 3  # Elements of an array. More are chosen by one operation on a vector.
_UNEQUAL = Unknown("uses a list or dict whose length depends on a signal")


@dataclass(frozen=True)
class Merger:
    """Chooses the first of two objects where `condition` holds.

    Attributes:
        sides: The heap's contents at the end of each branch.
    """

    heap: Heap
    condition: Value
    sides: tuple[dict[object, Object], dict[object, Object]]

    def contents(self) -> dict[object, Object]:
        """Return the heap's contents after both branches."""
        merged = self.sides[0] | self.sides[1]
        for key in merged:
            initial = key.initial if isinstance(key, Store) else Missing.UNASSIGNED
            first, second = self.sides[0].get(key, initial), self.sides[1].get(key, initial)
            if first is not second:
                merge = self._content if isinstance(key, Store) else self.merge
                merged[key] = merge(first, second)
        return merged

    def merge(self, first: Object, second: Object) -> Object:
        if first is second or (type(first) is type(second) is str and first == second):
            return first
        first, second = unaltered(first), unaltered(second)
        are_arrays = isinstance(first, ARRAYS) and isinstance(second, ARRAYS)
        if not are_arrays and _is_scalar(first) and _is_scalar(second):
            return self.heap.result(self._numbers(first, second))
        if all(isinstance(each, Complex | complex) for each in (first, second)):
            return Complex(self.merge(first.real, second.real), self.merge(first.imag, second.imag))
        if isinstance(first, tuple) and type(first) is type(second) and len(first) == len(second):
            return tuple.__new__(type(first), map(self.merge, first, second))
        merged: Object = None
        try:
            if are_arrays:
                merged = self._arrays(first, second)
            elif isinstance(first, LocalList | list) and isinstance(second, LocalList | list):
                merged = self._lists(first, second)
        except Refusal:  # It is refused only if the variable is read again.
            pass
        return merged or self._choice(first, second)

    def _numbers(self, first: Object, second: Object) -> Numbers:
        code, one, other = self.heap.code, self._load(first, 0), self._load(second, 1)
        is_python = one.is_python
        if is_python is not other.is_python:
            is_python = settled(code.where(self.condition, is_python, other.is_python))
        value = code.where(self.condition, one.value, other.value)
        return Numbers(value, one.types | other.types, is_python)

    def _load(self, thing: Object, side: int) -> Numbers:
        present, self.heap.contents = self.heap.contents, self.sides[side]
        try:
            return self.heap.load(thing)
        finally:
            self.heap.contents = present

    def _arrays(self, first: Object, second: Object) -> Object:
        if first.shape != second.shape or 0 in first.shape:
            return None
        numbers = self._numbers(first, second)
        merged = self.heap.new_array(references_to(numbers.value), numbers.types)
        return self._standing_for(merged, first, second)

    def _lists(self, first: Object, second: Object) -> Object:
        one, other = (
            side.get(each.store, each.store.initial) if isinstance(each, LocalList) else tuple(each)
            for each, side in zip((first, second), self.sides, strict=True)
        )
        content = self._content(one, other)
        if isinstance(content, Unknown):
            return None
        return self._standing_for(LocalList(Store(content)), first, second)

    def _standing_for(self, merged: Object, *sources: Object) -> Object:
        for source in sources:
            is_local = isinstance(source, LocalArray | LocalList)
            merged.store.may_be(source.store if is_local else Store(None, OUTSIDE))
        return merged

    def _choice(self, first: Object, second: Object) -> Choice:
        """Return a choice. None or `Missing` stands first and only once, so loops keep it small."""
        for absent in (Missing.UNASSIGNED, Missing.FILTERED, None):
            (one_is_absent, one), (other_is_absent, other) = (
                (each.condition, each.otherwise)
                if isinstance(each, Choice) and each.chosen is absent
                else (each is absent, each)
                for each in (first, second)
            )
            if one_is_absent is not False or other_is_absent is not False:
                rest = (
                    other if one is absent else one if other is absent else self.merge(one, other)
                )
                is_absent = self.heap.code.where(self.condition, one_is_absent, other_is_absent)
                return Choice(is_absent, absent, rest)
        return Choice(self.condition, first, second)

    def _content(self, first: Object, second: Object) -> Object:
        for each in (first, second):
            if isinstance(each, Unknown):
                return each
        if isinstance(first, np.ndarray):
            return self._references(first, second)
        if isinstance(first, dict):
            if list(first) != list(second):
                return _UNEQUAL
            return {key: self.merge(first[key], second[key]) for key in first}
        return self.merge(first, second) if len(first) == len(second) else _UNEQUAL

    def _references(self, first: Array, second: Array) -> Array:
        code, merged, places = self.heap.code, first.copy(), np.flatnonzero(first != second)
        for group in places[:, None] if len(places) <= _MOST_MERGED_SINGLY else [places]:
            value = code.where(
                self.condition, gather(code, first[group]), gather(code, second[group])
            )
            merged[group] = references_to(value)
        return merged


def _is_scalar(thing: Object) -> bool:
    if isinstance(thing, LocalArray):
        return not thing.shape
    if isinstance(thing, int):  # An `IntEnum` must keep its identity, and a long one its digits.
        return type(thing) in (int, bool) and abs(thing) <= 2**53
    return isinstance(thing, _SCALARS)
