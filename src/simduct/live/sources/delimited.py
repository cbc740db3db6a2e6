"""Parts a CSV file into the cells of a stream's fields. No row that is bad spoils another."""

import csv
import itertools
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from simduct.core.cells import NUMERIC, SEPARATORS, cell_reader, decimal_mark
from simduct.core.errors import InputError
from simduct.core.headings import bare, labels_of
from simduct.core.values import TIME
from simduct.live.sources.fields import DATE, MOST_COLUMNS, Fields
from simduct.live.sources.rows import MOST_LINE, Rows, malformed
from simduct.live.sources.source import Source

MOST_SPANNED = 1000  # Lines of one row.

_HEAD = 100  # Lines among which the header is.
_LEVELS = 3  # Further lines of a header, at most.
_SAMPLE = 500  # Cells of a column that vote for the decimal mark.
_STRAY = "a quote is not closed"

_Record = tuple[int, list[str] | str]


def read_delimited(lines: list[str], source: Source, fields: Fields) -> Rows:
    where = str(source.address)
    if isinstance(source.columns, list):
        headings, top = source.columns, 0
        separator = _separator_for(len(headings), lines, where)
    else:
        separator, top, headings = _header(lines, fields, where)
    found, bottom = fields.find(headings, where), top
    if TIME not in found and top and (index := _index_name(lines[top:], separator, fields)):
        bottom, headings = top + index[0], [index[1], *headings[1:]]
        found = fields.find(headings, where)
    fields.require(found, headings, where)
    if DATE in found and DATE not in fields.needed and found[DATE][0] == found[TIME][0]:
        del found[DATE]
    width, names = len(headings), [bare(heading).casefold() for heading in headings]
    cells: dict[str, list[str]] = {name: [] for name in found}
    takers = [(cells[name].append, position) for name, (position, _) in found.items()]
    clock, places, broken = found[TIME][0], [], []
    for line, row in _records(lines, separator, width):
        if line <= bottom and (line >= top or not _is_whole(row, width)):
            continue  # The header, or a title above it.
        if isinstance(row, str):
            reason = row
        elif len(row) < width or (len(row) > width and any(map(str.strip, row[width:]))):
            if _is_blank(row) or _is_comment(row):
                continue
            reason = f"it has {len(row)} cells, not {width}"
        elif not row[clock][:1].isdigit() and (_is_blank(row) or _repeats(row, names)):
            continue
        elif line < top:
            reason = "it stands above the header"
        else:
            places.append(line)
            for take, position in takers:
                take(row[position].strip())
            continue
        broken.append(malformed(line, reason, lines[line - 1]))
    columns = {name: column for name, (_, column) in found.items()}
    numeric = [cells[name] for name in fields.stream.numbers]
    others = (row for _, row in _records(lines[top : top + _HEAD], separator, width))
    mark = _mark([*numeric, cells[TIME]]) or _mark(r for r in others if isinstance(r, list))
    if mark is None:
        _require_no_commas(numeric, places, where)
    numbered = np.array(places, np.int64)
    return Rows(cells, numbered, lambda row: lines[places[row] - 1], broken, columns, mark)


def _records(lines: list[str], separator: str, width: int | None) -> Iterator[_Record]:
    """The first line of each, and its cells or else what is wrong with it.

    A stray quote would swallow the lines after it, so reading starts again below it.
    """
    done = 0

    def remaining() -> Iterator[str]:
        for k in range(done, len(lines)):
            if k - done > MOST_SPANNED:
                raise csv.Error(_STRAY)
            yield f"{lines[k]}\n"

    while done < len(lines):
        start, reader = done, cell_reader(remaining(), separator)
        try:
            for cells in reader:
                end = start + reader.line_num
                if len(lines[done]) > MOST_LINE:
                    raise csv.Error(f"longer than the limit of {MOST_LINE:,} characters")
                if end > done + 1 or (end == len(lines) and lines[done].count('"') % 2):
                    spanned = (f"{line}\n" for line in lines[done:end])
                    if len(next(cell_reader(spanned, separator, strict=True))) != width:
                        raise csv.Error(_STRAY)
                yield done + 1, cells
                done = end
        except csv.Error as error:
            stray = lines[done].count('"') % 2 or error.args == (_STRAY,)
            done += 1
            yield done, _STRAY if stray else f"it is not CSV: {error}"


