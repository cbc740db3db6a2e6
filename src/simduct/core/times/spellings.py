"""Reads dates and times, however they are spelled, as seconds since 1970 in UTC."""

import contextlib
import datetime
import itertools
import re
from collections import Counter
from collections.abc import Sequence

import dateutil.parser
import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array, Floats

_EPOCH = datetime.datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=datetime.UTC)
_NO_YEAR = datetime.datetime(4, 1, 1)
_LONGEST = 80
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "\u00b5s": 1e6, "ns": 1e9}
_PER_SECOND |= {"min": 1 / 60, "h": 1 / 3600, "day": 1 / 86_400, "days": 1 / 86_400}
_UNIT = re.compile(rf"(?:[\W_]|(?:time|stamp)(?!s))({'|'.join(_PER_SECOND)})\W*$")
_YEAR_LAST = re.compile(r"(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d)")
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.I)
_COMPACT = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{4}|\d{6})?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_MIDNIGHT = re.compile(r"[ T]00:00[:.0]*$")
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+(?:09|1\d)")
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[-+]\d)")  # dateutil would turn the sign round.
_SETTLE = "Say which with --day-first or --month-first, or with day_first=."


def with_dates(times: Sequence[str], dates: Sequence[str], *, alone: bool) -> list[str]:
    """Each time of day after its date. Other times stay as they are."""
    width = 6 if any(len(time) in (5, 6) and time.isdigit() for time in times) else 4

    def whole(time: str, date: str) -> str:
        if _TIME_OF_DAY.match(time):
            return f"{_MIDNIGHT.sub('', date)} {time}"
        if time.isdigit() and len(time) <= 6 and ":" not in date and time != date:
            digits = time.zfill((6 if len(time) > 4 else 4) if alone else width)
            return f"{date} {':'.join(re.findall('..', digits))}"
        return time

    return list(map(whole, times, dates))


def from_moments(moments: Array) -> Floats:
    """From `datetime64`, to the microsecond."""
    return np.where(np.isnat(moments), np.nan, moments.astype("M8[us]").astype(np.int64) / 1e6)


def from_numbers(numbers: Floats, heading: str, *, alone: bool) -> Floats:
    """Unix times in the heading's unit or the one that their size shows; or yyyymmdd[HHMM[SS]].

    Numbers that look like dates are dates if most do, or if each is to be judged `alone`.
    """
    size = np.abs(numbers)
    if unit := _UNIT.search(heading.lower()):
        return numbers / _PER_SECOND[unit[1]]
    seconds: Floats = numbers / np.select(
        [size < 1e11, size < 1e14, size < 1e17], [1, 1e3, 1e6], 1e9
    )
    likely = np.zeros(len(numbers), bool)
    for scale in (1, 1e4, 1e6):
        likely |= (numbers > 19e6 * scale) & (numbers < 21e6 * scale)
    spelled = {value: f"{value:.15g}" for value in np.unique(numbers[likely]).tolist()}
    dates = {
        value: _seconds(f"{text[:8]}T{text[8:] or '00'}", None)
        for value, text in spelled.items()
        if _COMPACT.fullmatch(text)
    }
    dated = np.array([dates.get(value, np.nan) for value in numbers[likely].tolist()])
    if alone:
        seconds[likely] = np.where(np.isnan(dated), seconds[likely], dated)
    elif np.isfinite(dated).sum() > 0.75 * np.isfinite(numbers).sum():
        seconds[size < 1e8] = np.nan
        seconds[likely] = dated
    return seconds


def from_texts(cells: Sequence[str], day_first: bool | None) -> Floats:
    """NaN for what is no date, or is not known to have its day or its month first."""
    seconds = {cell: _seconds(cell, day_first) for cell in set(cells)}
    return np.fromiter(map(seconds.__getitem__, cells), np.float64, len(cells))


def why_no_time(cell: str, day_first: bool | None) -> str:
    """The end of a sentence about `cell`."""
    readings = [np.isfinite(_seconds(cell, order)) for order in (True, False)]
    if day_first is None and all(readings):
        return f"which may have its day or its month first. {_SETTLE[:-1]}"
    if _TIME_OF_DAY.match(cell):
        return "which has no date"
    stem, _, zone = cell.rpartition(" ")
    if zone[:1].isalpha() and np.isfinite(_seconds(stem, day_first)):
        return "whose zone is not UTC or an offset such as -05:00"
    return "which is not a time"


