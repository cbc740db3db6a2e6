"""Splits a history by time, and finds where an episode may start and must end."""

import numbers

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import Array, Floats
from simduct.io.times.text import as_seconds, as_text
from simduct.live.replay.history import ReplayHistory

PERIODS = TRAIN, HELD_OUT, ALL = "train", "held_out", "all"
SPLIT = 0.8


class Period:
    """One part of a history, "train", "held_out" or "all", and the episodes that fit into it.

    The training period has only events before the split. The argument `split` is the share of the
    events that comes before it, or else its time.

    Attributes:
        end: The period's last moment.
        last: For each row, the last row of the same life within the period.
    """

    def __init__(self, history: ReplayHistory, name: str, split: object, warmup: int, horizon: int):
        if name not in PERIODS:
            raise InputError(f'There is no period "{name}". {suggest(name, PERIODS)}')
        self._history, self._name, times = history, name, history.times
        if isinstance(split, numbers.Real) and 0 < float(split) < 1:
            self.split = float(np.quantile(times, float(split), method="higher"))
        else:
            self.split = as_seconds("split, unless it is a share,", split, history.zone)
        inside = {TRAIN: times < self.split, HELD_OUT: times >= self.split, ALL: True}[name]
        rows = np.flatnonzero(inside & (history.before >= warmup))
        lives = history.lives[rows]
        self.last = np.zeros(len(times), np.intp)
        self.last[rows] = rows[np.searchsorted(lives, lives, "right") - 1]
        self.end = min(np.nextafter(self.split, -np.inf) if name == TRAIN else np.inf, history.end)
        left, first = self.last[rows] - rows + history.plays_last, np.diff(lives, prepend=-1) != 0
        self._possible = rows[left > 0]
        self._starts = rows[(left >= horizon) | (first & (left > 0))]
        if not len(self._starts):
            needed = "an event" if history.plays_last else "two events"
            raise InputError(
                f'In the period "{name}", no key has {needed} to decide on after its warmup of '
                f'{warmup}. The data has {len(times):,} in all. Give more, or period="all".'
            )

    def drawn(self, draws: Floats) -> Array:
        """Return a start for each draw: one with room for an episode, or a short key's first."""
        return np.asarray(self._starts[(draws * len(self._starts)).astype(np.intp)])

    def chosen(self, key: str | None, moment: object, draw: Floats) -> int:
        """Return the key's first start at or after `moment`, or without one a start by `draw`."""
        history, rows = self._history, self._starts if moment is None else self._possible
        if key is not None and not len(rows := rows[history.keys[rows] == str(key)]):
            known = set(history.keys[self._possible[:100_000]])
            raise InputError(f'The period "{self._name}" has no key "{key}". {suggest(key, known)}')
        if moment is None:
            return int(rows[int(draw * len(rows))])
        times, wanted = history.times[rows], as_seconds('The option "time"', moment, history.zone)
        if wanted > times.max() or (self._name == HELD_OUT and wanted < self.split):
            raise InputError(
                f'The period "{self._name}" has starts from {as_text(times.min())} to '
                f'{as_text(times.max())}, and not at {as_text(wanted)}. period="all" has them all.'
            )
        return int(rows[np.where(times >= wanted, times, np.inf).argmin()])
