"""Takes the cells of a stream's fields from a CSV file, and sets its bad rows aside."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import TIME
from simduct.io.tables.body import Body, read_body
from simduct.io.tables.header import TableHeader, find_header, given_header, is_data
from simduct.io.tables.headings import Column, columns_of
from simduct.io.tables.quantities import UNCLEAR_COMMA, has_unclear_comma
from simduct.live.sources.fields import DATE, Fields
from simduct.live.sources.rows import Rows, Unclear, flagged_rows, malformed
from simduct.live.sources.source import Source
from simduct.live.sources.tickers import columns_by_ticker, one_row_for_each_ticker


def read_delimited(
    lines: list[str], source: Source, fields: Fields, *, as_earlier: bool = False
) -> Rows:
    """Return a CSV file's rows. `as_earlier` overlooks a row of units, as release 0.1.0 did."""
    where, header = str(source.address), _header(lines, source, fields)
    tables = {
        ticker: _find(headings, fields, where, keyed=bool(ticker))
        for ticker, headings in columns_by_ticker(header, source, fields).items()
    }
    numeric = [TIME, *fields.stream.numbers]
    numbers = dict.fromkeys(found[name].position for found in tables.values() for name in numeric)
    texts = [column.position for found in tables.values() for column in found.values()]
    found = next(iter(tables.values()))
    positions = {name: column.position for name, column in found.items()}
    qualities = {} if any(tables) else fields.qualities(header.headings, positions)
    body = read_body(lines, header, numbers, [*texts, *qualities.values()], events=True)
    if as_earlier:
        body.units.clear()
    broken = []
    for line, wrong in body.bad.items():
        why = wrong if isinstance(wrong, str) else f"it has {wrong} cells, not {header.width}"
        broken.append(malformed(line, why, lines[line - 1]))
    columns = {name: body.with_unit(column) for name, column in found.items()}
    if unit := body.units.get(found[TIME].position):  # Times take their unit from the heading.
        columns[TIME] = dataclasses.replace(found[TIME], heading=f"{found[TIME].heading} [{unit}]")
    cells = {name: body.cells[column.position] for name, column in found.items()}
    places = np.array(body.lines, np.int64)
    rows = Rows(cells, places, lambda row: lines[places[row] - 1], broken, columns, body.mark)
    unclear = [] if body.mark else _unclear_commas(body, [*numbers][1:], where)
    flagged = flagged_rows({heading: body.cells[k] for heading, k in qualities.items()})
    rows = dataclasses.replace(rows, unclear=unclear, flagged=flagged)
    return one_row_for_each_ticker(rows, body, tables, fields.stream) if any(tables) else rows


def _header(lines: list[str], source: Source, fields: Fields) -> TableHeader:
    where, given = str(source.address), source.columns
    if isinstance(given, list):
        return given_header(lines, given, where)
    # The heading "AAPL.Close" may stand for "Close" in one row and "AAPL" in another.
    named = given.values() if isinstance(given, Mapping) else ()
    ends = [heading.rpartition(".")[2] for heading in named if "." in heading]

    def count(row: list[str]) -> int:
        return fields.count(row) + sum(bool(columns_of(row, end)) for end in ends)

    header = find_header(lines, count, len(set(fields.needed)), where)
    if is_data(row := header.headings) and not fields.count(row):
        line = header.lines.start
        raise InputError(
            f'{where} has no header: line {line} is "{lines[line - 1][:80]}". Name its {len(row)} '
            f'columns in their order with --columns or columns=, as in "{",".join(fields.needed)}".'
        )
    return header


def _find(
    headings: Mapping[int, str], fields: Fields, where: str, *, keyed: bool
) -> dict[str, Column]:
    """Return the column of each field, among some headings. `keyed`: a ticker gives the key."""
    positions, row = [*headings], [*headings.values()]
    found = fields.find(row, where)
    fields.require(found | {fields.stream.key or "": None} if keyed else found, row, where)
    if DATE in found and DATE not in fields.needed and found[DATE][0] == found[TIME][0]:
        del found[DATE]
    return {n: dataclasses.replace(each, position=positions[k]) for n, (k, each) in found.items()}


def _unclear_commas(body: Body, positions: list[int], where: str) -> list[Unclear]:
    """These refuse the file, since setting their rows aside would drop just the large numbers."""
    cells = {
        line: cell
        for position in positions
        for line, cell in zip(body.lines, body.cells[position], strict=True)
        if "," in cell and has_unclear_comma(cell)
    }
    if not cells:
        return []
    line, cell = min(cells.items())
    refusal = f'In {where}, line {line} has "{cell[:80]}", {UNCLEAR_COMMA}.'
    return [Unclear(np.array([*cells]), refusal)]
