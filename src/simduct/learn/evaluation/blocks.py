"""Intervals for the scores of a live task, from disjoint blocks of time.

Episodes of a replay overlap, and rewards are correlated across keys and over time. So each step's
reward is added to the block of time in which it arrives, and the blocks are the sample.
"""

from collections.abc import Sequence

import numpy as np

from simduct.core.values import Array, Flags, Floats
from simduct.learn.evaluation.intervals import (
    FEWEST_BLOCKS,
    Interval,
    interval_of_blocks,
    interval_of_mean,
    wider,
)


class BlockSums:
    """Sums of rewards and tallies, by block of time and by the step's number in its episode."""

    def __init__(self, edges: Sequence[float]) -> None:
        self._edges = np.array(edges)
        self._sums: dict[int, Floats] = {}  # Over (quantity, block). The first counts the steps.

    def add(self, step: int, times: Floats, amounts: Floats, counted: Flags) -> None:
        """Add one step of a batch. `amounts` is over (instance, quantity)."""
        blocks = np.searchsorted(self._edges, times[counted], "right")
        columns = [np.ones(len(blocks)), *amounts[counted].T]
        sums = np.array([np.bincount(blocks, each, len(self._edges) + 1) for each in columns])
        self._sums[step] = self._sums.get(step, 0.0) + sums

    def deviations(self, episodes: int) -> Floats:
        """Return each block's contribution to the mean episode, over (quantity, block).

        A step is compared with all steps of its number. Otherwise what every episode earns at its
        start or its end would be taken for noise in the first or the last block.
        """
        stacked = np.array([*self._sums.values()])
        counts, sums = stacked[:, :1], stacked[:, 1:]
        means = sums.sum(axis=2, keepdims=True) / counts.sum(axis=2, keepdims=True).clip(1)
        return np.asarray((sums - counts * means).sum(axis=0) / episodes)


def interval_of_episodes(values: Array, deviations: Floats | None) -> Interval | None:
    """Return the interval of the episodes' mean value; None if there are too few blocks for one.

    `deviations` are those of `BlockSums`, or None for episodes that are independent. Which episodes
    were drawn is chance too, so the result is never narrower than it is for those.
    """
    by_episodes = interval_of_mean(values)
    if deviations is None or by_episodes is None:
        return by_episodes
    if len(deviations) < FEWEST_BLOCKS:
        return None
    return wider(by_episodes, interval_of_blocks(deviations + np.nanmean(values) / len(deviations)))
