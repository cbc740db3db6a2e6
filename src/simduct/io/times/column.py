"""Reads a column of times. The other cells resolve an ambiguous cell, or the column is refused."""

import datetime
import functools
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import TIME, Array, Flags, Floats
from simduct.io.cells import Cells, is_datetime64, numbers_of, text_of
from simduct.io.times import beside, spellings, zones
from simduct.io.times.arrivals import Arrivals
from simduct.io.times.intervals import AMBIGUOUS, intervals_in
from simduct.io.times.parts import DATE, TimePart, joined, period_starts
from simduct.io.times.repeats import FileOrder, MissingZoneError, Passes, suspected_repeats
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


def read_times(
    cells: Cells,
    heading: str = TIME,
    *,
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
        parts: Columns that complete the cells, under the name `DATE` or a name in `parts.PARTS`.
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
    parts = dict(parts or {})
    if DATE in parts and parts[DATE].cells is cells:
        del parts[DATE]
    if isinstance(cells, list) and where and (zone_after := _zone_after_each(cells)):
        cells, heading = [cell.removesuffix(zone_after) for cell in cells], heading + zone_after
    whole, numbered = joined(TimePart(heading, cells), parts, where)
    used = [parts[name].heading for name in (DATE, "hour") if name in parts and whole is not cells]
    column = _Column([heading, *used], zone, day_first, keys, content, where, arrivals)
    column.parse(whole, DATE if numbered else heading, mark)
    if numbered:
        walls, local, reasons = period_starts(column.starts.seconds, numbered, column.zone, where)
        column.starts, column.reasons = ParsedTimes(walls, local, {}), reasons | column.reasons
    seconds, local, _ = column.starts
    used_zone, by_clock = column.zone if local.any() else None, False
    if used_zone:
        walls, stated = column.starts.walls, np.full(len(seconds), -1)
        if where is not None and "dst flag" in parts:
            stated = beside.flagged_passes(walls, parts["dst flag"], used_zone)
        seconds = column.moments(used_zone, stated)
        by_clock = 1 in stated and not (np.diff(walls[local]) < 0).any()
    elif local.any():
        if "time zone" in parts:
            beside.require_no_zone(parts["time zone"], column.starts.walls, where)
        column.check_without_zone()
    if "millisecond" in parts:
        seconds = seconds + beside.fractions(seconds, parts["millisecond"], alone=where is None)
    ends = seconds + numbered.row_length if numbered else column.end_moments(seconds)
    seconds[list(column.reasons)] = np.nan

    def why(row: int, cell: str) -> str:
        text = column.texts.get(row, cell)
        if row not in column.reasons and "hour" in parts and text.startswith(f"{cell} "):
            return f'which with the hour "{text_of(parts["hour"].cells[row])[:40]}" is not a time'
        return column.reasons.get(row) or spellings.why_no_time(text, column.day_first)

    return Times(seconds, ends, why, str(used_zone) if used_zone else None, by_clock)


@dataclass
class _Column:
    """A column of times while it is read: `parse` gives wall times, and `moments` gives UTC.

    The fields from `given_zone` to `arrivals` are the arguments of `read_times`.

    Attributes:
        ends: The ends of the rows' intervals, if any row is an interval.
        undated: The rows whose end had no date of its own.
        reasons: Why some rows have no time.
        texts: The rows that were read as text, each as it was given to `spellings`.
    """

    headings: Sequence[str]
    given_zone: str | None
    day_first: bool | None
    keys: Cells | None
    content: Callable[[int], Hashable]
    where: str | None
    arrivals: Arrivals | None
    starts: ParsedTimes = field(init=False)
    ends: ParsedTimes | None = None
    undated: list[int] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)
    texts: dict[int, str] = field(default_factory=dict)

    @functools.cached_property
    def zone(self) -> datetime.tzinfo | None:
        """The zone of a heading, or else the given one. Ask only if needed, as it may raise."""
        given = None if self.given_zone is None else zones.zone_named(self.given_zone)
        found = (zones.zone_of_heading(h, self.given_zone, self.where) for h in self.headings)
        return next(filter(None, found), given)

    def parse(self, cells: Cells, heading: str, mark: str | None) -> None:
        """Parse the cells, each with the quickest parser that accepts it."""
        if is_datetime64(cells):
            seconds = spellings.from_moments(np.asarray(cells))
            self.starts = ParsedTimes(seconds, ~np.isnan(seconds), {})
            return
        texts, where = cells if isinstance(cells, list) else [], self.where
        try:
            numbers, rest = np.array(cells, np.float64), np.arange(len(cells))
            if mark == "," and "." in "".join(texts):  # The points do not mark decimals.
                raise ValueError(mark)
            self.starts = ParsedTimes.missing(len(cells))
        except ValueError:
            self.starts = spellings.from_iso(texts)
            rest = np.flatnonzero(np.isnan(self.starts.seconds))
            texts = [spellings.normalised(texts[row]) for row in rest.tolist()]
            numbers = numbers_of(texts, mark)
        if where is not None and 2 * len(rest) > len(cells):
            spellings.require_unambiguous_numbers(texts, numbers, heading, where)
        seconds, local, _ = self.starts
        numeric = spellings.from_numbers(numbers, texts, heading, alone=where is None)
        seconds[rest], local[rest] = numeric.seconds, numeric.local
        if texts and (worded := np.flatnonzero(np.isnan(numbers)).tolist()):
            self.texts = {int(rest[k]): texts[k] for k in worded}
            self._parse_texts()
        dates = np.isfinite(seconds).sum() - np.isfinite(numbers).sum()
        if where is not None and dates > len(cells) / 2:  # A small number among dates is no time.
            seconds[rest[np.abs(numbers) < 1e8]] = np.nan
        local[np.isnan(seconds)] = False

    def _parse_texts(self) -> None:
        """Parse the rows of `texts`, which may be intervals."""
        words, where = list(self.texts.values()), self.where
        if where is not None:
            self.day_first = spellings.settle_day_first(words, self.day_first, where)
        intervals = intervals_in(words, lambda: self.zone, self.day_first, alone=where is None)
        ends = {}
        for row, cell in self.texts.items() if intervals else ():
            if interval := intervals.get(cell):
                self.texts[row], ends[row] = interval.start, interval.end
                self.undated += [row] * interval.undated
            elif cell in intervals:
                if where is not None:
                    raise InputError(f'{where} holds "{cell}", {AMBIGUOUS}.')
                self.reasons[row] = AMBIGUOUS
        self.starts.fill(self.texts, self.day_first)
        if ends:
            self.ends = ParsedTimes.missing(len(self.starts.seconds))
            self.ends.fill(ends, self.day_first)
            for row in ends:
                if np.isnan(self.ends.seconds[row]) and np.isfinite(self.starts.seconds[row]):
                    self.reasons[row] = "whose end is not a time"
        self.starts.seconds[list(self.reasons)] = np.nan

    def check_without_zone(self) -> None:
        """Refuse the file, or else the rows, whose labels or order show that they are not UTC."""
        walls, labels, where = self.starts.walls, self.starts.labels, self.where
        why = f"which is a local time whose zone is not given. {GIVE_ZONE}"
        if where is not None and (len(labels) > 1 or {FIRST, SECOND} & {*labels.values()}):
            rows = list(labels)
            raise MissingZoneError(f'{where} holds "{self.texts[rows[0]]}", {why}.', rows)
        self.reasons |= dict.fromkeys(labels, why)
        walls[list(labels)] = np.nan
        self._passes(walls, None, np.full(len(walls), -1))

    def moments(self, zone: datetime.tzinfo, stated: Array) -> Floats:
        """Return the moments of the starts, and note why some wall times have none.

        Args:
            stated: Each row's pass through a repeated hour, or -1. The cells' labels are added.
        """
        walls = self.starts.walls
        first, second = zones.readings(walls, zone)
        self._read_labels(first, second, zone, stated)
        lenient = self.where is not None and not self.ends
        for row in _skipped(walls, first > second, zone, lenient=lenient):
            self.reasons[row] = f"which does not exist in {zone}, as the clock skips it"
        walls[list(self.reasons)] = np.nan
        passes = self._passes(walls, zone, stated)
        moments = np.where(stated == 1, second, first)
        moments[passes.second] = second[passes.second]
        moments[passes.ending] = zones.period_ends(walls[passes.ending], zone)
        return np.where(self.starts.local, moments, self.starts.seconds)

    def _passes(self, walls: Floats, zone: datetime.tzinfo | None, stated: Array) -> Passes:
        """Tell the passes of repeated hours apart, by the order of the messages or of the file."""
        passes = Passes()
        if self.where is None:
            passes = (self.arrivals or Arrivals()).passes(walls, self.keys, zone, stated)
        elif zone and zones.repeats_near(walls, zone):
            passes = FileOrder(walls, self.keys, self.content, self.where).passes(zone, stated)
        elif not zone and (repeats := suspected_repeats(walls)):
            FileOrder(walls, self.keys, self.content, self.where).require_none_of(repeats)
        self.reasons |= passes.reasons
        return passes

    def _read_labels(
        self, first: Floats, second: Floats, zone: datetime.tzinfo, stated: Array
    ) -> None:
        """Note the pass that each label, such as CEST or the A of 2A:00, states, or its fault."""
        labels = self.starts.labels
        names = [zones.abbreviations(each[list(labels)], zone).tolist() for each in (first, second)]
        for (row, label), *own in zip(labels.items(), *names, strict=True):
            twice = first[row] < second[row]
            if label in (FIRST, SECOND):
                stated[row] = label == SECOND
                if not twice:
                    self.reasons[row] = f"which is marked as a repeated hour, but is none in {zone}"
            elif label in own:
                stated[row] = own.index(label) if twice and own[0] != own[1] else -1
            else:
                stated[row] = -1
                self.reasons[row] = f"but the time in {zone} is then called {own[0]}, not {label}"

    def end_moments(self, starts: Floats) -> Floats | None:
        """Return the first moment after each start at which the clock shows its interval's end."""
        if not self.ends:
            return None
        (walls, local, _), zone = self.ends, self.zone or datetime.UTC
        first, second = zones.readings(self.starts.walls, zone)
        in_first_pass = (first < second) & (starts == first)
        options = []
        next_day = walls.copy()
        next_day[self.undated] += DAY
        for shown in (walls, next_day):
            # An interval inside the first pass may end at the time from which the clock goes back.
            at_change = np.where(in_first_pass, zones.period_ends(shown, zone), np.nan)
            readings = at_change, *zones.readings(shown, zone)
            options += [np.where(local, each, shown) for each in readings]
        ends = np.where(np.isnan(walls), np.nan, starts)
        ends = np.select([option > starts for option in options], options, ends)
        for row in np.flatnonzero(ends <= starts).tolist():
            self.reasons.setdefault(row, "which is not an interval that ends after it starts")
        return ends


def _skipped(walls: Floats, skipped: Flags, zone: datetime.tzinfo, *, lenient: bool) -> list[int]:
    """Return the rows whose wall time does not exist.

    The time at which the clock jumps does exist as the start of a day. If `lenient`, it also does
    in a table that stamps periods at their ends, which goes on without the time that it jumps to.
    """
    for moment, before, after in zones.changes_near(walls[skipped], zone):
        jump, landing = moment + before, moment + after
        if landing not in walls and (jump % DAY == 0 or (lenient and np.nanmax(walls) > landing)):
            skipped = skipped & (walls != jump)
    return list(np.flatnonzero(skipped).tolist())


def _zone_after_each(cells: list[str]) -> str:
    """Return the " (CET/CEST)" with which ENTSO-E may end every cell in place of the heading."""
    stated = re.search(r" \([A-Z]{3}/[A-Z]{4}\)$", cells[0][-20:]) if cells else None
    return stated[0] if stated and all(c.endswith(stated[0]) for c in cells if c) else ""
