"""Moves a stream's events from their stamps to the moments from which they may be used.

That moment is the later of an event's stamp and the time at which it becomes known. Readers give
stamps, and a ledger's checksum covers those. Everything after the intake sees only the moment.
"""

import dataclasses
import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from simduct.core.values import Flags, Floats
from simduct.io.times.zones import DAY
from simduct.live.definition.features import Ahead
from simduct.live.definition.stream import declares_timing
from simduct.live.definition.task import Task, is_shared
from simduct.live.sources.events import KNOWN, NO_EVENTS, STAMP, Events
from simduct.live.sources.intake.ahead import PublishedValues
from simduct.live.sources.intake.clocks import SKEW

_LONGEST_WAIT = 40 * DAY  # An event that is dated further ahead does not show a live source.
_LEAST_OFFSET, _MOST_OFFSET = 600, 15 * 3600  # Seconds by which a local time may lead UTC.


class StreamTiming:
    """Applies one stream's timing to its events, and keeps what a restart needs of that.

    Attributes:
        features: The task's `Ahead` features of this stream.
        moved: Whether any event has been retimed, as the stream has a timing.
    """

    def __init__(self, task: Task, name: str) -> None:
        self.stream = stream = task.streams[name]
        self._declared, self._alone = declares_timing(stream), len(task.streams) == 1
        self._shared = is_shared(task, name)
        self.features = {
            name: feature
            for name, feature in task.features.items()
            if isinstance(feature, Ahead) and feature.of in stream.numbers
        }
        self._recent = NO_EVENTS  # The last events that were used, for `Ahead`.
        self.moved = False
        self._keeps_stamps = False  # Whether closing times are ignored.
        # Events up to the stamp `_floor` were used before the stream had a timing. At that very
        # stamp, this holds only for the keys in `_floor_keys`, or for all keys if that is None.
        self._floor = -math.inf
        self._floor_keys: list[str] | None = None
        self._stamped = False  # Whether the ledger's latest decisions are dated by their stamps.

    def progress(self, events: Events) -> Floats:
        """Return how far in time each of a reader's events shows its source to have come.

        A source is not ahead of the wall clock just because an event is delayed.
        """
        if not (len(events) and self._applies_to(events)):
            return events.times
        latest = np.maximum(events.stamps, time.time())
        progress = np.minimum(events.known_times(self.stream), latest)
        # Further events that `Ahead` must see may become known at the same moment.
        return np.nextafter(progress, -math.inf) if self.features else progress

    def retime(self, events: Events) -> Events:
        """Return the events at their moments of use."""
        if not (len(events) and self._applies_to(events)):
            return events
        self.moved = True
        stamps, known = events.stamps, events.known_times(self.stream)
        numbers = {**events.numbers, STAMP: stamps, KNOWN: known}
        return dataclasses.replace(events, times=np.maximum(stamps, known), numbers=numbers)

    def unknown_at(self, events: Events, moment: float, *, execute: bool) -> Flags:
        """Return which of a file's events were not yet known when it was read, at `moment`.

        Without `execute`, only a bar that has begun counts, so that invented future data can run.
        """
        if not self._applies_to(events):
            return (events.times > moment + SKEW) & execute
        unknown = events.known_times(self.stream) > moment
        return unknown & (execute | (events.times <= moment))

    def may_be_local(self, events: Events, sent: Floats | float) -> Flags:
        """Return which events, sent at those times, may be dated by a local clock east of UTC.

        Without a timing, they cannot be told from events that were announced ahead. To wait until
        they are due would then send their orders hours late.
        """
        leads = events.times - sent
        return (leads > _LEAST_OFFSET) & (leads < _MOST_OFFSET) & (not self._applies_to(events))

    def leap(self, passed: Events) -> float:
        """Return by how many seconds a ledger's clock jumps as it gains a timing; later, 0."""
        if not (self._stamped and self.moved and len(passed)):
            return 0.0
        self._stamped = False
        return float(passed.times[0] - passed.stamps[0])

    def already_used(self, events: Events) -> Flags:
        """Return which retimed events lie in the time that was used before the stream had a timing.

        Their new moments are later, so nothing else would keep them from being used twice.
        """
        if self._floor == -math.inf or STAMP not in events.numbers:
            return np.zeros(len(events), np.bool_)
        stamps = events.numbers[STAMP]
        used = stamps == self._floor
        if self._floor_keys is not None:
            used[used] = np.isin(events.keys[used], self._floor_keys)
        return np.asarray(used | (stamps < self._floor))

    def awaits_clock(self, held: Events, newest: float) -> bool:
        """Return whether a source that is read up to `newest` has given events that are not due."""
        if not self.moved:
            return False
        now = time.time()
        first = held.times.searchsorted(max(newest + 1e-3, now - DAY))
        return bool(first < len(held) and held.times[first] < now + _LONGEST_WAIT)

    def with_values_ahead(self, passed: Events, own: Flags, held: Sequence[Events]) -> Events:
        """Return `passed` with a number for each `Ahead` feature of this stream.

        Args:
            own: Which of them are of this stream.
            held: Its events that have been read, and come later.
        """
        revised, used = not self.stream.one_at_a_time, passed[own]
        if not len(events := Events.joined([self._recent, used, *held])):
            return passed
        keys = np.full(len(passed), "", object) if self._shared else passed.keys
        values = PublishedValues(events, revised=revised).values(self.features, keys, passed.times)
        if len(used):
            names = [STAMP, KNOWN, *(feature.of for feature in self.features.values())]
            used = dataclasses.replace(used, numbers={n: used.numbers[n] for n in names}, texts={})
            recent = Events.joined([self._recent, used])
            self._recent = PublishedValues(recent, revised=revised).last_two()
        return dataclasses.replace(passed, numbers={**passed.numbers, **values})

    def state(self) -> dict[str, Any]:
        return {
            "moved": self.moved,
            "stamped": self._stamped and self.moved,
            "keeps_stamps": self._keeps_stamps,
            "floor": [self._floor, self._floor_keys] if self.moved else None,
            "recent": self._recent.as_json(),
        }

    def restore(
        self, state: Mapping[str, Any] | None, clock: float, newest: float, used: Collection[str]
    ) -> None:
        """Resume from `state`, which is None in a ledger of release 0.1.0.

        With one stream nothing can look ahead, so such a ledger goes on with the stamps that its
        clock and its keys' windows hold, unless the task declares a timing.

        Args:
            clock: The time of the last event that was used.
            newest: How far the stream's readers had come.
            used: The keys whose event at `clock` was used, if the stream has one at a time.
        """
        self._keeps_stamps = state["keeps_stamps"] if state else self._alone
        if state and state["moved"]:
            self._stamped = state["stamped"]
            self.moved, self._recent = True, Events.from_json(state["recent"])
            self._floor, self._floor_keys = state["floor"]
        else:
            self._floor, self._floor_keys = min(clock, newest), None if newest < clock else [*used]
            self._stamped = self._floor > -math.inf

    def retime_held(self, held: Events, whole: Events | None) -> Events:
        """Return the events that a ledger held, at the moments that the stream's timing now gives.

        Args:
            whole: All events of their file, which supply the known times that held events lack.
        """
        if len(held) and KNOWN not in held.numbers and whole and self._applies_to(whole):
            whole = whole[np.isin(whole.times, held.times)]
            moments = whole.known_times(self.stream).tolist()
            known = dict(zip(zip(whole.keys, whole.times, strict=True), moments, strict=True))
            pairs = zip(held.keys, held.times, strict=True)
            found = np.array([known.get(pair, math.nan) for pair in pairs])
            held = dataclasses.replace(held, numbers={**held.numbers, KNOWN: found})
        held = self.retime(held)
        return held[np.argsort(held.times, kind="stable")]

    def _applies_to(self, events: Events) -> bool:
        return self._declared or (KNOWN in events.numbers and not self._keeps_stamps)
