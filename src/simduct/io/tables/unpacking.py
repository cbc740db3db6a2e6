"""Reads the bytes of a file that may be compressed, as the last part of its name says."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError
from simduct.io.files import read_bytes


def read_unpacked(file: Path, most_bytes: int) -> bytes:
    """Return what a file holds. The limit applies to what a compressed file unpacks to."""
    if not (opener := _OPENERS.get(file.suffix.lower())):
        return read_bytes(file, most_bytes)
    try:
        with opener(file) as packed:
            content: bytes = packed.read(most_bytes + 1)
    # `zipfile` raises a RuntimeError for a password, or for a method that it lacks.
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as why:
        if reason := getattr(why, "strerror", None):
            raise InputError(f"{file} cannot be read: {reason}.") from None
        raise InputError(
            f"{file} cannot be unpacked: {why}. If it was cut short, fetch it again or wait until "
            f"it is written. If it is not compressed, take {file.suffix} off its name."
        ) from None
    if len(content) > most_bytes:
        raise InputError(f"{file} unpacks to more than the limit of {most_bytes // 10**6:,} MB.")
    return content


def format_suffix(file: Path) -> str:
    """Return the suffix that names a file's format, such as ".csv" for "bars.CSV.gz"."""
    return (Path(file.stem) if file.suffix.lower() in _OPENERS else file).suffix.lower()


def _open_only_member(file: Path) -> Any:
    with zipfile.ZipFile(file) as archive:  # A member keeps the file open until it is closed too.
        names = [name for name in archive.namelist() if not name.endswith("/")]
        names = [name for name in names if not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise InputError(f"{file} holds {len(names)} files, not one. Unpack the one to read.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_only_member,
}
