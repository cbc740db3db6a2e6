"""Puts the events of several readers into one order, which does not depend on when they arrive.

That order is by time; then the stream that is decided on last, so that a decision knows all of
its moment; then by reader, and by arrival. An event is passed on once no reader can still bring
one that goes before it.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simduct.core.values import Array
from simduct.live.definition.task import Task
from simduct.live.sources.duplicates import Batch, Duplicates
from simduct.live.sources.events import NO_EVENTS, Events, Reader
from simduct.live.times import as_text

BATCH = 16_384  # Events.
IDLE = 1.0  # s
POLL = 0.005  # s, between looks at sources that have nothing.
CAUSES = LATE, DUPLICATE, MALFORMED = "late", "duplicate", "malformed"


class Aside(NamedTuple):
    """An event that was not used."""

    stream: str
    reader: str
    place: int
    cause: str
    reason: str
    content: str


@dataclass
class Taken:
    """`streams` has the place of each event's stream in the task; `ids`, what `Duplicates` gave."""

    events: Events
    streams: Array
    aside: list[Aside]
    ids: dict[str, Batch] = field(default_factory=dict)


@dataclass
class _Line:
    """A reader, and the events that it gave and that are not yet due, in time order."""

    stream: str
    reader: Reader
    lateness: float
    newest: float = -math.inf
    held: Events = NO_EVENTS

    @property
    def name(self) -> str:
        return f"{self.stream}/{self.reader.name}"


