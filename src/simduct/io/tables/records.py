"""Splits lines into cells with the `csv` module, so that a bad row never spoils the next one."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any

MOST_LINE = 10**7  # Characters.
MOST_SPANNED = 1000  # Lines of one row.
STRAY_QUOTE = "a quote is not closed"


def split_lines(text: str) -> list[str]:
    """Return the lines of a text. The last is empty if a line break ends the text."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def records(
    lines: list[str], separator: str, width: int | None = None
) -> Iterator[tuple[int, list[str] | str]]:
    """Yield each record's first line number, with its cells or the reason why it is unreadable.

    A stray quote would swallow the lines after it. So a record that spans lines must be quoted
    correctly and have `width` cells, or else reading starts again at its second line.
    A space as `separator` stands for any run of blanks.
    """
    done = 0

    def remaining() -> Iterator[str]:
        for k in range(done, len(lines)):
            if k - done > MOST_SPANNED:
                raise csv.Error(STRAY_QUOTE)
            yield f"{lines[k]}\n"

    while done < len(lines):
        start, reader = done, _reader(remaining(), separator)
        try:
            for cells in reader:
                end = start + reader.line_num
                if len(lines[done]) > MOST_LINE:
                    raise csv.Error(f"longer than the limit of {MOST_LINE:,} characters")
                if end > done + 1 or (end == len(lines) and lines[done].count('"') % 2):
                    spanned = (f"{line}\n" for line in lines[done:end])
                    if len(next(_reader(spanned, separator, strict=True))) != (width or len(cells)):
                        raise csv.Error(STRAY_QUOTE)
                yield done + 1, cells
                done = end
        except csv.Error as error:
            stray = lines[done].count('"') % 2 or error.args == (STRAY_QUOTE,)
            done += 1
            yield done, STRAY_QUOTE if stray else f"it is not CSV: {error}"


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
