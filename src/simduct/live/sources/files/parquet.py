"""Reads the columns of a stream's fields from a Parquet file."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from simduct.core.errors import InputError
from simduct.core.values import TIME
from simduct.io.cells import Cells, texts_of
from simduct.live.sources.decoding.fields import DATE, TIME_PARTS, Fields
from simduct.live.sources.decoding.rows import Rows, flagged_rows
from simduct.live.sources.events import KNOWN

MOST_ROWS = 100_000_000


def read_parquet(file: Path, fields: Fields) -> Rows:
    try:
        with pyarrow.parquet.ParquetFile(file) as parquet:
            if parquet.metadata.num_rows > MOST_ROWS:
                raise InputError(f"{file} has more than the limit of {MOST_ROWS:,} rows.")
            headings = parquet.schema_arrow.names
            fields.require(columns := fields.find(headings, str(file)), headings)
            qualities = fields.qualities(headings, columns)
            table = parquet.read({*qualities, *(column.heading for column in columns.values())})
        flat = (heading for heading in qualities if not pa.types.is_nested(table[heading].type))
        flagged = flagged_rows({h: texts_of(_cells(table[h], as_text=True)) for h in flat})
        if DATE not in fields.needed and columns.get(DATE) == columns[TIME]:
            del columns[DATE]
        cells, in_utc = {}, set()
        for name, column in columns.items():
            values = table[column.heading]
            guessed = name in (KNOWN, *TIME_PARTS) and name not in fields.needed
            if guessed and not _may_be_times(values.type):
                continue
            if pa.types.is_timestamp(values.type) and values.type.tz:
                in_utc.add(name)
            if pa.types.is_nested(values.type):
                raise InputError(f'In {file}, "{column.heading}" holds {values.type}, not values.')
            cells[name] = _cells(values, as_text=name not in (TIME, KNOWN, *fields.stream.numbers))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from None

    def content(row: int) -> str:
        # A ledger holds a checksum of this text, which further columns of times must not change.
        shown = [name for name in cells if name not in (KNOWN, *TIME_PARTS)]
        return ", ".join(f"{columns[name].heading}={cells[name][row]}" for name in shown)

    places = np.arange(1, len(table) + 1)
    return Rows(cells, places, content, columns=columns, in_utc=in_utc, flagged=flagged)


def _may_be_times(kind: Any) -> bool:
    return bool(pa.types.is_primitive(kind) or kind in (pa.string(), pa.large_string()))


def _cells(values: Any, *, as_text: bool) -> Cells:
    """Return an Arrow column as cells. `as_text` keeps long integer ids from rounding as floats."""
    kind, types = values.type, pa.types
    if types.is_timestamp(kind) and not as_text:
        return np.asarray(values.to_numpy())
    if types.is_date(kind) and not as_text:
        return np.asarray(values.cast(pa.timestamp("ms")).to_numpy())
    if types.is_floating(kind) or (types.is_integer(kind) and not as_text):
        return np.asarray(values.cast(pa.float64(), safe=False).to_numpy())
    if types.is_duration(kind):
        return np.asarray(values.to_numpy() / np.timedelta64(1, "s"))
    texts = pyarrow.compute.utf8_trim_whitespace(values.cast(pa.large_string())).fill_null("")
    return list(texts.to_pylist())
