"""Reads from a source's rows when each becomes known: a declared column, or a closing time."""

import dataclasses

import numpy as np

from simduct.core.errors import InputError
from simduct.io.tables.headings import columns_of
from simduct.io.times.column import Times
from simduct.live.definition.stream import Stream, declares_timing, known_column
from simduct.live.sources import closing
from simduct.live.sources.events import KNOWN
from simduct.live.sources.rows import Rows, times_of
from simduct.live.sources.source import Source


def known_times(
    rows: Rows, stamps: Times, stream: Stream, source: Source, where: str | None
) -> Times | None:
    """Return when each row becomes known, or None if the rows do not say so.

    Args:
        where: The file that holds the rows. With None, each is a message that is judged alone.
    """
    if known_column(stream):
        read = times_of(rows, source, where, stream.key, name=KNOWN)
        return dataclasses.replace(read, seconds=closing.exclusive(stamps.seconds, read.seconds))
    if declares_timing(stream) or (KNOWN not in rows.cells and stamps.ends is None):
        return None
    if stamps.ends is not None:
        ends, named = stamps.ends, True
    else:
        try:
            ends = times_of(rows, source, where, stream.key, name=KNOWN).seconds
        except InputError:  # Nobody asked for this column, so it cannot make the file unreadable.
            return None
        heading = [rows.columns[KNOWN].heading]
        named = any(columns_of(heading, name) for name in (*closing.CLOSING_HEADINGS, "T"))
        named |= closing.looks_like_bars(stream)
    if where is None:
        return Times(closing.closing_times_of_messages(stamps.seconds, ends)) if named else None
    dated, known = np.isfinite(stamps.seconds), np.full(len(ends), np.nan)
    closes = closing.closing_times_of_file(stamps.seconds[dated], ends[dated], named=named)
    if closes is None:
        return None
    known[dated] = closes
    return Times(known)
