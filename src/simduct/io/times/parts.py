"""Joins a time that is spread over several columns, such as a date and an hour."""

import datetime
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags, Floats
from simduct.io.cells import Cells, is_datetime64, numbers_of, texts_of
from simduct.io.times.spellings import normalised
from simduct.io.times.zones import DAY, GIVE_ZONE, HOUR, changes_near, readings, wall_text

DATE = "date"
# These may mean other things, such as a heart rate, so they count only if they step like a clock.
_PERHAPS_HOURS = (
    *("hr", "he", "hours", "start", "start time", "from", "period", "interval", "slot"),
    *("stunde", "uhrzeit", "zeit", "anfang", "hora", "heure", "ora"),
)
_HOURS = ("hour", "hour beginning", "hour ending", "hour of day", "time of day", "delivery hour")
_HALF_HOURS = ("settlement period", "trading period")
PARTS = {
    "year": ("year",),
    "month": ("month",),
    "day": ("day",),
    "hour": (*_HOURS, *_HALF_HOURS, *_PERHAPS_HOURS),
    "minute": ("minute", "min"),
    "second": ("second",),
    "quarter": ("delivery interval",),
    "millisecond": ("millisecond", "millitm", "milliseconds", "millis", "msec", "ms"),
    "time zone": ("time zone", "tz", "tz cd", "utc offset", "gmt offset", "tz offset"),
    "dst flag": ("dst flag", "repeated hour flag", "is dst"),
}
"""The parts of a time besides its date, each with the headings that it goes by."""

# Such as 09:30, 9-10 and 9 PM.
_TIME_OF_DAY = re.compile(r"(\d\d?)(?:[AB]?:(\d\d)| ?[-~\u2013] ?\d\d?$| ?[APap][Mm]$)")
_WITH_HOUR = re.compile(r"\d:\d|^\d[\d./-]{5,}[T ]\d|^\d{9}")
_MIDNIGHT = re.compile(r"[ T](?:0?0:00[:.0]*|12:00[:.0]* AM)$")
_NO_DATE = re.compile(r"^(?:1899-12-3[01]|1900-01-01|\d\d?[./]\d\d?[./](?:1899|1900))[ T]")
_HOUR_NUMBER = re.compile(r"(?:HE?|h) ?(\d\d?)|(\d\d?)(?:[Xx*]|:00(?::00)?)?")  # HE 2, 2X, 2:00.
_SMALL_NUMBER = re.compile(r"\d{1,6}(?:[.,]\d+)?")
_NAMES_HOURS = re.compile(r"hour|period|stunde|hora|heure|\b(?:hr|he|ora)\b", re.I)
_ENDING = re.compile(r"end|\bhe\b", re.I)
_BEGINNING = re.compile(r"begin|start", re.I)


class TimePart(NamedTuple):
    """A column that holds a part of the time.

    Attributes:
        chosen: Whether the user named this column for it, so that its heading does not matter.
    """

    heading: str
    cells: Cells
    chosen: bool = False


class NumberedPeriods(NamedTuple):
    """The periods of a day, numbered from 1.

    Attributes:
        numbers: The number of each row's period, or NaN.
        period: A period's length in seconds.
        quarters: Which quarter of its period each row is about, from 1, if the table says so.
        flagged: Whether a flag marks the hour that repeats, so that hours follow the clock.
    """

    numbers: Floats
    period: int
    quarters: Floats | None = None
    flagged: bool = False

    @property
    def row_length(self) -> float:
        """The seconds that each row is about."""
        return self.period / (1 if self.quarters is None else 4)


def joined(
    time: TimePart, parts: Mapping[str, TimePart], where: str | None
) -> tuple[Cells, NumberedPeriods | None]:
    """Return cells that hold the whole time, or else dates and the number of each row's period.

    Args:
        parts: Columns by their names in `PARTS`, or `DATE`. They are used if `time` lacks them.
        where: The file that holds the whole column, or None if each row is read on its own.
    """
    dates = _texts(parts[DATE].cells) if DATE in parts else None
    if dates is None and parts.keys() >= {"year", "month", "day"}:
        days = zip(*(_texts(parts[name].cells) for name in ("year", "month", "day")), strict=True)
        dates = [f"{y}-{m}-{d}" if m.isdigit() else f"{d} {m} {y}" for y, m, d in days]
        dates = [date if re.search(r"\d{4}", date) else "" for date in dates]
        if time.heading != parts["day"].heading and not _mostly(_TIME_OF_DAY, time.cells):
            dates = None
    date_headings = {parts[name].heading for name in (DATE, "day") if name in parts}
    if dates is not None and time.heading not in date_headings:
        if not is_datetime64(time.cells):
            return _on_dates(dates, time, parts, where)
    elif dates is not None and DATE not in parts:
        time = TimePart(time.heading, dates)
    if "hour" in parts and parts["hour"].heading != time.heading and _are_dates(time.cells):
        dates, hours = _texts(time.cells), parts["hour"]
        certain = hours.chosen or _plain(hours.heading) in map(_plain, (*_HOURS, *_HALF_HOURS))
        if where is None:  # A message at midnight may be among others that have their hour.
            certain &= DATE in parts or not any(":" in date for date in dates)
        if certain or (where is not None and _steps_like_clock(dates, hours.cells)):
            return _on_dates(dates, hours, parts, where, named=True)
    return time.cells, None


