"""Divides a replay's period into blocks of time, over which its scores get their intervals."""

import numpy as np

from simduct.live.replay.history import ReplayHistory
from simduct.live.replay.periods import Period

_MOST_BLOCKS = 10  # More would narrow the interval little, and shorter ones are more correlated.
_EPISODES = 10_000  # They are spread evenly over the possible starts, and stand for all of them.


def block_edges(history: ReplayHistory, period: Period, horizon: int) -> list[float]:
    """Return the times at which one block ends and the next begins.

    There are as many blocks as episodes of the median length fit into the period one after another,
    up to ten. Each gets an equal share of the steps that episodes take. Lengths are
    counted in the moments at which there are events, so that nights and weekends make no blocks.
    """
    starts = period.drawn((np.arange(_EPISODES) + 0.5) / _EPISODES)
    ends = np.minimum(starts + horizon, period.last[starts])
    changes = np.zeros(len(history.times) + 1)
    np.add.at(changes, starts, 1)
    np.add.at(changes, ends + 1, -1)
    steps = np.cumsum(changes)[:-1]  # For each row, the episodes that have it.
    moments, places = np.unique(history.times[steps > 0], return_inverse=True)
    first, last = (np.searchsorted(moments, history.times[r], "right") for r in (starts, ends))
    count = min(int(len(moments) / max(np.median(last - first), 1)), _MOST_BLOCKS)
    weights = np.bincount(places, steps[steps > 0])
    blocks = ((np.cumsum(weights) - weights / 2) / weights.sum() * count).astype(np.intp)
    return list(moments[1:][np.diff(blocks) > 0].tolist())
