"""Keeps the states from which a policy came nearest to a trip, to play them again and again.

A trip may threaten in one step of a thousand, such as the one after a rare change of the target.
Fresh episodes then show it too seldom to hold the policy back.
"""

import numpy as np

from simduct.core.values import Array, Floats
from simduct.kernel import rows
from simduct.kernel.rows import LANES
from simduct.learn.refinement.plant import States

_MOST_KEPT = 128
_STEPS_BEFORE = 6  # From the state that is kept to the lowest margin.


class NearMisses:
    """States, each with the lowest margin that followed when it was last played."""

    def __init__(self, like: States) -> None:
        self._row_count = like.table.shape[1]
        self._states = np.empty((self._row_count + len(like.controller), 0))
        self._margins = np.empty(0)
        self._drawn: Array = np.empty(0, np.intp)

    def draw(self, random: np.random.Generator) -> list[States]:
        """Return one block of the states, or none if there are none. Their later draws are new."""
        if not len(self._margins):
            return []
        self._drawn = random.integers(len(self._margins), size=LANES)
        table, controller = np.split(self._states[:, self._drawn], [self._row_count])
        table[rows.EPISODE] += random.integers(1 << 20, size=LANES)
        return [States(np.ascontiguousarray(table[None]), controller)]

    def update(self, played: States, margins: Floats, near: float) -> None:
        """Take note of the `margins` over (step, instance), where the drawn block came last."""
        count, lowest = margins.shape[1], margins.min(axis=0)
        fresh = count - len(self._drawn)
        self._margins[self._drawn] = lowest[fresh:]
        instances = np.flatnonzero(lowest[:fresh] < near)
        steps = np.maximum(margins[:, instances].argmin(axis=0) - _STEPS_BEFORE, 0)
        blocks, lanes = np.divmod(samples := steps * count + instances, LANES)
        found = np.vstack([played.table[blocks, :, lanes].T, played.controller[:, samples]])
        self._margins = np.r_[self._margins, lowest[instances]]
        kept = np.argsort(self._margins, kind="stable")[:_MOST_KEPT]
        self._states, self._margins = np.hstack([self._states, found])[:, kept], self._margins[kept]
