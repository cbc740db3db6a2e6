"""Brings tracked events to the desk, with what their keys have kept since their last ones."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from simduct.core.values import Array, Floats
from simduct.live.deciding.desk import Desk, Happened
from simduct.live.deciding.functions import Signals
from simduct.live.deciding.slew import DECIDED, MOMENT
from simduct.live.definition.task import LAST_STEP
from simduct.live.tracking.tracker import Tracked, Tracker


class Dealer:
    """After its features, a key's row has the desk's signals, and the past rows of its window.

    Between those two are a candidate's own signals, and the number of the trial that they are of.
    """

    def __init__(self, desk: Desk) -> None:
        self.desk, observer, count = desk, desk.observer, len(desk.fresh)
        self.tracker = Tracker(desk, 2 * count + 1 + (observer.depth - 1) * observer.width)
        first = self.tracker.first_spare
        self._own, self._forked = (slice(at, at + count) for at in (first, first + count))
        self._trial = first + 2 * count
        self._past = slice(self._trial + 1, self.tracker.keys.state.shape[1])
        self._fresh = np.array([*desk.fresh.values()])

    def restore(self, rows: Iterable[tuple[str, bytes]], names: Sequence[str] | None) -> bool:
        """Load the keys' stored rows, and return whether they had to be laid out anew.

        Args:
            names: The signals that the rows keep, which depend on the task's slews and ends.
                None stands for the memory and the time of the last decision.
        """
        names, fresh = [*(names or (*self.desk.memory, DECIDED))], self.desk.fresh
        if names == [*fresh]:
            self.tracker.keys.restore(rows)
            return False
        first, count = self._own.start, len(names)

        def converted(stored: bytes) -> bytes:
            head, own, forked, tail = np.split(
                np.frombuffer(stored, "<f8"), first + count * np.arange(3)
            )
            kept = [
                dict(zip(names, part, strict=True)).get(name, value)
                for part in (own, forked)
                for name, value in fresh.items()
            ]
            return np.concatenate([head, kept, tail], dtype="<f8").tobytes()

        self.tracker.keys.restore((key, converted(stored)) for key, stored in rows)
        return True

    def welcome(self, tracked: Tracked) -> None:
        """Before anything else is done with a batch."""
        slots = tracked.slots[np.isnan(self.tracker.keys.state[tracked.slots, self._own.start])]
        self.renew(slots)
        self.tracker.keys.state[slots, self._past] = 0

    def renew(self, slots: Array) -> None:
        self.tracker.keys.state[slots, self._own] = self._fresh
        self.tracker.keys.state[slots, self._trial] = 0

    def postpone(self, seconds: float) -> None:
        """Date every key's earlier commands so much later, for the slew limits."""
        moments = np.flatnonzero([name.startswith(MOMENT) for name in self.desk.fresh])
        for part in (self._own, self._forked):
            self.tracker.keys.state[:, part.start + moments] += seconds

    def kept(self) -> Signals:
        """What each key that has had a decision keeps now."""
        signals = dict(zip(self.desk.fresh, self.tracker.keys.state[:, self._own].T, strict=True))
        return {name: values[np.isfinite(signals[DECIDED])] for name, values in signals.items()}

    @contextmanager
    def forked(self, tracked: Tracked, trial: int) -> Iterator["Dealer"]:
        """A candidate's dealer, before this one has the batch. A trial starts from its signals."""
        state, slots, fork = self.tracker.keys.state, np.unique(tracked.slots), copy.copy(self)
        new, fork._own = slots[state[slots, self._trial] != trial], self._forked
        state[new, self._forked], state[new, self._trial] = state[new, self._own], trial
        past = state[slots, self._past]
        try:
            yield fork
        finally:
            state[slots, self._past] = past

    def signals(self, tracked: Tracked, rows: Array, kept: Floats | None = None) -> Signals:
        """With what their keys keep now; or with `kept`, as `keep` returned it."""
        if kept is None:
            kept = self.tracker.keys.state[:, self._own][tracked.slots[rows]]
        signals = dict(zip(self.desk.fresh, list(np.ascontiguousarray(kept.T)), strict=True))
        for name in self.desk.reads:
            signals[name] = tracked.signals[name][rows]
        signals[LAST_STEP] = np.zeros(len(rows), np.bool_)
        return signals

    def hear(self, tracked: Tracked, rows: Array) -> Iterator[Happened]:
        """The outcomes among events that are not decided on, by their rows of `tracked`."""
        for place, stream in enumerate(self.desk.task.streams):
            if stream in self.desk.rewarding and len(own := rows[tracked.streams[rows] == place]):
                for each in self.desk.outcomes(stream, self.signals(tracked, own)):
                    yield each._replace(where=own[each.where])

    def look(self, tracked: Tracked, rows: Array, signals: Signals) -> Array:
        """The observations at events to decide on, of different keys, whose windows move on."""
        observer, slots = self.desk.observer, tracked.slots[rows]
        past = self.tracker.keys.state[:, self._past]
        windows = np.concatenate([past[slots], tracked.seen.take(rows, 0)], 1, dtype=np.float32)
        past[slots] = windows[:, observer.width :]
        firsts = np.arange(0, observer.depth * len(rows), observer.depth)
        return observer.observe(windows.reshape(-1, observer.width), firsts, signals)

    def keep(self, slots: Array, signals: Signals) -> Floats:
        """Returns what is kept, over (key, signal)."""
        kept = np.array([signals[name] for name in self.desk.fresh]).T
        self.tracker.keys.state[slots, self._own] = kept
        return kept

    def put_back(self, slot: int, commands: Array) -> None:
        """Set the commands that are in force for a key."""
        names = [*self.desk.fresh]
        columns = [self._own.start + names.index(name) for name in self.desk.controls.names]
        self.tracker.keys.state[slot, columns] = commands
