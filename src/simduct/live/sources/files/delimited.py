"""Reads the cells of a stream's fields from a CSV file, and sets its bad rows aside.

A table may repeat its columns for each ticker, as pandas saves the downloads of yfinance.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import TIME
from simduct.io.cells import MISSING
from simduct.io.tables.body import Body, read_body
from simduct.io.tables.header import TableHeader, find_header, given_header, is_data
from simduct.io.tables.headings import Column, columns_of, folded
from simduct.io.tables.quantities import UNCLEAR_COMMA, has_unclear_comma
from simduct.live.definition.stream import Stream
from simduct.live.sources.decoding.fields import DATE, Fields
from simduct.live.sources.decoding.rows import AmbiguousRows, Rows, flagged_rows, malformed


def read_delimited(lines: list[str], fields: Fields, *, legacy: bool = False) -> Rows:
    """Return a CSV file's rows. With `legacy`, ignore a row of units, as release 0.1.0 did."""
    header = _header(lines, fields)
    tables = {
        ticker: _find(headings, fields, keyed=bool(ticker))
        for ticker, headings in _columns_by_ticker(header, fields).items()
    }
    numeric = [TIME, *fields.stream.numbers]
    numbers = dict.fromkeys(found[name].position for found in tables.values() for name in numeric)
    texts = [column.position for found in tables.values() for column in found.values()]
    found = next(iter(tables.values()))
    qualities = {} if any(tables) else fields.qualities(header.headings, found)
    body = read_body(lines, header, numbers, [*texts, *qualities.values()], events=True)
    if legacy:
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
    ambiguous = [] if body.mark else _ambiguous_commas(body, [*numbers][1:], fields.where)
    flagged = flagged_rows({heading: body.cells[k] for heading, k in qualities.items()})
    rows = dataclasses.replace(rows, ambiguous=ambiguous, flagged=flagged)
    return _one_row_for_each_ticker(rows, body, tables, fields.stream) if any(tables) else rows


def _header(lines: list[str], fields: Fields) -> TableHeader:
    where, given = fields.where, fields.source.columns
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


def _find(headings: Mapping[int, str], fields: Fields, *, keyed: bool) -> dict[str, Column]:
    """Return each field's column among `headings`. With `keyed`, the ticker supplies the key."""
    positions, row = [*headings], [*headings.values()]
    found = fields.find(row, fields.where)
    fields.require([*found, fields.stream.key or ""] if keyed else found, row)
    if DATE in found and DATE not in fields.needed and found[DATE].position == found[TIME].position:
        del found[DATE]
    return {n: dataclasses.replace(c, position=positions[c.position]) for n, c in found.items()}


def _ambiguous_commas(body: Body, positions: list[int], where: str) -> list[AmbiguousRows]:
    """Return the rows with a number such as "1,234", for which the file is refused.

    To set those rows aside would drop just the large numbers.
    """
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
    return [AmbiguousRows(np.array([*cells]), refusal)]


def _columns_by_ticker(header: TableHeader, fields: Fields) -> dict[str, dict[int, str]]:
    """Return, for each ticker that is read, its headings and the shared ones by their positions.

    A table without tickers has the one ticker "". If the source's `columns` name a heading such as
    "AAPL.Close", only that ticker is read.
    """
    headings, source, stream = dict(enumerate(header.headings)), fields.source, fields.stream
    own: dict[str, dict[int, str]] = {}
    for position, ticker in enumerate(header.groups):
        own.setdefault(ticker, {})[position] = headings[position]
    if not (shared := own.pop("", {})) or not own:
        return {"": headings}
    given = source.columns.values() if isinstance(source.columns, Mapping) else ()
    asked = {folded(heading) for heading in given}
    full = {k: f"{header.groups[k]}.{name}" for k, name in headings.items() if k not in shared}
    if chosen := {k: name for k, name in full.items() if folded(name) in asked}:
        ticker, *others = dict.fromkeys(header.groups[k] for k in chosen)
        return {ticker: shared | ({} if others else own[ticker]) | chosen}
    if len(own) > 1 and not stream.key:
        field = next(iter(stream.numbers), "NAME")
        first = next(iter(own))
        found = fields.find([*own[first].values()], fields.where)
        option = f"{field}={first}.{found[field].heading if field in found else 'Close'}"
        raise InputError(
            f"{source.address} holds {len(own)} tickers, such as {' and '.join([*own][:2])}, but "
            f'the stream has no key. Choose one with --columns {option}, or columns="{option}". '
            'Or give the stream key="ticker" to read them all.'
        )
    return {ticker: shared | columns for ticker, columns in own.items()}


def _one_row_for_each_ticker(
    rows: Rows, body: Body, tables: Mapping[str, Mapping[str, Column]], stream: Stream
) -> Rows:
    """Return a row for each line and each ticker that has a value in it."""
    tickers, first = [*tables], next(iter(tables.values()))
    cells = {}
    for name in (name for name in first if all(name in table for table in tables.values())):
        columns = [body.cells[table[name].position] for table in tables.values()]
        cells[name] = [cell for line in zip(*columns, strict=True) for cell in line]
    # A key that may be left out stays empty for one ticker, as it does in a file without tickers.
    if stream.key and stream.key not in cells and (len(tickers) > 1 or not stream.key_optional):
        cells[stream.key] = tickers * len(body.lines)
    values = zip(*(cells[name] for name in stream.numbers), strict=True)
    given = [any(cell.lower() not in MISSING for cell in row) for row in values]
    kept = np.flatnonzero(given) if stream.numbers else np.arange(len(tickers) * len(body.lines))
    lines, owners = np.divmod(kept, len(tickers))

    def content(row: int) -> str:
        return f"{tickers[owners[row]]}: " * (len(tickers) > 1) + rows.content(lines[row])

    picked = kept.tolist()
    cells = {name: [column[k] for k in picked] for name, column in cells.items()}
    return dataclasses.replace(rows, cells=cells, places=rows.places[lines], content=content)
