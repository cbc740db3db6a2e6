"""Reads one file or partition for the intake, and sets aside the events whose time is unfit."""

import json
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import Flags, Floats
from simduct.live.sources.clocks import LOOK_AHEAD, SKEW, ClockCheck
from simduct.live.sources.events import (
    NO_EVENTS,
    Events,
    Malformed,
    Reader,
    as_json,
    from_json,
    stamps_of,
)
from simduct.live.sources.guesses import GuessGuard
from simduct.live.sources.partitions import Partition
from simduct.live.sources.resuming import FileReader
from simduct.live.sources.table import TableReader
from simduct.live.sources.timing import Timing, moments_of_knowing
from simduct.live.times import as_text

CAUSES = LATE, DUPLICATE, MALFORMED = "late", "duplicate", "malformed"

GRACE = 5.0  # Seconds by which the event of a partition that was idle may lag the clock.
_AHEAD = "is ahead of the events after it. If their times are right, give the stream more lateness"
_LOCAL = (
    "lies in the future. If the source's times are local, give their --zone. If its events are "
    "announced ahead, give its Stream delay=0, and each order waits until it is due"
)
_NO_ROWS = np.zeros(0, np.bool_)


class Aside(NamedTuple):
    """An event that was not used."""

    stream: str
    reader: str
    place: int
    cause: str
    reason: str
    content: str


