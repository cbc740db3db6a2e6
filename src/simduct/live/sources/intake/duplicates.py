"""Recognises the events that a stream has delivered before, in bounded memory."""

from collections import deque

import numpy as np

from simduct.core.values import Flags
from simduct.live.definition.stream import Stream
from simduct.live.definition.task import patience_of
from simduct.live.sources.events import Events

IdBatch = tuple[list[str], list[float]]
"""Ids, and the times of their events in rising order."""


class Duplicates:
    """The ids of one stream's recent events.

    An id is remembered for `wait` seconds. In a stream that is `one_at_a_time`, a key serves as the
    id, and only at its event's time. If that stream has `known_at`, events of several stamps may
    share a time, and one may come again later, so the key and the stamp together serve as the id.
    """

    def __init__(self, stream: Stream, wait: float) -> None:
        self._id = stream.id
        self._by_stamp = stream.one_at_a_time and stream.known_at is not None
        self.memory = patience_of(wait) if stream.id or self._by_stamp else 0.0
        self._times: dict[str, float] = {}
        self._batches: deque[IdBatch] = deque()

    def find_new(self, events: Events) -> tuple[Flags, IdBatch]:
        """Return which events are new, and the ids to give to `remember` after a restart."""
        ids = events.texts[self._id] if self._id else events.keys
        if self._by_stamp:
            ids = ids + np.array([f"@{stamp!r}" for stamp in events.stamps.tolist()], object)
        known, memory, new = self._times, self.memory, np.ones(len(events), np.bool_)
        for row, (name, time) in enumerate(zip(ids.tolist(), events.times.tolist(), strict=True)):
            if name in known and abs(time - known[name]) <= memory:
                new[row] = False
            else:
                known[name] = time
        oldest = events.times[-1] - memory
        self._batches.append((ids[new].tolist(), events.times[new].tolist()))
        while self._batches and max(self._batches[0][1][-1:], default=-np.inf) < oldest:
            for name, time in zip(*self._batches.popleft(), strict=True):
                if known.get(name) == time:
                    del known[name]
        lasting = new & (events.times >= oldest)
        return new, (ids[lasting].tolist(), events.times[lasting].tolist())

    def seen_at(self, time: float) -> list[str]:
        """Return the keys that have had their one event of that time."""
        return [] if self._id else [key for key, last in self._times.items() if last == time]

    def remember(self, batch: IdBatch) -> None:
        """Restore the ids that `find_new` returned in an earlier run."""
        self._times.update(zip(*batch, strict=True))
        self._batches.append(batch)
