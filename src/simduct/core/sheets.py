"""Reads columns of numbers from CSV files, as solvers, loggers and spreadsheets save them."""

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np

from simduct.core.cells import MISSING, NUMERIC, SEPARATORS, cell_reader, decimal_mark, with_point
from simduct.core.errors import InputError, log, suggest
from simduct.core.files import read_text
from simduct.core.headings import (
    Column,
    columns_of,
    is_unit,
    labels_of,
    parse_heading,
    require_part_of_name,
)
from simduct.core.units import Conversion, conversion, si_unit, split_quantity
from simduct.core.values import Floats

MOST_BYTES = 200 * 10**6

_HEADER_ROWS = 200
_COMMENT = re.compile(r"%|#(?!N/A|[A-Z/0]+[!?]$)")  # A spreadsheet's "#DIV/0!" is a cell.


_Row = tuple[int, list[str]]


class Sheet:
    """The columns of `file` that go by one of `names`, whatever their case and punctuation.

    Of two that differ only in case, such as "t" and "T", each goes by its own.

    Attributes:
        lines: The line in the file of each row.
    """

    def __init__(self, file: Path, names: Collection[str]) -> None:
        self.file = file
        text = read_text(file, MOST_BYTES)
        self._separator, first, self._headings = self._find_header(text, names)
        self._columns = {name: columns_of(self._headings, name) for name in names}
        self._conversions: dict[tuple[str, str | None], Conversion] = {}
        self.lines: list[int] = []

        def body() -> Iterator[_Row]:
            return (row for row in self._rows(text, self._separator) if row[0] > first)

        self._fill(body())
        read = [c.cells for columns in self._columns.values() for c in columns.values()]
        others = (cells for _, cells in body() if not _COMMENT.match(cells[0]))
        self._marks = _decimal_marks(read) or _decimal_marks(others)

    def columns(self, name: str) -> list[Column]:
        """All that it may mean: none if the file lacks it."""
        return list(self._columns[name].values())

    def family(self, name: str) -> list[Column]:
        """The curves of one quantity, or else its one column."""
        found = self.columns(name)
        distinct = {column.name: column for column in found}
        if len(distinct) > 1:
            raise self._unclear(name, list(distinct.values()))
        return found if found and all(column.family for column in found) else [self.column(name)]

    def column(self, name: str) -> Column:
        if not (found := self.columns(name)):
            raise self.lacks(name)
        if len(found) > 1:
            raise self._unclear(name, found)
        return found[0]

    def lacks(self, name: str) -> InputError:
        known = {parse_heading(heading)["name"] for heading in self._headings} - {""}
        return InputError(f'{self.file} has no column "{name}". {suggest(name, known)}')

    def numbers(self, column: Column, unit: str | None) -> Floats:
        """A column in `unit`, or in SI for None, with NaN for what is missing.

        If it states no unit, its numbers are taken as they are.
        """
        stated = self._stated(column, unit)
        try:
            values = np.array(column.cells if "," not in self._marks else [""], np.float64)
        except ValueError:
            places = (f'line {line} of "{column.heading}"' for line in self.lines)
            cells = zip(column.cells, places, strict=True)
            return np.array([self.number(cell, stated, unit, place) for cell, place in cells])
        return self._converted(values, stated, unit, f'"{column.heading}"')

    def number(self, cell: str, stated: str | None, unit: str | None, place: str) -> float:
        """One cell, which may have a unit of its own, as in "2mm"."""
        if cell.lower() in MISSING:
            return np.nan
        what = f"In {self.file}, {place}"
        if "," in cell and len(self._marks) != 1:
            raise InputError(
                f'{what} is "{cell}", whose comma may mark decimals or thousands. '
                "Save the file with decimal points."
            )
        text = with_point(cell, "," if self._marks == {","} else ".")
        try:
            value, own = split_quantity(what, text)
        except InputError:
            raise InputError(f'{what} is "{cell[:80]}", which is not a number.') from None
        if own == "-":  # As a unit, that would mean a plain number.
            raise InputError(f'{what} is "{cell[:80]}". Put the sign before the number.')
        return float(self._converted(value, own or stated, unit, place))

    def _unclear(self, name: str, found: list[Column]) -> InputError:
        both = " and ".join(f'"{column.heading}"' for column in found[:2])
        return InputError(f'In {self.file}, "{name}" could be {both}. Name or keep just one.')

    def _stated(self, column: Column, unit: str | None) -> str | None:
        """What may be a part of the name counts as a unit if it can be converted to `unit`."""
        if not (column.doubtful and column.unit):
            return column.unit
        what = f'In {self.file}, "{column.heading}"'
        if unit is None and is_unit(column.unit):
            raise InputError(
                f'{what} may be in "{column.unit}", or just be named so. Give the signal its unit.'
            )
        try:
            conversion(what, column.unit, unit or "")
        except InputError:
            require_part_of_name(what, column.unit, unit)
            log.warning(
                'simduct: %s is read in %s, as "%s" is taken for part of the name.',
                *(what, "SI" if unit is None else f'"{unit}"', column.unit),
            )
            return None
        return column.unit

    def _converted(self, values: Floats, stated: str | None, unit: str | None, at: str) -> Floats:
        if stated is None:
            return values
        if (stated, unit) not in self._conversions:
            what = f"In {self.file}, {at}"
            target = si_unit(what, stated) if unit is None else unit
            self._conversions[stated, unit] = conversion(what, stated, target)
        return np.asarray(self._conversions[stated, unit](values))

    def _find_header(self, text: str, names: Collection[str]) -> tuple[str, int, list[str]]:
        """The separator, line and cells of the row that holds the most of `names`."""
        candidates = []
        for separator in SEPARATORS:
            rows = list(itertools.islice(self._rows(text, separator), _HEADER_ROWS))
            widths = [(line, len(cells)) for line, cells in rows if _is_data(cells)]
            for line, cells in rows:
                width = next((width for below, width in widths if below > line), 0)
                # Between spaces, a leading "#" is far likelier a comment's than a row number's.
                if len(cells := labels_of(cells, separator, 0 if separator == " " else width)) > 1:
                    held = sum(bool(columns_of(cells, name)) for name in names)
                    words = sum(bool(cell) and not NUMERIC.match(cell) for cell in cells)
                    merit = held, separator != " ", len(cells) == width, words
                    candidates.append((merit, (separator, line, cells)))
        if not candidates:
            raise InputError(f"{self.file} holds no table: no line has two columns.")
        return max(candidates, key=lambda candidate: candidate[0])[1]

    def _rows(self, text: str, separator: str) -> Iterator[_Row]:
        reader = cell_reader(io.StringIO(text, None), separator)
        try:
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield reader.line_num, stripped
        except csv.Error as error:
            raise InputError(f"{self.file}, line {reader.line_num}, is not CSV: {error}.") from None

    def _fill(self, rows: Iterator[_Row]) -> None:
        wanted = [(k, columns) for columns in self._columns.values() for k in columns]
        width, heads = len(self._headings), [self._headings]
        for line, cells in rows:
            if cells in heads or not (self.lines and _is_data(cells)):
                labels = labels_of(cells, self._separator, width)
                if labels in heads:
                    continue
                if not self.lines and self._holds_units(labels, _COMMENT.match(cells[0]) is None):
                    heads.append(labels)
                    self._take_units(self._fitted(line, labels))
                    continue
                if _COMMENT.match(cells[0]):
                    continue
            cells = self._fitted(line, cells)
            self.lines.append(line)
            for k, columns in wanted:
                columns[k].cells.append(cells[k])
        if not self.lines:
            raise InputError(f"{self.file} has no rows of numbers under its headings.")

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        """A row may lack its last cells, except between spaces, where any could be the one."""
        width, spaced = len(self._headings), self._separator == " "
        if any(cells[width:]) or (spaced and len(cells) < width):
            remedy = (
                "If a name or a cell is empty or holds a space, separate them by commas."
                if spaced
                else "If its numbers have decimal commas, separate them by semicolons."
            )
            raise InputError(
                f"{self.file}, line {line}, has {len(cells)} cells under {width} headings. {remedy}"
            )
        return cells + [""] * (width - len(cells))

    def _holds_units(self, cells: list[str], plain: bool) -> bool:
        """A comment, or a row with the unit "1", must show it by the units that it names."""
        numbers = {cell for cell in cells if NUMERIC.match(cell)}
        if plain and not numbers:
            return True
        if numbers - {"1"} or len(cells) != len(self._headings):
            return False
        read = {k for columns in self._columns.values() for k in columns}
        units = [unit for k in read if (unit := _unit_in(cells[k])) and unit != "1"]
        return bool(units) and 2 * sum(map(is_unit, units)) >= len(units)

    def _take_units(self, cells: list[str]) -> None:
        for columns in self._columns.values():
            for k, column in columns.items():
                if unit := _unit_in(cells[k]):
                    columns[k] = dataclasses.replace(column, unit=unit, doubtful=False)


def _unit_in(cell: str) -> str | None:
    unit = re.sub(r"^(?:#|%(?=\s*[\w\[(]))\s*", "", cell)
    unit = unit[1:-1].strip() if unit[:1] + unit[-1:] in ("[]", "()") else unit
    return None if unit.lower() in MISSING else unit


def _is_data(cells: list[str]) -> bool:
    return not _COMMENT.match(cells[0]) and any(map(NUMERIC.match, cells))


def _decimal_marks(lists: Iterable[list[str]]) -> set[str]:
    return set(filter(None, map(decimal_mark, itertools.chain.from_iterable(lists))))