def _head(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    return [
        (line, [cell.strip() for cell in row])
        for line, row in _records(lines[:_HEAD], separator, None)
        if isinstance(row, list) and not _is_blank(row)
    ]


def _header(lines: list[str], fields: Fields, where: str) -> tuple[str, int, list[str]]:
    """The separator, line and cells of the first row that names the most of `fields`."""
    candidates = []
    for separator in SEPARATORS:
        rows = _head(lines, separator)
        if separator == " ":
            rows = [
                (line, labels_of(row, " ", 0)) for line, row in rows if row not in (["#"], ["%"])
            ]
        usual = statistics.mode([len(row) for _, row in rows] or [0])
        last = _last_header(rows, usual)
        for line, row in rows:
            wordy = 2 * sum(bool(NUMERIC.match(cell)) for cell in row) < len(row) <= MOST_COLUMNS
            named = fields.count(row) if wordy and line <= last else 0
            named = min(named, sum(map(bool, row)))  # "Date" is the date and the time.
            fits = len(row) == usual > 1
            merit = named, separator != " " and len(row) > 1, fits, -line
            candidates.append((merit, separator, line, row))
    if not candidates:
        raise InputError(f"{where} holds no table.")
    (named, *_), separator, line, row = max(candidates, key=lambda candidate: candidate[0])
    if not named and _is_data(row):
        raise InputError(
            f'{where} has no header: line {line} is "{lines[line - 1][:80]}". Name its {len(row)} '
            f'columns in their order with --columns or columns=, as in "{",".join(fields.needed)}".'
        )
    while len(row) > 1 and not row[-1]:
        row.pop()
    return separator, line, row


def _index_name(below: list[str], separator: str, fields: Fields) -> tuple[int, str] | None:
    """Under several rows of headings, pandas names its first column in a row such as "Date,,,"."""
    for line, (first, *others) in _head(below[:_LEVELS], separator):
        if others and _is_blank(others) and TIME in fields.find([first], "it"):
            return line, first
    return None


def _last_header(rows: list[tuple[int, list[str]]], width: int) -> int:
    """The line of the third row of data, below which no header is looked for."""
    data = (line for line, row in rows if _is_whole(row, width))
    return next(itertools.islice(data, 2, None), _HEAD)


def _separator_for(width: int, lines: list[str], where: str) -> str:
    heads = {separator: [row for _, row in _head(lines, separator)] for separator in SEPARATORS}
    fitting = {
        separator: sum(len(row) >= width and not any(row[width:]) for row in rows)
        for separator, rows in heads.items()
    }
    if max(fitting.values()):
        return max(reversed(fitting), key=lambda each: (fitting[each], each != " "))
    most = max((len(rows[len(rows) // 2]) for rows in heads.values() if rows), default=0)
    raise InputError(
        f"{where} has {most} cells in a row, but columns names {width}. Name each in its order, "
        "also those that are not read."
    )


def _is_data(row: list[str]) -> bool:
    """Not a note such as "Year,2024,,,", which a spreadsheet has filled up."""
    return any(map(NUMERIC.match, row)) and 2 * sum(map(bool, row)) > len(row)


def _is_whole(row: list[str] | str, width: int) -> bool:
    return isinstance(row, list) and len(row) == width and _is_data(row)


def _is_blank(row: list[str]) -> bool:
    return not any(map(str.strip, row))


def _is_comment(row: list[str]) -> bool:
    """A row that starts with "#1001" is an order that lacks cells."""
    return row[0].startswith("#") and (len(row) == 1 or not row[0][1:2].isalnum())


def _repeats(row: list[str], names: list[str]) -> bool:
    """Whether it is the header again, as in files that were joined."""
    return all(bare(cell).casefold() == name for cell, name in zip(row, names, strict=False))


def _mark(columns: Iterable[list[str]]) -> str | None:
    """That of most numbers, so that one with the other mark is malformed, and no more."""
    cells = (cell for column in columns for cell in column[:: len(column) // _SAMPLE + 1])
    votes = Counter(filter(None, (decimal_mark(cell.strip("$\u20ac\u00a3 ")) for cell in cells)))
    return max(votes, key=lambda mark: (votes[mark], mark == "."), default=None)


def _require_no_commas(columns: list[list[str]], places: list[int], where: str) -> None:
    for cells in columns:
        for line, cell in zip(places, cells, strict=True):
            if "," in cell and cell.lstrip("-+").replace(",", "", 1).isdigit():
                raise InputError(
                    f'In {where}, line {line} has "{cell[:80]}", whose comma may mark decimals or '
                    "thousands. Save the file with decimal points."
                )
