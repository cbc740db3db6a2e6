"""Tells a bar's closing time from other times that a row may hold, such as a rental's end."""

import numpy as np

from simduct.core.values import Floats
from simduct.io.times.zones import DAY
from simduct.live.definition.stream import Stream

# Of several, the first counts.
CLOSING_HEADINGS = (
    *("close time", "closing time", "close timestamp", "close datetime", "time close"),
    *("period end", "time period end", "interval end", "bar end", "window end", "delivery end"),
)
ENDING_HEADINGS = ("end time", "end timestamp", "end datetime", "datetime end", "end", "end date")

_MONTH, _QUARTER, _YEAR = 30 * DAY, 91 * DAY, 365 * DAY
CALENDAR_MONTHS = {_MONTH: 1, _QUARTER: 3, _YEAR: 12}

_MOST = 0.9  # The share of a file's rows that must agree.


def looks_like_bars(stream: Stream) -> bool:
    """Whether its declaration suggests bars, before any event is seen."""
    names = {name.lower().rpartition("_")[2] for name in stream.numbers}
    return stream.one_at_a_time or bool(names & {"close", "high", "low", "vwap"})


def nominal(lengths: Floats) -> Floats:
    """Return the lengths to the millisecond, with all days alike, all weeks, months, and so on."""
    lengths = np.round(lengths, 3)
    for usual, slack in ((DAY, 3600), (7 * DAY, 3600), *((n, 3.1 * DAY) for n in CALENDAR_MONTHS)):
        lengths[np.abs(lengths - usual) <= slack] = usual
    return lengths


def commonest(values: Floats) -> tuple[float, int]:
    """Return the least of the most frequent values, and how often it occurs."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()]), int(counts.max())


def exclusive(stamps: Floats, ends: Floats) -> Floats:
    """Move an end such as 09:59:59.999, the last instant within a bar, to 10:00."""
    whole = np.ceil(ends)
    return np.where((whole - ends < 0.0011) & (stamps % 1 == 0), whole, ends)


def closing_times_of_file(stamps: Floats, ends: Floats, *, named: bool) -> Floats | None:
    """Return each row's closing time, or None if the rows are no bars that close at `ends`.

    Bars do not overlap, and each ends where the next begins. If the column is `named` as a closing
    time, it is enough that they have one length, as a market's daily sessions do. A row whose own
    closing time is missing or impossible gets the usual length.
    """
    starts, firsts, places = np.unique(stamps, return_index=True, return_inverse=True)
    following = np.append(starts[1:], np.inf)[places]
    ends = _to_the_minute(stamps, exclusive(stamps, ends))
    lengths = nominal(ends - stamps)
    if not len(given := lengths[firsts][lengths[firsts] >= 0]):
        return None
    usual, count = commonest(given)
    if usual == 0:  # Rows are stamped at their close. A date alone does not say when that is.
        timed = (stamps % 3600).any() or (np.diff(starts) < DAY - 3600).any()
        return stamps if named and timed and count == len(starts) else None
    if usual % DAY == 0 and not (ends == following).any() and (ends + DAY <= following).all():
        ends = ends + DAY * (len(starts) > 1)  # It is the last day within the bar.
    sound = (stamps < ends) & (ends <= following + 1e-3)
    if np.isin(ends[ends > following], starts).any():  # Longer bars are among them.
        return None
    meeting = np.count_nonzero(np.abs(ends - following)[firsts] <= 1e-3)
    adjoining = meeting >= max((len(starts) - 1) / 2, 1)
    uniform = named and count >= _MOST * len(given) and usual % 1 == 0
    if sound[firsts].sum() < _MOST * len(given) or not (adjoining or uniform):
        return None
    # Of the bars of one stamp, the last to close counts for all, so that their order stays.
    closes = np.full(len(starts), -np.inf)
    np.maximum.at(closes, places, np.where(sound, ends, np.minimum(stamps + usual, following)))
    return closes[places]


def closing_times_of_messages(stamps: Floats, ends: Floats) -> Floats:
    """Return `ends` where a message alone shows a bar, of a round length and start; else NaN."""
    ends = _to_the_minute(stamps, exclusive(stamps, ends))
    lengths = nominal(ends - stamps)
    with np.errstate(invalid="ignore"):
        round_length = (DAY % lengths == 0) | (lengths % 1800 == 0)
        round_start = stamps % np.minimum(lengths, 60) == 0
    bar = (lengths == 0) | ((lengths >= 1) & round_length & round_start)
    return np.where(bar, ends, np.nan)


def _to_the_minute(stamps: Floats, ends: Floats) -> Floats:
    """Move an end such as 09:59:59 to 10:00."""
    return np.where((stamps % 60 == 0) & (ends % 60 == 59), ends + 1, ends)
