"""Converts episodes to and from Minari's Arrow and Parquet files.

An episode is a table whose last row has only an observation.

Minari's own writer walks the whole dataset after each episode, and its reader opens each one as a
dataset of its own. Both take milliseconds. Here, several short episodes are converted at once.
Minari's reader before 0.6 also returns only the first part of a long episode.
"""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces
from pyarrow import parquet

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.data.episode import DatasetSpaces, StoredEpisode
from simduct.data.pictures import decode_pictures
from simduct.spaces.nesting import Keys, Space, nested, parts_of

_COLUMNS = ["observations", "actions", "rewards", "terminations", "truncations"]
_GROUP_BYTES = 200_000


def encode(layouts: DatasetSpaces, episodes: Sequence[StoredEpisode]) -> Iterator[Any]:
    """Yield the content of each episode's file, as a buffer."""
    observed = zip(*(each.observations for each in episodes), strict=True)
    taken = zip(*(each.actions for each in episodes), strict=True)
    rest = zip(*((e.rewards, e.terminated, e.truncated) for e in episodes), strict=True)
    columns = [
        _column(layouts.observations.space, map(np.concatenate, observed)),
        _column(layouts.actions.space, map(_padded, taken)),
        *(pa.array(_padded(arrays)) for arrays in rest),
    ]
    batch, first = pa.RecordBatch.from_arrays(columns, _COLUMNS), 0
    schema = batch.schema
    for episode in episodes:
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), schema) as writer:
            writer.write_batch(batch.slice(first, len(episode) + 1))
        first += len(episode) + 1
        yield sink.getvalue()


def decode(
    layouts: DatasetSpaces, files: Iterable[str], *, ordered: bool
) -> Iterator[StoredEpisode]:
    """Yield the episode in each file. An unreadable file raises after those before it are yielded.

    `ordered` says whether the writer kept the parts of a long episode in their order.
    """
    stored = *layouts.observations.leaves, *layouts.actions.leaves
    # A damaged picture shows only when it is converted, and must not spoil other episodes.
    pictured = any(leaf.dtype == np.uint8 and len(leaf.shape) > 1 for leaf in stored)
    for batches in _groups(files, 0 if pictured else _GROUP_BYTES, ordered):
        observations, actions, *rest = map(pa.concat_batches(batches).column, _COLUMNS)
        observed, taken = (
            layout.split(nested(layout.space, partial(_leaf_values, column)), len(column))
            for layout, column in ((layouts.observations, observations), (layouts.actions, actions))
        )
        rewards, *flags = (column.to_numpy(zero_copy_only=False) for column in rest)
        rewards = rewards.astype(np.float64)
        terminated, truncated = (each.astype(np.bool_) for each in flags)
        for first, stop in itertools.pairwise(itertools.accumulate(map(len, batches), initial=0)):
            if stop - first < 2:
                raise InputError("It has no steps.")
            steps = slice(first, stop - 1)
            leaves = [leaf[first:stop] for leaf in observed], [leaf[steps] for leaf in taken]
            yield StoredEpisode(*leaves, rewards[steps], terminated[steps], truncated[steps])


def _groups(files: Iterable[str], most_bytes: int, ordered: bool) -> Iterator[list[Any]]:
    """Yield the files' record batches in groups that share a schema, of about `most_bytes` each."""
    group: list[Any] = []
    size, schema = 0, None
    options = pa.ipc.IpcReadOptions(use_threads=False)  # Making them takes as long as opening.
    for file in files:
        try:
            with io.FileIO(file) as stream:
                content = pa.py_buffer(stream.readall())
            if file.endswith(".parquet"):
                parts = _row_groups(content)
            else:
                reader = pa.ipc.open_file(content, options=options)
                parts = [reader.get_batch(k) for k in range(reader.num_record_batches)]
            for part in parts:
                part.validate(full=True)  # Or a damaged file could have Arrow read beyond its end.
            batch = _joined(parts, ordered)
        except Exception:
            yield from [group] if group else ()
            raise
        if group and (size > most_bytes or not batch.schema.equals(schema)):
            yield group
            group, size = [], 0
        if not group:
            schema = batch.schema
        group.append(batch)
        size += len(content)
    yield from [group] if group else ()


def _row_groups(content: Any) -> list[Any]:
    reader = parquet.ParquetFile(pa.BufferReader(content))
    tables = (reader.read_row_group(k, _COLUMNS, False) for k in range(reader.num_row_groups))
    return [pa.concat_batches(table.to_batches()) for table in tables]


def _joined(parts: list[Any], ordered: bool) -> Any:
    """Join the parts of 32,768 rows into which Minari has cut a long episode."""
    if not parts:
        raise InputError("It has no steps.")
    if len(parts) == 1:
        return parts[0]
    if not ordered:
        if len(parts) > 2:
            raise InputError(
                f"It is in {len(parts)} parts, whose order Minari did not keep before version 0.6. "
                "Collect it again with a later Minari, or in its HDF5 format."
            )
        # The last part is the shorter one or, if both are full, the one in which the episode ends.
        parts = sorted(parts, key=lambda part: (-len(part), _has_end(part)))
    return pa.concat_batches(parts)


def _has_end(part: Any) -> bool:
    flags = (part.column(name).to_numpy(zero_copy_only=False) for name in _COLUMNS[3:])
    return any(each.any() for each in flags)


def _padded(arrays: Sequence[Array]) -> Array:
    """Concatenate the arrays, with a row of padding after each."""
    like = arrays[0]
    row = np.full((1, *like.shape[1:]), None if like.dtype.hasobject else 0, like.dtype)
    return np.concatenate([part for array in arrays for part in (array, row)])


def _column(space: Space, leaves: Iterator[Array]) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        columns = {str(key): _column(part, leaves) for key, part in parts_of(space).items()}
        return pa.StructArray.from_arrays(list(columns.values()), list(columns))
    array = next(leaves)
    if isinstance(space, spaces.Discrete | spaces.Text):
        return pa.array(array)
    return pa.FixedSizeListArray.from_arrays(pa.array(array.ravel()), array[0].size)


def _leaf_values(column: Any, keys: Keys, space: Space) -> Array:
    """Return the values of the leaf `space`, which `keys` lead to within a column."""
    for key in keys:
        column = column.field(str(key))
    if isinstance(space, spaces.Discrete | spaces.Text):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if pa.types.is_binary(column.type):
        return decode_pictures(space, column.to_pylist())
    return np.reshape(column.flatten().to_numpy(zero_copy_only=False), (-1, *(space.shape or ())))
