"""Reads numbers, names, comments and missing values from the cells of a table."""

import re

import numpy as np

from simduct.core.values import Array, Floats

MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
NUMERIC = re.compile(r"(?!1\s*/\s*[^\d\s])[-+\u2212]?(?:[$\u20ac\u00a3\u00a5] ?)?[.,]?\d")
_FRACTION = re.compile(r"[-+\u2212]?[\d\s'\u2019.,]*(?P<mark>[.,])\d+")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(?!\d)") for mark in ".,"}
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_CURRENCY = re.compile(r"^([-+]?)[$\u20ac\u00a3\u00a5]\s*|\s*[$\u20ac\u00a3\u00a5]$")
DATED = re.compile(r":|\d{4}\s\d")
_COMMENT = re.compile(r"%|#(?!N/A|[A-Z/0]+[!?]$)")
_STATUS = re.compile(
    r"(?:bad|uncertain|questionable)[\w :()/-]*|i/o timeout|no (?:good )?data|no (?:sample|result)"
    r"|(?:comm|unit) (?:fail|down)|(?:calc )?failed|(?:intf )?shut(?:down)?|scan off|pt created"
    r"|(?:over|under) ?range|out of serv(?:ice)?|not connect(?:ed)?|arc off-line|configure",
    re.IGNORECASE,
)
_IN_ASCII = str.maketrans("\u2212\uff0d\uff0b\uff0e\uff0c\uff05", "--+.,%")
_TRUTH = {"true": 1.0, "false": 0.0}

Cells = list[str] | Array


def is_comment(cell: str) -> bool:
    """Return whether a row that starts with this cell is a comment. "#DIV/0!" starts none."""
    return _COMMENT.match(cell) is not None


def is_missing(cell: str) -> bool:
    """Return whether a cell holds no value, such as "", "NaN" or a process historian's "Bad"."""
    return cell.lower() in MISSING or _STATUS.fullmatch(cell) is not None


def decimal_mark(cell: str) -> str | None:
    """Return a cell's point or comma if it can only be a decimal mark, and otherwise None."""
    if not (number := _FRACTION.match(cell.strip("$\u20ac\u00a3 "))) or ":" in cell:
        return None
    mark = number["mark"]
    return mark if number[0].count(mark) == 1 and not _GROUPED[mark].fullmatch(number[0]) else None


def with_point(cell: str, mark: str | None) -> str:
    """Rewrite a number whose decimal mark is `mark` in Python's notation, keeping any suffix.

    Where the mark is not known, a lone comma stays, so that the number cannot be read.
    """
    text = _GROUP_SPACE.sub("", _CURRENCY.sub(r"\1", cell.translate(_IN_ASCII)))
    if mark is None and text.count(",") == 1 and "." not in text:
        return text
    group = "." if mark == "," else ","
    if grouped := _GROUPED[group].match(text):
        text = grouped[0].replace(group, "") + text[grouped.end() :]
    return text.replace(mark or ".", ".")


def numbers_of(cells: Cells, mark: str | None) -> Floats:
    """Return the cells that are plain numbers, and NaN for the others."""
    if mark != "," or not isinstance(cells, list):
        try:
            return np.array(cells, np.float64)
        except ValueError:
            pass
    numbers = {cell: _number(str(cell), mark) for cell in set(cells)}
    return np.fromiter(map(numbers.__getitem__, cells), np.float64, len(cells))


def texts_of(cells: Cells) -> list[str]:
    """Return the cells as text. 17850, 17850.0 and "17850.0" all become "17850"."""
    if not isinstance(cells, list):
        cells = (cells.astype(str) if cells.dtype.kind in "MS" else cells).tolist()
    texts = {cell: text_of(cell) for cell in set(cells)}
    return list(map(texts.__getitem__, cells))


def is_datetime64(cells: Cells) -> bool:
    return not isinstance(cells, list) and cells.dtype.kind == "M"


def codes_of(keys: Array) -> Array:
    """Return a number for each key, which counts from 0 in the order of first appearance."""
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(key, len(codes)) for key in keys.tolist()], np.intp)


def _number(cell: str, mark: str | None) -> float:
    if len(cell) > 100 or DATED.search(cell):
        return np.nan
    try:
        return float(with_point(cell, mark))
    except ValueError:
        return _TRUTH.get(cell.lower(), np.nan)


def text_of(cell: object) -> str:
    """Return one cell as text, by the rules of `texts_of`."""
    if cell is None or cell != cell:
        return ""
    text = str(cell).lower() if isinstance(cell, bool) else str(cell).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
