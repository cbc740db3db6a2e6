"""Puts the events of several readers into one order, which does not depend on when they arrive.

Events are ordered by time. At equal times the stream that is decided on comes last, so that a
decision sees everything of its moment; then the reader and the order of arrival decide. An event is
passed on once no reader can still bring an earlier one. Its time here is the moment from which it
may be used: see `timing`.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import Array, Flags, Floats
from simduct.io.times.text import as_text
from simduct.live.definition.task import Task, deciding_stream
from simduct.live.sources.events import NO_EVENTS, Events, Malformed
from simduct.live.sources.intake.clocks import LONE_WAIT, SKEW
from simduct.live.sources.intake.duplicates import Duplicates, IdBatch
from simduct.live.sources.intake.reader_queue import DUPLICATE, ReaderQueue, SetAside
from simduct.live.sources.intake.timing import StreamTiming
from simduct.live.sources.intake.unstated_timing import TimingCheck
from simduct.live.sources.readers import EventReader

BATCH = 16_384  # Events.
IDLE = 1.0  # s
POLL = 0.005  # s, between looks at sources that have nothing.

_LEAST_SHARE = 64  # Events that are read from a partition at once, however many there are.


@dataclass
class OrderedBatch:
    """The events that are next in order, and those that were set aside meanwhile.

    Attributes:
        streams: The index of each event's stream in the task.
        ids: By stream, the ids that the ledger must keep to recognise duplicates after a restart.
        dropped: By stream, whether each row that was read is late or malformed, in their order.
        delays: The seconds by which each event's time was moved up to the clock, if any was.
        leap: The seconds by which earlier decisions were really later than the ledger has them.
            It is nonzero only once, when the stream that is decided on has gained a timing.
    """

    events: Events
    streams: Array
    aside: list[SetAside]
    ids: dict[str, IdBatch] = field(default_factory=dict)
    dropped: dict[str, Flags] = field(default_factory=dict)
    delays: Floats | None = None
    leap: float = 0.0


class Intake:
    """Merges the events of a task's readers into one order. Call `take` until it has `ended`.

    The clock never goes back: an event that is behind it but not late gets the clock's time.

    Args:
        idle: A reader that has been quiet for this many seconds no longer holds the others back.
        growing: Whether a later run may find more in a file, so that its end holds the others back.
        execute: Whether to pass on no event before the wall clock has reached its time.
        opened: When the files were read, in seconds since 1970.
    """

    def __init__(
        self,
        task: Task,
        readers: Mapping[str, Sequence[EventReader]],
        idle: float,
        *,
        growing: bool = False,
        execute: bool = False,
        opened: float = math.inf,
    ) -> None:
        self._task, self._idle, self._growing = task, idle, growing
        self._execute = execute
        self._queue_of = partial(ReaderQueue, growing=growing, opened=opened, execute=execute)
        self._places = {name: place for place, name in enumerate(task.streams)}
        self._timings = {name: StreamTiming(task, name) for name in task.streams}
        self._timing_check = TimingCheck(task)
        self._queues = [self._new_queue(n, r) for n in [*task.streams][::-1] for r in readers[n]]
        self._timing_check.add_files({q.stream: q.all_events for q in self._queues if q.all_events})
        self.duplicates = {
            name: Duplicates(stream, task.wait)
            for name, stream in task.streams.items()
            if stream.id or stream.one_at_a_time
        }
        self.clock = -math.inf
        self._usual_hold = idle + max(stream.lateness for stream in task.streams.values())  # s
        self._absent: dict[str, Any] = {}
        self._warned_of: set[str] = set()  # The queues whose last event has had a warning.

    @property
    def longest_hold(self) -> float:
        """The seconds for which an event that has arrived may wait here, and seem to be missing.

        An event whose time is in doubt waits for successors first, and then as any other does.
        """
        waiting = any(queue.doubted < math.inf or len(queue.held) for queue in self._queues)
        return self._usual_hold + LONE_WAIT * waiting

    @property
    def zone(self) -> str | None:
        """The zone in which the local times of the stream that is decided on were read."""
        return self._queues[-1].reader.zone if self._queues else None

    @property
    def ended(self) -> bool:
        """Whether no more events will be passed on. Growing files end where the shortest does."""
        if not any(queue.ended for queue in self._queues):
            return not self._queues
        done = [queue.complete_until for queue in self._queues if queue.ended]
        limit = min(done) if self._growing else math.inf
        passed = (queue.ended or queue.newest - queue.lateness > limit for queue in self._queues)
        if not all(passed) or any(self._due()):
            return False
        waiting = [q for q in self._queues if q.ended and q.doubted < math.inf and not q.early]
        if any(queue.reached != self._reached for queue in waiting):
            return False  # The others have gone on since its last event was checked.
        for queue in (queue for queue in waiting if queue.name not in self._warned_of):
            self._warned_of.add(queue.name)
            log.warning(
                "simduct: %s ends with an event dated %s, far ahead of those before it. It is "
                "left unread until later events show whether its time is right.",
                *(queue.name, as_text(queue.doubted)),
            )
        return True

    def take(self, most: int = BATCH, *, singly: bool = False) -> OrderedBatch | None:
        """Return the next events, or None if nothing has happened. This does not wait.

        With `singly`, the batch has at most one decision for each key.
        """
        taken = OrderedBatch(NO_EVENTS, np.zeros(0, np.intp), [])
        if not any(due := self._due()):
            self._read(most, taken)
            due = self._due()
        if not any(due):
            return taken if taken.dropped else None
        numbers = np.flatnonzero(due)
        events = Events.joined([self._queues[k].held[: due[k]] for k in numbers.tolist()])
        order = np.argsort(events.times, kind="stable")[:most]
        events, origins = events[order], np.repeat(np.arange(len(due)), due)[order]
        streams = np.array([self._places[queue.stream] for queue in self._queues])[origins]
        if singly:
            count = _until_a_key_repeats(events.keys, streams)
            events, origins, streams = events[:count], origins[:count], streams[:count]
        for queue, count in zip(self._queues, np.bincount(origins).tolist(), strict=False):
            queue.held = queue.held[count:] if count else queue.held
        for name, timing in self._timings.items():
            if timing.features:
                held = [queue.held for queue in self._queues if queue.stream == name]
                events = timing.with_values_ahead(events, streams == self._places[name], held)
        taken.events, taken.streams = events, streams
        first_decision = events[np.flatnonzero(streams == 0)[:1]]
        taken.leap = self._timings[deciding_stream(self._task)].leap(first_decision)
        before, self.clock = self.clock, max(self.clock, float(events.times[-1]))
        self._remove_duplicates(taken, origins)
        if len(events := taken.events) and events.times[0] < before:
            taken.events = dataclasses.replace(events, times=np.maximum(events.times, before))
            taken.delays = taken.events.times - events.times
        return taken

    def batches(self) -> Iterator[OrderedBatch]:
        """Yield every batch up to the end, and wait for sources that have nothing yet."""
        while not self.ended:
            if taken := self.take():
                yield taken
            else:
                time.sleep(POLL)

    def state(self) -> dict[str, Any]:
        """Return what `restore` needs after a restart, as JSON."""
        queues = {queue.name: queue.state() for queue in self._queues}
        timings = {name: timing.state() for name, timing in self._timings.items()}
        return {"clock": self.clock, "readers": self._absent | queues, "timing": timings}

    def restore(
        self,
        state: Mapping[str, Any],
        ids: Iterable[tuple[str, IdBatch]],
        malformed: Callable[[str, str], Iterable[Malformed]] = lambda stream, reader: (),
    ) -> None:
        """Resume from `state`. A new reader starts at its beginning; a missing one is remembered.

        Args:
            ids: The `ids` of earlier batches, each with its stream.
            malformed: Gives the rows of a stream's reader that were set aside as malformed.
        """
        self.clock, self._absent = state["clock"], dict(state["readers"])
        known = {queue.stream for queue in self._queues if queue.name in self._absent}
        for queue in self._queues:
            if kept := self._absent.pop(queue.name, None):
                queue.restore(kept, malformed(queue.stream, queue.reader.name))
            elif queue.stream not in known:  # The stream has changed to this source.
                queue.earliest = self.clock
        for stream in {queue.stream for queue in self._queues if queue.partition}:
            for name in (name for name in self._absent if name.startswith(f"{stream}/partition ")):
                raise InputError(
                    f"{name} was read before, and is gone: the topic was made anew. "
                    "Start a new ledger."
                )
        for stream, batch in ids:
            if stream in self.duplicates:
                self.duplicates[stream].remember(batch)
        for name, timing in self._timings.items():
            queues = [queue for queue in self._queues if queue.stream == name]
            used = self.duplicates[name].seen_at(self.clock) if name in self.duplicates else []
            newest = max((queue.newest for queue in queues), default=-math.inf)
            timing.restore(state.get("timing", {}).get(name), self.clock, newest, used)
            for queue in queues:
                queue.held = timing.retime_held(queue.held, queue.all_events)

    def close(self) -> None:
        for queue in self._queues:
            queue.reader.close()

    def _new_queue(self, stream: str, reader: EventReader) -> ReaderQueue:
        return self._queue_of(stream, reader, self._timings[stream], self._timing_check)

    @property
    def _reached(self) -> float:
        return max(queue.newest for queue in self._queues)

    def _read(self, most: int, taken: OrderedBatch) -> None:
        """Read only the stream that lags most, so that the others' events do not fill memory."""
        streams: dict[str, list[ReaderQueue]] = {}
        for queue in sorted(self._queues, key=lambda queue: queue.newest - queue.lateness):
            streams.setdefault(queue.stream, []).append(queue)
        for name, queues in streams.items():
            share, reached = max(most // len(queues), min(most, _LEAST_SHARE)), self._reached
            wanting = [queue for queue in queues if queue.wants(share)]
            dropped = [queue.read(share, self.clock, reached, taken.aside) for queue in wanting]
            self._add_partitions(queues[0])
            if any(map(len, dropped)):
                taken.dropped[name] = np.concatenate(dropped)
                return

    def _add_partitions(self, queue: ReaderQueue) -> None:
        for reader in queue.partition.added() if queue.partition else ():
            last = max(k for k, each in enumerate(self._queues) if each.stream == queue.stream)
            self._queues.insert(last + 1, self._new_queue(queue.stream, reader))

    def _due(self) -> list[int]:
        """Return how many of each queue's events can be passed on."""
        queues = self._queues
        if not any(len(queue.held) for queue in queues):
            return [0] * len(queues)
        quiet = {queue: queue.quiet for queue in queues if self._growing or not queue.ended}
        # While all are silent, time is taken to go on as the wall clock does.
        now = math.nextafter(self._reached + min(quiet.values(), default=0), math.inf)
        if any(queue.awaits_clock for queue in queues):  # Its events are ahead of the present.
            now = time.time()
        watermarks = np.array([self._watermark(queue, quiet.get(queue), now) for queue in queues])
        if self._execute:  # A stamp may lead by a clock's error, but a bar must have closed.
            timed = any(timing.moved for timing in self._timings.values())
            watermarks = np.minimum(watermarks, time.time() + (0 if timed else SKEW))
        before = np.minimum.accumulate(np.append(math.inf, watermarks))
        after = np.minimum.accumulate(watermarks[::-1])[::-1]
        return [
            int(min(times.searchsorted(before[k]), times.searchsorted(after[k], "right")))
            if len(times := queue.held.times)
            else 0
            for k, queue in enumerate(queues)
        ]

    def _watermark(self, queue: ReaderQueue, quiet: float | None, now: float) -> float:
        """Return the time before which a queue gets no more events. `quiet` is None at its end."""
        if quiet is None:
            return queue.doubted - queue.lateness
        if quiet <= self._idle:
            return queue.complete_until
        if queue.clock_check.is_live:  # Its next event is not in the future, whatever others say.
            now = min(now, max(queue.newest, time.time()))
        return min(now, queue.doubted) - queue.lateness

    def _remove_duplicates(self, taken: OrderedBatch, origins: Array) -> None:
        kept = np.ones(len(taken.events), np.bool_)
        for name, duplicates in self.duplicates.items():
            if len(rows := np.flatnonzero(taken.streams == self._places[name])):
                kept[rows], taken.ids[name] = duplicates.find_new(taken.events[rows])
        for row in np.flatnonzero(~kept).tolist():
            queue = self._queues[origins[row]]
            same = self._task.streams[queue.stream].id or "key and time"
            why = f"an earlier event has the same {same}"
            taken.aside.append(queue.set_aside(taken.events, row, DUPLICATE, why))
        taken.events, taken.streams = taken.events[kept], taken.streams[kept]


def _until_a_key_repeats(keys: Array, streams: Array) -> int:
    """Count the events before the first that could be the outcome of a decision among them."""
    decided = set[str]()
    for row, (key, stream) in enumerate(zip(keys, streams, strict=True)):
        if key in decided or (stream and decided):
            return row
        if not stream:
            decided.add(key)
    return len(keys)
