"""Reads a column of times. The other cells resolve an ambiguous cell, or the column is refused."""

import datetime
import functools
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import TIME, Array, Floats
from simduct.io.cells import Cells, is_datetime64, numbers_of, text_of, texts_of
from simduct.io.times import beside, spellings, zones
from simduct.io.times.arrivals import Arrivals
from simduct.io.times.intervals import AMBIGUOUS, intervals_in
from simduct.io.times.parts import DATE, TimePart, joined, period_starts
from simduct.io.times.repeats import FileOrder, MissingZoneError, suspected_repeats
from simduct.io.times.spellings import FIRST, SECOND, ParsedTimes
from simduct.io.times.zones import DAY, GIVE_ZONE


@dataclass(frozen=True)
class Times:
    """The moments that a column's cells stand for.

    Attributes:
        seconds: Since 1970 in UTC, or NaN. For an interval, this is its start.
        ends: The end of each cell's interval, or NaN. None if the column holds no intervals.
        why: Given a row whose time is NaN and its cell, returns a clause such as "which is not
            a time".
        zone: The zone in which local times were read, if there were any and one is known.
        by_clock: Whether the rows are sorted by what a clock showed, which in a repeated hour is
            not the order of time.
    """

    seconds: Floats
    ends: Floats | None = None
    why: Callable[[int, str], str] = lambda row, cell: "which is not a time"
    zone: str | None = None
    by_clock: bool = False


@dataclass
class _ParsedColumn:
    """A column whose cells have been parsed, but whose local times are not yet in UTC.

    Attributes:
        ends: The ends of the rows' intervals, if any row is an interval.
        undated: The rows whose end had no date of its own.
        reasons: Why some rows have no time.
        texts: The rows that were read as text, each as it was given to `spellings`.
    """

    starts: ParsedTimes
    day_first: bool | None
    texts: dict[int, str] = field(default_factory=dict)
    ends: ParsedTimes | None = None
    undated: list[int] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)


def read_times(
    cells: Cells,
    heading: str = TIME,
    *,
    dates: Cells | None = None,
    parts: Mapping[str, TimePart] | None = None,
    mark: str | None = None,
    day_first: bool | None = None,
    zone: str | None = None,
    keys: Cells | None = None,
    content: Callable[[int], Hashable] = int,
    where: str | None = None,
    arrivals: Arrivals | None = None,
) -> Times:
    """Return the times of a column of texts, numbers or `datetime64`.

    Args:
        heading: The column's heading, which may state a unit or a zone.
        dates: A column of dates, for cells that hold only a time of day.
        parts: Columns such as "hour", by their names in `parts.PARTS`, for cells that lack them.
        mark: The decimal mark of numbers in text, if it is known.
        day_first: Whether 01/02/2024 is in February, where the column cannot tell.
        zone: The zone of times that state none. Without one they are in UTC.
        keys: Each row's key, since each key passes through a repeated hour on its own.
        content: Returns something that is equal for rows that are copies of each other.
        where: The file that holds the whole column. With None, each cell is read on its own.
        arrivals: For cells that are read on their own, the times of the messages before them.

    Raises:
        InputError: A whole column can be read in more than one way.
    """
    parts = {**(parts or {}), **({} if dates is None else {DATE: TimePart(DATE, dates)})}
    if DATE in parts and parts[DATE].cells is cells:
        del parts[DATE]
    if isinstance(cells, list) and where and (zone_after := _zone_after_each(cells)):
        cells, heading = [cell.removesuffix(zone_after) for cell in cells], heading + zone_after
    whole, numbered = joined(TimePart(heading, cells), parts, where)
    used = [name for name in (DATE, "hour") if name in parts and whole is not cells]
    headings = [heading, *(parts[name].heading for name in used)]

    @functools.cache
    def clock() -> datetime.tzinfo | None:
        stated = (zones.zone_of_heading(each, zone, where) for each in headings)
        return next(filter(None, stated), None if zone is None else zones.zone_named(zone))

    column = _parsed(whole, DATE if numbered else heading, mark, day_first, clock, where)
    if numbered:
        walls, local, reasons = period_starts(column.starts.seconds, numbered, clock(), where)
        column.starts, column.reasons = ParsedTimes(walls, local, {}), reasons | column.reasons
    seconds, local, _ = column.starts
    used_zone, by_clock = clock() if local.any() else None, False
    if local.any():
        walls, marks = column.starts.walls, np.full(len(seconds), -1)
        if used_zone is None and "time zone" in parts:
            beside.require_no_zone(parts["time zone"], walls, where)
        if used_zone and where is not None and "dst flag" in parts:
            marks = beside.flagged_passes(walls, parts["dst flag"], used_zone)
        names = functools.cache(lambda: None if keys is None else np.array(texts_of(keys), object))
        seconds = _in_utc(column, marks, used_zone, arrivals or Arrivals(), names, content, where)
        by_clock = bool((marks == 1).any() and not (np.diff(walls[local]) < 0).any())
    if "millisecond" in parts and (where is not None or beside.is_sure(parts["millisecond"])):
        seconds = seconds + beside.fractions(seconds, parts["millisecond"])
    ends = None
    if numbered:
        ends = seconds + numbered.period / (1 if numbered.quarters is None else 4)
    elif column.ends:
        ends = _ends(column, seconds, clock())
        for row in np.flatnonzero(ends <= seconds).tolist():
            column.reasons.setdefault(row, "which is not an interval that ends after it starts")
    seconds[list(column.reasons)] = np.nan

    def why(row: int, cell: str) -> str:
        text = column.texts.get(row, cell)
        if row not in column.reasons and "hour" in parts and text.startswith(f"{cell} "):
            return f'which with the hour "{text_of(parts["hour"].cells[row])[:40]}" is not a time'
        return column.reasons.get(row) or spellings.why_no_time(text, column.day_first)

    return Times(seconds, ends, why, str(used_zone) if used_zone else None, by_clock)


