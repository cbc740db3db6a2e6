"""Hands a key's decisions to the safe policy while one of its feeds is frozen.

A frozen feed brings events with fresh times, but with values that no longer change.
"""

import math
from collections.abc import Mapping

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import Array, Flags
from simduct.live.definition.task import Task, deciding_stream
from simduct.live.ledger.store import FALLBACK, RECOVERY
from simduct.live.monitoring.alarms import FROZEN, JournalEntry
from simduct.live.monitoring.failsafe import Failsafe
from simduct.live.tracking.states import KeyStates
from simduct.live.tracking.tracker import TrackedEvents

UNFROZEN = "the values change again"


class FrozenFeeds:
    """Detects frozen number fields of every key. Its state is at the end of the keys' rows."""

    def __init__(self, states: KeyStates, failsafe: Failsafe) -> None:
        # Importing Numba takes a while.
        from simduct.live.monitoring import frozen_scans

        task, self._keys, self._scans = states.logic.task, states.tracker.keys, frozen_scans
        self._streams, self._calm = [*task.streams.items()], failsafe.calm
        self._seconds = _seconds_by_stream(task, failsafe.frozen)
        self._columns: dict[int, int] = {}
        self._holds = self._keys.reserve(2)
        for place, (_, stream) in enumerate(self._streams):
            # If the decisions have no key, a frozen key of another stream concerns none of them.
            if stream.numbers and (task.streams[deciding_stream(task)].key or not stream.key):
                width = 1 + len(stream.numbers) * frozen_scans.FIELD_COLUMNS
                self._columns[place] = self._keys.reserve(width)

    def held_keys(self) -> int:
        """Return the number of keys that are held now. The shared streams count as one."""
        return int(np.count_nonzero(self._keys.state[:, self._holds + 1] >= 0))

    def follow(
        self, tracked: TrackedEvents, rows: Array, first: int
    ) -> tuple[Flags, list[JournalEntry]]:
        """Return which of a batch's decisions are the safe policy's, and the journal's entries.

        Args:
            rows: The events that get a decision, with the ids from `first` on.
        """
        events, state, found = tracked.events, self._keys.state, np.zeros((3, len(tracked)))
        for place, column in self._columns.items():
            if len(own := np.flatnonzero(tracked.streams == place)):
                name, stream = self._streams[place]
                values = np.array([events.numbers[field][own] for field in stream.numbers])
                slots, times, limit = tracked.slots[own], events.times[own], self._seconds[name]
                found[:, own] = self._scans.find_frozen(slots, times, values, limit, state, column)
        deciding = np.zeros(len(tracked), np.bool_)
        deciding[rows] = True
        held, switches = self._scans.hold_keys(
            tracked.slots, deciding, found[0], self._calm, state, self._holds
        )
        entries = []
        for row in np.flatnonzero(switches).tolist():
            decision, key = first + int(rows.searchsorted(row)), tracked.keys[row]
            whose = f' for the key "{key}"' * bool(key)
            if switches[row] & 1:
                name, stream = self._streams[tracked.streams[row]]
                field, seconds = [*stream.numbers][int(found[1, row])], found[2, row]
                reason = f'"{field}" of "{name}" has not changed in {seconds:g} s{whose}'
                entries.append(JournalEntry(decision, FALLBACK, f"{FROZEN}: {reason}"))
            entries += [
                JournalEntry(decision, RECOVERY, f"{UNFROZEN}{about}")
                for bit, about in ((2, whose), (4, ""))
                if switches[row] & bit
            ]
        return held[rows], entries


def _seconds_by_stream(task: Task, given: float | Mapping[str, float] | None) -> dict[str, float]:
    """Return each stream's limit, which is NaN where none is given."""
    named = given if isinstance(given, Mapping) else dict.fromkeys(task.streams, given)
    for name in named.keys() - task.streams.keys():
        raise InputError(f'frozen: the task has no stream "{name}". {suggest(name, task.streams)}')
    return {name: float(named.get(name) or math.nan) for name in task.streams}