class Intake:
    """A reader that has been quiet for `idle` seconds no longer holds the others back.

    Nor does one that has ended, unless it is `growing`: then a later run may find more in it.
    """

    def __init__(
        self,
        task: Task,
        readers: Mapping[str, Sequence[Reader]],
        idle: float,
        *,
        growing: bool = False,
    ) -> None:
        self._task, self._idle, self._growing = task, idle, growing
        self._places = {name: place for place, name in enumerate(task.streams)}
        self._lines = [
            _Line(name, reader, task.streams[name].lateness)
            for name in [*task.streams][::-1]
            for reader in readers[name]
        ]
        self.duplicates = {
            name: Duplicates(stream, task.wait)
            for name, stream in task.streams.items()
            if stream.id or stream.one_at_a_time
        }
        self.clock = -math.inf
        self.longest_hold = idle + max(stream.lateness for stream in task.streams.values())  # s
        self._absent: dict[str, Any] = {}

    @property
    def ended(self) -> bool:
        """Growing files end with the shortest, and the others need not be read further."""
        done = [line.newest - line.lateness for line in self._lines if line.reader.ended]
        limit = min(done, default=math.inf) if self._growing else math.inf
        passed = (line.reader.ended or line.newest - line.lateness > limit for line in self._lines)
        return all(passed) and not any(self._due())

    def take(self, most: int = BATCH, *, singly: bool = False) -> Taken | None:
        """The next events, or None if nothing has happened. `singly`: one decision for each key."""
        aside: list[Aside] = []
        arrived = False
        if not any(due := self._due()):
            # Reading only those that lag keeps the others' events in their sources.
            for line in sorted(self._lines, key=lambda line: line.newest - line.lateness):
                if arrived := self._wants(line, most) and self._read(line, most, aside):
                    break
            due = self._due()
        if not (any(due) or arrived):
            return None
        events = Events.joined([line.held[:n] for line, n in zip(self._lines, due, strict=True)])
        order = np.argsort(events.times, kind="stable")[:most]
        events, origins = events[order], np.repeat(np.arange(len(due)), due)[order]
        streams = np.array([self._places[line.stream] for line in self._lines])[origins]
        if singly:
            count = _until_a_key_repeats(events.keys, streams)
            events, origins, streams = events[:count], origins[:count], streams[:count]
        for number, line in enumerate(self._lines):
            line.held = line.held[np.count_nonzero(origins == number) :]
        self.clock = float(events.times[-1]) if len(events) else self.clock
        return self._without_duplicates(Taken(events, streams, aside), origins)

    def state(self) -> dict[str, Any]:
        lines = {
            line.name: [line.reader.position, line.newest, _as_json(line.held)]
            for line in self._lines
        }
        return {"clock": self.clock, "readers": self._absent | lines}

    def restore(self, state: Mapping[str, Any], ids: Iterable[tuple[str, Batch]]) -> None:
        """A reader that is new starts at its beginning. One that is missing keeps its place."""
        self.clock, self._absent = state["clock"], dict(state["readers"])
        for line in self._lines:
            if kept := self._absent.pop(line.name, None):
                line.reader.seek(kept[0])
                line.newest, line.held = kept[1], _from_json(kept[2])
        for stream, batch in ids:
            if stream in self.duplicates:
                self.duplicates[stream].remember(batch)

    def close(self) -> None:
        for line in self._lines:
            line.reader.close()

    def _wants(self, line: _Line, most: int) -> bool:
        """One that only waits for another reader is left unread, or it would fill the memory."""
        ripe = np.searchsorted(line.held.times, line.newest - line.lateness, "left")
        return not line.reader.ended and bool(ripe < most)

    def _read(self, line: _Line, most: int, aside: list[Aside]) -> bool:
        events, malformed = line.reader.read(most)
        source = line.stream, line.reader.name
        aside += [Aside(*source, each.place, MALFORMED, *each[1:]) for each in malformed]
        newest = np.maximum.accumulate(np.append(line.newest, events.times))
        late = events.times < (needed := np.maximum(newest[:-1] - line.lateness, self.clock))
        for row in np.flatnonzero(late).tolist():
            reason = f"only events from {as_text(needed[row])} on could still be used"
            aside.append(Aside(*source, int(events.places[row]), LATE, reason, _shown(events, row)))
        held = Events.joined([line.held, events[~late]])
        line.newest, line.held = float(newest[-1]), held[np.argsort(held.times, kind="stable")]
        return bool(len(events) or malformed)

    def _due(self) -> list[int]:
        """How many of each reader's events can be passed on."""
        over = [line.reader.ended and not self._growing for line in self._lines]
        quiet = [0.0 if line.reader.ended else line.reader.quiet for line in self._lines]
        # While all are silent, time is taken to go on as the wall clock does.
        silence = min((each for each, gone in zip(quiet, over, strict=True) if not gone), default=0)
        now = np.nextafter(max(line.newest for line in self._lines) + silence, math.inf)
        marks = [
            math.inf if gone else (now if silent > self._idle else line.newest) - line.lateness
            for line, silent, gone in zip(self._lines, quiet, over, strict=True)
        ]
        return [
            min(
                int(np.searchsorted(line.held.times, min(marks[:k], default=math.inf), "left")),
                int(np.searchsorted(line.held.times, min(marks[k:]), "right")),
            )
            for k, line in enumerate(self._lines)
        ]

    def _without_duplicates(self, taken: Taken, origins: Array) -> Taken:
        kept = np.ones(len(taken.events), np.bool_)
        for name, duplicates in self.duplicates.items():
            if len(rows := np.flatnonzero(taken.streams == self._places[name])):
                kept[rows], taken.ids[name] = duplicates.sift(taken.events[rows])
        for row in np.flatnonzero(~kept).tolist():
            line, place = self._lines[origins[row]], int(taken.events.places[row])
            same = self._task.streams[line.stream].id or "key and time"
            told = DUPLICATE, f"an earlier event has the same {same}", _shown(taken.events, row)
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


def _shown(events: Events, row: int) -> str:
    numbers = {n: float(v[row]) for n, v in events.numbers.items() if not np.isnan(v[row])}
    texts = {name: values[row] for name, values in events.texts.items() if values[row]}
    return json.dumps({"time": events.times[row], "key": events.keys[row], **numbers, **texts})


def _as_json(events: Events) -> list[Any]:
    fields = ({n: v.tolist() for n, v in part.items()} for part in (events.numbers, events.texts))
    return [events.times.tolist(), events.keys.tolist(), events.places.tolist(), *fields]


def _from_json(stored: Sequence[Any]) -> Events:
    times, keys, places, numbers, texts = stored
    return Events(
        np.array(times, np.float64),
        np.array(keys, object),
        np.array(places, np.int64),
        {name: np.array(values, np.float64) for name, values in numbers.items()},
        {name: np.array(values, object) for name, values in texts.items()},
    )
