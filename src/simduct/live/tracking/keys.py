"""The table that holds a row of numbers for each key that is being followed."""

import math
from collections.abc import Iterable

import numpy as np

from simduct.core.errors import FaultError
from simduct.core.values import Array, Floats

MOST_BYTES = 8 << 30
SHARED_KEY = ""  # The key of the shared streams. It has row 0, and is never forgotten.

_OVERHEAD = 200  # Bytes for a key, besides its row.


class KeyTable:
    """A row of `state` for each key. A row's index is called its slot.

    Column 0 is the time of the key's last event. A new row is all NaN.
    """

    def __init__(self, width: int, forget: float | None) -> None:
        self.state: Floats = np.full((64, width), np.nan)
        self._forget, self._reserved = forget or math.inf, width
        self._slots, self._names = {SHARED_KEY: 0}, [SHARED_KEY]
        self._free: list[int] = []
        self._retired: list[int] = []

    def __len__(self) -> int:
        return len(self._slots)

    def reserve(self, count: int) -> int:
        """Add `count` columns to every row, and return the first. Restored rows may have them."""
        self._reserved += count
        self._widen(self._reserved)
        return self._reserved - count

    def slots(self, keys: Array, times: Floats) -> Array:
        """Return each event's slot. A key that comes back after it was forgotten gets a new one."""
        known = self._slots
        if self._forget == math.inf:
            slots = [known[key] if key in known else self._add(key) for key in keys.tolist()]
        else:
            slots = [
                self._slot_at(*each) for each in zip(keys.tolist(), times.tolist(), strict=True)
            ]
        np.fmax.at(self.state[:, 0], rows := np.array(slots, np.intp), times)
        return rows

    def rows(self, slots: Array) -> list[tuple[str, bytes]]:
        """Return the keys and bytes to store for these slots and the shared one, if in use."""
        current = np.setdiff1d(np.append(slots, 0), self._retired)
        stored = map(bytes, self.state[current].astype("<f8", copy=False))
        return [*zip(map(self._names.__getitem__, current.tolist()), stored, strict=True)]

    def restore(self, rows: Iterable[tuple[str, bytes]]) -> None:
        """Load what `rows` has returned."""
        for key, row in rows:
            slot = self._slots[key] if key == SHARED_KEY else self._add(key)
            self._widen(len(values := np.frombuffer(row, "<f8")))
            self.state[slot, : len(values)] = values

    def followed(self) -> Array:
        """Return the slots of all keys that have had an event."""
        return np.flatnonzero(~np.isnan(self.state[:, 0]))

    def slot_of(self, key: str) -> int | None:
        return self._slots.get(key)

    def sweep(self, now: float) -> list[str]:
        """Free the rows of forgotten keys, and return those keys. Call it between batches."""
        if self._forget == math.inf:
            return []
        silent = np.flatnonzero(now - self.state[1:, 0] > self._forget) + 1
        gone = [self._names[slot] for slot in np.setdiff1d(silent, self._retired).tolist()]
        for key in gone:
            del self._slots[key]
        self.state[silent] = np.nan
        self._free += silent.tolist()
        self._retired.clear()
        return gone

    def _slot_at(self, key: str, time: float) -> int:
        slot = self._slots.get(key)
        if slot and time - self.state[slot, 0] > self._forget:
            self._retired.append(slot)
            slot = None
        slot = self._add(key) if slot is None else slot
        self.state[slot, 0] = time
        return slot

    def _add(self, key: str) -> int:
        if self._free:
            self._names[slot := self._free.pop()] = key
        else:
            if (slot := len(self._names)) == len(self.state):
                self._grow()
            self._names.append(key)
        self._slots[key] = slot
        return slot

    def _widen(self, width: int) -> None:
        if (more := width - self.state.shape[1]) > 0:
            self.state = np.pad(self.state, [(0, 0), (0, more)], constant_values=np.nan)

    def _grow(self) -> None:
        count, width = self.state.shape
        if not (more := min(count, MOST_BYTES // (8 * width + _OVERHEAD) - count)) > 0:
            raise FaultError(
                f"The features of {count:,} keys fill the limit of {MOST_BYTES >> 30} GiB. Give "
                "the task forget=SECONDS, or shorter windows; or check which column is the key."
            )
        self.state = np.concatenate([self.state, np.full((more, width), np.nan)])
