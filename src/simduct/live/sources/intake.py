"""Puts the events of several readers into one order, which does not depend on when they arrive.

That order is by time; then the stream that is decided on last, so that a decision knows all of
its moment; then by reader, and by arrival. An event is passed on once no reader can still bring
one that goes before it. Its time here is the moment from which it may be used: see `timing`.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import Array, Flags, Floats
from simduct.live.definition.task import Task, deciding_stream
from simduct.live.sources.clocks import SKEW
from simduct.live.sources.duplicates import Batch, Duplicates
from simduct.live.sources.events import NO_EVENTS, Events, Malformed, Reader
from simduct.live.sources.guesses import GuessGuard
from simduct.live.sources.lines import DUPLICATE, Aside, Line, shown
from simduct.live.sources.partitions import Partition
from simduct.live.sources.resuming import FileReader
from simduct.live.sources.timing import Timing
from simduct.live.times import as_text

BATCH = 16_384  # Events.
IDLE = 1.0  # s
POLL = 0.005  # s, between looks at sources that have nothing.

_LEAST_SHARE = 64  # Events that are read from a partition at once, however many there are.


@dataclass
class Taken:
    """The events that are next in order, and those that were set aside meanwhile.

    Attributes:
        streams: The place of each event's stream in the task.
        ids: What `Duplicates` gave.
        dropped: By stream, whether each row that was read is late or malformed, in their order.
        delays: The seconds by which each event's time was moved up to the clock, if any was.
        leap: The seconds by which earlier decisions were really later than the ledger has them.
            That is told once, when the stream that is decided on has gained a timing.
    """

    events: Events
    streams: Array
    aside: list[Aside]
    ids: dict[str, Batch] = field(default_factory=dict)
    dropped: dict[str, Flags] = field(default_factory=dict)
    delays: Floats | None = None
    leap: float = 0.0


class Intake:
    """A reader that has been quiet for `idle` seconds no longer holds the others back.

    Nor does one that has ended, unless it is `growing`: then a later run may find more in it.
    The clock never goes back, so an event that it has passed and that is not late takes its time.
    With `execute`, no event is passed on before the wall clock has reached it. The files were
    read at the moment `opened`.
    """

    def __init__(
        self,
        task: Task,
        readers: Mapping[str, Sequence[Reader]],
        idle: float,
        *,
        growing: bool = False,
        execute: bool = False,
        opened: float = math.inf,
    ) -> None:
        self._task, self._idle, self._growing = task, idle, growing
        self._execute, self._opened = execute, opened
        self._places = {name: place for place, name in enumerate(task.streams)}
        self._timings = {name: Timing(task, name) for name in task.streams}
        self._guard = GuessGuard(task)
        self._lines = [
            self._line(name, reader) for name in [*task.streams][::-1] for reader in readers[name]
        ]
        self._guard.add_files({line.stream: line.whole for line in self._lines if line.whole})
        self.duplicates = {
            name: Duplicates(stream, task.wait)
            for name, stream in task.streams.items()
            if stream.id or stream.one_at_a_time
        }
        self.clock = -math.inf
        self.longest_hold = idle + max(stream.lateness for stream in task.streams.values())  # s
        self._absent: dict[str, Any] = {}
        self._named: set[str] = set()  # The lines whose last event a warning has named.

    @property
    def zone(self) -> str | None:
        """The zone in which the local times of the stream that is decided on were read."""
        last = self._lines[-1].reader if self._lines else None
        return last.zone if isinstance(last, FileReader | Partition) else None

    @property
    def ended(self) -> bool:
        """Growing files end with the shortest, and the others need not be read further."""
        if not any(line.ended for line in self._lines):
            return not self._lines
        done = [line.complete_until for line in self._lines if line.ended]
        limit = min(done) if self._growing else math.inf
        passed = (line.ended or line.newest - line.lateness > limit for line in self._lines)
        if not all(passed) or any(self._due()):
            return False
        waiting = [line for line in self._lines if line.ended and line.doubted < math.inf]
        waiting = [line for line in waiting if not line.early]
        if any(line.reached != self._reached for line in waiting):
            return False  # The others have gone on since its last event was judged.
        for line in (line for line in waiting if line.name not in self._named):
            self._named.add(line.name)
            log.warning(
                "simduct: %s ends with an event dated %s, far ahead of those before it. It is "
                "left unread until later events show whether its time is right.",
                *(line.name, as_text(line.doubted)),
            )
        return True

    def take(self, most: int = BATCH, *, singly: bool = False) -> Taken | None:
        """The next events, or None if nothing has happened. `singly`: one decision for each key."""
        taken = Taken(NO_EVENTS, np.zeros(0, np.intp), [])
        if not any(due := self._due()):
            self._read(most, taken)
            due = self._due()
        if not any(due):
            return taken if taken.dropped else None
        numbers = np.flatnonzero(due)
        events = Events.joined([self._lines[k].held[: due[k]] for k in numbers.tolist()])
        order = np.argsort(events.times, kind="stable")[:most]
        events, origins = events[order], np.repeat(np.arange(len(due)), due)[order]
        streams = np.array([self._places[line.stream] for line in self._lines])[origins]
        if singly:
            count = _until_a_key_repeats(events.keys, streams)
            events, origins, streams = events[:count], origins[:count], streams[:count]
        for line, count in zip(self._lines, np.bincount(origins).tolist(), strict=False):
            line.held = line.held[count:] if count else line.held
        for name, timing in self._timings.items():
            if timing.features:
                held = [line.held for line in self._lines if line.stream == name]
                events = timing.with_values_ahead(events, streams == self._places[name], held)
        taken.events, taken.streams = events, streams
        taken.leap = self._timings[deciding_stream(self._task)].leap(
            events[np.flatnonzero(streams == 0)[:1]]
        )
        before, self.clock = self.clock, max(self.clock, float(events.times[-1]))
        events = self._without_duplicates(taken, origins).events
        if len(events) and events.times[0] < before:
            taken.events = dataclasses.replace(events, times=np.maximum(events.times, before))
            taken.delays = taken.events.times - events.times
        return taken

    def state(self) -> dict[str, Any]:
        lines = {line.name: line.state() for line in self._lines}
        timings = {name: timing.state() for name, timing in self._timings.items()}
        return {"clock": self.clock, "readers": self._absent | lines, "timing": timings}

    def restore(
        self,
        state: Mapping[str, Any],
        ids: Iterable[tuple[str, Batch]],
        malformed: Callable[[str, str], Iterable[Malformed]] = lambda stream, reader: (),
    ) -> None:
        """A reader that is new starts at its beginning. One that is missing keeps its place.

        Args:
            malformed: Gives the rows of a stream's reader that were set aside as malformed.
        """
        self.clock, self._absent = state["clock"], dict(state["readers"])
        known = {line.stream for line in self._lines if line.name in self._absent}
        for line in self._lines:
            if kept := self._absent.pop(line.name, None):
                line.restore(kept, malformed(line.stream, line.reader.name))
            elif line.stream not in known:  # The stream's earlier source had those events.
                line.earliest = self.clock
        for stream in {line.stream for line in self._lines if line.partition}:
            for name in (name for name in self._absent if name.startswith(f"{stream}/partition ")):
                raise InputError(
                    f"{name} was read before, and is gone: the topic was made anew. "
                    "Start a new ledger."
                )
        for stream, batch in ids:
            if stream in self.duplicates:
                self.duplicates[stream].remember(batch)
        for name, timing in self._timings.items():
            lines = [line for line in self._lines if line.stream == name]
            used = self.duplicates[name].seen_at(self.clock) if name in self.duplicates else []
            newest = max((line.newest for line in lines), default=-math.inf)
            timing.restore(state.get("timing", {}).get(name), self.clock, newest, used)
            for line in lines:
                line.held = timing.place_again(line.held, line.whole)

    def close(self) -> None:
        for line in self._lines:
            line.reader.close()

    def _line(self, stream: str, reader: Reader) -> Line:
        return Line(
            stream,
            reader,
            self._timings[stream],
            self._guard,
            growing=self._growing,
            opened=self._opened,
            execute=self._execute,
        )

    @property
    def _reached(self) -> float:
        return max(line.newest for line in self._lines)

    def _read(self, most: int, taken: Taken) -> None:
        """Read the stream that lags most. That keeps the others' events in their sources."""
        streams: dict[str, list[Line]] = {}
        for line in sorted(self._lines, key=lambda line: line.newest - line.lateness):
            streams.setdefault(line.stream, []).append(line)
        for name, lines in streams.items():
            share, reached = max(most // len(lines), min(most, _LEAST_SHARE)), self._reached
            wanting = [line for line in lines if line.wants(share)]
            dropped = [line.read(share, self.clock, reached, taken.aside) for line in wanting]
            self._add_partitions(lines[0])
            if any(map(len, dropped)):
                taken.dropped[name] = np.concatenate(dropped)
                return

    def _add_partitions(self, line: Line) -> None:
        for reader in line.partition.added() if line.partition else ():
            last = max(k for k, each in enumerate(self._lines) if each.stream == line.stream)
            self._lines.insert(last + 1, self._line(line.stream, reader))

    def _due(self) -> list[int]:
        """How many of each reader's events can be passed on."""
        lines = self._lines
        if not any(len(line.held) for line in lines):
            return [0] * len(lines)
        quiet = {line: line.quiet for line in lines if self._growing or not line.ended}
        # While all are silent, time is taken to go on as the wall clock does.
        now = math.nextafter(self._reached + min(quiet.values(), default=0), math.inf)
        if any(line.awaits_clock for line in lines):  # Their newest says nothing of the present.
            now = time.time()
        marks = np.array([self._mark(line, quiet.get(line), now) for line in lines])
        if self._execute:  # A stamp may lead by a clock's error, but a bar must have closed.
            timed = any(timing.moves for timing in self._timings.values())
            marks = np.minimum(marks, time.time() + (0 if timed else SKEW))
        before = np.minimum.accumulate(np.append(math.inf, marks))
        after = np.minimum.accumulate(marks[::-1])[::-1]
        return [
            len(line.held)
            and min(
                int(line.held.times.searchsorted(before[k], "left")),
                int(line.held.times.searchsorted(after[k], "right")),
            )
            for k, line in enumerate(lines)
        ]

    def _mark(self, line: Line, quiet: float | None, now: float) -> float:
        """Return the time before which a line brings nothing more. At its end `quiet` is None."""
        if quiet is None:
            return line.doubted - line.lateness
        if quiet <= self._idle:
            return line.complete_until
        if line.check.is_live:  # Its next event is not in the future, whatever other lines say.
            now = min(now, max(line.newest, time.time()))
        return min(now, line.doubted) - line.lateness

    def _without_duplicates(self, taken: Taken, origins: Array) -> Taken:
        kept = np.ones(len(taken.events), np.bool_)
        for name, duplicates in self.duplicates.items():
            if len(rows := np.flatnonzero(taken.streams == self._places[name])):
                kept[rows], taken.ids[name] = duplicates.sift(taken.events[rows])
        for row in np.flatnonzero(~kept).tolist():
            line, place = self._lines[origins[row]], int(taken.events.places[row])
            same = self._task.streams[line.stream].id or "key and time"
            told = DUPLICATE, f"an earlier event has the same {same}", shown(taken.events, row)
            taken.aside.append(Aside(line.stream, line.reader.name, place, *told))
        taken.events, taken.streams = taken.events[kept], taken.streams[kept]
        return taken


def _until_a_key_repeats(keys: Array, streams: Array) -> int:
    """The events up to the first that follows a decision: it may be that one's outcome."""
    decided = set[str]()
    for row, (key, stream) in enumerate(zip(keys, streams, strict=True)):
        if key in decided or (stream and decided):
            return row
        if not stream:
            decided.add(key)
    return len(keys)
