"""Limits how fast a live task's commands move."""

import math

import numpy as np

from simduct.core.errors import InputError
from simduct.core.signal import Signal
from simduct.core.values import TIME, Floats
from simduct.live.deciding.functions import Signals
from simduct.live.definition.task import Task, deciding_stream

MOMENT = "time of the last"  # Begins the names of kept times. No function has such an argument.
DECIDED = f"{MOMENT} decision"

_FLOAT64_ROUNDING = 1e-12  # Of the range: a ramp must not stop a last bit short of its target.


class SlewLimit:
    """One action's slew limit. Its methods read the signals as they were before the decision.

    A command moves by at most `slew` for each second since the key's last decision. The key's first
    has no limit, as nothing is known of the command before it. Two neighbouring levels may lie
    further apart than one step's reach. A step to such a neighbour waits until the command has
    stood still for as long as the ramp would take.

    Attributes:
        initial: The signals that the caller must keep for each key, with their first values.
    """

    def __init__(self, name: str, signal: Signal, tolerance: float) -> None:
        self.name, self._slew = name, float(signal.flat("slew")[0])
        self._range = float(signal.flat("high")[0] - signal.flat("low")[0])
        self._levels = np.unique(signal.levels) if signal.levels else None
        self._changed = f"{MOMENT} change of {name}"
        self._tolerance = tolerance
        self.initial = {self._changed: -np.inf} if signal.levels else {}

    def towards(self, targets: Floats, before: Signals) -> Floats:
        """Return the commands nearest to `targets` that the limit allows now."""
        present, reach = before[self.name], self._slew * (before[TIME] - before[DECIDED])
        if (levels := self._levels) is None:
            arrives = np.abs(targets - present) <= reach + _FLOAT64_ROUNDING * self._range
            return np.where(arrives, targets, targets.clip(present - reach, present + reach))
        place, reach = levels.searchsorted(present), reach + self._tolerance
        saved = self._slew * (before[TIME] - self._last_changed(before)) + self._tolerance
        lowest = np.minimum(
            levels.searchsorted(present - reach),
            np.maximum(levels.searchsorted(present - saved), place - 1),
        )
        highest = np.maximum(
            levels.searchsorted(present + reach, "right") - 1,
            np.minimum(levels.searchsorted(present + saved, "right") - 1, place + 1),
        )
        return targets.clip(levels[lowest], levels[highest])

    def kept(self, commands: Floats, before: Signals) -> Signals:
        """Return the new values of `initial`, once `commands` are in force."""
        if not self.initial:
            return {}
        moved = commands != before[self.name]
        return {self._changed: np.where(moved, before[TIME], self._last_changed(before))}

    def _last_changed(self, before: Signals) -> Floats:
        changed = before[self._changed]
        return np.where(np.isfinite(changed), changed, before[DECIDED])


def require_slow_forgetting(task: Task) -> None:
    """Raise if a key could be forgotten so soon that its next command, a first, could jump."""
    if task.forget is None or not task.streams[deciding_stream(task)].key:
        return
    for name, signal in task.actions.items():
        if signal.slew is None:
            continue
        seconds = float((signal.flat("high") - signal.flat("low"))[0] / signal.flat("slew")[0])
        if task.forget < seconds * (1 - _FLOAT64_ROUNDING):
            raise InputError(
                f'A key that is forgotten starts again with no slew limit, but "{name}" takes '
                f"{seconds:g} s to cross its range at its slew. Give the task "
                f"forget={math.ceil(seconds)} or more."
            )
