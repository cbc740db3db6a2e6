"""Goes on reading a file where a ledger stopped, also if some rows read differently by now.

That happens when a row that was set aside has become readable, with a newer release or another
option, and when a last line that was taken for whole has grown. Such a row stays set aside. Every
other event that was read must still match the position's checksum.

If the events that were read have other times by now, they keep their old ones, and those after
them get their true times. The position counts the former in "misread".
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import Array
from simduct.live.sources.events import Events, Malformed
from simduct.live.sources.misread import difference, require_not_late
from simduct.live.sources.rows import malformed
from simduct.live.sources.table import TableReader, checksum_of

_GROWN = "it was half written when it was used"


class Repeated(NamedTuple):
    """The places of rows that need a zone and were read without one, and the refusal of them.

    A ledger that is past these rows may go on, so they are refused only when reading begins.
    """

    places: Array
    refusal: str


@dataclass(frozen=True)
class Contents:
    """All that one reading of a file gave.

    Attributes:
        events: In the order in which they are to be used.
        row_at: Returns what the file holds at a place, as a malformed row would show it.
        open_line: The place of a last line that was read although no line break ends it.
        zone: The zone in which its local times were read.
    """

    events: Events
    malformed: Sequence[Malformed]
    row_at: Callable[[int], str]
    open_line: int | None = None
    repeated: Repeated | None = None
    zone: str | None = None


class FileReader(TableReader):
    """A reader of a file. If it has used a line that may yet grow, its position says so in "open".

    Args:
        read: Reads the file; given True, with a last line that would otherwise wait.
        read_as_earlier: Does the same, with the times that release 0.1.0 gave the rows.
    """

    _open: Malformed | None
    _open_from: int
    _without_open: tuple[dict[str, Any], dict[str, int]]
    _waiting_at: dict[str, Any]
    _repeated: Repeated | None

    def __init__(
        self,
        read: Callable[[bool], Contents],
        read_as_earlier: Callable[[bool], Contents],
        where: str,
    ) -> None:
        self.name, self._where, self._read_file = "file", where, read
        self._read_as_earlier = read_as_earlier
        self._misread: dict[str, int] = {}
        self._take(read(False))

    @property
    def position(self) -> dict[str, Any]:
        if self._waiting_at:
            return self._waiting_at
        position = super().position | self._misread
        if self._open and self._read > self._open_from:
            if self._without_open[0] != position:
                used = self._events[: self._read]
                rest = used[used.places != self._open.place]
                checksum = self.checksum_with(rest)
                self._without_open = position, {"events": len(rest), "checksum": checksum}
            line = {"place": self._open.place, "content": self._open.content}
            return position | {"open": line | self._without_open[1]}
        return position

    def seek(self, position: Any, set_aside: Iterable[Malformed] = ()) -> None:
        """Go to a position. `set_aside` are the malformed rows given before it, in their order."""
        try:
            self._seek_exactly(position)
        except InputError:
            is_own = isinstance(position, Mapping) and "checksum" in position
            aside = list(set_aside)
            if not (is_own and (self._reconcile(position, aside) or self._splice(position, aside))):
                raise

    def read(self, most: int) -> tuple[Events, list[Malformed]]:
        if self._repeated:
            unread = [
                *self._events.places[self._read :],
                *(r.place for r in self._malformed[self._refused :]),
            ]
            if np.isin(self._repeated.places, unread).any():
                raise InputError(self._repeated.refusal)
            log.warning("simduct: %s This ledger goes on in UTC.", self._repeated.refusal)
            self._repeated = None
        return super().read(most)

    def _splice(self, position: Mapping[str, Any], set_aside: list[Malformed]) -> bool:
        """Return whether the position fits once the events that were misread have their old times.

        Raises:
            InputError: It fits, but the events after those would be late.
        """
        count, read_now = position.get("misread", position["events"]), self._read_file
        now = self._events

        def spliced(with_open_line: bool) -> Contents:
            nonlocal now
            contents, earlier = read_now(with_open_line), self._read_as_earlier(with_open_line)
            used = _without(earlier, _counted(set_aside, position, earlier))[0][:count]
            now, places = contents.events, set(used.places.tolist())
            events = Events.joined([used, now[~np.isin(now.places, used.places)]])
            bad = [row for row in contents.malformed if row.place not in places]
            return replace(contents, events=events, malformed=bad)

        self._read_file, self._misread = spliced, {"misread": count}
        if not self._reconcile({**position, **self._misread}, set_aside):
            return False
        used, unused = self._events[:count], self._events[count:]
        if self._read == count and (cause := difference(used, now, self._where)):
            require_not_late(used, unused, cause)
            log.warning("simduct: %s New events get their true times.", cause)
        return True

    def _seek_exactly(self, position: Any) -> None:
        if isinstance(position, Mapping):
            position = {name: value for name, value in position.items() if name != "open"}
        line, self._open = self._open, None  # Whether a line is open is not compared.
        try:
            super().seek(position)
        finally:
            self._open = line

    def _reconcile(self, position: Mapping[str, Any], set_aside: list[Malformed]) -> bool:
        """Return whether the position fits once the rows that read differently are left out."""
        for with_open_line in (False, True):
            with contextlib.suppress(InputError):
                contents = self._read_file(with_open_line)
                given = _counted(set_aside, position, contents)
                with contextlib.suppress(InputError):
                    self._take(contents, given)
                    self._seek_exactly(position)
                    # A line that should wait may be in the reading only if it has been used.
                    if not (with_open_line and self._open and self._read <= self._open_from):
                        return True
                if "open" in position and self._pass_open_line(contents, given, position):
                    return True
        return False

    def _pass_open_line(
        self, contents: Contents, given: list[Malformed], position: Mapping[str, Any]
    ) -> bool:
        """Go past a line that was used while it was half written. Return whether it is there."""
        line = position["open"]
        place, now = line["place"], contents.row_at(line["place"])
        # Half a character was read as some other one.
        if not _in_ascii(now).startswith(_in_ascii(line["content"])):
            return False
        self._take(contents, given, grown=place)
        self._seek_exactly({**position, "events": line["events"], "checksum": line["checksum"]})
        if place == contents.open_line:
            self._waiting_at = dict(position)
            return self.ended  # That position cannot count further events.
        log.warning(
            'simduct: line %d of %s was used as "%s", and has since become "%s". It is set '
            "aside. Use --growing for a file that is still being written.",
            *(place, self._where, line["content"][:80], now[:80]),
        )
        return True

    def _take(
        self, contents: Contents, given: Sequence[Malformed] = (), grown: int | None = None
    ) -> None:
        """Start on `contents`, with `given` in place of the rows that they stand for."""
        events, bad = contents.events, list(contents.malformed)
        self._repeated, self.zone = contents.repeated, contents.zone
        if given:
            events, bad = _without(contents, given)
        if grown is not None:
            events, bad = events[events.places != grown], [r for r in bad if r.place != grown]
            if grown != contents.open_line:
                bad = sorted([*bad, malformed(grown, _GROWN, contents.row_at(grown))])
        unfinished = bad.pop() if bad and bad[-1].place == contents.open_line else None
        self.load(events, bad, unfinished, given)
        rows = np.flatnonzero(events.places == contents.open_line)
        self._open, self._open_from = None, int(rows[0]) if len(rows) else len(events)
        if len(rows) and contents.open_line:
            self._open = malformed(contents.open_line, "", contents.row_at(contents.open_line))
        self._without_open, self._waiting_at = ({}, {}), {}


def _counted(
    set_aside: list[Malformed], position: Mapping[str, Any], contents: Contents
) -> list[Malformed]:
    """Return the rows that a position counts: all but those that were unfinished lines."""

    def unfinished(k: int) -> tuple[bool, bool, int]:
        row = set_aside[k]
        has_grown = contents.row_at(row.place) != row.content
        return checksum_of(row) == position["unfinished"], has_grown, k

    kept = sorted(range(len(set_aside)), key=unfinished)[: position["malformed"]]
    return [set_aside[k] for k in sorted(kept)]


def _without(contents: Contents, given: Sequence[Malformed]) -> tuple[Events, list[Malformed]]:
    """Return the events and the malformed rows that are none of `given`."""
    moved = [row for row in given if contents.row_at(row.place) != row.content]
    places = {row.place for row in given} - {row.place for row in moved}
    changed = set()
    if moved:  # As in a file that grows at its top.
        wanted: dict[str, list[int]] = {row.content: [] for row in moved}
        for place in sorted(
            {*contents.events.places.tolist(), *(r.place for r in contents.malformed)}
        ):
            if place not in places and (content := contents.row_at(place)) in wanted:
                wanted[content].append(place)
        for row in moved:
            if wanted[row.content]:
                places.add(wanted[row.content].pop())
            else:
                changed.add(row.place)
    events = contents.events[~np.isin(contents.events.places, list(places))]
    gone = places | changed
    return events, [row for row in contents.malformed if row.place not in gone]


def _in_ascii(text: str) -> bytes:
    return text.encode("ascii", "ignore")
