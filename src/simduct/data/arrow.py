"""An episode in Minari's Arrow format: one record batch, whose last row has only an observation.

Minari's own writer walks the whole dataset after each episode, and its reader opens each one as a
dataset of its own. That is milliseconds for what takes microseconds here.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from simduct.data.episode import Episode, Form
from simduct.data.layout import Space
from simduct.engine.loop import Array

_COLUMNS = ["observations", "actions", "rewards", "terminations", "truncations"]


def encode(form: Form, episode: Episode) -> Any:
    """The content of its file, as a buffer."""
    per_step = episode.rewards, episode.terminated, episode.truncated
    columns = [
        _column(form.observations.space, iter(episode.observations)),
        _column(form.actions.space, map(_padded, episode.actions)),
        *(pa.array(_padded(array)) for array in per_step),
    ]
    batch, sink = pa.RecordBatch.from_arrays(columns, _COLUMNS), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def decode(form: Form, file: Path) -> Episode:
    reader = pa.ipc.open_file(pa.py_buffer(file.read_bytes()))
    batch = pa.concat_batches([reader.get_batch(k) for k in range(reader.num_record_batches)])
    observations, actions, *per_step = map(batch.column, _COLUMNS)
    return form.episode(
        _values(form.observations.space, observations),
        _values(form.actions.space, actions[:-1]),
        *(column.to_numpy(zero_copy_only=False)[:-1] for column in per_step),
    )


def _padded(array: Array) -> Array:
    padded = np.zeros((len(array) + 1, *array.shape[1:]), array.dtype)
    padded[:-1] = array
    if array.dtype.hasobject:
        padded[-1] = None
    return padded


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


def _parts(space: spaces.Dict | spaces.Tuple) -> dict[str, Space]:
    named = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {str(key): part for key, part in named}
