"""Reads the rows under a header into the cells of some columns, and lists the rows that are bad."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from simduct.io.cells import NUMERIC, decimal_mark, is_comment, is_missing
from simduct.io.tables.header import TableHeader, is_data
from simduct.io.tables.headings import Column, folded, is_unit, labels_of
from simduct.io.tables.records import records

_SAMPLE = 500  # How many cells of a column of events are searched for the decimal mark.
_OTHER_LINES = 100  # If none of those shows it, all cells of this many lines are searched.


@dataclass
class Body:
    """The rows of a table.

    Attributes:
        cells: The stripped cells of each requested column, by the column's position.
        lines: The line on which each row starts.
        bad: For each unreadable row, by line, the reason, or its number of cells if that is wrong.
        units: The units that a row under the header states, by position.
        mark: The decimal mark, or None if the file's numbers do not show it.
    """

    cells: dict[int, list[str]]
    lines: list[int] = field(default_factory=list)
    bad: dict[int, str | int] = field(default_factory=dict)
    units: dict[int, str] = field(default_factory=dict)
    mark: str | None = None

    def with_unit(self, column: Column) -> Column:
        """Return a column with the unit that the row of units gives it, if any."""
        unit = self.units.get(column.position)
        return dataclasses.replace(column, unit=unit, doubtful=False) if unit else column


def read_body(
    lines: list[str],
    header: TableHeader,
    numbers: Collection[int],
    texts: Collection[int] = (),
    *,
    events: bool,
) -> Body:
    """Read the columns at the positions `numbers` and `texts`.

    Empty rows, comments and repetitions of the header are passed over.

    Args:
        events: Whether the rows are independent events. A row then needs all of its cells and may
            start with an id such as "#1001", and the majority decides the decimal mark. Otherwise
            a row may lack its last cells, and any row of words under the header holds units.
    """
    separator, top, bottom = header.separator, header.lines.start, header.lines.stop
    width, full = header.width, len(header.headings)
    body = Body({position: [] for position in (*numbers, *texts)})
    takers = [(cells.append, position) for position, cells in body.cells.items()]
    probe = next(iter(body.cells), 0) if events else 0
    header_rows = [[folded(heading) for heading in header.headings[:width]]]
    for line, row in records(lines, separator, width if events else None):
        if line < bottom:
            if line < top and isinstance(row, list) and len(row) == width and is_data(row):
                body.bad[line] = "it stands above the header"
            continue
        if isinstance(row, str):
            if events or not is_comment(lines[line - 1]):
                body.bad[line] = row
            continue
        # Most rows are whole and have a number in their first column, and need no closer look.
        if not (len(row) == width and row[probe][:1].isdigit() and body.lines):
            if not any(row := [cell.strip() for cell in row]):
                continue
            labels = row if is_data(row) else labels_of(row, separator, width)
            if any(_repeats_header(labels, head) for head in header_rows):
                continue
            if not body.lines and _holds_units(labels, row, width, numbers, events):
                header_rows.append([folded(label) for label in labels[:width]])
                body.units |= {k: unit for k, each in enumerate(labels) if (unit := _unit(each))}
                continue
            if is_comment(row[0]) and not (events and _may_be_event(row, width)):
                continue
            # Between spaces, there is no telling which cell is lacking.
            short = len(row) < width and (events or separator == " ")
            if short or (len(row) > full and any(row[width:])):
                body.bad[line] = len(row)
                continue
            row += [""] * (width - len(row))
        body.lines.append(line)
        for take, position in takers:
            take(row[position])
    body.cells = {position: [*map(str.strip, cells)] for position, cells in body.cells.items()}
    numeric = [body.cells[position] for position in numbers]
    body.mark = _decimal_mark(numeric, lines, header, events)
    return body


def _repeats_header(labels: list[str], head: list[str]) -> bool:
    """Return whether a row repeats a row of the header, as in files that were concatenated."""
    alike = (folded(label) == name for label, name in zip(labels, head, strict=False))
    return len(labels) >= len(head) and all(alike) and any(head)


def _may_be_event(row: list[str], width: int) -> bool:
    """Return whether a row that starts like a comment may be an event, such as order "#1001"."""
    whole = len(row) >= width and not any(row[width:])
    return whole or (len(row) > 1 and row[0][1:2].isalnum())


def _holds_units(
    labels: list[str], row: list[str], width: int, numbers: Collection[int], events: bool
) -> bool:
    """Return whether a row under the header states units.

    If the row could also be data or a comment, at least half of its units must be known ones.
    """
    figures = {label for label in labels if NUMERIC.match(label)}
    if figures - {"1"} or any(labels[width:]):
        return False
    if not (figures or events or is_comment(row[0])):
        return True
    units = [_unit(label) for k, label in enumerate(labels) if k in numbers]
    named = [unit for unit in units if unit and unit != "1"]
    known = sum(is_unit(unit) or (unit.isupper() and is_unit(unit.lower())) for unit in named)
    return len(labels) >= width and bool(named) and 2 * known >= len(named)


def _unit(cell: str) -> str | None:
    unit = re.sub(r"^(?:#|%(?=\s*[\w\[(]))\s*", "", cell)
    unit = unit[1:-1].strip() if unit[:1] + unit[-1:] in ("[]", "()") else unit
    return None if is_missing(unit) else unit


def _decimal_mark(
    columns: list[list[str]], lines: list[str], header: TableHeader, events: bool
) -> str | None:
    """Return the decimal mark of the numbers in `columns`, or else of the table's other numbers."""
    start = max(header.lines.stop - 1, 0)
    rest = records(lines[start : start + _OTHER_LINES if events else None], header.separator)
    rows = (row for _, row in rest if isinstance(row, list) and row and not is_comment(row[0]))
    votes = _votes(columns, events) or _votes(rows, events)
    decided = len(votes) == 1 or (events and votes["."] != votes[","])
    return votes.most_common(1)[0][0] if decided else None


def _votes(columns: Iterable[list[str]], sampled: bool) -> Counter[str]:
    """Count the cells that show a decimal point, and those that show a decimal comma."""
    samples = (cells[:: len(cells) // _SAMPLE + 1] if sampled else cells for cells in columns)
    return Counter(filter(None, map(decimal_mark, itertools.chain.from_iterable(samples))))
