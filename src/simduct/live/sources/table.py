"""Events in memory: their order, and a reader whose position outlasts the process."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.errors import InputError, suggest
from simduct.core.values import TIME, Array, Flags, Floats
from simduct.io.cells import numbers_of
from simduct.io.times.column import Times
from simduct.io.times.spellings import from_moments
from simduct.live.definition.stream import Stream, all_fields, known_column
from simduct.live.sources.events import KNOWN, Events, Malformed
from simduct.live.sources.rows import Rows, sift


def events_of(columns: Mapping[str, ArrayLike], stream: Stream) -> tuple[Events, list[Malformed]]:
    """From a column for each field, and "time" in seconds. Places count the rows from 1."""
    cells = {}
    for name in (TIME, *all_fields(stream), *filter(None, [known_column(stream)])):
        if name in columns:
            cells[name] = np.asarray(columns[name])
            if cells[name].ndim != 1 or len(cells[name]) != len(cells[TIME]):
                raise InputError(
                    f'The column "{name}" must have one value for each time, '
                    f"not the shape {cells[name].shape}."
                )
        elif not (name == stream.key and stream.key_optional):
            raise InputError(f'The events have no column "{name}". {suggest(name, columns)}')
    column = known_column(stream)
    rows = Rows(
        cells | ({KNOWN: cells[column]} if column else {}),
        np.arange(1, len(cells[TIME]) + 1),
        lambda row: ", ".join(f"{name}={values[row]}" for name, values in cells.items()),
    )
    events, bad = sift(rows, _times(cells[TIME]), stream, _times(cells[column]) if column else None)
    return in_order_of_knowing(events, stream), bad


def _times(cells: Array) -> Times:
    return Times(from_moments(cells) if cells.dtype.kind == "M" else numbers_of(cells, None))


def in_order(events: Events, *, sort: bool, stray_share: float = 0.05) -> Events:
    """As they arrived, unless they are newest first, or grouped by key, or are to be sorted.

    Rows that are grouped by key are merged even if up to `stray_share` have a time out of order.
    """
    steps, same = np.diff(events.times), events.keys[1:] == events.keys[:-1]
    runs = len(events) - int(same.sum())
    grouped = 2 * runs <= len(events) and runs == len(set(events.keys))
    steps = steps[same] if grouped else steps
    if (steps < 0).sum() > 3 * (steps > 0).sum():
        events, steps = events[::-1], -steps
    if sort:
        return events[np.argsort(events.times, kind="stable")]
    if grouped and runs > 1 and (steps < 0).mean() <= stray_share:
        same = events.keys[1:] == events.keys[:-1]
        times = _without_strays(events.times, same)
        if (np.diff(times)[same] >= 0).all():
            return events[np.argsort(times, kind="stable")]
    return events


def _without_strays(times: Floats, same: Flags) -> Floats:
    """Give each lone time that is out of order its neighbour's, so that its row keeps its place.

    `same` says whether each row has the key of the row after it.
    """
    times = times.copy()
    for row in np.flatnonzero(same & (np.diff(times) < 0)).tolist():
        if row and same[row - 1]:
            ahead = times[row - 1] <= times[row + 1]
        else:
            ahead = row + 1 < len(same) and times[row] > times[row + 2]
        times[row : row + 2] = times[row + 1] if ahead else times[row]
    return times


def in_order_of_knowing(events: Events, stream: Stream) -> Events:
    """Sort the events by the stream's `known_at` column, if it has one: that is how they came."""
    if not known_column(stream):
        return events
    return events[np.argsort(events.numbers[KNOWN], kind="stable")]


