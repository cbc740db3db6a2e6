"""Keeps a second process away from what one is writing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from simduct.core.errors import InputError
from simduct.io.files import remove_drafts, writing
from simduct.io.ownership import require_replaceable


def locked(lock: Path, what: Path | str) -> AbstractContextManager[object]:
    """The system lets go of it when the process ends, however that happens."""
    import filelock  # It takes a tenth of a second.

    require_replaceable(lock, None)  # Ours are empty, and filelock may truncate or delete one.
    with writing(lock):
        try:
            return filelock.FileLock(lock, thread_local=False).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another simduct is at work in {what}. Wait for it to end.") from None


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Lock `folder`, and clear away the drafts of `write_atomically` that a killed process left."""
    with locked(folder / ".lock", folder):
        remove_drafts(folder)
        yield
