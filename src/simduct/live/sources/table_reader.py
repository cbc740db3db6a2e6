"""A reader of events that are all in memory, whose position stays valid after a restart."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.live.sources.events import KNOWN, Events, Malformed


class TableReader:
    """Gives `events` in order, and each malformed row along with the events next to it.

    A position counts what was read, and holds a checksum of its values. So it does not depend on
    the source's path, format or line numbers, or on later rows.
    """

    quiet = 0.0
    zone: str | None = None

    def __init__(self, name: str, events: Events, malformed: Sequence[Malformed] = ()) -> None:
        self.name, self._where = name, "The source"
        self.load(events, malformed, None)

    def load(
        self,
        events: Events,
        malformed: Sequence[Malformed],
        unfinished: Malformed | None,
        given: Sequence[Malformed] = (),
    ) -> None:
        """Start again on these rows.

        Args:
            unfinished: A last line that may still be being written. It is given last, and a
                position allows it to become something else.
            given: Malformed rows that come before all others.
        """
        self.events, (rest, due) = events, _scheduled(malformed, events.places)
        self._malformed, self._due = [*given, *rest], np.append(np.full(len(given), -1), due)
        self._sums = np.cumsum([0, *map(checksum_of, self._malformed)])
        self._unfinished = [unfinished] if unfinished else []
        self._unfinished_given: int | None = None
        self._read = self._malformed_read = self._checked = 0
        self._columns = _columns_of(events)
        self._checksums = [0] * len(self._columns)

    @property
    def position(self) -> dict[str, Any]:
        for k, column in enumerate(self._columns):
            fresh = _as_bytes(column[self._checked : self._read])
            self._checksums[k] = zlib.crc32(fresh, self._checksums[k])
        self._checked = self._read
        sums = [*self._checksums, int(self._sums[self._malformed_read])]
        return {
            "events": self._read,
            "malformed": self._malformed_read,
            "checksum": zlib.crc32(repr(sums).encode()),
            "unfinished": self._unfinished_given,
        }

    @property
    def ended(self) -> bool:
        left = len(self.events) - self._read + len(self._malformed) - self._malformed_read
        return not (left or self._unfinished)

    def seek(self, position: Any, set_aside: Iterable[Malformed] = (), newest: float = 0.0) -> None:
        is_own = isinstance(position, Mapping) and "checksum" in position
        how = self._go_to(position) if is_own else "it is another kind of source"
        if how and not (is_own and self._reconcile(position, set_aside)):
            raise InputError(
                f"{self._where} is not what was read before: {how}. To go on, give the same data "
                "and options, with new events only after the old ones. Or start a new ledger."
            )

    def peek(self, most: int) -> Events:
        return self.events[self._read : self._read + most]

    def read(self, most: int) -> tuple[Events, list[Malformed]]:
        start, self._read = self._read, min(self._read + most, len(self.events))
        last = self._read == len(self.events)
        due = len(self._due) if last else int(np.searchsorted(self._due, self._read))
        bad = []
        for row in self._malformed[self._malformed_read : due]:
            if self._unfinished_given is not None and checksum_of(row) == self._unfinished_given:
                self._unfinished_given = None  # It was given before its line break came.
            else:
                bad.append(row)
        self._malformed_read = max(self._malformed_read, due)
        if last and self._unfinished:
            bad.append(self._unfinished.pop())
            self._unfinished_given = checksum_of(bad[-1])
        return self.events[start : self._read], bad

    def close(self) -> None:
        """Do nothing, since the reader holds no file open."""

    def _go_to(self, position: Mapping[str, Any]) -> str | None:
        """Go to a position. If these rows do not give it, return how the source differs."""
        read, bad_rows = position["events"], position["malformed"]
        if read > len(self.events):
            return f"it has {len(self.events):,} events, and {read:,} were read"
        self._read, self._malformed_read = read, min(bad_rows, len(self._malformed))
        self._unfinished_given = position["unfinished"]
        if self.position != position:
            return f"its first {read + bad_rows:,} rows are not those that were read"
        self._unfinished = [r for r in self._unfinished if checksum_of(r) != self._unfinished_given]
        return None

    def _reconcile(self, position: Mapping[str, Any], set_aside: Iterable[Malformed]) -> bool:
        """Return whether another reading of the source gives the position. Only a file has one."""
        return False


def _scheduled(malformed: Sequence[Malformed], places: Array) -> tuple[list[Malformed], Array]:
    """Return the malformed rows in the order to give them, and the event that each goes with.

    That event is the later of the two around the row, and is given by its index.
    """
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
    """Return the bytes to checksum. Those of two slices, joined, equal those of the whole."""
    if values.dtype.kind in "OU":
        return "\0".join([*values.tolist(), ""]).encode()
    return values.astype("<f8").tobytes()
