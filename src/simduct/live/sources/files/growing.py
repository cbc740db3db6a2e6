"""Decides whether the last line of a file is whole, or may still be being written."""

import codecs
import contextlib
import enum
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil

from simduct.io.files import decode_text
from simduct.io.tables.records import STRAY_QUOTE, split_lines
from simduct.live.sources.events import Events, Malformed


class LastLine(enum.Flag):
    """Flags for why a last line without a line break is left unread. With `USED` it is read."""

    USED = 0
    IF_WRITTEN = enum.auto()  # It waits if the file is seen to be being written.
    EXECUTED = enum.auto()  # Real orders depend on it.
    GROWING = enum.auto()  # The file is said to grow.


def lines_of(content: bytes, file: Path, size: int, last_line: LastLine) -> tuple[list[str], str]:
    """Return the lines to read, and the text of a last line that is left unread, or "".

    Args:
        size: The size of the file before `content` was read from it.
    """
    # Half a character would pass for another encoding, so it is cut off before decoding.
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content[:2]:
        content = content[: len(content) // 2 * 2]
    elif not content[-1:].isascii():
        end = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
        if not decode_text(content, file).startswith(text := decode_text(content[:end], file)):
            return split_lines(text), content[end:].decode(errors="replace")
    lines = split_lines(decode_text(content, file))
    if _is_json_object(lines[-1]):
        lines.append("")
    if not lines[-1] or last_line is LastLine.USED:
        return lines, ""
    if last_line is LastLine.IF_WRITTEN and not _is_being_written(file, size):
        return lines, ""
    return [*lines[:-1], ""], lines[-1]


def start_of_open_quote(bad: Sequence[Malformed], events: Events) -> int | None:
    """Return the index in `bad` at which a quoted cell begins that runs on to the file's end."""
    last = events.places.max(initial=0)
    starts = (k for k, row in enumerate(bad) if row.place > last and row.reason == STRAY_QUOTE)
    return next(starts, None)


def _is_being_written(file: Path, size: int) -> bool:
    """Return whether a file no longer has `size` bytes, or a process has it open for writing.

    Only Linux shows open files, and only for the processes that this user may inspect.
    """
    if sys.platform == "linux":
        path = str(file.resolve())
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if any(each.path == path and each.mode != "r" for each in process.open_files()):
                    return True
    return file.stat().st_size != size


def _is_json_object(line: str) -> bool:
    """Return whether a line is a whole JSON object, and so cannot have been cut short."""
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
