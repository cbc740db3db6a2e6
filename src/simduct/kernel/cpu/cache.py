"""The folder in which compiled kernels are kept between processes."""

import contextlib
import errno
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

from simduct.core.errors import log
from simduct.io.files import cache_folder, prune

MOST_ENTRIES = 2000  # A kernel has one for each of its functions and stages.
_SLACK = 100  # Entries beyond that limit, so that pruning is rare.
_CHECKSUM_SIZE = 32
_MARKER = "# simduct keeps compiled code in this folder.\n"


def load(fingerprint: str, name: str = "code") -> Any:
    """Return what `store` kept, or None if that is missing or damaged."""
    kernels = cache_folder() / "kernels"
    with contextlib.suppress(Exception):  # A user's class in it may be gone, too.
        _make_private(kernels)
        stored = (kernels / fingerprint / name).read_bytes()
        os.utime(kernels / fingerprint)
        checksum, content = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        if hashlib.sha256(content).digest() == checksum:
            return pickle.loads(content)
    return None


def store(fingerprint: str, value: object, name: str = "code") -> None:
    """Keep a value, all at once. If the disk refuses, the next start compiles again."""
    if folder := _entry(fingerprint):
        draft = folder / f"{name}.{os.getpid()}"
        with contextlib.suppress(OSError, AttributeError, TypeError, pickle.PicklingError):
            content = pickle.dumps(value)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(folder / name)


def lacks(fingerprint: str, pattern: str) -> bool:
    """Return whether the cache is usable, and holds nothing under a name that matches `pattern`."""
    folder = _entry(fingerprint)
    return folder is not None and not any(folder.glob(pattern))


def _entry(fingerprint: str) -> Path | None:
    """Return a fingerprint's folder, with the file that marks it as one that `prune` may delete.

    Return None, with a warning, if the cache cannot be written or is another user's.
    """
    root = cache_folder()
    folder = root / "kernels" / fingerprint
    file = folder / "kernel.py"
    try:
        _make_private(folder.parent)
        if not folder.exists():
            _create(file)
            if len(os.listdir(folder.parent)) > MOST_ENTRIES + _SLACK:  # noqa: PTH208
                prune(folder.parent, MOST_ENTRIES)
        os.utime(folder)
        if not file.exists():
            file.write_text(_MARKER)
    except OSError as error:
        _warn_once(root, error.strerror)
        return None
    return folder


@functools.cache
def _warn_once(root: Path, reason: str | None) -> None:
    log.warning(
        "simduct cannot keep compiled code in %s (%s), so it compiles at every start. "
        "Set SIMDUCT_CACHE_DIR to a folder of your own.",
        *(root, reason),
    )


def _make_private(kernels: Path) -> None:
    """Create the folder, and keep other users out of it, since loading a kernel runs its code."""
    kernels.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform != "win32":
        if (status := kernels.stat()).st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "it belongs to another user")
        if status.st_mode & 0o077:
            kernels.chmod(0o700)


def _create(file: Path) -> None:
    """Make the file and its folder appear at once, as another process may be doing the same."""
    with tempfile.TemporaryDirectory(dir=file.parent.parent.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        (draft / file.name).write_text(_MARKER)
        try:
            draft.rename(file.parent)
        except OSError:
            if not file.exists():
                raise
