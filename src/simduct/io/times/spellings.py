"""Reads single cells that spell a date and a time, in words or in digits."""

import contextlib
import datetime
import functools
import itertools
import math
import re
import time
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import dateutil.parser
import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags, Floats
from simduct.io.times.zones import DAY

FIRST, SECOND = "A", "B"
"""The labels of the two hours of a clock change, as in 2A:00 and 2B:00."""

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
_COMPACT = re.compile(
    r"((?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))(\d\d|\d{4}|\d{6}(?:\.\d+)?)?"
)
_ISO_LOCAL = re.compile(r"[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?", re.ASCII)
_ISO_OTHER = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:?\d\d)|(?:19|20)\d{6}[T ]\d{6}Z?"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?:Z|\+\d\d:\d\d)"
)
_PLAIN_CLOCK = re.compile(r"\d\d?:\d\d(?::\d\d)?(?: [AP]M)?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+(?:09|1\d)")
_END_OF_DAY = re.compile(r"(?<=[ T])24(?=(?::?00){0,2}(?:[.,]0+)?(?:$|[ Z+-]))")
_DOTTED = re.compile(r"(?<=[ T-])(\d\d?)[.h](\d\d)(?:\.(\d\d)(?!\d))?(?![\d:])")
_DASHED = re.compile(r"^[ T_](\d\d)-(\d\d)-(\d\d)")
_OTHER_DIGITS = {
    "yymmddHHMM": re.compile(r"(?:2[2-9]|3\d)(?:0[1-9]|1[0-2])[0-3]\d[0-2]\d(?:[0-5]\d){1,2}"),
    "ddmmyyyy or mmddyyyy": re.compile(r"[0-3]?\d[0-3]\d(?:19|20)\d\d"),
}
_MARKER = re.compile(r"(?<=[ T])(\d\d?)([AB])(?=:\d\d|$)")
_LABEL = re.compile(r"(?<=[\dM]) ?[(\[]?\b(?!UTC|GMT|[AP]M\b)([A-Z]{3,5})[)\]]?(?=$| \d{4}$)")
_DATE_WITH_OFFSET = re.compile(r"(?<=^\d{4}-\d\d-\d\d)(?=Z$|\+\d\d:\d\d$)")
# dateutil would turn the sign of an offset round after a name.
_BEFORE_OFFSET = re.compile(
    r"\(?(?:GMT|UTC) ?([-+][\d:]+)\)?|(?<=:\d\d )[A-Z]{3,5}([-+]\d\d:?\d\d)"
)
_AFTER_OFFSET = re.compile(r"(?<=[\dZ])(?:\[[\w/+-]+\]| \([A-Za-z ]+ Time\))$")
_TRANSLATED = {"MEZ": "CET", "MESZ": "CEST"}
_EAST_ASIAN = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (
            r"[(]?(?:星期|周|週)[一二三四五六日天][)]?|[(][月火水木金土日월화수목금토일][)]|.曜日|.요일",
            " ",
        ),
        (r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(?:(\d\d?) ?[日일号號])", r"\1-\2-\3 "),
        (r"^(\d{4})\. (\d\d?)\. (\d\d?)\.?", r"\1-\2-\3 "),
        (r"(\d\d?) ?[时時点點시] ?(\d\d?) ?[分분] ?(\d\d?) ?[秒초]", r"\1:\2:\3"),
        (r"(\d\d?) ?[时時点點시] ?(\d\d?) ?[分분]", r"\1:\2"),
        (r"(\d\d?) ?[时時点點시]", r"\1:00"),
        (r"(?:上午|午前|오전) ?([\d:.]+)", r"\1 AM"),
        (r"(?:下午|午後|오후) ?([\d:.]+)", r"\1 PM"),
        (r" +", " "),
    )
]
_GIVE_ORDER = "Say which with --day-first or --month-first, or with day_first=."


