"""Reads episodes from Minari's HDF5 format: one file, with a group for each episode.

Minari's versions disagree on which arrays are stored as JPEG, so each array's own shape decides.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from simduct.data.episode import DatasetSpaces, StoredEpisode
from simduct.data.pictures import decode_pictures
from simduct.spaces.nesting import Space

_FILE = "main_data.hdf5"


def decode(layouts: DatasetSpaces, folder: Path, numbers: Iterable[int]) -> Iterator[StoredEpisode]:
    """Yield the episodes with these numbers, from the dataset in `folder`."""
    with h5py.File(folder / _FILE, "r") as file:
        for number in numbers:
            group = file[f"episode_{number}"]
            yield layouts.episode(
                _values(layouts.observations.space, group["observations"]),
                _values(layouts.actions.space, group["actions"]),
                *(group[name][()] for name in ("rewards", "terminations", "truncations")),
            )


def _values(space: Space, node: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _values(part, node[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_values(part, node[f"_index_{k}"]) for k, part in enumerate(space))
    if isinstance(space, spaces.Text):
        return node.asstr("utf-8")[()]
    if space.dtype == np.uint8 and node.ndim <= len(space.shape or ()) > 1:  # Rows of bytes.
        return decode_pictures(space, (row.tobytes() for row in node[()]))
    return node[()]
