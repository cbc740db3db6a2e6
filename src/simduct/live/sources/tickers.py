"""Reads a table that repeats its columns for each ticker, as pandas saves yfinance's downloads."""

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from simduct.core.errors import InputError
from simduct.io.cells import MISSING
from simduct.io.tables.body import Body
from simduct.io.tables.header import TableHeader
from simduct.io.tables.headings import Column, bare
from simduct.live.definition.stream import Stream
from simduct.live.sources.fields import Fields
from simduct.live.sources.rows import Rows
from simduct.live.sources.source import Source


def columns_by_ticker(
    header: TableHeader, source: Source, fields: Fields
) -> dict[str, dict[int, str]]:
    """Return, for each ticker that is read, its headings and the shared ones by their positions.

    A table without tickers has the one ticker "". If the source's `columns` name a heading such as
    "AAPL.Close", only that ticker is read.
    """
    headings, stream = dict(enumerate(header.headings)), fields.stream
    own: dict[str, dict[int, str]] = {}
    for position, ticker in enumerate(header.groups):
        own.setdefault(ticker, {})[position] = headings[position]
    if not (shared := own.pop("", {})) or not own:
        return {"": headings}
    given = source.columns.values() if isinstance(source.columns, Mapping) else ()
    asked = {bare(heading).casefold() for heading in given}
    full = {k: f"{header.groups[k]}.{name}" for k, name in headings.items() if k not in shared}
    if chosen := {k: name for k, name in full.items() if bare(name).casefold() in asked}:
        ticker, *others = dict.fromkeys(header.groups[k] for k in chosen)
        return {ticker: shared | ({} if others else own[ticker]) | chosen}
    if len(own) > 1 and not stream.key:
        field = next(iter(stream.numbers), "NAME")
        first = next(iter(own))
        found = fields.find([*own[first].values()], str(source.address))
        option = f"{field}={first}.{found[field][1].heading if field in found else 'Close'}"
        raise InputError(
            f"{source.address} holds {len(own)} tickers, such as {' and '.join([*own][:2])}, but "
            f'the stream has no key. Choose one with --columns {option}, or columns="{option}". '
            'Or give the stream key="ticker" to read them all.'
        )
    return {ticker: shared | columns for ticker, columns in own.items()}


def one_row_for_each_ticker(
    rows: Rows, body: Body, tables: Mapping[str, Mapping[str, Column]], stream: Stream
) -> Rows:
    """Return a row for each line and each ticker that has a value in it."""
    tickers, first = [*tables], next(iter(tables.values()))
    cells = {
        name: [
            *itertools.chain(
                *zip(*(body.cells[t[name].position] for t in tables.values()), strict=True)
            )
        ]
        for name in first
        if all(name in table for table in tables.values())
    }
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
