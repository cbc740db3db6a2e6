"""Lets long work stop where it can be taken up again."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from simduct.core.errors import InputError


@contextmanager
def deferring_interrupts() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM only sets the event. A second one interrupts."""
    asked = threading.Event()

    def note(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()
        print("Stopping at the next safe point. Ctrl-C again stops at once.", file=sys.stderr)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, note))
        yield asked


def locked(lock: Path, what: Path) -> AbstractContextManager[object]:
    """The system lets go of it when the process ends, however that happens."""
    import filelock

    try:
        return filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another simduct is at work in {what}. Wait for it to end.") from None


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other processes out of `folder`, and clear away the drafts that a killed one left."""
    with locked(folder / ".lock", folder):
        for draft in folder.glob(".*." + "[0-9a-f]" * 32):
            draft.unlink()
        yield