def period_starts(
    midnights: Floats, numbered: NumberedPeriods, zone: datetime.tzinfo | None, where: str | None
) -> tuple[Floats, Flags, dict[int, str]]:
    """Return each period's start, whether that is a wall time, and why some rows have none.

    On the day of a clock change, some tables count the periods as they pass, from 1 to 23 or 25.
    Others number them by the clock, so that a number is skipped or repeated.
    """
    numbers, period = numbered.numbers, numbered.period
    usual = DAY // period
    starts, local = midnights + (numbers - 1) * period, np.ones(len(numbers), bool)
    most = np.full(len(numbers), usual)
    reasons: dict[int, str] = {}
    for moment, before, after in changes_near(midnights, zone) if zone else ():
        midnight = (moment + min(before, after)) // DAY * DAY
        if not len(rows := np.flatnonzero((midnights == midnight) & np.isfinite(numbers))):
            continue
        extra, own = (before - after) // period, numbers[rows]
        changed = (moment + min(before, after) - midnight) // period + 1
        most[rows] = usual + max(extra, 0)
        if period < HOUR:
            counted: bool | None = True
        elif numbered.flagged and 25 not in own:
            counted = False
        elif where is None:
            counted = None
        else:
            counted = _are_counted(own, changed, extra, last=midnight == np.nanmax(midnights))
        if counted:
            assert zone
            starts[rows] += readings(np.array([midnight], float), zone)[0] - midnight
            local[rows], most[rows] = False, usual + extra
        elif counted is None:
            why = (
                "on which the clock changes, so that its hours may be numbered by the clock or as "
                "they pass. Write each hour's time with its offset, as in 02:00+01:00"
            )
            if where is not None:
                raise InputError(f"{where} has 24 hours for {wall_text(midnight)[:10]}, {why}.")
            reasons |= dict.fromkeys(rows[own > changed].tolist(), why)
        elif extra < 0 and changed - 1 not in own and changed - 2 in own:
            starts[rows[own == changed]] -= period  # It is named after the time at which it ends.
        elif extra > 0:
            starts[rows[own > usual]] = midnight + (changed - 1) * period
    if numbered.quarters is not None:
        starts += (numbered.quarters - 1) * numbered.row_length
    for row in np.flatnonzero(~((numbers >= 1) & (numbers <= most)) & np.isfinite(midnights)):
        why = f"whose hour or period is not a number from 1 to {most[row]}"
        if zone is None and usual < numbers[row] <= usual + HOUR // period:
            why = f"which has 25 hours, as the day of a clock change does. {GIVE_ZONE}"
            if where is not None:
                raise InputError(f"{where} holds {wall_text(midnights[row])[:10]}, {why}.")
        reasons[int(row)] = why
    starts[list(reasons)] = np.nan
    return starts, local, reasons


def _are_counted(hours: Array, changed: int, extra: int, *, last: bool) -> bool | None:
    """Return whether a day's hours are counted as they pass, or None if nothing shows it.

    Args:
        changed: The number of the hour that the clock skips or repeats.
        extra: The hours that the day has beyond 24.
        last: Whether it is the table's last day, which may be incomplete.
    """
    if extra < 0:
        return bool(24 not in hours and changed in hours and hours.min() < changed)
    if 25 in hours:  # By the clock, 25 may also be the name of the repeated hour.
        beside = np.append(hours[:-1][hours[1:] == 25], hours[1:][hours[:-1] == 25])
        return bool(24 in beside or changed not in beside)
    counts = Counter(hours.tolist())
    if counts[changed] > max(counts[changed - 1], counts[changed + 1]) or not last:
        return False
    return None if 24 in hours else True


