"""The objects that stand for what a function computes from signals, or makes and may change.

Every other object in a translation is an ordinary Python object, and is never changed.
"""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from simduct.core.values import Array, Shape
from simduct.program.builder import Value
from simduct.program.translation.state.refusal import Refusal

Object: TypeAlias = Any
"""An instance of a class of this module, or an ordinary Python object."""


class Type(enum.IntEnum):
    """A type of number. Arithmetic on two types gives the greater one."""

    BOOL = 0
    NARROW = 1  # One of NumPy's integers other than int64, which wrap around early.
    INT = 2
    FLOAT = 3


Types: TypeAlias = frozenset[Type]
"""The types that a number may have. There are several if it depends on the branch taken."""

BOOL, NARROW, INT, FLOAT = (frozenset([each]) for each in Type)

Flag: TypeAlias = Value | bool
"""A truth that may depend on signals."""


@dataclass(frozen=True, eq=False)
class Numbers:
    """A number that depends on signals. Inside an operation, it may be an array's elements too.

    Attributes:
        is_python: Whether it is Python's number, whose arithmetic raises, and not NumPy's.
    """

    value: Value
    types: Types
    is_python: Flag = False

    @property
    def real(self) -> Value:
        return self.value.builder.real(self.value)


@dataclass(eq=False)
class Store:
    """The identity of something that can change. Its present content is in the heap.

    Attributes:
        initial: Its content until the first write.
        owner: What it belongs to, if it may not be changed.
        overlaps: The stores that are the same memory for some values of the signals.
    """

    initial: Object
    owner: str = ""
    overlaps: set["Store"] = field(default_factory=set)

    def may_be(self, other: "Store") -> None:
        """Record that this new store is the same memory as `other` for some signals."""
        self.owner = self.owner or other.owner
        for each in {other, *other.overlaps} - {self}:
            self.overlaps.add(each)
            each.overlaps.add(self)


@dataclass(frozen=True, eq=False)
class LocalArray:
    """An array. Its store's content is a flat array of references, as `elements` defines them.

    Attributes:
        places: The index in the content of each element. It is a NumPy view wherever the array is
            one, so NumPy itself decides which arrays share their memory.
        dtype: Its type in NumPy, unless that depends on signals.
    """

    store: Store
    places: Array
    types: Types
    dtype: np.dtype[Any] | None

    @property
    def shape(self) -> Shape:
        return self.places.shape


@dataclass(frozen=True, eq=False)
class LocalList:
    """A list that the function made. Its store's content is a tuple."""

    store: Store


@dataclass(frozen=True, eq=False)
class LocalDict:
    """A dictionary that the function made. Its store's content is a `dict` that never changes."""

    store: Store


@dataclass(eq=False)
class LocalIterator:
    """A generator, or a result of `zip` or the like. It can be used once, on one path."""

    items: Iterator[Object]
    _is_used: bool = False

    def use(self) -> Iterator[Object]:
        if self._is_used:
            raise Refusal("uses an iterator twice; make a list of it")
        self._is_used = True
        return self.items


@dataclass(frozen=True, eq=False)
class Complex:
    """A complex number, or an array of them that cannot be changed, which depends on signals."""

    real: Object
    imag: Object


@dataclass(frozen=True, eq=False)
class Method:
    """A method of an object above. A call passes the state and `receiver` to `handler`."""

    name: str
    handler: Callable[..., Object]
    receiver: Object


@dataclass(frozen=True, eq=False)
class Choice:
    """One of two objects that no `where` can choose between, such as None and a number."""

    condition: Value
    chosen: Object
    otherwise: Object


@dataclass(frozen=True, eq=False)
class Unknown:
    """A store's content that cannot be known. Reading it is refused with `phrase`."""

    phrase: str


class Missing(enum.Enum):
    """The absence of an object."""

    UNASSIGNED = enum.auto()  # A variable's.
    FILTERED = enum.auto()  # An item's, which a generator's `if` left out.


_BUILT_IN = tuple, list, int, float, complex, str
_HARMLESS = {  # The special methods that change no result of an operator, an index or a loop.
    *("__new__", "__init__", "__init_subclass__", "__class_getitem__", "__call__", "__hash__"),
    *("__repr__", "__str__", "__format__", "__getnewargs__", "__reduce__", "__reduce_ex__"),
    *("__replace__", "__copy__", "__deepcopy__", "__annotate__", "__annotate_func__"),
}


def unaltered(thing: Object) -> Object:
    """Return an object, unless its class replaces an operator of a tuple, list, number or text.

    The translator would apply the built-in operator, such as joining for a named tuple's `+`.
    """
    if isinstance(thing, _BUILT_IN) and type(thing) not in _BUILT_IN:
        for kind in (each for each in type(thing).__mro__ if each.__module__ != "enum"):
            for name, member in vars(kind).items():
                is_own = isinstance(member, FunctionType) and member.__module__ != "enum"
                if is_own and name.startswith("__") and name not in _HARMLESS:
                    raise Refusal(f"uses {described(thing)}, whose class defines {name}")
    return thing


def types_of(dtype: np.dtype[Any]) -> Types | None:
    """Return the type of number that a NumPy type holds, or None if a program has no such type."""
    if dtype.kind in "iu":
        return INT if dtype == np.int64 else NARROW
    return {"b": BOOL, "f": FLOAT}.get(dtype.kind)


def dtype_of(types: Types) -> np.dtype[Any] | None:
    name = {BOOL: "bool", INT: "int64", FLOAT: "float64"}.get(types)
    return np.dtype(name) if name else None


def promoted(first: Types, *others: Types) -> Types:
    """Return the types that a result of numbers of the given types may have."""
    for other in others:
        first = frozenset(max(one, another) for one in first for another in other)
    return first


def both(first: Flag, second: Flag) -> Flag:
    if isinstance(first, bool):
        return second if first else False
    if isinstance(second, bool):
        return first if second else False
    return settled(first & second)


def negated(flag: Flag) -> Flag:
    return not flag if isinstance(flag, bool) else ~flag


def settled(flag: Flag) -> Flag:
    """Return a single truth as a `bool` if it is constant."""
    return flag if isinstance(flag, bool) or flag.constant is None else bool(flag.constant)


def described(thing: Object) -> str:
    """Return what messages call an object's type."""
    if isinstance(thing, Choice):
        return "a value whose type or shape depends on a signal"
    names = {Numbers: "a number", LocalArray: "an array", np.ndarray: "an array"}
    names |= {LocalList: "a list", LocalDict: "a dict", LocalIterator: "an iterator"}
    names |= {Complex: "a complex number", type(None): "None", int: "an int"}
    return names.get(type(thing), f"a {type(thing).__name__}")