class TableReader:
    """Gives `events` in their order, and each malformed row with an event beside it in the source.

    A position counts what was read, and holds a checksum of its values. So it does not depend on
    the source's path, its format, its lines, or on what comes after.

    Args:
        unfinished: A last line that may still be being written. It is given last, and a position
            allows it to become something else.
        where: What messages call the source.
    """

    quiet = 0.0

    def __init__(
        self,
        name: str,
        events: Events,
        malformed: Sequence[Malformed] = (),
        *,
        unfinished: Malformed | None = None,
        where: str = "The source",
    ) -> None:
        self.name, self._where = name, where
        self.load(events, malformed, unfinished)

    def load(
        self,
        events: Events,
        malformed: Sequence[Malformed],
        unfinished: Malformed | None,
        given: Sequence[Malformed] = (),
    ) -> None:
        """Start again on these rows. `given` are malformed ones that come before all others."""
        self._events, (rest, due) = events, _scheduled(malformed, events.places)
        self._malformed, self._due = [*given, *rest], np.append(np.full(len(given), -1), due)
        self._sums = np.cumsum([0, *map(checksum_of, self._malformed)])
        self._unfinished = [unfinished] if unfinished else []
        self._unfinished_given: int | None = None
        self._read = self._refused = self._checked = 0
        self._columns = _columns_of(events)
        self._checksums = [0] * len(self._columns)

    @property
    def events(self) -> Events:
        """All that it holds, whether they have been read or not."""
        return self._events

    @property
    def position(self) -> dict[str, Any]:
        for k, column in enumerate(self._columns):
            fresh = _as_bytes(column[self._checked : self._read])
            self._checksums[k] = zlib.crc32(fresh, self._checksums[k])
        self._checked = self._read
        sums = [*self._checksums, int(self._sums[self._refused])]
        return {
            "events": self._read,
            "malformed": self._refused,
            "checksum": zlib.crc32(repr(sums).encode()),
            "unfinished": self._unfinished_given,
        }

    @property
    def ended(self) -> bool:
        left = len(self._events) - self._read + len(self._malformed) - self._refused
        return not (left or self._unfinished)

    def seek(self, position: Any) -> None:
        if not (isinstance(position, Mapping) and position.keys() == self.position.keys()):
            raise self._changed("it is another kind of source")
        read, refused = position["events"], position["malformed"]
        if read > len(self._events):
            raise self._changed(f"it has {len(self._events):,} events, and {read:,} were read")
        self._read, self._refused = read, min(refused, len(self._malformed))
        self._unfinished_given = position["unfinished"]
        if self.position != position:
            raise self._changed(f"its first {read + refused:,} rows are not those that were read")
        self._unfinished = [r for r in self._unfinished if checksum_of(r) != self._unfinished_given]

    def peek(self, most: int) -> Events:
        return self._events[self._read : self._read + most]

    def read(self, most: int) -> tuple[Events, list[Malformed]]:
        start, self._read = self._read, min(self._read + most, len(self._events))
        last = self._read == len(self._events)
        due = len(self._due) if last else int(np.searchsorted(self._due, self._read))
        bad = []
        for row in self._malformed[self._refused : due]:
            if self._unfinished_given is not None and checksum_of(row) == self._unfinished_given:
                self._unfinished_given = None  # Its line was ended as it stood.
            else:
                bad.append(row)
        self._refused = max(self._refused, due)
        if last and self._unfinished:
            bad.append(self._unfinished.pop())
            self._unfinished_given = checksum_of(bad[-1])
        return self._events[start : self._read], bad

    def close(self) -> None:
        """It holds nothing open."""

    def _changed(self, how: str) -> InputError:
        return InputError(
            f"{self._where} is not what was read before: {how}. To go on, give the same data and "
            "options, with new events only after the old ones. Or start a new ledger."
        )


def _scheduled(malformed: Sequence[Malformed], places: Array) -> tuple[list[Malformed], Array]:
    """In the order of giving, with the index of the later event of the two around each."""
    if not (len(malformed) and len(places)):
        return list(malformed), np.zeros(len(malformed), np.int64)
    own, by_place = np.array([row.place for row in malformed]), np.argsort(places)
    after = np.searchsorted(places[by_place], own)
    due = np.maximum(*(by_place.take(side, mode="clip") for side in (after - 1, after)))
    order = np.lexsort((own if places[0] <= places[-1] else -own, due))
    return [malformed[k] for k in order.tolist()], due[order]


def _columns_of(events: Events) -> list[Array]:
    fields = events.numbers, events.texts
    values = [each[name] for each in fields for name in sorted(each) if name != KNOWN]
    return [events.times, events.keys, *values]


def checksum_of(row: Malformed) -> int:
    return zlib.crc32(row.content.encode())


def _as_bytes(values: Array) -> bytes:
    """Those of two slices add up to those of the whole."""
    if values.dtype.kind in "OU":
        return "\0".join([*values.tolist(), ""]).encode()
    return values.astype("<f8").tobytes()
