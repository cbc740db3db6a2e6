"""Files: atomic writes, formats with a version, users' text, and the cache."""

import contextlib
import os
import shutil
import tempfile
import time
import uuid
from pathlib import Path

import platformdirs

from simduct.core.errors import InputError

_TRIES_TO_REPLACE = 40
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "latin_1"]


def write_atomically(file: Path, content: bytes, *, synced: bool = True) -> None:
    """A crash leaves the old content or the new, and never half of either.

    That holds for a power cut too if it is `synced`, which waits for the disk.
    """
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as stream:
            stream.write(content)
            if synced:
                stream.flush()
                os.fsync(stream.fileno())
        _replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, file: Path) -> None:
    """Windows refuses while anybody has the file open, as a reader or a virus scanner may."""
    for _ in range(_TRIES_TO_REPLACE):
        with contextlib.suppress(PermissionError):
            draft.replace(file)
            return
        time.sleep(0.05)
    draft.replace(file)


def prepare_folder(file: Path, kind: str, *, overwrite: bool) -> None:
    """Find out before the work, not after it, whether its result can be saved as `file`."""
    if file.exists() and not overwrite:
        raise InputError(
            f"{file.parent.absolute()} already holds a {kind}. "
            "Choose another --out, or add --overwrite."
        )
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise InputError(f"A {kind} cannot be saved in {file.parent}: {error.strerror}.") from None


def read_text(file: Path, most_bytes: int) -> str:
    """A user's text file, as editors and Windows programs save them."""
    import charset_normalizer

    try:
        if file.stat().st_size > most_bytes:
            raise InputError(f"{file} is larger than the limit of {most_bytes // 10**6:,} MB.")
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=9)
    # Any bytes are Latin-1, and the library may rank that above UTF-8 for a short text.
    match = next(
        (m for m in matches if m.encoding == "utf_8" and m.multi_byte_usage), matches.best()
    )
    if match is None or "\0" in (text := str(match).rstrip("\0")):
        sheet = file.suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
        raise InputError(f"{file} is not a text file." + " Save the sheet as CSV." * sheet)
    return text


def cache_folder() -> Path:
    return Path(os.environ.get("SIMDUCT_CACHE_DIR") or platformdirs.user_cache_dir("simduct"))


def prune(cache: Path, most: int) -> None:
    """Keep only the folders in `cache` that were used last."""
    used = {}
    for folder in cache.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another process may be pruning too.
            used[folder] = folder.stat().st_mtime
    for folder in sorted(used, key=used.__getitem__)[:-most]:
        shutil.rmtree(folder, ignore_errors=True)


def is_installed(file: str) -> bool:
    """Whether it is part of a library, for whichever Python or user that was installed."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
