"""An episode in Minari's Arrow format: one record batch, whose last row has only an observation.

Minari's own writer walks the whole dataset after each episode, and its reader opens each one as a
dataset of its own. Both take milliseconds. Here, several short episodes are converted at once.
"""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.data.episode import Episode, Form
from simduct.engine.nesting import Space, parts_of

_COLUMNS = ["observations", "actions", "rewards", "terminations", "truncations"]
_GROUP_BYTES = 200_000


def encode(form: Form, episodes: Sequence[Episode]) -> Iterator[Any]:
    """The content of each one's file, as a buffer."""
    seen = zip(*(each.observations for each in episodes), strict=True)
    taken = zip(*(each.actions for each in episodes), strict=True)
    rest = zip(*((e.rewards, e.terminated, e.truncated) for e in episodes), strict=True)
    columns = [
        _column(form.observations.space, map(np.concatenate, seen)),
        _column(form.actions.space, map(_padded, taken)),
        *(pa.array(_padded(arrays)) for arrays in rest),
    ]
    batch, first = pa.RecordBatch.from_arrays(columns, _COLUMNS), 0
    schema = batch.schema
    for episode in episodes:
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), schema) as writer:
            writer.write_batch(batch.slice(first, len(episode) + 1))
        first += len(episode) + 1
        yield sink.getvalue()


def decode(form: Form, files: Iterable[str]) -> Iterator[Episode]:
    """If a file cannot be read, the episodes before it come first, and then the exception."""
    for batches in _groups(files):
        observations, actions, *rest = map(pa.concat_batches(batches).column, _COLUMNS)
        rows = len(observations)
        seen = form.observations.split(_values(form.observations.space, observations), rows)
        taken = form.actions.split(_values(form.actions.space, actions), rows)
        rewards, *flags = (column.to_numpy(zero_copy_only=False) for column in rest)
        rewards = rewards.astype(np.float64)
        terminated, truncated = (each.astype(np.bool_) for each in flags)
        for first, stop in itertools.pairwise(itertools.accumulate(map(len, batches), initial=0)):
            if stop - first < 2:
                raise InputError("It has no steps.")
            steps = slice(first, stop - 1)
            leaves = [leaf[first:stop] for leaf in seen], [leaf[steps] for leaf in taken]
            yield Episode(*leaves, rewards[steps], terminated[steps], truncated[steps])


def _groups(files: Iterable[str]) -> Iterator[list[Any]]:
    """Each file's batch, in runs of one schema."""
    group: list[Any] = []
    size, schema = 0, None
    options = pa.ipc.IpcReadOptions(use_threads=False)  # Making them takes as long as opening.
    for file in files:
        try:
            with io.FileIO(file) as stream:
                content = pa.py_buffer(stream.readall())
            reader = pa.ipc.open_file(content, options=options)
            if (count := reader.num_record_batches) != 1:
                raise InputError(
                    f"It is in {count} parts, as Minari writes an episode of 32,768 steps or more, "
                    "and their order is not stored."
                )
            batch = reader.get_batch(0)
            batch.validate(full=True)  # Or a damaged file could have Arrow read beyond its end.
        except Exception:
            yield from [group] if group else ()
            raise
        if group and (size > _GROUP_BYTES or not batch.schema.equals(schema)):
            yield group
            group, size = [], 0
        if not group:
            schema = batch.schema
        group.append(batch)
        size += len(content)
    yield from [group] if group else ()


def _padded(arrays: Sequence[Array]) -> Array:
    """End to end, with a row after each."""
    like = arrays[0]
    row = np.full((1, *like.shape[1:]), None if like.dtype.hasobject else 0, like.dtype)
    return np.concatenate([part for array in arrays for part in (array, row)])


def _column(space: Space, leaves: Iterator[Array]) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = _parts(space)
        columns = [_column(part, leaves) for part in parts.values()]
        return pa.StructArray.from_arrays(columns, list(parts))
    array = next(leaves)
    if isinstance(space, spaces.Discrete | spaces.Text):
        return pa.array(array)
    return pa.FixedSizeListArray.from_arrays(pa.array(array.ravel()), array[0].size)


def _values(space: Space, column: Any) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        values = {name: _values(part, column.field(name)) for name, part in _parts(space).items()}
        return values if isinstance(space, spaces.Dict) else tuple(values.values())
    if isinstance(space, spaces.Discrete | spaces.Text):
        return column.to_numpy(zero_copy_only=False)
    return column.flatten().to_numpy(zero_copy_only=False).reshape(-1, *(space.shape or ()))


def _parts(space: Any) -> dict[str, Space]:
    return {str(key): part for key, part in parts_of(space).items()}
