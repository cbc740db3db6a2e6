"""Converts nested observations and actions to a list of plain arrays, and back."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.spaces.nesting import Space, name_of, nested, part_at

_STORABLE = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text


@dataclass(frozen=True)
class Leaf:
    """A part of a space that holds no other spaces. Text is held in arrays of objects."""

    name: str
    keys: tuple[str | int, ...]
    space: Space
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def continuous(self) -> bool:
        return self.dtype.kind == "f"

    def pick(self, value: Any) -> Any:
        return part_at(value, self.keys)


class LeafLayout:
    """The leaves of a space that Minari can store. `root` is what messages call its values."""

    def __init__(self, root: str, space: Space) -> None:
        self.space = space
        self.leaves = list(_leaves(root, (), space))
        self.bytes = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in self.leaves)

    def split(self, values: Any, count: int) -> list[Array]:
        """Split a batch of `count` values into an array for each leaf, of that leaf's type."""
        arrays = []
        for leaf in self.leaves:
            try:
                array = np.asarray(leaf.pick(values), leaf.dtype)
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"{leaf.name} does not fit {leaf.space}: {error!r}.") from None
            if array.shape != (count, *leaf.shape):
                raise InputError(
                    f"{leaf.name} has the shape {array.shape}, but {count:,} values of its space "
                    f"have {(count, *leaf.shape)}."
                )
            arrays.append(array)
        return arrays

    def join(self, arrays: Sequence[Array]) -> Any:
        """Nest the leaves' arrays into a batch, as Gymnasium builds it."""
        remaining = iter(arrays)
        return nested(self.space, lambda _, leaf: _batched(leaf, next(remaining)))


def _leaves(root: str, keys: tuple[str | int, ...], space: Space) -> Iterator[Leaf]:
    name = name_of(root, keys)
    if isinstance(space, spaces.Dict) and space and all(isinstance(key, str) for key in space):
        for key, part in space.items():
            yield from _leaves(root, (*keys, key), part)
    elif isinstance(space, spaces.Tuple) and space:
        for position, part in enumerate(space):
            yield from _leaves(root, (*keys, position), part)
    elif isinstance(space, _STORABLE) and 0 not in (shape := space.shape or ()):
        dtype = np.dtype(object if isinstance(space, spaces.Text) else space.dtype)
        yield Leaf(name, keys, space, shape, dtype)
    else:
        raise InputError(
            f"The space of {name} is {space}, which Minari cannot store. Wrap the environment so "
            f"that it has only {', '.join(kind.__name__ for kind in _STORABLE)}, Tuple, and Dict "
            "with strings for keys, none of them empty."
        )


def _batched(space: Space, array: Array) -> Any:
    return tuple(array) if isinstance(space, spaces.Text) else array
