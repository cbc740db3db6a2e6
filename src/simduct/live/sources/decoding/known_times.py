"""Reads when each row of a source becomes known: a declared column, or a bar's closing time.

A column that only looks like a closing time, such as the end of a rental, must not count.
"""

import dataclasses

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Floats
from simduct.io.tables.headings import columns_of
from simduct.io.times.column import Times
from simduct.io.times.zones import DAY
from simduct.live.definition.stream import Stream, declares_timing, known_column
from simduct.live.sources.decoding.fields import CLOSING_HEADINGS, Fields
from simduct.live.sources.decoding.rows import Rows, times_of
from simduct.live.sources.events import KNOWN
from simduct.live.sources.source import is_topic

_MONTH, _QUARTER, _YEAR = 30 * DAY, 91 * DAY, 365 * DAY
CALENDAR_MONTHS = {_MONTH: 1, _QUARTER: 3, _YEAR: 12}

_MOST = 0.9  # The share of a file's rows that must agree.


def known_times(rows: Rows, stamps: Times, fields: Fields) -> Times | None:
    """Return when each row becomes known, or None if the rows do not say so."""
    stream = fields.stream
    if known_column(stream):
        read = times_of(rows, fields, KNOWN)
        return dataclasses.replace(read, seconds=_exclusive_ends(stamps.seconds, read.seconds))
    if declares_timing(stream) or (KNOWN not in rows.cells and stamps.ends is None):
        return None
    if stamps.ends is not None:
        ends, named = stamps.ends, True
    else:
        try:
            ends = times_of(rows, fields, KNOWN).seconds
        except InputError:  # Nobody asked for this column, so it cannot make the file unreadable.
            return None
        heading = [rows.columns[KNOWN].heading]
        named = any(columns_of(heading, name) for name in (*CLOSING_HEADINGS, "T"))
        named |= looks_like_bars(stream)
    if is_topic(fields.source):
        return Times(_closing_times_of_messages(stamps.seconds, ends)) if named else None
    dated, known = np.isfinite(stamps.seconds), np.full(len(ends), np.nan)
    closes = _closing_times_of_file(stamps.seconds[dated], ends[dated], named=named)
    if closes is None:
        return None
    known[dated] = closes
    return Times(known)


def looks_like_bars(stream: Stream) -> bool:
    """Return whether a stream's declaration suggests bars, which each sum up an interval of time.

    It does if it is `one_at_a_time`, or if a number's name has close, high, low or vwap as its
    last word.
    """
    names = {name.lower().rpartition("_")[2] for name in stream.numbers}
    return stream.one_at_a_time or bool(names & {"close", "high", "low", "vwap"})


def nominal_lengths(lengths: Floats) -> Floats:
    """Round lengths to a millisecond, and give all days, weeks, months and so on one length."""
    lengths = np.round(lengths, 3)
    for usual, slack in ((DAY, 3600), (7 * DAY, 3600), *((n, 3.1 * DAY) for n in CALENDAR_MONTHS)):
        lengths[np.abs(lengths - usual) <= slack] = usual
    return lengths


def commonest(values: Floats) -> tuple[float, int]:
    """Return the least of the most frequent values, and how often it occurs."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()]), int(counts.max())


def _exclusive_ends(stamps: Floats, ends: Floats) -> Floats:
    """Move an end such as 09:59:59.999, the last instant within a bar, to 10:00."""
    whole = np.ceil(ends)
    return np.where((whole - ends < 0.0011) & (stamps % 1 == 0), whole, ends)


def _closing_times_of_file(stamps: Floats, ends: Floats, *, named: bool) -> Floats | None:
    """Return each row's closing time, or None if the rows are no bars that close at `ends`.

    Bars do not overlap, and each ends where the next begins. If the column is `named` as a closing
    time, it is enough that they have one length, as a market's daily sessions do. A row whose own
    closing time is missing or impossible gets the usual length.
    """
    starts, firsts, places = np.unique(stamps, return_index=True, return_inverse=True)
    following = np.append(starts[1:], np.inf)[places]
    ends = _bar_ends(stamps, ends)
    lengths = nominal_lengths(ends - stamps)
    if not len(given := lengths[firsts][lengths[firsts] >= 0]):
        return None
    usual, count = commonest(given)
    if usual == 0:  # Rows are stamped at their close. A date alone does not say when that is.
        timed = (stamps % 3600).any() or (np.diff(starts) < DAY - 3600).any()
        return stamps if named and timed and count == len(starts) else None
    if usual % DAY == 0 and not (ends == following).any() and (ends + DAY <= following).all():
        ends = ends + DAY * (len(starts) > 1)  # The column names a bar's last day.
    valid = (stamps < ends) & (ends <= following + 1e-3)
    if np.isin(ends[ends > following], starts).any():  # Some bars span several others.
        return None
    meeting = np.count_nonzero(np.abs(ends - following)[firsts] <= 1e-3)
    adjoining = meeting >= max((len(starts) - 1) / 2, 1)
    uniform = named and count >= _MOST * len(given) and usual % 1 == 0
    if valid[firsts].sum() < _MOST * len(given) or not (adjoining or uniform):
        return None
    # Of the bars of one stamp, the last to close counts for all, so that their order stays.
    closes = np.full(len(starts), -np.inf)
    np.maximum.at(closes, places, np.where(valid, ends, np.minimum(stamps + usual, following)))
    return closes[places]


def _closing_times_of_messages(stamps: Floats, ends: Floats) -> Floats:
    """Return each end at which a bar of round length and start closes, and else NaN."""
    ends = _bar_ends(stamps, ends)
    lengths = nominal_lengths(ends - stamps)
    with np.errstate(invalid="ignore"):
        round_length = (DAY % lengths == 0) | (lengths % 1800 == 0)
        round_start = stamps % np.minimum(lengths, 60) == 0
    bar = (lengths == 0) | ((lengths >= 1) & round_length & round_start)
    return np.where(bar, ends, np.nan)


def _bar_ends(stamps: Floats, ends: Floats) -> Floats:
    """Return exclusive ends, for which an end such as 09:59:59 also moves to 10:00."""
    ends = _exclusive_ends(stamps, ends)
    return np.where((stamps % 60 == 0) & (ends % 60 == 59), ends + 1, ends)
