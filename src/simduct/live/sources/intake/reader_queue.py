"""Reads a file or partition for the intake, and sets aside events that are late or misdated."""

import json
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import Flags, Floats
from simduct.io.times.text import as_text
from simduct.live.sources.events import NO_EVENTS, Events, Malformed
from simduct.live.sources.intake.clocks import SKEW, ClockCheck
from simduct.live.sources.intake.timing import StreamTiming
from simduct.live.sources.intake.unstated_timing import TimingCheck
from simduct.live.sources.readers import LOOK_AHEAD, EventReader, Partition
from simduct.live.sources.table_reader import TableReader

CAUSES = LATE, DUPLICATE, MALFORMED = "late", "duplicate", "malformed"

GRACE = 5.0  # Seconds by which the event of a partition that was idle may lag the clock.
_AHEAD = "is ahead of the events after it. If their times are right, give the stream more lateness"
_LOCAL = (
    "lies in the future. If the source's times are local, give their --zone. If its events are "
    "announced ahead, give its Stream delay=0, and each order waits until it is due"
)
_NO_ROWS = np.zeros(0, np.bool_)


class SetAside(NamedTuple):
    """An event or row that was not used: where it stood, one of `CAUSES`, why, and its text."""

    stream: str
    reader: str
    place: int
    cause: str
    reason: str
    content: str


