"""Holds all that a function can change, and converts between objects and a program's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.program.builder import Builder, Value
from simduct.program.program import Kind
from simduct.program.translation.state.elements import gather, references_to, whole_value
from simduct.program.translation.state.objects import (
    BOOL,
    FLOAT,
    INT,
    LocalArray,
    LocalDict,
    LocalList,
    Numbers,
    Object,
    Store,
    Types,
    Unknown,
    described,
    dtype_of,
    promoted,
    types_of,
)
from simduct.program.translation.state.refusal import MOST_ELEMENTS, Refusal

OUTSIDE = "an object that it did not make"
SEQUENCES = tuple, list, range, LocalList
ARRAYS = LocalArray, np.ndarray

_OVERWRITTEN = Unknown(
    "reads an array or list after changing one that a signal may have made the same; copy it first"
)


class Heap:
    """The contents of variables, arrays and lists on the path that is being run.

    Attributes:
        contents: The content of each `Store` that has been written, and of each variable.
        has_transposed: Whether NumPy may have stored some array other than row by row.
    """

    def __init__(self) -> None:
        self.code = Builder()
        self.contents: dict[object, Object] = {}
        self.has_transposed = False
        self._names: dict[int, tuple[str, object]] = {}  # It keeps the objects, and so their ids.
        self._tables: dict[int, tuple[Numbers, object]] = {}

    def read(self, store: Store) -> Object:
        content = self.contents.get(store, store.initial)
        if isinstance(content, Unknown):
            raise Refusal(content.phrase)
        return content

    def write(self, store: Store, content: Object) -> None:
        if store.owner:
            raise Refusal(f"changes {store.owner}")
        self.contents.update(dict.fromkeys(store.overlaps, _OVERWRITTEN))
        self.contents[store] = content

    def name(self, thing: Object, name: str) -> None:
        """Suggest the name of a variable that holds `thing` for the values that are made of it."""
        value = None
        if isinstance(thing, Numbers):
            value = thing.value
        elif isinstance(thing, LocalArray) and thing.store not in self.contents:
            value = whole_value(self.code, thing.store.initial[thing.places])
        elif isinstance(thing, float | np.ndarray | list | tuple):
            self._names.setdefault(id(thing), (name, thing))
        if value is not None and value.operation.operator != "input":
            value.named(name)

    def named(self, value: Value, thing: Object) -> Value:
        """Return a constant with the name of the object from which it was made, if that has one."""
        is_named = id(thing) in self._names and value.constant is not None
        return value.named(self._names[id(thing)][0]) if is_named else value

    def load(self, thing: Object) -> Numbers:
        """Return a number, or the present elements of an array or of nested sequences."""
        if isinstance(thing, Numbers):
            return thing
        if isinstance(thing, np.ndarray | np.generic):
            if id(thing) not in self._tables:
                self._tables[id(thing)] = self._constant(thing), thing
            return self._tables[id(thing)][0]
        if isinstance(thing, bool):
            return Numbers(self.code.value(thing), BOOL, True)
        if isinstance(thing, int | float):
            value = self.named(self.code.value(float(thing)), thing)
            return Numbers(value, INT if isinstance(thing, int) else FLOAT, True)
        array = self.array(thing)
        return Numbers(gather(self.code, self.references(array)), array.types)

    def real(self, thing: Object) -> Value:
        return self.load(thing).real

    def result(self, numbers: Numbers) -> Object:
        """Return numbers as the object that an operation gives: a new array, or a scalar."""
        if numbers.value.shape:
            return self.new_array(references_to(numbers.value), numbers.types)
        known, dtype = numbers.value.constant, dtype_of(numbers.types)
        if known is None or dtype is None or not isinstance(numbers.is_python, bool):
            return numbers
        if numbers.types == INT and not abs(known) < 2**63:
            return numbers
        scalar = known.astype(dtype)[()]
        return scalar.item() if numbers.is_python else scalar

    def new_array(
        self, references: Array, types: Types, dtype: np.dtype[Any] | None = None
    ) -> LocalArray:
        _require_small(references.size)
        places = np.arange(references.size).reshape(references.shape)
        dtype = dtype_of(types) if dtype is None else dtype
        return LocalArray(Store(references.ravel()), places, types, dtype)

    def array(self, thing: Object) -> LocalArray:
        """Return what `np.asarray` would."""
        if isinstance(thing, LocalArray):
            return thing
        if isinstance(thing, np.ndarray):
            array = self.copy_of(thing)
            array.store.owner = OUTSIDE
            return array
        if isinstance(thing, Numbers | int | float | np.generic):
            numbers = self.load(thing)
            return self.new_array(references_to(numbers.value), numbers.types)
        if not isinstance(thing, SEQUENCES):
            raise Refusal(f"uses {described(thing)} where a number or an array is needed")
        items = self.items(thing)
        _require_small(len(items))
        if all(isinstance(item, int | float | np.generic) for item in items):
            table = np.array(items)
            if id(thing) in self._names:
                self.name(table, self._names[id(thing)][0])
            return self.copy_of(table)
        rows = [self.array(item) for item in items]
        types = promoted(*(row.types for row in rows))
        return self.new_array(np.array([self.references(row, types) for row in rows]), types)

    def copy_of(self, array: Array) -> LocalArray:
        """Return a constant array as one that the function may change."""
        if not array.size:
            references = np.zeros(array.shape, np.int64)
            return self.new_array(references, types_of(array.dtype) or FLOAT, array.dtype)
        numbers = self.load(array)
        return self.new_array(references_to(numbers.value), numbers.types, array.dtype)

    def references(self, array: LocalArray, types: Types | None = None) -> Array:
        """Return references to an array's present elements, which are promoted to `types`."""
        references = np.asarray(self.read(array.store)[array.places])
        if array.types == BOOL and types not in (None, BOOL) and references.size:
            return references_to(self.code.real(gather(self.code, references)))
        return references

    def element(self, array: LocalArray, place: int) -> Object:
        """Return one element of an array's store as a NumPy scalar."""
        value = gather(self.code, np.asarray(self.read(array.store)[place]))
        if value.constant is None or array.dtype is None:
            return Numbers(value, array.types)
        return value.constant.astype(array.dtype)[()]

    def items(self, sequence: Object) -> Sequence[Object]:
        """Return the present items of one of `SEQUENCES`."""
        items: Sequence[Object] = (
            self.read(sequence.store) if isinstance(sequence, LocalList) else sequence
        )
        return items

    def entries(self, mapping: Object) -> Any:
        """Return the present entries of a dictionary."""
        return self.read(mapping.store) if isinstance(mapping, LocalDict) else mapping

    def _constant(self, array: Array | np.generic) -> Numbers:
        if isinstance(array, np.ndarray) and type(array) not in (np.ndarray, np.memmap):
            raise Refusal(f"uses {described(array)}, whose operators differ from an array's")
        if (types := types_of(array.dtype)) is None:
            raise Refusal(f"computes with an array of {array.dtype.name}")
        _require_small(array.size)
        self.has_transposed |= array.ndim > 1 and not array.flags.c_contiguous
        value = self.code.constant(array, Kind.BOOLEAN if types == BOOL else Kind.REAL)
        return Numbers(self.named(value, array), types)


def new_list(items: Sequence[Object]) -> LocalList:
    return LocalList(Store(tuple(items)))


def _require_small(size: int) -> None:
    if size > MOST_ELEMENTS:
        raise Refusal(f"uses an array of {size:,} numbers, and the limit is {MOST_ELEMENTS:,}")
