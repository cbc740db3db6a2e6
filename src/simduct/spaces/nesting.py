"""Walks over Dict and Tuple spaces, and over the values in them."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate
from numpy.typing import NDArray

Space: TypeAlias = spaces.Space[Any]
Keys: TypeAlias = tuple[Any, ...]
"""The keys and indices that lead from a nested space or value to one of its parts."""


def parts_of(space: Any) -> dict[Any, Space]:
    """Return the subspaces of a Dict or a Tuple, by key or index."""
    return dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def leaves(space: Space, keys: Keys = ()) -> Iterator[tuple[Keys, Space]]:
    """Yield each subspace that is no Dict or Tuple, with its keys, in the order of `flatten`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in parts_of(space).items():
            yield from leaves(part, (*keys, key))
    else:
        yield keys, space


def nested(space: Space, value_of: Callable[[Keys, Any], Any], keys: Keys = ()) -> Any:
    """Build a value of `space` by calling `value_of` with each of its `leaves` in turn."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return value_of(keys, space)
    values = {key: nested(part, value_of, (*keys, key)) for key, part in parts_of(space).items()}
    return values if isinstance(space, spaces.Dict) else tuple(values.values())


def unbatched(space: Space, batch_space: Space, batch: Any, count: int) -> list[Any]:
    """Return each value of `space` in a batch. Gymnasium's `iterate` fails on an empty Dict."""
    columns = {
        keys: iter(iterate(part_at(batch_space, keys), part_at(batch, keys)))
        for keys, _ in leaves(space)
    }
    return [nested(space, lambda keys, _: next(columns[keys])) for _ in range(count)]


def part_at(value: Any, keys: Keys) -> Any:
    return functools.reduce(operator.getitem, keys, value)


def name_of(root: str, keys: Sequence[Any]) -> str:
    """Return the name of a part of a nested value, such as `action['arm'][2]`."""
    return root + "".join(f"[{key!r}]" for key in keys)


def numbers_in(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each number or array within nested mappings and sequences, with its name."""
    if isinstance(value, dict | tuple | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers_in(name_of(name, [key]), part)
    elif isinstance(value, int | float | np.ndarray | np.generic):
        yield name, np.asarray(value)


def first_non_finite(name: str, value: Any) -> tuple[str, float] | None:
    """Return the name and value of the first NaN or infinity within `value`, if there is one."""
    for part, array in numbers_in(name, value):
        if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            place = np.argwhere(~finite)[0].tolist()
            return name_of(part, place), float(array[tuple(place)])
    return None
