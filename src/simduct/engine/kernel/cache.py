"""The folder in which compiled kernels are kept between processes."""

import os
import shutil
import tempfile
from pathlib import Path

from simduct.core.errors import log
from simduct.core.files import cache_folder, prune

MOST_KERNELS = 300


def kernel_file(fingerprint: str, text: str) -> Path | None:
    """A source file that holds `text`, beside which Numba keeps its machine code.

    Returns None, with a warning, if the cache cannot be written.
    """
    root = cache_folder()
    folder = root / "kernels" / fingerprint
    file = folder / "kernel.py"
    try:
        if not folder.exists():
            _create(file, text)
            prune(folder.parent, MOST_KERNELS)
        os.utime(folder)
        if not file.exists():
            file.write_text(text)
    except OSError as error:
        log.warning(
            "simduct cannot keep compiled code in %s (%s), so it compiles at every start. "
            "Set SIMDUCT_CACHE_DIR to a folder that it may write to.",
            *(root, error.strerror),
        )
        return None
    return file


def forget(file: Path) -> None:
    """Drop the machine code that was made from `file`."""
    shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)


def _create(file: Path, text: str) -> None:
    """Make the file and its folder appear at once, as another process may be doing the same."""
    file.parent.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent.parent.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        (draft / file.name).write_text(text)
        try:
            draft.rename(file.parent)
        except OSError:
            if not file.exists():
                raise