class ParsedTimes(NamedTuple):
    """The times that cells state, before a zone is applied.

    Attributes:
        seconds: Since 1970, or NaN. Where `local`, this is a wall time.
        labels: For the rows that have one, a zone's abbreviation, or `FIRST` or `SECOND`.
    """

    seconds: Floats
    local: Flags
    labels: dict[int, str]

    @property
    def walls(self) -> Floats:
        return np.where(self.local, self.seconds, np.nan)

    @classmethod
    def missing(cls, count: int) -> "ParsedTimes":
        return cls(np.full(count, np.nan), np.zeros(count, bool), {})

    def fill(self, texts: dict[int, str], day_first: bool | None) -> None:
        """Parse `texts` into the rows that are their keys."""
        rows, read = list(texts), from_texts(list(texts.values()), day_first)
        self.seconds[rows], self.local[rows] = read.seconds, read.local
        self.labels.update({rows[k]: label for k, label in read.labels.items()})


def normalised(cell: str) -> str:
    """Return a cell with ASCII digits and blanks, and with Chinese, Japanese or Korean as ISO."""
    if cell.isascii() or len(cell) > 2 * _LONGEST:
        return cell
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    for pattern, replacement in _EAST_ASIAN:
        cell = pattern.sub(replacement, cell)
    return cell.strip()


def from_moments(moments: Array) -> Floats:
    """Return the seconds of `datetime64`, to the microsecond."""
    return np.where(np.isnat(moments), np.nan, moments.astype("M8[us]").astype(np.int64) / 1e6)


def from_iso(cells: list[str]) -> ParsedTimes:
    """Read the cells that are plainly ISO 8601, which is quick, and leave NaN for the others."""
    seconds = np.full(len(cells), np.nan)
    local = np.fromiter(map(bool, map(_ISO_LOCAL.fullmatch, cells)), bool, len(cells))
    with contextlib.suppress(ValueError):  # One is not in the calendar.
        seconds[local] = from_moments(np.array([*itertools.compress(cells, local)], "M8[us]"))
    for row in np.flatnonzero(~local | np.isnan(seconds)).tolist():
        if local[row] or _ISO_OTHER.fullmatch(cells[row]):
            try:
                moment = datetime.datetime.fromisoformat(cells[row])
            except ValueError:
                continue
            seconds[row], local[row] = _since_epoch(moment), not moment.tzinfo
    return ParsedTimes(seconds, local, {})


def from_numbers(
    numbers: Floats, texts: Sequence[str], heading: str, *, alone: bool
) -> ParsedTimes:
    """Read Unix times, in the heading's unit or the one that their size shows, and yyyymmdd[HH...].

    Numbers that look like dates are dates if most do, or always if each is read `alone`.

    Args:
        texts: The numbers as they were written, if they were text.
    """
    size, local = np.abs(numbers), np.zeros(len(numbers), bool)
    if unit := _UNIT.search(heading.lower()):
        return ParsedTimes(numbers / _PER_SECOND[unit[1]], local, {})
    per_second = np.select([size < 1e11, size < 1e14, size < 1e17], [1, 1e3, 1e6], 1e9)
    seconds: Floats = numbers / per_second
    likely = np.zeros(len(numbers), bool)
    for scale in (1, 1e2, 1e4, 1e6, 1e9):
        likely |= (numbers > 19e6 * scale) & (numbers < 21e6 * scale)
    if alone:  # yyyymmddHH looks like a Unix time of the 2030s, which is one when it has come.
        likely &= (numbers < 1e9) | (numbers > time.time() + DAY)
    rows: list[int] = np.flatnonzero(likely).tolist()
    spelled = [  # A float cannot hold 17 digits, so long numbers are taken from their text.
        texts[row] if texts and value > 1e13 else f"{value:.17g}"
        for row, value in zip(rows, numbers[likely].tolist(), strict=True)
    ]
    dates = {text: _compact(text) for text in set(spelled)}
    dated = np.array([dates[text] for text in spelled])
    if alone:
        seconds[likely] = np.where(np.isnan(dated), seconds[likely], dated)
        local[likely] = np.isfinite(dated)
    elif np.isfinite(dated).sum() > 0.75 * np.isfinite(numbers).sum():
        seconds[size < 1e8] = np.nan
        seconds[likely], local = dated, likely
    return ParsedTimes(seconds, local, {})