class Line:
    """A reader, and the events that it gave and that are not yet due, in time order.

    Attributes:
        newest: How far the events that were read and not set aside show the source to have come.
        doubted: The time of the reader's next event while that is in doubt, and else infinity.
        early: Whether that event of a file waits because it was not yet known when the file was
            opened. It stays unread, since a bar that has not closed will still change.
        reached: The newest time of any line when this one was last read.
        joining: Whether this is a partition that the intake could not have waited for, as it was
            new, empty or out of reach. Until it has caught up with the clock, the clock makes
            none of its events late.
        earliest: The clock when the stream changed to this source. Earlier events are late.
    """

    def __init__(
        self,
        stream: str,
        reader: Reader,
        timing: Timing,
        guard: GuessGuard,
        *,
        growing: bool,
        opened: float,
        execute: bool,
    ) -> None:
        self.stream, self.reader, self.lateness = stream, reader, timing.stream.lateness
        self._timing, self._guard = timing, guard
        self.partition = reader if isinstance(reader, Partition) else None
        self.name = f"{stream}/{reader.name}"
        self.newest = self.earliest = self.reached = -math.inf
        self.doubted, self.early = math.inf, False
        self._execute, self._warned = execute, False
        self._opened = opened if (growing or execute) and not self.partition else None
        self.held, self.joining = NO_EVENTS, bool(self.partition)
        self.check = ClockCheck(self.lateness, finished=not (growing or self.partition))
        self._doubted_since, self._outages = 0.0, 0

    @property
    def ended(self) -> bool:
        """Whether all has been read that can be judged in this run."""
        return self.reader.ended or (self.doubted < math.inf and self._is_complete)

    @property
    def quiet(self) -> float:
        """For how many seconds it has had nothing to give; 0 while it may be behind."""
        if self.ended:
            return 0.0
        if self.doubted < math.inf and self.partition and self.partition.caught_up:
            return time.monotonic() - self._doubted_since
        return self.reader.quiet

    @property
    def whole(self) -> Events | None:
        """All of the reader's events, if it is a file."""
        return self.reader.events if isinstance(self.reader, TableReader) else None

    @property
    def awaits_clock(self) -> bool:
        """Whether it is up to date, and holds events that came before their time."""
        return self._timing.awaits_clock(self.held, self.newest)

    @property
    def complete_until(self) -> float:
        """The time before which a source that goes on brings nothing more."""
        waits = self.ended and (self.early or self.awaits_clock)
        present = min(time.time(), self.doubted) if waits else -math.inf
        return max(self.newest, present) - self.lateness

    def wants(self, most: int) -> bool:
        """One that only waits for another reader is left unread, or it would fill the memory."""
        if len(self.held) < most:
            return not self.reader.ended
        ripe = np.searchsorted(self.held.times, self.newest - self.lateness, "left")
        return not self.reader.ended and bool(ripe < most)

    def read(self, most: int, clock: float, reached: float, aside: list[Aside]) -> Flags:
        """Read up to `most` events into `held`. Return whether each row was set aside, in order.

        `clock` is the time of the last event that was used, and `reached` the newest of any line.
        """
        self.reached = reached
        if self.partition and not self.partition.has_news():
            return _NO_ROWS
        ahead, written = self._judge(most, reached)
        events, malformed = self.reader.read(len(ahead))
        if self.partition and self.partition.outages != self._outages:
            self.joining, self._outages = True, self.partition.outages
        if not (len(events) or malformed):
            return ahead
        self._guard.add(self.stream, events)
        local = self._timing.may_be_local(events, np.fmin(written, time.time())) & self._execute
        ahead, local = ahead | local, local & ~ahead
        marks, events = self._timing.marks(events), self._timing.place(events)
        source, times = (self.stream, self.reader.name), events.times
        aside += [Aside(*source, each.place, MALFORMED, *each[1:]) for each in malformed]
        self.check.note(marks, written, ahead)
        newest = np.maximum.accumulate(np.append(self.newest, np.where(ahead, -np.inf, marks)))
        allowed = math.inf if self.joining else GRACE if self.partition else 0.0
        needed = np.maximum(newest[:-1] - self.lateness, max(clock - allowed, self.earliest))
        unfit = ahead | (times < needed) | (repeats := self._timing.repeats(events))
        for row in np.flatnonzero(unfit).tolist():
            if ahead[row]:
                why = (
                    MALFORMED,
                    f"its time, {as_text(times[row])}, {_LOCAL if local[row] else _AHEAD}",
                )
            elif repeats[row]:
                why = LATE, "the events of its stamp were used before the stream had a timing"
            else:
                why = LATE, f"only events from {as_text(needed[row])} on could still be used"
            aside.append(Aside(*source, int(events.places[row]), *why, shown(events, row)))
        held = Events.joined([self.held, events[~unfit]])
        self.newest, self.held = float(newest[-1]), held[np.argsort(held.times, kind="stable")]
        self.joining = self.joining and self.newest < clock
        if self.newest > time.time() + SKEW:
            self._warn_of(self.newest)
        places = np.append(events.places, [each.place for each in malformed])
        return np.append(unfit, np.ones(len(malformed), np.bool_))[np.argsort(places)]

    def state(self) -> list[Any]:
        more = {
            "recent": self.check.recent,
            "last_ahead": self.check.last_ahead,
            "joining": self.joining,
            "earliest": self.earliest,
        }
        return [self.reader.position, self.newest, as_json(self.held), more]

    def restore(self, state: Sequence[Any], malformed: Iterable[Malformed]) -> None:
        """Go on from `state`, before which the reader gave the rows in `malformed`."""
        position, self.newest, held, *rest = state
        if self.partition:
            self.partition.resume(position, self.newest)
        elif isinstance(self.reader, FileReader):
            self.reader.seek(position, malformed)
        else:
            self.reader.seek(position)
        self.held, more = from_json(held), rest[0] if rest else {}  # Release 0.1.0 kept no more.
        fresh = self.newest == -math.inf
        self.joining = more.get("joining", self.joining and fresh)
        self.earliest = more.get("earliest", -math.inf)
        self.check.recent = more.get("recent", [] if fresh else [[self.newest, math.nan]])
        self.check.last_ahead = more.get("last_ahead", -math.inf)
        if self.check.newest_was_ahead(self._timing.marks(self.reader.peek(LOOK_AHEAD))):
            log.warning(
                "simduct: an earlier run used an event of %s that is dated %s, and the rows that "
                "have been added since show it to be dated ahead. Rows before that time are late. "
                "To use them, start a new ledger. Use --growing for a file that gets more rows.",
                *(self.name, as_text(self.newest)),
            )

    def _warn_of(self, moment: float) -> None:
        if self._execute and not self._warned:
            self._warned = True
            log.warning(
                "simduct: %s has an event that is not due until %s UTC. No order is sent for it "
                "before then.",
                *(self.name, as_text(moment)),
            )

    @property
    def _is_complete(self) -> bool:
        return not self.partition or self.partition.complete

    def _judge(self, most: int, reached: float) -> tuple[Flags, Floats]:
        """For each event that can be read now, return if it is ahead, and when it was written."""
        events, partition = self.reader.peek(most + LOOK_AHEAD), self.partition
        times = self._timing.marks(events)
        written = partition.written(len(times)) if partition else np.full(len(times), math.nan)
        count = max(len(times) - LOOK_AHEAD, 0)  # These have all their successors.
        doubted = math.inf
        if count < min(most, len(times)) and (not partition or partition.caught_up):
            ahead, doubted = self.check.judge_newest(
                times, written, count, reached, complete=self._is_complete
            )
            doubted = doubted if len(ahead) <= most else math.inf
        else:
            ahead = self.check.find_ahead(times, written, count)
        if self._opened is not None:
            judged = events[: min(len(ahead), most)]
            unknown = self._timing.unknown_at(judged, self._opened, execute=self._execute)
            rows = np.flatnonzero(unknown & ~ahead[:most])
            self.early = bool(len(rows))
            if self.early:
                first = judged[rows[:1]]
                if self._execute and self._timing.may_be_local(first, self._opened)[0]:
                    moment = as_text(first.times[0])
                    raise InputError(f'In "{self.stream}", the time {moment} UTC {_LOCAL}.')
                known = moments_of_knowing(first, self._timing.stream)
                ahead, doubted = ahead[: rows[0]], float(known[0])
                self._warn_of(doubted)
        if doubted != self.doubted:
            self.doubted, self._doubted_since = doubted, time.monotonic()
        return ahead[:most], written[: min(len(ahead), most)]


def shown(events: Events, row: int) -> str:
    """Return an event as JSON, for the table of those that were set aside."""
    fields = {name: each[row] for name, each in events.numbers.items() if name.isidentifier()}
    numbers = {name: float(value) for name, value in fields.items() if not np.isnan(value)}
    texts = {name: values[row] for name, values in events.texts.items() if values[row]}
    stamp = stamps_of(events[row : row + 1])[0]
    return json.dumps({"time": stamp, "key": events.keys[row], **numbers, **texts})