def settle_day_first(cells: Sequence[str], day_first: bool | None, where: str) -> bool | None:
    """Whether the day stands first, as a column's own dates or else `day_first` say."""
    dates = {
        match[0]: (int(match[1]), int(match[3]), match[4])
        for match in filter(None, map(_YEAR_LAST.match, cells))
    }
    short = [date for date in dates.values() if len(date[2]) == 2]
    if sum(a[:2] == b[:2] for a, b in itertools.pairwise(short)) > len(dates) / 2:
        raise InputError(
            f'In {where}, "{next(iter(dates))}" may have its year first. Save years with 4 digits.'
        )
    votes = Counter(a > 12 for a, b, _ in dates.values() if min(a, b) <= 12 < max(a, b) <= 31)
    shown = next((order for order in (True, False) if votes[order] > 3 * votes[not order]), None)
    if day_first is not None and shown not in (None, day_first):
        proof = next(text for text, (a, b, _) in dates.items() if (a if shown else b) > 12)
        said = "day" if day_first else "month"
        raise InputError(f'In {where}, "{proof}" cannot have its {said} first, as was said.')
    if day_first is None and shown is None:
        for text, (a, b, _) in dates.items():
            if a != b and max(a, b) <= 12 and 2 * sum(map(_is_year_last, cells)) >= len(cells):
                raise InputError(
                    f'In {where}, "{text}" may have its day or its month first. {_SETTLE}'
                )
    return shown if day_first is None else day_first


def require_unspoiled(cells: Sequence[str], numbers: Floats, heading: str, where: str) -> None:
    """Refuse what a spreadsheet makes of times, which would pass for other times."""
    rounded = [cell for cell in cells[:100] if _ROUNDED.fullmatch(cell)]
    if len(rounded) > len(cells[:100]) / 2:
        raise InputError(
            f'In {where}, "{heading}" holds times such as {rounded[0]}, which have lost digits. '
            "Save them in full, or take another column with --columns time=HEADING."
        )
    given = numbers[np.isfinite(numbers)]
    if "date" in heading.lower() and len(given) and given.min() > 1e4 and given.max() < 1e6:
        raise InputError(
            f'In {where}, "{heading}" holds numbers such as {given[0]:g}, which may be a '
            "spreadsheet's days, yymmdd or seconds. Save them as in 2024-02-01 09:30:00."
        )


def _is_year_last(cell: str) -> bool:
    return _YEAR_LAST.match(cell) is not None


def _seconds(cell: str, day_first: bool | None) -> float:
    try:
        moment = datetime.datetime.fromisoformat(cell)
    except ValueError:
        try:
            moment = _moment(cell, day_first)
        except (ValueError, ArithmeticError):
            return np.nan
    return (moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH)).total_seconds()


def _moment(cell: str, day_first: bool | None) -> datetime.datetime:
    """The order of day and month is settled here, as dateutil would guess it for each cell."""
    if len(cell) > _LONGEST:
        raise ValueError(cell)
    if date := _YEAR_FIRST.match(cell):
        year, month, day = map(int, date.group(1, 3, 4))
    elif date := _YEAR_LAST.match(cell):
        month, day, year = map(int, date.group(1, 3, 4))
        if day_first is None and month != day and max(month, day) <= 12:
            raise ValueError(cell)
        if day_first or (day_first is None and month > 12):
            month, day = day, month
        if len(date[4]) == 2:
            year += 1900 if year >= 69 else 2000
    elif not (_MONTH_NAME.search(cell) or _COMPACT.fullmatch(cell[:8])):
        raise ValueError(cell)
    if date:
        cell = f"{datetime.date(year, month, day)}{cell[date.end() :]}"
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromisoformat(cell)
    moment = dateutil.parser.parse(_BEFORE_OFFSET.sub("", cell), default=_NO_YEAR, tzinfos=_zone)
    if moment.year == _NO_YEAR.year:
        raise ValueError(cell)
    return moment


def _zone(name: str | None, offset: int | None) -> datetime.tzinfo:
    """A name such as CST stands for several zones."""
    if name and offset is None:
        raise ValueError(name)
    return datetime.timezone(datetime.timedelta(seconds=offset or 0))
