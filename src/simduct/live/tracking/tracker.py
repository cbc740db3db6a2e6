"""Computes the fields' latest values and the features, for a batch of events in time order."""

from dataclasses import dataclass

import numpy as np

from simduct.core.values import TIME, Array, Flags, Floats
from simduct.live.deciding.functions import BatchFunction, Signals
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.features import Ahead, Category, Feature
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


class Tracker:
    """Computes the signals at each event, and keeps the features' state in `keys`.

    Attributes:
        functions: The features that are functions, by name.
    """

    def __init__(self, logic: TaskLogic) -> None:
        task = self._task = logic.task
        self._observer = logic.observer
        self.functions: dict[str, BatchFunction] = {}
        known = [TIME, *number_fields(task)]
        for name, feature in task.features.items():
            if not isinstance(feature, Feature):
                self.functions[name] = BatchFunction(f'feature "{name}"', feature, known)
            known.append(name)
        self._owners: dict[str, list[int]] = {}  # The streams that have each field.
        for place, stream in enumerate(task.streams.values()):
            for name in (*stream.numbers, *text_fields(stream)):
                self._owners.setdefault(name, []).append(place)
        self._shared = {place for place, name in enumerate(task.streams) if is_shared(task, name)}
        none = np.zeros(0, np.intp)  # An empty batch shows how many columns the passes need.
        _, _, width = self._scan(np.zeros((0, 0)), none, NO_EVENTS, none)
        self.keys = KeyTable(width, task.forget)

    def add(self, events: Events, streams: Array) -> TrackedEvents:
        """Update the keys' state with a batch, given the index of each event's stream."""
        slots = self.keys.slots(events.keys, events.times)
        with np.errstate(all="ignore"):
            signals, before, _ = self._scan(self.keys.state, slots, events, streams)
            seen = self._observer.rows(signals)
        return TrackedEvents(events, streams, slots, before, signals, seen)

    def _scan(
        self, state: Floats, slots: Array, events: Events, streams: Array
    ) -> tuple[Signals, Array, int]:
        """Return the `signals` and `before` of `TrackedEvents`, and the columns of state used."""
        from simduct.live.tracking.scans import Scan  # Importing Numba takes a while.

        scan, deciding = Scan(state, slots, events.times), streams == 0
        signals: Signals = {TIME: events.times}
        renewed: dict[str, Flags] = {}  # Which events give each signal a new value.
        shared: dict[str, bool] = {}  # Whether only shared streams feed it. Then row 0 keeps it.
        shared_slots, unknown = np.zeros_like(slots), np.full(len(events), np.nan)

        def follow_field(name: str, field: str) -> None:
            renewed[name] = np.isin(streams, self._owners[field])
            shared[name] = self._shared.issuperset(self._owners[field])
            scan.slots = shared_slots if shared[name] else slots

        for name in number_fields(self._task):
            follow_field(name, name)
            signals[name] = scan.latest(events.numbers.get(name, unknown))
        for name, feature in self._task.features.items():
            if isinstance(feature, Category):
                follow_field(name, feature.of)
                indices = _indices(feature, events.text(feature.of))
                values = scan.latest(np.where(renewed[name], indices, np.nan))
            elif isinstance(feature, Ahead):  # The intake, which holds future events, supplies it.
                renewed[name], shared[name] = deciding, False
                values = events.numbers.get(name, unknown)
            elif isinstance(feature, Feature):
                renewed[name], shared[name] = renewed[feature.of], shared[feature.of]
                scan.slots, latest = shared_slots if shared[name] else slots, signals[feature.of]
                values = scan.feature(feature, np.where(renewed[name], latest, np.nan), latest)
            else:
                reads = set(self.functions[name].reads) - {TIME}
                own = [each for each in reads if not shared[each]]
                shared[name] = bool(reads) and not own
                marks = [renewed[each] for each in own or reads] or [deciding]
                renewed[name] = np.logical_or.reduce(marks)
                values = self.functions[name](signals) if len(events) else unknown
            signals[name] = np.where(np.isfinite(values), values, np.nan)
        scan.slots = slots
        counts = scan.smooth(np.where(deciding, 0.0, np.nan), 0, averaging=False)[0]
        return signals, np.nan_to_num(counts).astype(np.int64) - deciding, scan.column


def _indices(category: Category, texts: Array) -> Floats:
    """Return each text's index among the choices, or their number if it is none of them."""
    known = {choice.casefold(): index for index, choice in enumerate(category.choices)}
    return np.array([known.get(text.casefold(), len(known)) for text in texts.tolist()], np.float64)