def _parsed(
    cells: Cells,
    heading: str,
    mark: str | None,
    day_first: bool | None,
    clock: Callable[[], datetime.tzinfo | None],
    where: str | None,
) -> _ParsedColumn:
    """Parse the cells, each with the quickest parser that accepts it."""
    alone = where is None
    if is_datetime64(cells):
        seconds = spellings.from_moments(np.asarray(cells))
        return _ParsedColumn(ParsedTimes(seconds, ~np.isnan(seconds), {}), day_first)
    texts = cells if isinstance(cells, list) else []
    try:
        numbers, rest = np.array(cells, np.float64), np.arange(len(cells))
        if mark == "," and "." in "".join(texts):
            raise ValueError(mark)
        starts = ParsedTimes.missing(len(cells))
    except ValueError:
        starts = spellings.from_iso(texts)
        rest = np.flatnonzero(np.isnan(starts.seconds))
        texts = [spellings.normalised(texts[row]) for row in rest.tolist()]
        numbers = numbers_of(texts, mark)
    worded = np.flatnonzero(np.isnan(numbers)).tolist() if texts else []
    if where is not None and (2 * len(rest) > len(cells)):
        spellings.require_unambiguous_numbers(texts, numbers, heading, where)
    numeric = spellings.from_numbers(numbers, texts, heading, alone=alone)
    starts.seconds[rest], starts.local[rest] = numeric.seconds, numeric.local
    words = {int(rest[k]): texts[k] for k in worded}
    column = _ParsedColumn(starts, day_first, words)
    if words:
        _read_words(column, clock, where)
    dates = np.isfinite(starts.seconds).sum() - np.isfinite(numbers).sum()
    if not alone and dates > len(cells) / 2:  # A small number among dates is no time.
        starts.seconds[rest[np.abs(numbers) < 1e8]] = np.nan
    starts.local[np.isnan(starts.seconds)] = False
    return column


def _read_words(
    column: _ParsedColumn, clock: Callable[[], datetime.tzinfo | None], where: str | None
) -> None:
    """Parse the rows of `column.texts` into `column`. They may be intervals."""
    words = list(column.texts.values())
    if where is not None:
        column.day_first = spellings.settle_day_first(words, column.day_first, where)
    intervals = intervals_in(words, clock, column.day_first, alone=where is None)
    ends = {}
    for row, cell in column.texts.items() if intervals else ():
        if interval := intervals.get(cell):
            column.texts[row], ends[row] = interval.start, interval.end
            column.undated += [row] * (not interval.dated)
        elif cell in intervals:
            if where is not None:
                raise InputError(f'{where} holds "{cell}", {AMBIGUOUS}.')
            column.reasons[row] = AMBIGUOUS
    _fill(column.starts, column.texts, column.day_first)
    if ends:
        column.ends = ParsedTimes.missing(len(column.starts.seconds))
        _fill(column.ends, ends, column.day_first)
        for row in ends:
            if np.isnan(column.ends.seconds[row]) and np.isfinite(column.starts.seconds[row]):
                column.reasons[row] = "whose end is not a time"
    column.starts.seconds[list(column.reasons)] = np.nan


def _fill(into: ParsedTimes, texts: dict[int, str], day_first: bool | None) -> None:
    rows = list(texts)
    read = spellings.from_texts(list(texts.values()), day_first)
    into.seconds[rows], into.local[rows] = read.seconds, read.local
    into.labels.update({rows[k]: label for k, label in read.labels.items()})


