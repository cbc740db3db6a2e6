"""How CSV files part their cells, and how they spell numbers."""

import csv
import re
from collections.abc import Iterable
from typing import Any

SEPARATORS = ",;\t| "
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
NUMERIC = re.compile(r"(?!1\s*/\s*[^\d\s])[-+\u2212]?[.,]?\d")
_FRACTION = re.compile(r"[-+\u2212]?[\d\s'\u2019.,]*(?P<mark>[.,])\d+")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(?!\d)") for mark in ".,"}
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")


def cell_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    """A `csv.reader`. A space as `separator` stands for any run of blanks."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def decimal_mark(cell: str) -> str | None:
    """Its point or comma, if that stands where it cannot be grouping thousands."""
    if not (number := _FRACTION.match(cell)) or ":" in cell:
        return None
    mark = number["mark"]
    return mark if number[0].count(mark) == 1 and not _GROUPED[mark].fullmatch(number[0]) else None


def with_point(cell: str, mark: str) -> str:
    """A number whose decimals follow `mark`, as Python spells it."""
    text = _GROUP_SPACE.sub("", cell.replace("\u2212", "-"))
    group = "." if mark == "," else ","
    if grouped := _GROUPED[group].match(text):
        text = grouped[0].replace(group, "") + text[grouped.end() :]
    return text.replace(mark, ".")
