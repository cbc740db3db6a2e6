"""The folder in which compiled kernels are kept between processes."""

import errno
import os
import shutil
import sys
import tempfile
from pathlib import Path

from simduct.core.errors import log
from simduct.io.files import cache_folder, prune

MOST_KERNELS = 300


def kernel_file(fingerprint: str, text: str) -> Path | None:
    """Return a source file that holds `text`, beside which Numba keeps its machine code.

    Return None, with a warning, if the cache cannot be written or is another user's.
    """
    root = cache_folder()
    folder = root / "kernels" / fingerprint
    file = folder / "kernel.py"
    try:
        _make_private(folder.parent)
        if not folder.exists():
            _create(file, text)
            prune(folder.parent, MOST_KERNELS)
        os.utime(folder)
        if not file.exists():
            file.write_text(text)
    except OSError as error:
        log.warning(
            "simduct cannot keep compiled code in %s (%s), so it compiles at every start. "
            "Set SIMDUCT_CACHE_DIR to a folder of your own.",
            *(root, error.strerror),
        )
        return None
    return file


def delete_machine_code(file: Path) -> None:
    """Drop the machine code that was made from `file`."""
    shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)


def _make_private(kernels: Path) -> None:
    """Create the folder, and keep other users out of it, since loading a kernel runs its code."""
    kernels.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform != "win32":
        if (status := kernels.stat()).st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "it belongs to another user")
        if status.st_mode & 0o077:
            kernels.chmod(0o700)


def _create(file: Path, text: str) -> None:
    """Make the file and its folder appear at once, as another process may be doing the same."""
    with tempfile.TemporaryDirectory(dir=file.parent.parent.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        (draft / file.name).write_text(text)
        try:
            draft.rename(file.parent)
        except OSError:
            if not file.exists():
                raise