def _in_utc(
    column: _ParsedColumn,
    marks: Array,
    zone: datetime.tzinfo | None,
    arrivals: Arrivals,
    keys: Callable[[], Array | None],
    content: Callable[[int], Hashable],
    where: str | None,
) -> Floats:
    """Return the moments of the column's starts, and note why some wall times have none.

    Args:
        marks: Each row's pass through a repeated hour, or -1. The cells' own labels are added.
    """
    (seconds, local, labels), walls = column.starts, column.starts.walls
    if zone is None:
        why = f"which is a local time whose zone is not given. {GIVE_ZONE}"
        if where is not None and (len(labels) > 1 or {FIRST, SECOND} & {*labels.values()}):
            row = next(iter(labels))
            raise MissingZoneError(f'{where} holds "{column.texts[row]}", {why}.', list(labels))
        column.reasons |= dict.fromkeys(labels, why)
        walls[list(labels)] = np.nan
        if where is None:
            column.reasons |= arrivals.moments(walls, (walls, walls), marks, keys, None)[1]
        elif repeats := suspected_repeats(walls):
            FileOrder(walls, keys, content, where).require_none_of(repeats)
        return seconds
    first, second = zones.readings(walls, zone)
    for row, (passed, why) in _labelled(labels, first, second, zone).items():
        marks[row] = passed
        column.reasons |= {row: why} if why else {}
    lenient = where is not None and not column.ends
    for row in _skipped(walls, first > second, zone, lenient=lenient):
        column.reasons[row] = f"which does not exist in {zone}, as the clock skips it"
    walls[list(column.reasons)] = np.nan
    moments = np.where(local, np.where(marks == 1, second, first), seconds)
    if where is None:
        placed, reasons = arrivals.moments(walls, (first, second), marks, keys, zone)
        moments[list(placed)] = list(placed.values())
        column.reasons |= reasons
    elif zones.repeats_near(walls, zone):
        rows, ending = FileOrder(walls, keys, content, where).second_pass(zone, marks)
        moments[rows] = second[rows]
        moments[ending] = zones.readings(walls[ending] - 1, zone)[0] + 1
    return moments


def _labelled(
    labels: dict[int, str], first: Floats, second: Floats, zone: datetime.tzinfo
) -> dict[int, tuple[int, str]]:
    """Return each labelled row's pass through a repeated hour, or -1, and what is wrong with it."""
    rows, found = list(labels), {}
    names = [zones.abbreviations(each[rows], zone).tolist() for each in (first, second)]
    for row, label, *own in zip(rows, labels.values(), *names, strict=True):
        twice = first[row] < second[row]
        if label in (FIRST, SECOND):
            why = "" if twice else f"which is marked as a repeated hour, but is none in {zone}"
            found[row] = int(label == SECOND), why
        elif label in own:
            found[row] = own.index(label) if twice and own[0] != own[1] else -1, ""
        else:
            found[row] = -1, f"but the time in {zone} is then called {own[0]}, not {label}"
    return found


def _skipped(walls: Floats, skipped: Array, zone: datetime.tzinfo, *, lenient: bool) -> list[int]:
    """Return the rows whose wall time does not exist.

    The time at which the clock jumps does exist as the start of a day. If `lenient`, it also does
    in a table that stamps periods at their ends, which goes on without the time that it jumps to.
    """
    if not skipped.any():
        return []
    for moment, before, after in zones.changes_near(walls[skipped], zone):
        jump = moment + before
        instead = lenient and moment + after not in walls and np.nanmax(walls) > moment + after
        if instead or (jump % DAY == 0 and moment + after not in walls):
            skipped = skipped & (walls != jump)
    return list(np.flatnonzero(skipped).tolist())


def _ends(column: _ParsedColumn, starts: Floats, zone: datetime.tzinfo | None) -> Floats:
    """Return the first moment after each start at which the clock shows the interval's end."""
    assert column.ends
    walls, local, _ = column.ends
    ends, found = walls.copy(), np.zeros(len(walls), bool)
    for days in (0, 1):
        shown = walls.copy()
        shown[column.undated] += days * DAY
        options = [shown]
        if zone is not None:
            # An interval inside the first pass may end at the time from which the clock goes back.
            just_before = zones.readings(shown - 1, zone)[0] + 1
            first, second = zones.readings(column.starts.walls, zone)
            inside = (first < second) & (starts == first)
            options = [np.where(inside, just_before, np.nan), *zones.readings(shown, zone)]
            options = [np.where(local, option, shown) for option in options]
        for option in options:
            fits = ~found & (option > starts)
            ends[fits], found = option[fits], found | fits
    return np.where(found | np.isnan(walls), ends, starts)


def _zone_after_each(cells: list[str]) -> str:
    """Return the " (CET/CEST)" with which ENTSO-E may end every cell in place of the heading."""
    stated = re.search(r" \([A-Z]{3}/[A-Z]{4}\)$", cells[0][-20:]) if cells else None
    return stated[0] if stated and all(c.endswith(stated[0]) for c in cells if c) else ""
