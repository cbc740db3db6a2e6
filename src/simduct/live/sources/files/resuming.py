"""Resumes a file where a ledger stopped, even if the same rows are now read differently.

Rows can read differently after a newer release, with another option, or because a last line has
grown. One rule covers all three. The events that the ledger used are made again from the file, in
each way that it may have read them, until they give the position's checksum. They keep those
values, rows that were set aside stay so, and later rows are read as today. The position's "misread"
counts the events that keep the reading of release 0.1.0.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simduct.core.errors import InputError, log
from simduct.live.sources.decoding.rows import AmbiguousRows, malformed
from simduct.live.sources.events import Events, Malformed
from simduct.live.sources.files.legacy_reading import report_differences
from simduct.live.sources.table_reader import TableReader, checksum_of

_GROWN = "it was half written when it was used"


@dataclass(frozen=True)
class FileContents:
    """The events and the malformed rows that one reading of a file gave.

    A place is the number of a line or row in the file.

    Attributes:
        events: The events, in the order in which they are to be used.
        row_at: Returns what the file holds at a place, as a malformed row would show it.
        zone: The zone in which its local times were read.
        open_line: The place of a last line that was read although no line break ends it.
        prefixes: Yields, for a place, each prefix of its line with the events that it would give.
    """

    events: Events
    malformed: Sequence[Malformed]
    row_at: Callable[[int], str]
    ambiguous: Sequence[AmbiguousRows] = ()
    zone: str | None = None
    open_line: int | None = None
    prefixes: Callable[[int], Iterable[tuple[str, Events]]] = lambda place: ()

    @property
    def places(self) -> list[int]:
        return [*self.events.places.tolist(), *(row.place for row in self.malformed)]


class FileReader(TableReader):
    """A reader of a file's events, which can resume a position that another reading gave.

    Args:
        read: Reads the file. Its arguments say whether to include a last line that would otherwise
            wait, and whether to read the rows as release 0.1.0 did.
    """

    def __init__(self, read: Callable[[bool, bool], FileContents], where: str) -> None:
        self.name, self._where, self._read_file = "file", where, read
        self._misread: dict[str, int] = {}
        # A stored position stays in use until the counts of events and malformed rows change.
        self._unmoved: dict[tuple[int, int], dict[str, Any]] = {}
        self._load_contents(read(False, False))

    @property
    def position(self) -> dict[str, Any]:
        held = self._unmoved.get((self._read, self._malformed_read))
        return held or super().position | self._misread

    def read(self, most: int) -> tuple[Events, list[Malformed]]:
        for places, refusal in self._ambiguous:
            bad = [row.place for row in self._malformed[self._malformed_read :]]
            if np.isin(places, np.append(self.events.places[self._read :], bad)).any():
                raise InputError(refusal)
            log.warning("simduct: %s This ledger is past that, and goes on as before.", refusal)
        self._ambiguous: Sequence[AmbiguousRows] = ()
        return super().read(most)

    def _reconcile(self, position: Mapping[str, Any], set_aside: Iterable[Malformed]) -> bool:
        """Go to the position under the first reading that fits it. Return whether one does."""
        count, aside = position.get("misread", position["events"]), list(set_aside)
        ways = [True] if "misread" in position else [False, True]
        for legacy, with_open_line in itertools.product(ways, [False, True]):
            try:
                today = self._read_file(with_open_line, False)
                if with_open_line and not today.open_line:
                    continue
                earlier = self._read_file(with_open_line, True) if legacy else None
            except InputError:
                continue
            given = _counted(aside, position, today)
            contents = _without(today, given)
            if earlier:
                contents = _spliced(_without(earlier, given), count, contents)
                if count == position["events"]:
                    contents = replace(contents, prefixes=earlier.prefixes)
                self._misread = {"misread": count}
            stored = {**position, **self._misread}
            if self._fits(contents, given, stored):
                # A line that should wait may be in the reading only if it has been used.
                if with_open_line and today.open_line in self.events.places[self._read :]:
                    continue
            elif not self._pass_half_line(contents, given, stored):
                continue
            if earlier and self._read <= count:
                used, unused = self.events[: self._read], self.events[self._read :]
                report_differences(used, unused, today.events, self._where)
            return True
        return False

    def _pass_half_line(
        self, contents: FileContents, given: list[Malformed], position: Mapping[str, Any]
    ) -> bool:
        """If the last used line was half written at the time, go past it and return True."""
        events, places = contents.events, sorted(contents.places)
        if not 0 < position["events"] <= len(places):
            return False
        place = places[position["events"] - 1]
        before, rest = events[events.places < place], events[events.places != place]
        if (rest.places[: len(before)] > place).any():
            return False
        turn = int(np.append(events.places[events.places <= place] == place, True).argmax())

        def fits(half: Events) -> bool:
            used = Events.joined([before[:turn], half, before[turn:]])
            return self._fits(replace(contents, events=used, malformed=()), given, position)

        if not (text := next((t for t, half in contents.prefixes(place) if fits(half)), "")):
            return False
        if place != contents.open_line:  # An open line may grow further, and nothing follows it.
            whole = malformed(place, _GROWN, contents.row_at(place))
            bad = sorted([whole, *(row for row in contents.malformed if row.place != place)])
            self._load_contents(replace(contents, events=rest, malformed=bad), given)
            self._read, self._malformed_read = len(before), len(given)
            # Until the line has been given as malformed, a restart must still know it as used.
            self._unmoved = {(self._read, self._malformed_read): dict(position)}
            self._misread = {name: min(n, len(before)) for name, n in self._misread.items()}
            log.warning(
                'simduct: line %d of %s was used as "%s", and has since become "%s". It is set '
                "aside. Use --growing for a file that is still being written.",
                *(place, self._where, text[:80], whole.content[:80]),
            )
        return True

    def _fits(
        self, contents: FileContents, given: list[Malformed], position: Mapping[str, Any]
    ) -> bool:
        """Load `contents`, go to the position, and return whether the checksum matches."""
        self._load_contents(contents, given)
        return not self._go_to(position)

    def _load_contents(self, contents: FileContents, given: Sequence[Malformed] = ()) -> None:
        """Start again on `contents`. `given` are malformed rows that come before all others."""
        self._ambiguous, self.zone = contents.ambiguous, contents.zone
        bad = list(contents.malformed)
        unfinished = bad.pop() if bad and bad[-1].place == contents.open_line else None
        self.load(contents.events, bad, unfinished, given)


def _spliced(earlier: FileContents, count: int, today: FileContents) -> FileContents:
    """Return today's contents, with the first `count` events as the earlier reading gave them."""
    used, places = earlier.events[:count], set(earlier.events.places[:count].tolist())
    events = Events.joined([used, today.events[~np.isin(today.events.places, used.places)]])
    bad = [row for row in today.malformed if row.place not in places]
    return replace(today, events=events, malformed=bad)


