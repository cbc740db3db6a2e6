"""Makes a dataset survive a power cut, without making a fast recorder wait for the disk.

A commit replaces `metadata.json`, which counts the episodes. Normally it first waits until they
are on the disk. A compiled task ends episodes faster than a disk confirms them, so then only some
commits wait. In between, the last metadata that did is kept in a second file, from which `recover`
knows which episodes a power cut may have damaged.
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

from simduct.core.errors import InputError
from simduct.data.store import EPISODE_FILE, LAST_SYNCED, METADATA, episode_details
from simduct.io.files import sync, write_atomically
from simduct.io.ownership import kind_of, remove_own

_DELAY_FACTOR = 20  # The next sync is due after this many times the duration of the last.
_LONGEST_DELAY = 10.0  # Seconds.
_MANY = 200  # From this many episodes on, it is quicker to sync the whole file system.


class Committer:
    """Commits to the dataset in `folder`, whose first `episodes` are on the disk already."""

    def __init__(self, folder: Path, episodes: int) -> None:
        self._folder, self._synced, self._committed = folder, episodes, episodes
        self._due = 0.0

    def commit(self, metadata: bytes, episodes: int) -> None:
        """Replace the dataset's metadata by `metadata`, which counts `episodes` episodes."""
        folder, began = self._folder, time.monotonic()
        if began < self._due:
            if self._synced == self._committed:
                write_atomically(folder / LAST_SYNCED, (folder / METADATA).read_bytes())
            write_atomically(folder / METADATA, metadata, synced=False)
        else:
            _sync_episodes(folder, range(self._synced, episodes))
            write_atomically(folder / METADATA, metadata)
            self._note_synced(episodes)
            now = time.monotonic()
            self._due = now + min(_DELAY_FACTOR * (now - began), _LONGEST_DELAY)
        self._committed = episodes

    def sync(self) -> None:
        """Wait until all that was committed is on the disk. It needs no free space."""
        if self._synced < self._committed:
            _sync_episodes(self._folder, range(self._synced, self._committed))
            sync(self._folder / METADATA)
        self._note_synced(self._committed)

    def _note_synced(self, episodes: int) -> None:
        self._synced = episodes
        remove_own(self._folder / LAST_SYNCED, "dataset")


def recover(folder: Path) -> None:
    """Repair a dataset whose writer died between syncs: keep the episodes before any damage."""
    if kind_of(folder / LAST_SYNCED) != "dataset":
        return
    synced = json.loads((folder / LAST_SYNCED).read_bytes())
    try:
        latest = json.loads((folder / METADATA).read_bytes())
    except (FileNotFoundError, ValueError):
        (folder / METADATA).unlink(missing_ok=True)  # The second file shows that it was ours.
        latest = synced
    first, steps = synced["total_episodes"], synced["total_steps"]
    count = first
    while count < latest["total_episodes"] and (length := _steps_if_whole(folder, count)):
        count, steps = count + 1, steps + length
    _sync_episodes(folder, range(first, count))
    totals = {"total_episodes": count, "total_steps": steps}
    write_atomically(folder / METADATA, json.dumps(latest | totals).encode())
    remove_own(folder / LAST_SYNCED, "dataset")


def _steps_if_whole(folder: Path, number: int) -> int | None:
    import pyarrow

    try:
        steps: int = episode_details(folder, number)["total_steps"]
        content = (folder / str(number) / EPISODE_FILE).read_bytes()
        rows = pyarrow.ipc.open_file(content).read_all().num_rows
    except (InputError, OSError, pyarrow.ArrowException):
        return None
    return steps if rows == steps + 1 else None


def _sync_episodes(folder: Path, numbers: range) -> None:
    if sys.platform == "linux" and len(numbers) >= _MANY:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        finally:
            os.close(descriptor)
        return
    for episode in (folder / str(number) for number in numbers):
        for path in (episode / EPISODE_FILE, episode / METADATA, episode):
            sync(path)
    sync(folder)