def from_texts(cells: Sequence[str], day_first: bool | None) -> ParsedTimes:
    """Read times in any notation. A date whose order of day and month is unknown gives NaN."""

    @functools.cache
    def midnight(date: str) -> float:
        plain = _YEAR_FIRST.fullmatch(date) or _YEAR_LAST.fullmatch(date)
        return _read(date, day_first)[0] if plain else math.nan

    @functools.cache
    def since_midnight(clock: str) -> float:
        return _read(f"1970-01-01 {clock}", None)[0] if _PLAIN_CLOCK.fullmatch(clock) else math.nan

    def one(cell: str) -> tuple[float, bool, str]:
        """Read a cell. Dates and times of day recur, so their sum is taken from two caches."""
        date, _, clock = cell.partition(" ")
        wall = midnight(date) + since_midnight(clock)
        return _read(cell, day_first) if math.isnan(wall) else (wall, True, "")

    read = list(map(functools.cache(one), cells))
    return ParsedTimes(
        np.array([each[0] for each in read], np.float64),
        np.array([each[1] for each in read], bool),
        {row: each[2] for row, each in enumerate(read) if each[2]},
    )


def why_no_time(cell: str, day_first: bool | None) -> str:
    """Return a clause that says why `cell` is unreadable, such as "which has no date"."""
    readings = [math.isfinite(_read(cell, order)[0]) for order in (True, False)]
    if day_first is None and all(readings):
        return f"which may have its day or its month first. {_GIVE_ORDER[:-1]}"
    if _TIME_OF_DAY.match(cell):
        return "which has no date"
    stem, _, zone = cell.rpartition(" ")
    if zone[:1].isalpha() and math.isfinite(_read(stem, day_first)[0]):
        return "whose zone is not UTC, an offset such as -05:00 or an abbreviation such as CET"
    return "which is not a time"


def settle_day_first(cells: Sequence[str], day_first: bool | None, where: str) -> bool | None:
    """Return whether the day stands first, by the dates or `day_first`. Raise if ambiguous."""
    matches = [*filter(None, map(_YEAR_LAST.match, cells))]
    dates = {match[0]: (int(match[1]), int(match[3]), match[4]) for match in matches}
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
        either = next((t for t, (a, b, _) in dates.items() if a != b and max(a, b) <= 12), None)
        if either and 2 * len(matches) >= len(cells):
            raise InputError(
                f'In {where}, "{either}" may have its day or its month first. {_GIVE_ORDER}'
            )
    return shown if day_first is None else day_first


