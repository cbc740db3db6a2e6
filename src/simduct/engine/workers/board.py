"""The results of a batch in one buffer, with a record for each instance."""

import functools
import operator
import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from simduct.core.errors import InputError
from simduct.engine.loop import Array
from simduct.engine.workers.sharing import mapped

Space = spaces.Space[Any]
Keys = tuple[Any, ...]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MOST_BYTES = 16 << 30

_DIGEST_SIZE = 8


class Board:
    """Lies in `file`, where other processes see it, or else in private memory.

    A record holds the reward, both flags, and each array of the observation. Parts such as text
    and graphs have no fixed size, so they travel as objects, and are kept in `objects`.
    """

    def __init__(self, space: Space, count: int, file: IO[bytes] | None = None) -> None:
        self.space = space
        leaves = list(_leaves(space, ()))
        arrays = {keys: leaf for keys, leaf in leaves if isinstance(leaf, ARRAY_SPACES)}
        record = np.dtype(
            [
                ("digest", np.uint64),
                ("reward", np.float64),
                *((str(k), leaf.dtype, leaf.shape) for k, leaf in enumerate(arrays.values())),
                ("terminated", np.bool_),
                ("truncated", np.bool_),
            ],
            align=True,
        )
        if (size := count * record.itemsize) > MOST_BYTES:
            raise InputError(
                f"The observations of {count:,} instances would need {size / 2**30:.0f} GiB; "
                f"the limit is {MOST_BYTES >> 30} GiB. Use fewer instances."
            )
        records = np.frombuffer(mapped(file, size) if file else bytearray(size), record)
        self.bytes = records.view(np.uint8).reshape(count, -1)
        self.digests, self.rewards = records["digest"], records["reward"]
        self.terminated, self.truncated = records["terminated"], records["truncated"]
        self.columns = {keys: records[str(k)] for k, keys in enumerate(arrays)}
        self.objects: list[tuple[Any, ...]] = [()] * count
        self._object_keys = [keys for keys, _ in leaves if keys not in arrays]
        self._floats = [self.rewards, *(c for c in self.columns.values() if c.dtype.kind == "f")]

    def write(self, index: int, observation: Any) -> tuple[Any, ...]:
        """Store an observation as Gymnasium would stack it. Returns the parts that are objects."""
        for keys, column in self.columns.items():
            part, cell = np.asarray(_part(observation, keys)), column[index, ...]
            if part.shape != cell.shape:
                raise ValueError(
                    f"{name_of('observation', keys)} has the shape {part.shape}, "
                    f"but its space has {cell.shape}."
                )
            np.copyto(cell, part)
        if not self._object_keys:
            return ()
        return tuple(_part(observation, keys) for keys in self._object_keys)

    def seal(self, index: int, objects: tuple[Any, ...]) -> None:
        """Give a record the digest by which a replay is checked."""
        digest = zlib.crc32(self.bytes[index, _DIGEST_SIZE:].data)
        self.digests[index] = zlib.crc32(pickle.dumps(objects), digest) if objects else digest

    def non_finite(self, indices: Iterable[int]) -> dict[int, tuple[str, float]]:
        """The name and value of the first NaN or infinity, of those instances that have one."""
        if not self._object_keys and all(np.isfinite(each).all() for each in self._floats):
            return {}
        found = {}
        for index in indices:
            parts = [(keys, column[index]) for keys, column in self.columns.items()]
            parts += zip(self._object_keys, self.objects[index], strict=False)
            named = [(name_of("observation", keys), part) for keys, part in parts]
            for name, part in [*named, ("reward", self.rewards[index])]:
                if first := next(_non_finite(name, part), None):
                    found[index] = first
                    break
        return found

    def observations(self) -> Any:
        """A copy of all observations, batched as Gymnasium does."""
        return self._gather(self.space, (), None)

    def observation(self, index: int) -> Any:
        return self._gather(self.space, (), index)

    def _gather(self, space: Space, keys: Keys, index: int | None) -> Any:
        if (column := self.columns.get(keys)) is not None:
            return column.copy() if index is None else column[index].copy()
        if isinstance(space, spaces.Dict):
            return {key: self._gather(part, (*keys, key), index) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._gather(part, (*keys, k), index) for k, part in enumerate(space))
        place = self._object_keys.index(keys)
        chosen = self.objects if index is None else [self.objects[index]]
        items = pickle.loads(pickle.dumps([objects[place] for objects in chosen]))
        if index is not None:
            return items[0]
        room: Any = create_empty_array(space, len(items))
        return concatenate(space, items, room)


def name_of(root: str, keys: Sequence[Any]) -> str:
    return root + "".join(f"[{key!r}]" for key in keys)


def numbers_in(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Each number or array within nested mappings and sequences, with its name."""
    if isinstance(value, dict | tuple | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers_in(name_of(name, [key]), part)
    elif isinstance(value, int | float | np.ndarray | np.generic):
        yield name, np.asarray(value)


def _non_finite(name: str, value: Any) -> Iterator[tuple[str, float]]:
    for part, array in numbers_in(name, value):
        if array.dtype.kind == "f" and len(bad := np.argwhere(~np.isfinite(array))):
            yield name_of(part, bad[0].tolist()), float(array[tuple(bad[0])])


def _leaves(space: Space, keys: Keys) -> Iterator[tuple[Keys, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*keys, key))
    else:
        yield keys, space


def _part(observation: Any, keys: Keys) -> Any:
    return functools.reduce(operator.getitem, keys, observation)
