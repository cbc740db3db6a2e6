"""Stores, for each key, the signals that the stateless `TaskLogic` needs at its next event."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from simduct.core.values import Array, Floats
from simduct.live.deciding.functions import Signals
from simduct.live.deciding.logic import OutcomeGroup, TaskLogic
from simduct.live.deciding.slew import DECIDED, MOMENT
from simduct.live.definition.task import LAST_STEP
from simduct.live.tracking.tracker import TrackedEvents, Tracker


class KeyStates:
    """The state of every key between its events, in the rows of a `Tracker`'s table.

    After the features, a row has the signals that `TaskLogic.initial` names, a candidate's own copy
    of them, the number of the trial that this copy belongs to, and the past rows of the window.
    """

    def __init__(self, logic: TaskLogic) -> None:
        self.logic, observer, count = logic, logic.observer, len(logic.initial)
        self.tracker = Tracker(logic)
        self._keys = self.tracker.keys
        self._own, self._forked = self._reserve(count), self._reserve(count)
        self._trial = self._keys.reserve(1)
        self._past = self._reserve((observer.depth - 1) * observer.width)
        self._initial = np.array([*logic.initial.values()])

    def restore(self, rows: Iterable[tuple[str, bytes]], names: Sequence[str] | None) -> bool:
        """Load the keys' stored rows, and return whether they had to be laid out anew.

        Args:
            names: The signals that the rows keep, which depend on the task's slews and ends.
                None stands for the memory and the time of the last decision.
        """
        names, initial = [*(names or (*self.logic.memory, DECIDED))], self.logic.initial
        if names == [*initial]:
            self._keys.restore(rows)
            return False
        first, count = self._own.start, len(names)

        def converted(stored: bytes) -> bytes:
            head, own, forked, tail = np.split(
                np.frombuffer(stored, "<f8"), first + count * np.arange(3)
            )
            kept = [
                dict(zip(names, part, strict=True)).get(name, value)
                for part in (own, forked)
                for name, value in initial.items()
            ]
            return np.concatenate([head, kept, tail], dtype="<f8").tobytes()

        self._keys.restore((key, converted(stored)) for key, stored in rows)
        return True

    def initialise_new_keys(self, tracked: TrackedEvents) -> None:
        """Give the batch's new keys their initial state. Call it first for each batch."""
        slots = tracked.slots[np.isnan(self._keys.state[tracked.slots, self._own.start])]
        self.reset(slots)
        self._keys.state[slots, self._past] = 0

    def reset(self, slots: Array) -> None:
        """Set the memory and the commands of these keys back to their initial values."""
        self._keys.state[slots, self._own] = self._initial
        self._keys.state[slots, self._trial] = 0

    def shift_times(self, seconds: float) -> None:
        """Add `seconds` to the times of every key's earlier commands, for the slew limits."""
        moments = np.flatnonzero([name.startswith(MOMENT) for name in self.logic.initial])
        for part in (self._own, self._forked):
            self._keys.state[:, part.start + moments] += seconds

    def kept(self) -> Signals:
        """Return the stored signals of the keys that have had a decision."""
        columns = self._keys.state[:, self._own].T
        signals = dict(zip(self.logic.initial, columns, strict=True))
        return {name: values[np.isfinite(signals[DECIDED])] for name, values in signals.items()}

    @contextmanager
    def forked(self, tracked: TrackedEvents, trial: int) -> Iterator["KeyStates"]:
        """Yield a candidate's view of the states. Call it before the incumbent plays the batch.

        At a key's first event in a trial, the candidate gets a copy of the incumbent's signals.
        """
        state, slots, fork = self._keys.state, np.unique(tracked.slots), copy.copy(self)
        new, fork._own = slots[state[slots, self._trial] != trial], self._forked
        state[new, self._forked], state[new, self._trial] = state[new, self._own], trial
        past = state[slots, self._past]
        try:
            yield fork
        finally:
            state[slots, self._past] = past

    def signals(self, tracked: TrackedEvents, rows: Array, kept: Floats | None = None) -> Signals:
        """Return the signals at these events. `kept`, if given, replaces the keys' stored ones."""
        if kept is None:
            kept = self._keys.state[:, self._own][tracked.slots[rows]]
        signals = dict(zip(self.logic.initial, list(np.ascontiguousarray(kept.T)), strict=True))
        for name in self.logic.reads:
            signals[name] = tracked.signals[name][rows]
        signals[LAST_STEP] = np.zeros(len(rows), np.bool_)
        return signals

    def other_outcomes(self, tracked: TrackedEvents, rows: Array) -> Iterator[OutcomeGroup]:
        """Yield the outcomes among events that are not decided on, by their rows of `tracked`."""
        logic = self.logic
        for place, stream in enumerate(logic.task.streams):
            if stream in logic.outcome_streams and len(own := rows[tracked.streams[rows] == place]):
                for each in logic.outcomes(stream, self.signals(tracked, own)):
                    yield each._replace(where=own[each.where])

    def observe(self, tracked: TrackedEvents, rows: Array, signals: Signals) -> Array:
        """Return the observations at these events, one for each key, and advance the windows."""
        observer, slots = self.logic.observer, tracked.slots[rows]
        past = self._keys.state[:, self._past]
        windows = np.concatenate([past[slots], tracked.seen.take(rows, 0)], 1, dtype=np.float32)
        past[slots] = windows[:, observer.width :]
        firsts = np.arange(0, observer.depth * len(rows), observer.depth)
        return observer.observe(windows.reshape(-1, observer.width), firsts, signals)

    def keep(self, slots: Array, signals: Signals) -> Floats:
        """Store the keys' signals, and return them over (key, signal), as `signals` takes them."""
        kept = np.array([signals[name] for name in self.logic.initial]).T
        self._keys.state[slots, self._own] = kept
        return kept

    def set_commands(self, slot: int, commands: Array) -> None:
        """Set the commands that are in force for a key."""
        names = [*self.logic.initial]
        columns = [self._own.start + names.index(name) for name in self.logic.controls.names]
        self._keys.state[slot, columns] = commands

    def _reserve(self, count: int) -> slice:
        first = self._keys.reserve(count)
        return slice(first, first + count)
