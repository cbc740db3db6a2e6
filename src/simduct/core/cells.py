"""How CSV files part their cells, and how they spell numbers."""

import csv
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from simduct.core.values import Array, Floats

SEPARATORS = ",;\t| "
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
NUMERIC = re.compile(r"(?!1\s*/\s*[^\d\s])[-+\u2212]?[.,]?\d")
_FRACTION = re.compile(r"[-+\u2212]?[\d\s'\u2019.,]*(?P<mark>[.,])\d+")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(?!\d)") for mark in ".,"}
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_CURRENCY = re.compile(r"^([-+]?)[$\u20ac\u00a3\u00a5]\s*|\s*[$\u20ac\u00a3\u00a5]$")
_DATED = re.compile(r":|\d{4}\s\d")
_TRUTH = {"true": 1.0, "false": 0.0}

Cells = list[str] | Array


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


def numbers_of(cells: Cells, mark: str | None) -> Floats:
    """NaN for what is none."""
    if mark != "," or not isinstance(cells, list):
        try:
            return np.array(cells, np.float64)
        except ValueError:
            pass
    numbers = {cell: _number(str(cell), mark) for cell in set(cells)}
    return np.fromiter(map(numbers.__getitem__, cells), np.float64, len(cells))


def texts_of(cells: Cells) -> list[str]:
    """A whole number is spelled alike, whether it came as 17850, 17850.0 or "17850.0"."""
    if not isinstance(cells, list):
        cells = (cells.astype(str) if cells.dtype.kind in "MS" else cells).tolist()
    texts = {cell: text_of(cell) for cell in set(cells)}
    return list(map(texts.__getitem__, cells))


def _number(cell: str, mark: str | None) -> float:
    if len(cell) > 100 or _DATED.search(cell) or (mark is None and "," in cell and "." not in cell):
        return np.nan
    try:
        return float(with_point(_CURRENCY.sub(r"\1", cell), mark or "."))
    except ValueError:
        return _TRUTH.get(cell.lower(), np.nan)


def text_of(cell: object) -> str:
    """Return one cell as `texts_of` spells it."""
    if cell is None or cell != cell:
        return ""
    text = str(cell).lower() if isinstance(cell, bool) else str(cell).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
