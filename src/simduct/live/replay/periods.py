"""Splits a history by time, and finds where the episodes of one period may start and must end."""

import numbers

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import Array, Floats
from simduct.io.times.text import as_seconds, as_text
from simduct.live.replay.history import ReplayHistory

PERIODS = TRAIN, HELD_OUT, ALL = "train", "held_out", "all"
SPLIT = 0.8

_MOST_BLOCKS = 10  # More would narrow an interval little, and shorter ones are more correlated.
_EPISODES = 10_000  # They are spread evenly over the possible starts, and stand for all of them.


def as_split(time: float) -> float:
    """Return a time as a split. One between 0 and 1 would be read as a share, so it becomes 1."""
    return 1.0 if 0 < time < 1 else time


class Period:
    """One part of a history, "train", "held_out" or "all", and the episodes that fit into it.

    The training period has only events before the split. The argument `split` is the share of the
    events that comes before it, or else its time.

    Attributes:
        end: The period's last moment.
        last: For each row, the last row of the same life within the period.
    """

    def __init__(self, history: ReplayHistory, name: str, split: object) -> None:
        if name not in PERIODS:
            raise InputError(f'There is no period "{name}". {suggest(name, PERIODS)}')
        self.history, self._name, times = history, name, history.times
        warmup, horizon = history.logic.task.warmup, history.logic.task.horizon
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

    def since(self, time: float) -> "Period | None":
        """Return the part of a held-out period from `time` on, or None if it has no episode."""
        try:
            return self if time <= self.split else Period(self.history, HELD_OUT, as_split(time))
        except InputError:
            return None

    def drawn(self, draws: Floats) -> Array:
        """Return a start for each draw: one with room for an episode, or a short key's first."""
        return np.asarray(self._starts[(draws * len(self._starts)).astype(np.intp)])

    def chosen(self, key: str | None, moment: object, draw: Floats) -> int:
        """Return the key's first start at or after `moment`, or without one a start by `draw`."""
        history, rows = self.history, self._starts if moment is None else self._possible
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

    def block_edges(self) -> list[float]:
        """Return the times that divide the period into blocks, for the intervals of its scores.

        There are as many blocks as episodes of the median length fit into the period one after
        another, up to ten. Each gets an equal share of the steps that episodes take. Lengths are
        counted in the moments at which there are events, so nights and weekends make no blocks.
        """
        times, starts = self.history.times, self.drawn((np.arange(_EPISODES) + 0.5) / _EPISODES)
        ends = np.minimum(starts + self.history.logic.task.horizon, self.last[starts])
        changes = np.zeros(len(times) + 1)
        np.add.at(changes, starts, 1)
        np.add.at(changes, ends + 1, -1)
        steps = np.cumsum(changes)[:-1]  # For each row, the episodes that have it.
        moments, places = np.unique(times[steps > 0], return_inverse=True)
        first, last = (np.searchsorted(moments, times[rows], "right") for rows in (starts, ends))
        count = min(int(len(moments) / max(np.median(last - first), 1)), _MOST_BLOCKS)
        weights = np.bincount(places, steps[steps > 0])
        blocks = ((np.cumsum(weights) - weights / 2) / weights.sum() * count).astype(np.intp)
        return list(moments[1:][np.diff(blocks) > 0].tolist())
