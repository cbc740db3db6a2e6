"""What all stored files have in common: atomic writes, and a format with a version."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError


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
