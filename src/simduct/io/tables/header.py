"""Finds a table's separator and its header among the first lines of a file."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from simduct.core.errors import InputError
from simduct.io.cells import NUMERIC, is_comment
from simduct.io.tables.headings import labels_of
from simduct.io.tables.records import records

MOST_COLUMNS = 20_000

_SEPARATORS = ",;\t| "
_HEAD = 200  # How many rows are searched for the header. As many empty lines are allowed.

_FirstRows = dict[int, list[str]]
"""The first rows that are not empty, by their lines."""


@dataclass(frozen=True)
class TableHeader:
    """The separator and the column headings of a file.

    Attributes:
        lines: The header's line numbers. The range is empty if the user has named the columns.
        groups: Under a header of two levels, what each column belongs to, such as a ticker.
    """

    separator: str
    headings: list[str]
    lines: range = range(0)
    groups: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        """The number of columns, without those at the end that a file's header leaves empty."""
        blank = len([*itertools.takewhile("".__eq__, reversed(self.headings))])
        return len(self.headings) - (blank if self.lines else 0)


class _Score(NamedTuple):
    """A row's fitness as the header. The first field in which two scores differ decides."""

    names: int  # How many of the wanted names the row holds.
    has_separator: bool  # The row has a separator other than spaces.
    fits_data: bool  # The row is as wide as the data below it.
    likely: bool  # The row has mostly words, and stands above the third row of data.
    place: tuple[int, int, int]  # Breaks ties. A row that is not a comment wins.


def find_header(
    lines: list[str], count: Callable[[list[str]], int], needed: int, where: str
) -> TableHeader:
    """Return the header: the row that holds the most of the names that a caller looks for.

    Args:
        count: Returns how many of those names a row holds.
        needed: How many of them a table must have. An unlikely row gets no credit for more.
    """
    best: tuple[_Score, str, int, _FirstRows] | None = None
    for separator in _SEPARATORS:
        head = _first_rows(lines, separator)
        for line, row, score in _candidates(head, separator, needed):
            head[line] = row
            if row and (not best or score > best[0]):  # Counting is slow, so it comes last.
                names = min(count(row), score.names) if len(row) <= MOST_COLUMNS else 0
                score = score._replace(names=names)
                best = (score, separator, line, head) if not best or score > best[0] else best
    if not best:
        raise InputError(f"{where} holds no table.")
    return _with_levels(*best[1:], count)


def _candidates(
    head: _FirstRows, separator: str, needed: int
) -> Iterator[tuple[int, list[str], _Score]]:
    """Yield each row's line, its headings, and its score if every heading were a wanted name."""
    usual = statistics.mode([len(row) for row in head.values()] or [0])
    data = {line: len(row) for line, row in head.items() if is_data(row)}
    third = [line for line, width in data.items() if width == usual][2:3]
    for line, cells in head.items():
        width = next((width for below, width in data.items() if below > line), usual)
        # Between spaces, a leading "#" is far likelier a comment's than a row number's.
        row = labels_of(cells, separator, 0 if separator == " " else width)
        numbers = sum(bool(NUMERIC.match(cell)) for cell in row)
        words = sum(map(bool, row)) - numbers
        likely = 2 * numbers < len(row) and not (third and line > third[0])
        names = words + numbers if likely else min(words, needed)
        # NumPy and COMSOL write their header as the last of several comments above the data.
        above = sum(other < line for other in data)
        place = (0, -above, line) if is_comment(cells[0]) else (1, words, -line)
        form = separator != " " and len(row) > 1, len(row) == width > 1
        yield line, row, _Score(names, *form, likely, place)


def given_header(lines: list[str], headings: list[str], where: str) -> TableHeader:
    """Return the header of a file that has none, with the separator that fits `headings`."""
    heads = {separator: [*_first_rows(lines, separator).values()] for separator in _SEPARATORS}
    width = len(headings)
    fitting = {
        separator: sum(len(row) >= width and not any(row[width:]) for row in rows)
        for separator, rows in heads.items()
    }
    if max(fitting.values()):
        return TableHeader(max(reversed(fitting), key=lambda s: (fitting[s], s != " ")), headings)
    most = max((len(rows[len(rows) // 2]) for rows in heads.values() if rows), default=0)
    raise InputError(
        f"{where} has {most} cells in a row, but columns names {width}. Name each in its order, "
        "also those that are not read."
    )


def is_data(row: list[str]) -> bool:
    """Return whether a row has a number, and is no comment or note such as "Year,2024,,,"."""
    filled = 2 * sum(map(bool, row)) > len(row)
    return filled and any(map(NUMERIC.match, row)) and not is_comment(row[0])


def _first_rows(lines: list[str], separator: str) -> _FirstRows:
    rows = (
        (line, [cell.strip() for cell in row])
        for line, row in records(lines[: 2 * _HEAD], separator)
        if isinstance(row, list)
    )
    return dict(itertools.islice(((line, row) for line, row in rows if any(row)), _HEAD))


def _with_levels(
    separator: str, line: int, head: _FirstRows, count: Callable[[list[str]], int]
) -> TableHeader:
    """Return the header at `line`, with the further rows that pandas writes, as for yfinance.

    Those are "Price,Close,Close" and "Ticker,AAPL,MSFT" in either order, and then "Date,,".
    """
    near = {k: row for k, row in head.items() if abs(k - line) <= 3 and len(row) == len(head[line])}
    if head[line][0] == "Ticker" or not any(head[line][1:]):
        line = next((k for k in near if -2 <= k - line <= 1 and near[k][0] == "Price"), line)
    headings, last = head[line], line
    for k, (first, *others) in near.items():
        alone = k > line and others and not any(others) and not NUMERIC.match(first)
        if alone and count([first, *headings[1:]]) > count(["", *headings[1:]]):
            headings, last = [first, *headings[1:]], k
            break
    for k in (k for k in (line + 1, line - 1) if k in near and k != last):
        pairs = [*zip(headings, near[k], strict=True)]
        if not near[k][0] and count(near[k][1:]) > count(headings[1:]):  # The groups stand first.
            pairs = [*zip(near[k], headings, strict=True)]
        if near[k][0] == "Ticker" or last > max(k, line) or _repeats_for_each(pairs):
            # A column with a label on one level only, such as "Date", belongs to no group.
            groups = ["", *(name and group for name, group in pairs[1:])]
            lines = range(min(k, line), max(k, last) + 1)
            return TableHeader(separator, [name or group for name, group in pairs], lines, groups)
    return TableHeader(separator, headings, range(line, last + 1))


def _repeats_for_each(pairs: list[tuple[str, str]]) -> bool:
    """Return whether pairs of a heading and a group give several groups the same headings."""
    grid = [pair for pair in pairs if all(pair)]
    names, groups = ({pair[k] for pair in grid} for k in (0, 1))
    is_full = len(groups) * len(names) == len(set(grid)) == len(grid)
    return len(groups) > 1 and is_full and not all(pairs[0])
