"""Holds the results of a batch in one buffer, with a record for each instance."""

import copy
import functools
import math
import zlib
from typing import IO, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.spaces.nesting import Keys, Space, first_non_finite, leaves, name_of, nested, part_at
from simduct.workers.pickling import pickled
from simduct.workers.transport.sharing import mapped

_Cell = tuple[Keys, Array, np.dtype[Any], tuple[int, ...], Any]
"""One array of a record: its keys, the array, its dtype and shape, and `_few_floats` of it."""

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MOST_BYTES = 16 << 30

_DIGEST_SIZE = 8
_QUICKER_IN_PYTHON = 100  # A NumPy call costs as much as adding this many numbers in Python.


class NonFiniteResultError(Exception):
    """An observation or reward is not finite. The arguments are the number's name and its value."""


class ResultBuffer:
    """The latest observation, reward and end flags of every instance of a batch.

    The buffer lies in `file`, where other processes see it, or else in private memory. Parts of an
    observation that have no fixed size, such as text and graphs, travel by message and are kept in
    `objects`. While `with_digests` is true, each record also gets the checksum by which a replay is
    verified.
    """

    def __init__(self, space: Space, count: int, file: IO[bytes] | None = None) -> None:
        self.space = space
        # Sorted, because spaces that are equal may list their keys in different orders.
        ordered = sorted(leaves(space), key=lambda leaf: repr(leaf[0]))
        arrays = {keys: leaf for keys, leaf in ordered if isinstance(leaf, ARRAY_SPACES)}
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
        self._memory = memoryview(mapped(file, size) if file else bytearray(size))
        records = np.frombuffer(self._memory, record)
        self.bytes = records.view(np.uint8).reshape(count, -1)
        self.digests, self.rewards = records["digest"], records["reward"]
        self.terminated, self.truncated = records["terminated"], records["truncated"]
        self.columns = {keys: records[str(k)] for k, keys in enumerate(arrays)}
        self.objects: list[tuple[Any, ...]] = [()] * count
        self._object_keys = [keys for keys, _ in ordered if keys not in arrays]
        self._cells: dict[int, list[_Cell]] = {}
        # Python gets at one item of a memoryview faster than NumPy does at one of an array.
        self._reward_items: Any = self.rewards.data
        self._terminated_items: Any = self.terminated.data
        self._truncated_items: Any = self.truncated.data
        self.with_digests = False

    def write(
        self, index: int, observation: Any, reward: Any, terminated: bool, truncated: bool
    ) -> tuple[Any, ...]:
        """Store one result as Gymnasium would stack it, and return the parts that are not arrays.

        If a number is not finite, this raises `NonFiniteResultError` after storing everything.
        """
        self.rewards[index] = reward
        self._terminated_items[index] = terminated
        self._truncated_items[index] = truncated
        total = self._reward_items[index]  # The sum is finite unless a number is not, or is huge.
        for keys, cell, dtype, shape, floats in self._cells.get(index) or self._make_cells(index):
            part = part_at(observation, keys) if keys else observation
            if type(part) is np.ndarray and part.dtype == dtype and part.shape == shape:
                cell[...] = part
            else:
                _cast(keys, np.asarray(part), cell)
            if floats is not None:
                total = sum(floats, total)
            elif dtype.kind == "f" and not np.isfinite(cell).all():
                total = math.nan
        finite = math.isfinite(total)
        objects = self._inspect(index, observation) if self._object_keys or not finite else ()
        if self.with_digests:
            digest = zlib.crc32(self.bytes[index, _DIGEST_SIZE:].data)
            self.digests[index] = zlib.crc32(pickled("", objects), digest) if objects else digest
        return objects

    def observations(self) -> Any:
        """Return a copy of all observations, batched as Gymnasium batches them."""
        if (only := self.columns.get(())) is not None:
            return only.copy()
        return nested(self.space, self._gather)

    def outcomes(self) -> tuple[Array, Array, Array]:
        """Return copies of the rewards, the terminated flags and the truncated flags."""
        return self.rewards.copy(), self.terminated.copy(), self.truncated.copy()

    def take(self, other: "ResultBuffer", indices: list[int] | None) -> None:
        """Copy the results of these instances from `other`, or all if `indices` is None."""
        if indices is None:
            self._memory[:] = other._memory
        else:
            self.bytes[indices] = other.bytes[indices]
        if self._object_keys:
            for index in range(len(self.objects)) if indices is None else indices:
                self.objects[index] = other.objects[index]

    def observation(self, index: int) -> Any:
        """Return a copy of one instance's observation."""
        return nested(self.space, functools.partial(self._gather, index=index))

    def _make_cells(self, index: int) -> list[_Cell]:
        cells = {keys: column[index, ...] for keys, column in self.columns.items()}
        self._cells[index] = [
            (keys, cell, cell.dtype, cell.shape, _few_floats(cell)) for keys, cell in cells.items()
        ]
        return self._cells[index]

    def _inspect(self, index: int, observation: Any) -> tuple[Any, ...]:
        """Require every number of a result to be finite, and return its parts that are objects."""
        objects = {keys: part_at(observation, keys) for keys in self._object_keys}
        arrays = {keys: column[index] for keys, column in self.columns.items()}
        named = [(name_of("observation", keys), part) for keys, part in (arrays | objects).items()]
        for name, part in [*named, ("reward", self.rewards[index])]:
            if found := first_non_finite(name, part):
                raise NonFiniteResultError(*found)
        return tuple(objects.values())

    def _gather(self, keys: Keys, space: Space, index: int | None = None) -> Any:
        """Return a copy of one part of the observation, of one instance or batched over all."""
        if (column := self.columns.get(keys)) is not None:
            return column.copy() if index is None else column[index].copy()
        place = self._object_keys.index(keys)
        chosen = self.objects if index is None else [self.objects[index]]
        items = copy.deepcopy([objects[place] for objects in chosen])
        if index is not None:
            return items[0]
        batch: Any = create_empty_array(space, len(items))
        return concatenate(space, items, batch)


def _few_floats(cell: Array) -> memoryview | None:
    """Return a flat view of a float array, if it is so small that Python sums it faster."""
    few = cell.dtype in (np.float32, np.float64) and cell.size <= _QUICKER_IN_PYTHON
    return cell.reshape(-1).data if few else None


def _cast(keys: Keys, part: Array, cell: Array) -> None:
    if part.shape != cell.shape:
        raise ValueError(
            f"{name_of('observation', keys)} has the shape {part.shape}, "
            f"but its space has {cell.shape}."
        )
    np.copyto(cell, part)
