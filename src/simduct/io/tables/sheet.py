"""Reads a whole table of numbers or refuses it, such as a solver's sweep or a plant's log."""

from collections.abc import Collection
from pathlib import Path

from simduct.core.errors import InputError, log, suggest
from simduct.core.values import Floats
from simduct.io.files import decode_text
from simduct.io.tables.body import read_body
from simduct.io.tables.column_units import stated_unit
from simduct.io.tables.header import find_header
from simduct.io.tables.headings import Column, columns_of, parse_heading
from simduct.io.tables.quality import quality_positions, untrusted
from simduct.io.tables.quantities import read_quantities
from simduct.io.tables.records import split_lines
from simduct.io.tables.unpacking import read_unpacked

MOST_BYTES = 200 * 10**6


class Sheet:
    """The columns of `file` that match one of `names`, ignoring case and punctuation.

    If two headings differ only in case, such as "t" and "T", each matches only its own spelling.

    Args:
        spare: Further names, of columns that the file need not have and that hold no numbers.

    Attributes:
        lines: The line in the file of each row.
    """

    def __init__(self, file: Path, names: Collection[str], spare: Collection[str] = ()) -> None:
        self.file = file
        lines = split_lines(decode_text(read_unpacked(file, MOST_BYTES), file))

        def count(row: list[str]) -> int:
            return sum(bool(columns_of(row, name)) for name in names)

        header = find_header(lines, count, len(names), str(file))
        self._headings = header.headings
        found = {name: columns_of(self._headings, name) for name in (*names, *spare)}
        positions = {position for name in names for position in found[name]}
        self._qualities = quality_positions(self._headings, positions)
        texts = [*self._qualities.values(), *(k for name in spare for k in found[name])]
        self._body = body = read_body(lines, header, positions, texts, events=False)
        self._columns = {
            name: [body.with_unit(each) for each in columns.values()]
            for name, columns in found.items()
        }
        self.lines = body.lines
        for line, wrong in body.bad.items():
            if line >= header.lines.stop and positions:
                raise self._bad_row(line, wrong, header.width, header.separator)
        if not self.lines and positions:
            raise InputError(f"{file} has no rows of numbers under its headings.")

    def columns(self, name: str) -> list[Column]:
        """Return all columns that a name may mean: none if the file lacks it."""
        return self._columns[name]

    def family(self, name: str) -> list[Column]:
        """Return the columns of a quantity that was swept over a parameter, or its one column."""
        found = self.columns(name)
        distinct = {column.name: column for column in found}
        if len(distinct) > 1:
            raise self._unclear(name, list(distinct.values()))
        return found if found and all(column.family for column in found) else [self.column(name)]

    def column(self, name: str) -> Column:
        """Return the one column that a name means, or raise `InputError`."""
        if not (found := self.columns(name)):
            raise self.lacks(name)
        if len(found) > 1:
            raise self._unclear(name, found)
        return found[0]

    def lacks(self, name: str) -> InputError:
        """Return the error for a column that the file does not have."""
        known = {parse_heading(heading)["name"] for heading in self._headings} - {""}
        return InputError(f'{self.file} has no column "{name}". {suggest(name, known)}')

    def cells(self, column: Column) -> list[str]:
        return self._body.cells[column.position]

    def numbers(self, column: Column, unit: str | None) -> Floats:
        """Return a column in `unit`, or in SI for None, with NaN for what is missing or bad.

        If it states no unit, its numbers are taken as they are.
        """
        what, cells = f'In {self.file}, "{column.heading}"', self.cells(column)
        stated = stated_unit(what, column, unit)
        if column.unit and not stated:
            log.warning(
                'simduct: %s is read in %s, as "%s" is taken for part of the name.',
                *(what, "SI" if unit is None else f'"{unit}"', column.unit),
            )
        if (quality := self._qualities.get(column.position)) is not None:
            flags = untrusted(self._headings[quality], self._body.cells[quality])
            cells = ["" if flag else cell for cell, flag in zip(cells, flags, strict=True)]
        return self._read(cells, column.heading, stated, unit, self.lines)

    def number(self, cell: str, heading: str, unit: str) -> float:
        """Return the value in `unit` of a quantity from a heading, such as the "2A" of a sweep."""
        return float(self._read([cell], heading, None, unit, [])[0])

    def _read(
        self, cells: list[str], heading: str, stated: str | None, unit: str | None, lines: list[int]
    ) -> Floats:
        try:
            values, problems = read_quantities(
                cells, self._body.mark, heading=heading, stated=stated, wanted=unit, si=True
            )
        except InputError as error:
            raise InputError(f"{self.file}: {error}") from None
        for cell, clause in problems.items():
            line = f"line {lines[cells.index(cell)]} of " if lines else ""
            raise InputError(f'In {self.file}, {line}"{heading}" is "{cell[:80]}", {clause}.')
        return values

    def _unclear(self, name: str, found: list[Column]) -> InputError:
        both = " and ".join(f'"{column.heading}"' for column in found[:2])
        return InputError(f'In {self.file}, "{name}" could be {both}. Name or keep just one.')

    def _bad_row(self, line: int, wrong: str | int, width: int, separator: str) -> InputError:
        if isinstance(wrong, str):
            return InputError(f"In {self.file}, line {line} cannot be read: {wrong}.")
        remedy = (
            "If a name or a cell is empty or holds a space, separate them by commas."
            if separator == " "
            else "If its numbers have decimal commas, separate them by semicolons."
        )
        return InputError(
            f"{self.file}, line {line}, has {wrong} cells under {width} headings. {remedy}"
        )
