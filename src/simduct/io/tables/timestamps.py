"""Reads a column of timestamps, or of a stopwatch's readings, as seconds that have passed."""

import contextlib
import re

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import TIME, Floats
from simduct.io.cells import MISSING
from simduct.io.tables.headings import Column
from simduct.io.tables.sheet import Sheet
from simduct.io.times.column import Times, read_times
from simduct.io.times.parts import DATE, TimePart
from simduct.io.times.zones import DAY, HOUR, changes_near, zone_named

_COMMON_YEAR, _LEAP_YEAR = 2023, 2024  # These stand in where timestamps have no year.
_STAMP = re.compile(
    r"\d:\d|\d([-/.])\w+\1\d\d(?:\d\d)?$|^\d{4}[-/.\u5e74]\d+[-/.\u6708]\d|[a-z]{3}.*\d{4}$", re.I
)
_TIME_OF_DAY = re.compile(r"\d+:[\d:.,]+ ?([AaPp][Mm])?")
_STOPWATCH = re.compile(r"\d+(:[0-5]?\d){1,2}([.,]\d+)?")
_ZONE_NAME = re.compile(r" [A-Z]{3,5}$")
_DIGITS_NO_YEAR = re.compile(r"^\d\d?/\d\d?(?= +\d\d?:)")
_WORDS_NO_YEAR = re.compile(r"^(?:[A-Za-z]{3,9} +\d\d?|\d\d? [A-Za-z]{3,9})(?= +\d\d?:)")
_LEAP_DAY = re.compile(r"(?:0?2/29|29/0?2|feb[a-z]* +29|29 feb[a-z]*) ", re.I)


def holds_timestamps(sheet: Sheet, column: Column) -> bool:
    """Return whether a column holds dates or readings of a clock, and not numbers."""
    return any(map(_STAMP.search, sheet.cells(column)[:100]))


def require_no_day_numbers(sheet: Sheet, column: Column, unit: str) -> None:
    """Refuse the days since 1900 that a spreadsheet makes of dates, unless days are asked for."""
    in_days = unit in ("d", "day", "days")
    if column.unit or in_days or not re.search("date|stamp", column.name, re.I):
        return
    numbers = sheet.numbers(column, unit)
    if not ((numbers < 20_000) | (numbers > 80_000) | np.isnan(numbers).all()).any():
        raise InputError(
            f'In {sheet.file}, "{column.heading}" holds numbers such as {np.nanmin(numbers):g}, '
            "which may be a spreadsheet's days. Save them as in 2024-02-01 09:30:00, or add their "
            'unit to the heading, as in "[day]".'
        )