class ReaderQueue:
    """A reader, with the events that it has given and that are not yet due, in time order.

    Attributes:
        newest: How far the events that were read and not set aside show the source to have come.
        doubted: The time of the reader's next event while it may be misdated, and else infinity.
        early: Whether that event of a file waits because it was not yet known when the file was
            opened. It stays unread, since a bar that has not closed will still change.
        reached: The newest time of any queue when this one was last read.
        joining: Whether this is a partition that the intake could not have waited for, as it was
            new, empty or out of reach. Until it has caught up with the intake's clock, that
            clock makes none of its events late.
        earliest: The clock when the stream changed to this source. Earlier events are late.
    """

    def __init__(
        self,
        stream: str,
        reader: EventReader,
        timing: StreamTiming,
        timing_check: TimingCheck,
        *,
        growing: bool,
        opened: float,
        execute: bool,
    ) -> None:
        self.stream, self.reader, self.lateness = stream, reader, timing.stream.lateness
        self._timing, self._timing_check = timing, timing_check
        self.partition = reader if isinstance(reader, Partition) else None
        self.name = f"{stream}/{reader.name}"
        self.newest = self.earliest = self.reached = -math.inf
        self.doubted, self.early = math.inf, False
        self._execute, self._warned = execute, False
        self._opened = opened if (growing or execute) and not self.partition else None
        self.held, self.joining = NO_EVENTS, bool(self.partition)
        self.clock_check = ClockCheck(self.lateness, finished=not (growing or self.partition))
        self._doubted_since, self._outages = 0.0, 0

    @property
    def ended(self) -> bool:
        """Whether everything has been read whose time can be checked in this run."""
        return self.reader.ended or (self.doubted < math.inf and self._is_complete)

    @property
    def quiet(self) -> float:
        """The seconds for which the reader has had nothing to give; 0 while it may be behind."""
        if self.ended:
            return 0.0
        if self.doubted < math.inf and self.partition and self.partition.caught_up:
            return time.monotonic() - self._doubted_since
        return self.reader.quiet

    @property
    def all_events(self) -> Events | None:
        """All of the reader's events, if it is a file."""
        return self.reader.events if isinstance(self.reader, TableReader) else None

    @property
    def awaits_clock(self) -> bool:
        """Whether the reader is up to date, and has given events that are not yet due."""
        return self._timing.awaits_clock(self.held, self.newest)

    @property
    def complete_until(self) -> float:
        """The time before which the reader will give no more events that can be used."""
        waits = self.ended and (self.early or self.awaits_clock)
        present = min(time.time(), self.doubted) if waits else -math.inf
        return max(self.newest, present) - self.lateness

    def wants(self, most: int) -> bool:
        """Return whether to read more. A queue that only waits for others must not fill memory."""
        if len(self.held) < most:
            return not self.reader.ended
        ready = np.searchsorted(self.held.times, self.newest - self.lateness, "left")
        return not self.reader.ended and bool(ready < most)

    def read(self, most: int, clock: float, reached: float, aside: list[SetAside]) -> Flags:
        """Read up to `most` events into `held`. Return whether each row was set aside, in order.

        `clock` is the time of the last event that was used, and `reached` the newest of any queue.
        """
        self.reached = reached
        if self.partition and not self.partition.has_messages():
            return _NO_ROWS
        ahead, written = self._check_times(most, reached)
        events, malformed = self.reader.read(len(ahead))
        if self.partition and self.partition.outages != self._outages:
            self.joining, self._outages = True, self.partition.outages
        if not (len(events) or malformed):
            return ahead
        self._timing_check.add(self.stream, events)
        local = self._timing.may_be_local(events, np.fmin(written, time.time())) & self._execute
        ahead, local = ahead | local, local & ~ahead
        progress, events = self._timing.progress(events), self._timing.retime(events)
        source, times = (self.stream, self.reader.name), events.times
        aside += [SetAside(*source, each.place, MALFORMED, *each[1:]) for each in malformed]
        self.clock_check.record(progress, written, ahead)
        newest = np.maximum.accumulate(np.append(self.newest, np.where(ahead, -np.inf, progress)))
        allowed = math.inf if self.joining else GRACE if self.partition else 0.0
        needed = np.maximum(newest[:-1] - self.lateness, max(clock - allowed, self.earliest))
        unusable = ahead | (times < needed) | (repeats := self._timing.already_used(events))
        for row in np.flatnonzero(unusable).tolist():
            if ahead[row]:
                remedy = _LOCAL if local[row] else _AHEAD
                why = MALFORMED, f"its time, {as_text(times[row])}, {remedy}"
            elif repeats[row]:
                why = LATE, "the events of its stamp were used before the stream had a timing"
            else:
                why = LATE, f"only events from {as_text(needed[row])} on could still be used"
            aside.append(self.set_aside(events, row, *why))
        held = Events.joined([self.held, events[~unusable]])
        self.newest, self.held = float(newest[-1]), held[np.argsort(held.times, kind="stable")]
        self.joining = self.joining and self.newest < clock
        if self.newest > time.time() + SKEW:
            self._warn_not_due(self.newest)
        places = np.append(events.places, [each.place for each in malformed])
        return np.append(unusable, np.ones(len(malformed), np.bool_))[np.argsort(places)]

    def set_aside(self, events: Events, row: int, cause: str, reason: str) -> SetAside:
        """Return the record of an unused event of this reader, with the event's fields as JSON."""
        fields = {name: each[row] for name, each in events.numbers.items() if name.isidentifier()}
        numbers = {name: float(value) for name, value in fields.items() if not np.isnan(value)}
        texts = {name: values[row] for name, values in events.texts.items() if values[row]}
        stamp = events[row : row + 1].stamps[0]
        content = json.dumps({"time": stamp, "key": events.keys[row], **numbers, **texts})
        place = int(events.places[row])
        return SetAside(self.stream, self.reader.name, place, cause, reason, content)

    def state(self) -> list[Any]:
        """Return what `restore` needs after a restart, as JSON."""
        more = {
            "recent": self.clock_check.recent,
            "last_ahead": self.clock_check.last_ahead,
            "joining": self.joining,
            "earliest": self.earliest,
        }
        return [self.reader.position, self.newest, self.held.as_json(), more]

    def restore(self, state: Sequence[Any], malformed: Iterable[Malformed]) -> None:
        """Resume from `state`. `malformed` are the rows that were set aside as such before it."""
        position, self.newest, held, *rest = state
        self.reader.seek(position, malformed, self.newest)
        self.held = Events.from_json(held)
        more = rest[0] if rest else {}  # Release 0.1.0 stored only the first three items.
        fresh = self.newest == -math.inf
        self.joining = more.get("joining", self.joining and fresh)
        self.earliest = more.get("earliest", -math.inf)
        self.clock_check.recent = more.get("recent", [] if fresh else [[self.newest, math.nan]])
        self.clock_check.last_ahead = more.get("last_ahead", -math.inf)
        if self.clock_check.newest_was_ahead(self._timing.progress(self.reader.peek(LOOK_AHEAD))):
            log.warning(
                "simduct: an earlier run used an event of %s that is dated %s, and the rows that "
                "have been added since show it to be dated ahead. Rows before that time are late. "
                "To use them, start a new ledger. Use --growing for a file that gets more rows.",
                *(self.name, as_text(self.newest)),
            )

    def _warn_not_due(self, moment: float) -> None:
        if self._execute and not self._warned:
            self._warned = True
            log.warning(
                "simduct: %s has events that are not yet due, such as one at %s UTC. No order is "
                "sent for an event before its time.",
                *(self.name, as_text(moment)),
            )

    @property
    def _is_complete(self) -> bool:
        return not self.partition or self.partition.complete

    def _check_times(self, most: int, reached: float) -> tuple[Flags, Floats]:
        """Return which events that can be read now are dated ahead, and when each was written."""
        events, partition = self.reader.peek(most + LOOK_AHEAD), self.partition
        times = self._timing.progress(events)
        written = partition.written(len(times)) if partition else np.full(len(times), math.nan)
        count = max(len(times) - LOOK_AHEAD, 0)  # These have all their successors.
        doubted = math.inf
        if count < min(most, len(times)) and (not partition or partition.caught_up):
            ahead, doubted = self.clock_check.check_newest(
                times, written, count, reached, complete=self._is_complete
            )
            doubted = doubted if len(ahead) <= most else math.inf
        else:
            ahead = self.clock_check.find_ahead(times, written, count)
        if self._opened is not None:
            checked = events[: min(len(ahead), most)]
            unknown = self._timing.unknown_at(checked, self._opened, execute=self._execute)
            rows = np.flatnonzero(unknown & ~ahead[:most])
            self.early = bool(len(rows))
            if self.early:
                first = checked[rows[:1]]
                if self._execute and self._timing.may_be_local(first, self._opened)[0]:
                    moment = as_text(first.times[0])
                    raise InputError(f'In "{self.stream}", the time {moment} UTC {_LOCAL}.')
                known = first.known_times(self._timing.stream)
                ahead, doubted = ahead[: rows[0]], float(known[0])
                self._warn_not_due(doubted)
        if doubted != self.doubted:
            self.doubted, self._doubted_since = doubted, time.monotonic()
        return ahead[:most], written[: min(len(ahead), most)]
