"""Running means and deviations, which keep a network's inputs and targets near unit size."""

import numpy as np

from simduct.core.values import Array, Floats

LIMIT = 10.0  # Deviations.


class Moments:
    """The mean and variance of all rows seen so far (the pairwise update of Chan et al.)."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean: Floats = np.zeros(size)
        self.variance: Floats = np.ones(size)

    def update(self, rows: Array) -> None:
        if not (added := len(rows)):
            return
        total = self.count + added
        weights = np.full(added, 1 / added)  # A product is several times faster than `mean`.
        mean = weights @ rows
        shift = mean - self.mean
        spread = self.count * self.variance + added * (weights @ np.square(rows - mean))
        self.variance = (spread + shift**2 * (self.count * added / total)) / total
        self.mean = self.mean + shift * (added / total)
        self.count = total

    @property
    def deviation(self) -> Floats:
        # The floor is relative, as physical signals may be micro-amperes or megapascals.
        deviation = np.sqrt(self.variance + 1e-12 * self.mean**2)
        return np.where(deviation > 0, deviation, 1.0)


def normalise(rows: Array, mean: Floats, deviation: Floats) -> Array:
    """Return the rows in deviations from the mean, clipped to `LIMIT`, as float32."""
    return np.clip((rows - mean) / deviation, -LIMIT, LIMIT).astype(np.float32)
