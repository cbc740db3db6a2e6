"""Writes a run's files in another thread, so that training does not wait for the disk."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from simduct.io.files import write_atomically


class BackgroundWriter:
    """Writes one set of files at a time, each atomically and synced, in the order given.

    If a file cannot be written, the rest of its set is skipped, and the next call raises the error.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "simduct-saving")
        self._pending: Future[None] | None = None

    def write(self, contents: Mapping[Path, bytes]) -> None:
        """Wait for the previous set of files, and begin to write these."""
        self.wait()
        self._pending = self._thread.submit(_write_in_order, contents)

    def raise_if_failed(self) -> None:
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        """Return once all files are on the disk."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        with self._thread:
            self.wait()


def _write_in_order(contents: Mapping[Path, bytes]) -> None:
    for file, content in contents.items():
        write_atomically(file, content)
