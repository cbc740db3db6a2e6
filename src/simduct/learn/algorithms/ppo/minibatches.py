"""Deals a rollout's transitions into minibatches, in a new order for each epoch."""

import math

import numpy as np

from simduct.core.values import Array, Floats
from simduct.kernel.cpu.routines import Routine


class Minibatches:
    """The fewest minibatches of one size, at most `largest`, that hold the samples `valid`.

    Attributes:
        rows: The samples of each minibatch. The last is filled up with samples of the first.
    """

    def __init__(self, valid: Array, largest: int, seed: int) -> None:
        self.count = math.ceil(len(valid) / largest)
        self.size = math.ceil(len(valid) / self.count)
        self.rows = np.zeros((self.count, self.size), np.int64)
        self._random, self._draws = np.random.default_rng(seed), np.empty(len(valid))
        self._shuffle = _shuffle.bind(valid, self._draws, self.rows.reshape(-1))

    def shuffle(self) -> None:
        self._random.random(out=self._draws)
        self._shuffle()


@Routine
def _shuffle(index: int, valid: Array, draws: Floats, rows: Array) -> None:
    """Apply the Fisher-Yates shuffle, given uniform draws. NumPy's own is several times slower."""
    for i in range(len(valid)):
        other = int(draws[i] * (i + 1))
        rows[i] = rows[other]
        rows[other] = valid[i]
    for i in range(len(valid), len(rows)):
        rows[i] = rows[i - len(valid)]
