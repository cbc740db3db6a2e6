"""File locks, which keep two simduct processes from writing to one place at once."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from simduct.core.errors import InputError
from simduct.io.files import remove_drafts, writing
from simduct.io.ownership import require_replaceable


def locked(lock: Path, what: Path | str) -> AbstractContextManager[object]:
    """Take the file lock `lock`, or raise `InputError` naming `what` if another process has it.

    The operating system releases the lock when the process ends, even in a crash.
    """
    import filelock  # The import takes a tenth of a second.

    require_replaceable(lock, None)  # Ours are empty, and filelock may truncate or delete one.
    with writing(lock):
        try:
            return filelock.FileLock(lock, thread_local=False).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another simduct is at work in {what}. Wait for it to end.") from None


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Lock `folder`, and delete the temporary files that a killed process left in it."""
    with locked(folder / ".lock", folder):
        remove_drafts(folder)
        yield