def elapsed(
    sheet: Sheet,
    column: Column,
    *,
    day_first: bool | None = None,
    zone: str | None = None,
    as_shown: bool = False,
) -> Floats:
    """Return the seconds from a column's earliest timestamp to each, or NaN where it has none.

    `day_first` is not needed if both orders of day and month give the same result.
    A time of day is joined to its date if `DATE` is among the sheet's spare names.

    Args:
        as_shown: Take the times as their clock showed them, whatever zone it was in.
    """
    cells = ["" if cell.lower() in MISSING else cell for cell in sheet.cells(column)]
    heading = column.heading
    if as_shown:
        cells, heading, zone = [_ZONE_NAME.sub("", cell) for cell in cells], TIME, "UTC"
    dateless = all(_TIME_OF_DAY.fullmatch(cell) for cell in cells if cell)
    others = [each for each in sheet.columns(DATE) if each.position != column.position]
    dates = sheet.cells(others[0]) if dateless and len(others) == 1 else None
    if dates is None and all(_STOPWATCH.fullmatch(cell) for cell in cells if cell):
        return _from_earliest(_stopwatch(sheet, column, cells))
    if dateless and dates is None:
        cells = [cell and f"{_COMMON_YEAR}-01-01 {cell}" for cell in cells]
    yearless = any(_DIGITS_NO_YEAR.match(cell) or _WORDS_NO_YEAR.match(cell) for cell in cells)
    year, days = (_LEAP_YEAR, 366) if any(map(_LEAP_DAY.match, cells)) else (_COMMON_YEAR, 365)
    if yearless:
        cells = [_DIGITS_NO_YEAR.sub(rf"\g<0>/{year}", cell) for cell in cells]
        cells = [_WORDS_NO_YEAR.sub(rf"\g<0> {year}", cell) for cell in cells]

    def read(order: bool | None) -> Floats:
        where, parts = str(sheet.file), {} if dates is None else {DATE: TimePart(DATE, dates)}
        times = read_times(cells, heading, parts=parts, day_first=order, zone=zone, where=where)
        rows = np.flatnonzero(np.isnan(times.seconds)).tolist()
        for row in sorted(rows, key=lambda row: bool(_STAMP.search(cells[row]))):  # Words first.
            if cell := cells[row]:
                raise InputError(
                    f'In {where}, line {sheet.lines[row]} of "{column.heading}" is '
                    f'"{sheet.cells(column)[row][:80]}", {times.why(row, cell)}.'
                )
        if yearless:
            _require_no_clock_change(times, f'In {where}, "{column.heading}"')
            return _from_earliest(_through_new_year(times.seconds, days * DAY))
        wraps = dateless and dates is None
        return _from_earliest(_unwrapped(times.seconds, DAY) if wraps else times.seconds)

    try:
        return read(day_first)
    except InputError:
        with contextlib.suppress(InputError):
            if day_first is None and np.array_equal(seconds := read(True), read(False), True):
                return seconds
        raise


def _from_earliest(times: Floats) -> Floats:
    """Subtract the earliest time, and round: a time since 1970 is exact only to a microsecond."""
    return np.round(times - np.nanmin(times), 6 if np.nanmax(times) > 1e8 else 12)


def _require_no_clock_change(times: Times, what: str) -> None:
    """Refuse times without a year within a week of a clock change, whose date the year decides."""
    for change in changes_near(times.seconds, zone_named(times.zone or "UTC")):
        if np.nanmin(np.abs(times.seconds - change.moment)) < 8 * DAY:
            raise InputError(
                f"{what} has no years, so the day on which the clock changes in {times.zone} is "
                'unknown. Add the years, or give zone="UTC" if the clock did not change.'
            )


def _through_new_year(times: Floats, year: int) -> Floats:
    """Make times without a year run on into the next, if only that puts the rows in order."""

    def in_order(seconds: Floats) -> bool:
        steps = np.diff(seconds[np.isfinite(seconds)])
        return bool((steps >= 0).all() or (steps <= 0).all())

    onward = _unwrapped(times.copy(), year)
    fits = in_order(onward) and np.nanmax(onward) - np.nanmin(onward) < year
    return onward if fits and not in_order(times) else times


def _stopwatch(sheet: Sheet, column: Column, cells: list[str]) -> Floats:
    """Return readings such as "1:02:03" in seconds. A heading or fraction must explain "1:02"."""
    fields = [[float(f) for f in c.replace(",", ".").split(":") if f] for c in cells]
    short = [cell for cell in cells if cell.count(":") == 1]
    said = f"{column.heading} {column.unit}".lower()
    fraction = re.search("[.,]", "".join(short))
    hours = "h:m" in said and not fraction
    if short and not (hours or fraction or re.search("m(in)?:s", said)):
        raise InputError(
            f'In {sheet.file}, "{short[0]}" in "{column.heading}" may be minutes and seconds, or '
            'hours and minutes. Head the column "time [mm:ss]" or "time [hh:mm]".'
        )
    times = np.array([np.polyval(each, 60) if each else np.nan for each in fields])
    times *= [60 if hours and len(each) == 2 else 1 for each in fields]
    return _unwrapped(times, DAY if hours or max(map(len, fields)) == 3 else HOUR)


def _unwrapped(times: Floats, turn: int) -> Floats:
    """Make times run on where a clock that shows less than `turn` seconds starts again at 0."""
    given = np.isfinite(times)
    if np.ptp(times[given]) < turn:
        times[given] = np.unwrap(times[given], period=turn)
    return times