def _on_dates(
    dates: list[str],
    time: TimePart,
    parts: Mapping[str, TimePart],
    where: str | None,
    named: bool = False,
) -> tuple[Cells, NumberedPeriods | None]:
    """Join each time of day to its date. `named` says that the column is known to hold hours."""
    cells, heading = _texts(time.cells), time.heading.replace("_", " ")
    if cells and _NO_DATE.match(cells[0]):  # A spreadsheet dates a bare time of day to 1900.
        cells = [_NO_DATE.sub("", cell) for cell in cells]
    named = named or bool(_NAMES_HOURS.search(heading))
    if where is not None and not named:
        named = _are_hours(dates, cells, f'In {where}, "{time.heading}"')
    if not named or (hours := _hour_numbers(cells, heading, parts)) is None:
        return with_dates(cells, dates, alone=where is None, named=named), None
    days = [_MIDNIGHT.sub("", date) for date in dates]
    finer = _minutes_and_seconds(parts, alone=where is None)
    if _plain(heading) in map(_plain, _HALF_HOURS):
        return days, NumberedPeriods(hours, HOUR // 2)
    flagged = "dst flag" in parts and "flag" in parts["dst flag"].heading.lower()
    if "quarter" in parts:
        return days, NumberedPeriods(hours, HOUR, numbers_of(parts["quarter"].cells, None), flagged)
    may_count = where is not None and not _BEGINNING.search(heading)
    ending = _ENDING.search(heading)
    if 0 not in hours and (ending or (may_count and _count_from_one(hours, dates))):
        if not finer:
            return days, NumberedPeriods(hours, HOUR, flagged=flagged)
        if 24 in hours or ending:
            raise InputError(
                f'In {where or "the source"}, "{time.heading}" counts from 1 to 24 beside a column '
                "of minutes, which leaves the time open. Write the hours from 0 to 23."
            )
    rests = [":".join(each.zfill(2) for each in rest) for rest in zip(*finer, strict=True)]
    rows = zip(days, hours.tolist(), rests or ["00"] * len(days), strict=True)
    return [f"{day} {hour:02.0f}:{rest}" for day, hour, rest in rows], None


def _are_hours(dates: list[str], cells: list[str], column: str) -> bool:
    """Return whether a column beside the dates holds hours, though its heading does not say so.

    Raises:
        InputError: It holds numbers that may be times of day in more than one way.
    """
    if not all(_SMALL_NUMBER.fullmatch(cell) for cell in cells[:1000] if cell):
        return False
    distinct = {cell for cell in set(cells) if _SMALL_NUMBER.fullmatch(cell)}
    digits = [int(cell) for cell in distinct if cell.isdigit()]
    if len(digits) < len(distinct):  # Seconds that run on through the days need no date.
        numbers = numbers_of(cells, None if all("," not in each for each in distinct) else ",")
        new_day = np.array(dates[1:]) != np.array(dates[:-1])
        doubt = 2 * (np.diff(numbers)[new_day] < 0).sum() > new_day.sum()
        meanings = "hours, shares of a day or seconds"
    elif len(digits) > 1 and max(digits) <= 25 and max(map(len, distinct)) <= 2:
        if len(set(dates)) > 1 or max(digits) >= 23:
            return True
        doubt, meanings = True, "hours or minutes"
    else:
        doubt = 5 * sum(number % 100 >= 60 for number in digits) > len(digits) > 10
        meanings = "seconds, minutes or periods"
    if doubt:
        raise InputError(
            f"{column} holds numbers such as {max(distinct)}, which may be {meanings}. Write its "
            'times as in 09:30, or head whole hours "hour".'
        )
    return False


def _hour_numbers(cells: list[str], heading: str, parts: Mapping[str, TimePart]) -> Floats | None:
    """Return the numbers of a column of whole hours, or None if it holds other times of day."""
    matches = {cell: _HOUR_NUMBER.fullmatch(cell) for cell in set(cells)}
    clocks = [m for cell, m in matches.items() if ":" in cell or (cell.isdigit() and len(cell) > 2)]
    if not any(matches.values()) or not all(clocks):
        return None
    if clocks and not (_ENDING.search(heading) or "minute" in parts):
        return None
    numbers = {cell: float(m[1] or m[2]) if m else np.nan for cell, m in matches.items()}
    return np.array([numbers[cell] for cell in cells])


def _minutes_and_seconds(parts: Mapping[str, TimePart], *, alone: bool) -> list[list[str]]:
    """Return the columns of minutes and of seconds, as far as the table has them."""
    finer = [_texts(parts[name].cells) for name in ("minute", "second") if name in parts]
    if "minute" not in parts or not finer[0]:
        return []
    if (
        _plain(parts["minute"].heading) == "min" and not parts["minute"].chosen
    ):  # It may be a minimum.
        given = sorted(int(cell) if cell.isdigit() else -1 for cell in set(finer[0]))
        even = 60 % len(given) == 0 and given == [*range(0, 60, 60 // len(given))]
        return finer if even and not alone else []
    return [] if len(finer) == 1 and set(finer[0]) <= {"0", "00", "60"} else finer


def _count_from_one(hours: Floats, dates: list[str]) -> bool:
    """Return whether hours without a 0 reach 24, or are one day's 1, 2, 3 and so on."""
    given, counts = np.unique(hours[np.isfinite(hours)], return_counts=True)
    first_day = len(set(dates)) == 1 and given[-1] == len(given) and counts.max() == counts[0]
    return bool(24 in given or first_day)


def with_dates(
    times: Sequence[str], dates: Sequence[str], *, alone: bool, named: bool = False
) -> list[str]:
    """Return each time of day after its date.

    Args:
        alone: Whether each row is read on its own, so that no other shows if 930 lacks seconds.
        named: Whether every cell is meant as a time of day. If not, the others stay as they are.
    """
    width = 6 if any(len(time) in (5, 6) and time.isdigit() for time in times) else 4

    def whole(time: str, date: str) -> str:
        if _TIME_OF_DAY.match(time):
            return f"{_MIDNIGHT.sub('', date)} {time}"
        if time.isdigit() and len(time) <= 6 and ":" not in date and time != date:
            digits = time.zfill((6 if len(time) > 4 else 4) if alone else width)
            return f"{date} {':'.join(re.findall('..', digits))}"
        return f"{_MIDNIGHT.sub('', date)} {time or '?'}" if named else time

    return list(map(whole, times, dates))


def _steps_like_clock(dates: list[str], cells: Cells) -> bool:
    """Return whether a column moves through each date as a clock does."""
    minutes = []
    for cell in _texts(cells[:1000]):
        clock, hour = _TIME_OF_DAY.match(cell), _HOUR_NUMBER.fullmatch(cell)
        if clock:
            minutes.append(60 * int(clock[1]) + int(clock[2] or 0))
        else:
            minutes.append(60 * int(hour[1] or hour[2]) if hour else -DAY)
    same = np.array(dates[1 : len(minutes)]) == np.array(dates[: len(minutes) - 1])
    steps = np.diff(minutes)[same]
    if not len(steps := steps[steps != 0]) or max(minutes) > 25 * 60:
        return False
    step, count = Counter(steps.tolist()).most_common(1)[0]
    days = len(set(dates[: len(minutes)]))
    if abs(step) <= 60 and count > 0.8 * len(steps) and count >= max(12 * days - 23, days):
        return True
    onward = max((steps > 0).sum(), (steps < 0).sum())
    return bool(onward >= max(10, 0.9 * len(steps)) and _mostly(_TIME_OF_DAY, cells))


def _are_dates(cells: Cells) -> bool:
    """Return whether cells are dates without a time of day, or all at midnight."""
    if is_datetime64(cells):
        moments = np.asarray(cells)
        return bool(np.all((moments == moments.astype("M8[D]")) | np.isnat(moments)))
    for some in (cells[:100], cells):  # The first hundred usually show that they are not.
        days = [_MIDNIGHT.sub("", cell) for cell in set(_texts(some))]
        dated = [day for day in days if len(day) >= 6 and not _WITH_HOUR.search(day)]
        counting = [day for day in dated if re.fullmatch(r"\d*\.?\d+", day) and len(day) != 8]
        if 2 * (len(dated) - len(counting)) <= len(days) or any(":" in day for day in days):
            return False
    return True


def _mostly(pattern: re.Pattern[str], cells: Cells) -> bool:
    sample = _texts(cells[:100])
    return 2 * sum(bool(pattern.match(cell)) for cell in sample) > len(sample)


def _texts(cells: Cells) -> list[str]:
    return list(map(normalised, texts_of(cells)))


def _plain(heading: str) -> str:
    """Return a heading without its brackets, punctuation and case."""
    return re.sub(r"[(\[].*|[\W_]", "", heading).lower()
