"""What all stored files have in common: atomic writes, and a format with a version."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "latin_1"]


def write_atomically(file: Path, content: bytes) -> None:
    """A crash leaves the old content or the new, and never half of either."""
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def require_format(file: Path, content: Mapping[str, Any], name: str, version: int) -> None:
    """Raise `InputError` for a newer version, and another exception for any other file."""
    if content["format"] != name:
        raise ValueError(f'its format is "{content["format"]}"')
    if content["format_version"] > version:
        raise InputError(
            f"{file} has format version {content['format_version']}, and this simduct reads up to "
            f"{version}. Upgrade simduct."
        )


def damaged(file: Path, error: Exception, remedy: str) -> InputError:
    return InputError(
        f"{file} is damaged, or not simduct's ({type(error).__name__}: {error}). {remedy}"
    )


def read_text(file: Path, most_bytes: int) -> str:
    """A user's text file, as editors and Windows programs save them."""
    import charset_normalizer

    try:
        if file.stat().st_size > most_bytes:
            raise InputError(f"{file} is larger than the limit of {most_bytes // 10**6:,} MB.")
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=9).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(f"{file} is not a text file.")
    return text