def require_unambiguous_numbers(
    cells: Sequence[str], numbers: Floats, heading: str, where: str
) -> None:
    """Refuse numbers that could be misread as times, such as a spreadsheet's serial days."""
    rounded = [cell for cell in cells[:100] if _ROUNDED.fullmatch(cell)]
    if len(rounded) > len(cells[:100]) / 2:
        raise InputError(
            f'In {where}, "{heading}" holds times such as {rounded[0]}, which have lost digits. '
            "Save them in full, or take another column with --columns time=HEADING."
        )
    sample = set(cells[:: len(cells) // 100 + 1])
    for spelling, pattern in _OTHER_DIGITS.items() if len(sample) > 2 else ():
        # In a count of seconds the last digits vary, while a year stays and a minute recurs.
        if all(map(pattern.fullmatch, sample)) and not any(map(_COMPACT.fullmatch, sample)):
            ends = {cell[-4:] if len(cell) < 10 else cell[-1] for cell in sample}
            if len(ends) < len(sample) and not _UNIT.search(heading.lower()):
                raise InputError(
                    f'In {where}, "{heading}" holds numbers such as {min(sample)}, which may be '
                    f'{spelling}. Save them as in 2024-02-01 09:30:00, or head seconds "time [s]".'
                )
    given = numbers[np.isfinite(numbers)]
    if not (len(given) and given.min() > 1e4 and given.max() < 1e6):
        return
    if "date" in heading.lower() or (not _UNIT.search(heading.lower()) and _are_days(given)):
        raise InputError(
            f'In {where}, "{heading}" holds numbers such as {given[0]:g}, which may be a '
            "spreadsheet's days, yymmdd or seconds. Save them as in 2024-02-01 09:30:00, or head "
            'seconds "time [s]".'
        )


def _are_days(numbers: Floats) -> bool:
    """Return whether numbers such as 45335.041667 are whole minutes, if read as days since 1900."""
    minutes = numbers * 1440
    whole = np.abs(minutes - minutes.round()).max() < 0.01
    uneven = np.abs(numbers - numbers.round(4)).max() > 1e-6
    return bool(whole and uneven and numbers.min() > 29_000 and numbers.max() < 55_000)


def _compact(digits: str) -> float:
    """Return the wall time that digits such as yyyymmddHHMM spell, or NaN."""
    dotted = f"{digits[:14]}.{digits[14:]}" if len(digits) == 17 else digits
    if not (match := _COMPACT.fullmatch(dotted)):
        return math.nan
    text = f"{match[1]}T{match[2] or '00'}"
    try:
        return _since_epoch(datetime.datetime.fromisoformat(text))
    except ValueError:  # It may be 24:00.
        return _read(text, None)[0]


def _since_epoch(moment: datetime.datetime) -> float:
    return (moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH)).total_seconds()


def _read(cell: str, day_first: bool | None) -> tuple[float, bool, str]:
    """Return a cell's seconds, whether they are a wall time, and its label."""
    label = ""
    if len(cell) > _LONGEST:
        return math.nan, False, label
    if cell.lower() != cell:
        cell = _BEFORE_OFFSET.sub(r"\1\2", _AFTER_OFFSET.sub("", cell))
        if (named := _LABEL.search(cell)) and ":" in cell[: named.start()]:
            cell, label = _LABEL.sub("", cell), _TRANSLATED.get(named[1], named[1])
        elif marked := _MARKER.search(cell):
            cell, label = _MARKER.sub(marked[1].zfill(2), cell), marked[2]
    try:
        moment = _moment(cell, day_first)
        return _since_epoch(moment), not moment.tzinfo, "" if moment.tzinfo else label
    except (ValueError, ArithmeticError):
        return math.nan, False, ""


def _moment(cell: str, day_first: bool | None) -> datetime.datetime:
    """Parse a cell. The order of day and month is fixed here, as dateutil would guess per cell."""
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
        return datetime.datetime.fromisoformat(cell)
    if date:
        clock = cell[date.end() :]
        clock = f" 0{clock[1]}" if len(clock) == 2 and clock[0] == " " else clock
        cell = str(datetime.date(year, month, day)) + _DASHED.sub(r" \1:\2:\3", clock)
        cell = _DATE_WITH_OFFSET.sub("T00:00", cell)
    head, tail = cell[:8], cell[8:]  # No time of day begins in the first characters.
    if "." in tail or "h" in tail:
        tail = _DOTTED.sub(lambda clock: ":".join(filter(None, clock.groups())), tail, 1)
    days = 0
    may_be_24 = "24" in tail and (date or ":" in tail or head.isdigit())
    if may_be_24 and (late := _END_OF_DAY.search(tail)):
        context = tail[: late.start()] if tail[late.end() :].startswith(":") else tail
        if ":" not in context:  # Otherwise the 24 is minutes or seconds.
            tail, days = _END_OF_DAY.sub("00", tail, 1), 1
    try:
        moment = datetime.datetime.fromisoformat(head + tail)
    except ValueError:
        moment = dateutil.parser.parse(head + tail, default=_NO_YEAR, tzinfos=_zone)
        if moment.year == _NO_YEAR.year:
            raise
    return moment + datetime.timedelta(days) if days else moment


def _zone(name: str | None, offset: int | None) -> datetime.tzinfo | None:
    """Return the zone of an offset, for dateutil. Refuse a name: "CST" means several zones."""
    if name and offset is None:
        raise ValueError(name)
    return None if offset is None else datetime.timezone(datetime.timedelta(seconds=offset))
