"""Reads columns of numbers from CSV files, as solvers, loggers and spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.files import read_text
from simduct.core.units import conversion, respell, split_quantity
from simduct.core.values import Floats

MOST_BYTES = 200 * 10**6

_SEPARATORS = ",;\t| "
_HEADER_ROWS = 200
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_HEADING = re.compile(
    r"[\s#%]*(?P<name>.*?)\s*(?:\[(?P<unit>[^\[\]]*)\])?(?:\s+-\s+(?P<family>\S+='.*'))?\s*", re.S
)
_ROUND_UNIT = re.compile(r"(?P<name>.+?)\s*\((?P<unit>[^()]*)\)")
_NUMERIC = re.compile(r"[-+\u2212]?[.,]?\d")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(?!\d)") for mark in ".,"}
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")


@dataclass(frozen=True)
class Column:
    """One column. Maxwell heads each of a family as in `Force [newton] - Current='2A'`."""

    heading: str
    unit: str | None
    family: dict[str, str]
    cells: list[str] = field(default_factory=list, repr=False)


class Sheet:
    """The columns of `file` that go by one of `names`, whatever their case and punctuation.

    Attributes:
        lines: The line in the file of each row.
    """

    def __init__(self, file: Path, names: Collection[str]) -> None:
        self.file = file
        text = read_text(file, MOST_BYTES)
        separator, first, self._headings = self._find_header(text, names)
        self._columns = {name: _columns_of(self._headings, name) for name in names}
        self.lines: list[int] = []
        self._fill(itertools.dropwhile(lambda row: row[0] <= first, self._rows(text, separator)))
        cells = (c.cells for columns in self._columns.values() for c in columns.values())
        self._marks = _decimal_marks(itertools.chain.from_iterable(cells))

    def columns(self, name: str) -> list[Column]:
        """None if the file lacks it, and several if they are a family."""
        return list(self._columns[name].values())

    def column(self, name: str) -> Column:
        if not (found := self.columns(name)):
            raise self.lacks(name)
        if len(found) > 1:
            both = " and ".join(f'"{column.heading}"' for column in found[:2])
            raise InputError(f'In {self.file}, "{name}" could be {both}. Name or keep just one.')
        return found[0]

    def lacks(self, name: str) -> InputError:
        known = {_parse(heading)["name"] for heading in self._headings} - {""}
        return InputError(f'{self.file} has no column "{name}". {suggest(name, known)}')

    def numbers(self, column: Column, unit: str | None) -> Floats:
        """A column in `unit`, with NaN for what is missing. If it states none, it is in `unit`."""
        try:
            values = np.array(column.cells if "," not in self._marks else [""], np.float64)
        except ValueError:
            places = (f'line {line} of "{column.heading}"' for line in self.lines)
            cells = zip(column.cells, places, strict=True)
            return np.array([self.number(cell, column.unit, unit, place) for cell, place in cells])
        return self._converted(values, column.unit, unit, f'"{column.heading}"')

    def number(self, cell: str, stated: str | None, unit: str | None, place: str) -> float:
        """One cell, which may have a unit of its own, as in "2mm"."""
        if cell.lower() in _MISSING:
            return np.nan
        what = f"In {self.file}, {place}"
        text = _GROUP_SPACE.sub("", cell.replace("\u2212", "-"))
        if "," in text and not self._marks:
            raise InputError(
                f'{what} is "{cell}", whose comma may mark decimals or thousands. '
                "Save the file with decimal points."
            )
        group = "." if self._marks == {","} else ","
        if grouped := _GROUPED[group].match(text):
            text = grouped[0].replace(group, "") + text[grouped.end() :]
        try:
            value, own = split_quantity(what, text.replace(",", ".") if group == "." else text)
        except InputError:
            raise InputError(f'{what} is "{cell[:80]}", which is not a number.') from None
        return float(self._converted(value, own or stated, unit, place))

    def _converted(self, values: Floats, stated: str | None, unit: str | None, at: str) -> Floats:
        if stated is None or unit is None:
            return values
        return np.asarray(conversion(f"In {self.file}, {at}", respell(stated), unit)(values))

    def _find_header(self, text: str, names: Collection[str]) -> tuple[str, int, list[str]]:
        """The separator, line and cells of the row that holds the most of `names`."""

        def merit(candidate: tuple[str, int, list[str]]) -> tuple[int, bool, int]:
            separator, _, cells = candidate
            words = sum(bool(cell) and not _NUMERIC.match(cell) for cell in cells)
            return sum(bool(_columns_of(cells, name)) for name in names), separator != " ", words

        candidates = [
            (separator, line, cells)
            for separator in _SEPARATORS
            for line, cells in itertools.islice(self._rows(text, separator), _HEADER_ROWS)
            if len(cells) > 1
        ]
        if not candidates:
            raise InputError(f"{self.file} holds no table: no line has two columns.")
        return max(candidates, key=merit)

    def _rows(self, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield reader.line_num, stripped
        except csv.Error as error:
            raise InputError(f"{self.file}, line {reader.line_num}, is not CSV: {error}.") from None

    def _fill(self, rows: Iterator[tuple[int, list[str]]]) -> None:
        wanted = [(k, columns) for columns in self._columns.values() for k in columns]
        width = len(self._headings)
        for line, cells in rows:
            if cells == self._headings or re.match("[#%](?!N/A)", cells[0]):
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{self.file}, line {line}, has {len(cells)} cells under {width} headings. "
                    "If its numbers have decimal commas, separate them by semicolons."
                )
            cells += [""] * (width - len(cells))
            if not self.lines and not any(map(_NUMERIC.match, cells)):  # A row of units.
                for k, columns in wanted:
                    if (unit := cells[k].strip("[]()")) and unit.lower() not in _MISSING:
                        columns[k] = Column(columns[k].heading, unit, columns[k].family)
                continue
            self.lines.append(line)
            for k, columns in wanted:
                columns[k].cells.append(cells[k])
        if not self.lines:
            raise InputError(f"{self.file} has no rows of numbers under its headings.")


def same_name(one: str, other: str) -> bool:
    return re.sub(r"[\W_]", "", one).casefold() == re.sub(r"[\W_]", "", other).casefold()


def _parse(heading: str) -> dict[str, str]:
    match = _HEADING.fullmatch(heading[:1000])
    return match.groupdict("") if match else {}


def _columns_of(headings: list[str], wanted: str) -> dict[int, Column]:
    """By position. "Force_z" also finds "Force1.Force_z", and "Flux" "Flux(Coil) [Wb]"."""
    exact, loose = {}, {}
    for position, heading in enumerate(headings):
        parts = _parse(heading)
        name, unit = parts["name"], parts["unit"].strip() or None
        family = dict(re.findall(r"(\S+?)='(.*?)'", parts["family"]))
        if same_name(name, wanted) or heading == wanted:
            exact[position] = Column(heading, unit, family)
            continue
        if bracket := _ROUND_UNIT.fullmatch(name):
            name, unit = bracket["name"], unit or bracket["unit"]
        if same_name(name, wanted) or same_name(name.rpartition(".")[2], wanted):
            loose[position] = Column(heading, unit, family)
    return exact or loose


def _decimal_marks(cells: Iterator[str]) -> set[str]:
    """The marks that stand somewhere where they cannot be grouping thousands."""
    marks = set()
    for cell in cells:
        if (last := max(cell.rfind("."), cell.rfind(","))) >= 0 and cell[last] not in marks:
            grouped = _GROUPED[cell[last]].match(cell)
            if _NUMERIC.match(cell) and ":" not in cell and not (grouped and grouped.end() > last):
                marks.add(cell[last])
    return marks
