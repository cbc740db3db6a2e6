"""Computes the fields' latest values and the features, for a batch of events in time order."""

import math
from dataclasses import dataclass

import numpy as np

from simduct.core.values import TIME, Array, Flags, Floats
from simduct.live.deciding.functions import BatchFunction, Signals
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.features import OLDEST, Ahead, Category, Feature
from simduct.live.definition.stream import text_fields
from simduct.live.definition.task import is_shared, number_fields
from simduct.live.sources.events import NO_EVENTS, Events
from simduct.live.tracking.keys import KeyTable


@dataclass(frozen=True)
class TrackedEvents:
    """A batch of events, with what was known at each.

    Attributes:
        streams: The index of each event's stream in the task. The one that is decided on is 0.
        slots: The row of each event's key in the `KeyTable`.
        before: How many events of the stream that is decided on its key had before it.
        signals: The fields' latest values and the features, at each event.
        seen: Each event's row of an observation.
    """

    events: Events
    streams: Array
    slots: Array
    before: Array
    signals: Signals
    seen: Array

    def __len__(self) -> int:
        return len(self.events)

    @property
    def keys(self) -> Array:
        return self.events.keys


class _Scan:
    """Runs the compiled passes, and gives each call the next free columns of the keys' state."""

    def __init__(self, state: Floats, slots: Array, times: Floats) -> None:
        self.slots, self.column = slots, 1
        self._state, self._times = state, times

    def recent(self, values: Floats, count: int, kind: int, within: float = math.inf) -> Floats:
        at, self.column = self.column, self.column + 1 + count * (1 + (within < math.inf))
        if not len(values):
            return values
        from simduct.live.tracking.scans import recent  # Importing Numba takes a while.

        given = self.slots, self._times, np.ascontiguousarray(values), self._state
        return np.asarray(recent(*given, at, int(count), float(within), kind))

    def smooth(self, values: Floats, rate: float, *, averaging: bool) -> Floats:
        at, self.column = self.column, self.column + 3
        if not len(values):
            return np.zeros((3, 0))
        from simduct.live.tracking.scans import smooth

        given = self.slots, np.ascontiguousarray(values), self._state
        return np.asarray(smooth(*given, at, float(rate), averaging))


class Tracker:
    """Computes the signals at each event, and keeps the features' state in `keys`.

    `spare` columns at the end of each key's row are left to the caller, from `first_spare` on.
    """

    def __init__(self, logic: TaskLogic, spare: int = 0) -> None:
        task = self._task = logic.task
        self._observer = logic.observer
        self._calls: dict[str, BatchFunction] = {}
        known = [TIME, *number_fields(task)]
        for name, feature in task.features.items():
            if not isinstance(feature, Feature):
                self._calls[name] = BatchFunction(f'feature "{name}"', feature, known)
            known.append(name)
        self._owners: dict[str, list[int]] = {}
        for place, stream in enumerate(task.streams.values()):
            for name in (*stream.numbers, *text_fields(stream)):
                self._owners.setdefault(name, []).append(place)
        self._shared = {place for place, name in enumerate(task.streams) if is_shared(task, name)}
        none = np.zeros(0, np.intp)
        self._signals(dry := _Scan(np.zeros((0, 0)), none, NO_EVENTS.times), NO_EVENTS, none)
        self.first_spare = dry.column + 3
        self.keys = KeyTable(self.first_spare + spare, task.forget)

    def add(self, events: Events, streams: Array) -> TrackedEvents:
        """Update the keys' state with a batch, given the index of each event's stream."""
        slots = self.keys.slots(events.keys, events.times)
        scan = _Scan(self.keys.state, slots, np.ascontiguousarray(events.times))
        with np.errstate(all="ignore"):
            signals = self._signals(scan, events, streams)
            scan.slots, deciding = slots, streams == 0
            counts = scan.smooth(np.where(deciding, 0.0, np.nan), 0, averaging=False)[0]
            before = np.nan_to_num(counts).astype(np.int64) - deciding
            return TrackedEvents(
                events, streams, slots, before, signals, self._observer.rows(signals)
            )

    def _signals(self, scan: _Scan, events: Events, streams: Array) -> Signals:
        """Return the fields and features. One that only shared streams feed is kept in row 0."""
        own, shared_slots = scan.slots, np.zeros_like(scan.slots)
        signals: Signals = {TIME: events.times}
        renewed: dict[str, Flags] = {}
        shared: set[str] = set()

        def from_streams(name: str, field: str) -> None:
            renewed[name] = np.isin(streams, self._owners[field])
            shared.update([name] if self._shared.issuperset(self._owners[field]) else [])
            scan.slots = shared_slots if name in shared else own

        for name in number_fields(self._task):
            from_streams(name, name)
            new = events.numbers.get(name, np.full(len(events), np.nan))
            signals[name] = scan.recent(new, 1, OLDEST)
        for name, feature in self._task.features.items():
            if isinstance(feature, Category):
                from_streams(name, feature.of)
                texts = events.text(feature.of)
                new = np.where(renewed[name], feature._places(texts.tolist()), np.nan)
                values = feature._compute(scan, new, new)
            elif isinstance(feature, Ahead):  # The intake, which holds future events, supplies it.
                renewed[name] = streams == 0
                values = events.numbers.get(name, np.full(len(events), np.nan))
            elif isinstance(feature, Feature):
                renewed[name], latest = renewed[feature.of], signals[feature.of]
                shared.update([name] if feature.of in shared else [])
                scan.slots = shared_slots if name in shared else own
                values = feature._compute(scan, np.where(renewed[name], latest, np.nan), latest)
            else:
                reads = set(self._calls[name].reads) - {TIME}
                shared.update([name] if reads and reads <= shared else [])
                marks = [renewed[each] for each in reads - shared or reads] or [streams == 0]
                renewed[name] = np.logical_or.reduce(marks)
                values = self._calls[name](signals) if len(events) else events.times
            signals[name] = np.where(np.isfinite(values), values, np.nan)
        return signals
