"""Writes files atomically under the rule of `ownership`, reads users' text, and keeps the cache."""

import contextlib
import errno
import os
import re
import shutil
import sqlite3
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import platformdirs

from simduct.core.errors import DISK_FULL, InputError, WriteError
from simduct.io.ownership import is_vacant, kind_of, require_replaceable

_TRIES_TO_REPLACE = 40
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "latin_1"]
_SQLITE_ERRORS = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_IOERR: errno.EIO}
_DIGEST = re.compile(r"[0-9a-f]{32,}")
_CACHED = "kernel.py", "modelDescription.xml"  # One is in a compiled task, and one in an FMU.


def write_atomically(file: Path, content: bytes, *, synced: bool = True) -> None:
    """Write `content` to `file`, with the guarantees of `replacing`."""
    with replacing(file, synced=synced) as draft:
        draft.write_bytes(content)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write several files, of which none is replaced unless the disk had room for all."""
    with contextlib.ExitStack() as stack:
        for file, content in contents.items():
            (draft := stack.enter_context(replacing(file))).write_bytes(content)
            sync(draft)  # Some file systems notice only here that they are full.


@contextlib.contextmanager
def replacing(file: Path, *, synced: bool = True) -> Iterator[Path]:
    """Yield the path of a temporary file, the draft, which replaces `file` when the block ends.

    A crash leaves the old content or the new, and never half of either. That holds for a power cut
    too if it is `synced`, which waits for the disk. Raises `InputError` unless an existing file is
    simduct's own and of the draft's kind, and `WriteError` if the disk refuses.
    """
    draft = file.with_name(f".{file.name:.50}.{uuid.uuid4().hex}")
    try:
        with writing(file):
            yield draft
            if synced:
                sync(draft)
            require_replaceable(file, kind_of(draft))
            _replace(draft, file)
            if synced:
                sync(file.parent)
    finally:
        with contextlib.suppress(OSError):  # It has been renamed, or could never be made.
            draft.unlink()


@contextlib.contextmanager
def writing(file: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `WriteError` that names `file`."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(file)) from error


@contextlib.contextmanager
def writing_database(file: Path) -> Iterator[None]:
    """Turn SQLite's failure to write `file` into a `WriteError`, even if a library wrapped it."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, sqlite3.Error):
            cause = cause.__cause__
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF  # The primary result code.
        if code not in _SQLITE_ERRORS:
            raise
        raise WriteError(_SQLITE_ERRORS[code], str(cause), str(file)) from None


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    if sys.platform == "win32" and path.is_dir():  # Windows has no such call for a folder.
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # As on some network drives.
            raise
    finally:
        os.close(descriptor)


def remove_drafts(folder: Path) -> None:
    """Delete the drafts that a killed process left. The caller must hold the folder's lock."""
    for draft in folder.glob(".*." + "[0-9a-f]" * 32):
        if is_vacant(draft) or kind_of(draft):
            draft.unlink()


def _replace(draft: Path, file: Path) -> None:
    """Rename `draft` to `file`, retrying as Windows refuses while any process has `file` open."""
    for _ in range(_TRIES_TO_REPLACE):
        with contextlib.suppress(PermissionError):
            draft.replace(file)
            return
        time.sleep(0.05)
    draft.replace(file)


def require_suffix(file: Path, content: str, suffixes: Sequence[str]) -> None:
    """Raise `InputError` if the name of `file` promises another format than its `content`."""
    if file.suffix.lower() not in suffixes:
        raise InputError(
            f'"{file.name}" would hold {content}, so its name must end in '
            f"{' or '.join(filter(None, suffixes))}."
        )


def prepare_output(file: Path, kind: str, *, overwrite: bool) -> None:
    """Raise `InputError` unless a result can be saved as `file`. Call this before the work.

    `kind` is what `ownership.kind_of` calls that result.
    """
    require_replaceable(file, kind, "choose another --out")
    if not (overwrite or is_vacant(file)):
        raise InputError(f"{file} exists already. Choose another --out, or add --overwrite.")
    prepare_folder(file.parent)


def prepare_folder(folder: Path) -> None:
    """Make `folder` if it is missing, and raise unless a file can be written in it."""
    try:
        missing = [each for each in (folder, *folder.parents) if not each.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        for made in missing:
            sync(made.parent)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        if error.errno in DISK_FULL:
            raise WriteError(error.errno, error.strerror, str(folder)) from None
        raise InputError(f"Nothing can be saved in {folder}: {error.strerror}.") from None


def read_text(file: Path, most_bytes: int) -> str:
    """Return the text of a user's file, in an encoding that `decode_text` accepts."""
    return decode_text(read_bytes(file, most_bytes), file)


def read_bytes(file: Path, most_bytes: int) -> bytes:
    """Return the content of a user's file, or raise `InputError`."""
    try:
        if file.stat().st_size > most_bytes:
            raise InputError(f"{file} is larger than the limit of {most_bytes // 10**6:,} MB.")
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None


def decode_text(content: bytes, file: Path) -> str:
    """Decode the content of `file` from UTF-8, UTF-16 or Latin-1, or raise `InputError`."""
    import charset_normalizer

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
    """Return the folder of simduct's cache, which SIMDUCT_CACHE_DIR may name."""
    return Path(os.environ.get("SIMDUCT_CACHE_DIR") or platformdirs.user_cache_dir("simduct"))


def prune(cache: Path, most: int) -> None:
    """Delete all but the `most` entries of `cache` that were used last. Users' folders stay."""
    used = {}
    for folder in cache.iterdir():
        with contextlib.suppress(OSError):  # Another process may be pruning too.
            if _DIGEST.fullmatch(folder.name) and any((folder / n).is_file() for n in _CACHED):
                used[folder] = folder.stat().st_mtime
    for folder in sorted(used, key=used.__getitem__)[:-most]:
        shutil.rmtree(folder, ignore_errors=True)


def is_installed(file: str) -> bool:
    """Return whether a file belongs to an installed package, of any Python or user."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
