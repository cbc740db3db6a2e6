"""Computes `Ahead` features from the events that are already known, but not yet in use."""

from collections.abc import Mapping

import numpy as np

from simduct.core.values import Array, Floats
from simduct.live.definition.features import Ahead
from simduct.live.sources.events import KNOWN, STAMP, Events


class PublishedValues:
    """A lookup table of a stream's events, sorted by key, stamp and when each is known.

    A lookup passes over every event that is not known at its moment. So its result does not depend
    on how far the source has been read.

    Args:
        revised: Whether a later event of one key and stamp replaces the earlier one.
    """

    def __init__(self, events: Events, *, revised: bool) -> None:
        self._codes = {key: code for code, key in enumerate(dict.fromkeys(events.keys.tolist()))}
        codes, stamps = self._codes_of(events.keys), events.numbers[STAMP]
        order = np.lexsort((events.numbers[KNOWN], stamps, codes))
        # NumPy orders complex numbers by their real part first, which makes a pair searchable.
        pairs = codes[order] + 1j * stamps[order]
        kept = revised | np.append(True, pairs[1:] != pairs[:-1])
        self._events, self._pairs = events[order[kept]], pairs[kept]
        self._known = self._events.numbers[KNOWN]
        # For each row, when the first of its key's rows from there on becomes known.
        self._soonest = np.minimum.accumulate((self._pairs.real + 1j * self._known)[::-1])[::-1]

    def values(
        self, features: Mapping[str, Ahead], keys: Array, times: Floats
    ) -> dict[str, Floats]:
        """Return each feature for these keys at these moments."""
        codes = self._codes_of(keys)
        rows = {s: self._applying(codes, times, s) for s in {f.seconds for f in features.values()}}
        return {
            name: np.append(self._events.numbers[feature.of], np.nan)[rows[feature.seconds]]
            for name, feature in features.items()
        }

    def last_two(self) -> Events:
        """Return each key's events of its last two stamps, which is all that later lookups need."""
        rows = np.flatnonzero(np.append(self._pairs[1:] != self._pairs[:-1], True))
        codes = self._pairs.real[rows]
        return self._events[rows[codes != np.append(codes, [-1, -1])[2:]]]

    def _codes_of(self, keys: Array) -> Floats:
        return np.array([self._codes.get(key, -1) for key in keys.tolist()], np.float64)

    def _applying(self, codes: Floats, times: Floats, seconds: float) -> Array:
        """Return the row that will apply `seconds` after each time, or -1.

        A row applies until the next. The last one that is known applies for as long as the one
        before it did, since nothing else tells where the published values end.
        """
        stamps, wanted = self._pairs.imag, times + seconds
        after = np.searchsorted(self._pairs, codes + 1j * wanted, "right")
        rows = self._known_before(after, codes, times)
        earlier = self._known_before(np.searchsorted(self._pairs, self._pairs[rows]), codes, times)
        length = np.where(earlier < 0, 0, stamps[rows] - stamps[earlier])
        later = np.append(self._soonest, -2)[after]
        followed = (later.real == codes) & (later.imag <= times)
        covered = followed | (wanted == stamps[rows]) | (wanted < stamps[rows] + length)
        return np.where(covered, rows, -1)

    def _known_before(self, ends: Array, codes: Floats, times: Floats) -> Array:
        """Return the last row before each end that is of the key and known at the time, or -1."""
        rows, searching = ends - 1, np.arange(len(ends))
        while len(searching):
            at = rows[searching]
            own = (at >= 0) & (self._pairs.real[at] == codes[searching])
            rows[searching[~own]] = -1
            searching = searching[own & (self._known[at] > times[searching])]
            rows[searching] -= 1
        return np.asarray(rows)