def _counted(
    set_aside: list[Malformed], position: Mapping[str, Any], contents: FileContents
) -> list[Malformed]:
    """Return the rows of `set_aside` that a position counts, which excludes unfinished lines."""

    def unfinished(k: int) -> tuple[bool, bool, int]:
        row = set_aside[k]
        has_grown = contents.row_at(row.place) != row.content
        return checksum_of(row) == position["unfinished"], has_grown, k

    kept = sorted(range(len(set_aside)), key=unfinished)[: position["malformed"]]
    return [set_aside[k] for k in sorted(kept)]


def _without(contents: FileContents, given: Sequence[Malformed]) -> FileContents:
    """Return the contents without the `given` rows, which may have moved or changed since."""
    moved = [row for row in given if contents.row_at(row.place) != row.content]
    places = {row.place for row in given} - {row.place for row in moved}
    changed = set()
    if moved:  # As in a file that grows at its top.
        wanted: dict[str, list[int]] = {row.content: [] for row in moved}
        for place in sorted(set(contents.places)):
            if place not in places and (content := contents.row_at(place)) in wanted:
                wanted[content].append(place)
        for row in moved:
            if wanted[row.content]:
                places.add(wanted[row.content].pop())
            else:
                changed.add(row.place)
    events = contents.events[~np.isin(contents.events.places, list(places))]
    gone = places | changed
    bad = [row for row in contents.malformed if row.place not in gone]
    return replace(contents, events=events, malformed=bad)
