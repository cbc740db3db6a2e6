"""Detects when values have drifted from what they were in training.

Each value is standardised and clipped. Running means follow it and its size, so that a shift and a
change of spread both show. Their limits come from how far those means strayed in training, which
allows for the values' correlation over time.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simduct.core.values import Array, Floats

MEMORY = 200  # Events.
MEASURES = "mean", "spread"

_CLIP = 4.0  # Deviations.
_FLOORS = np.array([[1.0], [0.6]])  # Standard deviations. No limit is lower.
_RARE = np.array([[4.8], [8.0]])  # Deviations of the running means. The spread's tail is longer.
_MARGIN = 1.2  # Times the farthest that the running means went in training.


def usual(values: Array) -> dict[str, Any]:
    """Return, as JSON, the statistics and limits of training `values` over (event, column)."""
    values = values.astype(np.float64)
    mean, deviation = values.mean(axis=0), values.std(axis=0)
    deviation = np.maximum(deviation, 1e-6 * np.maximum(np.abs(mean), 1))
    centres = _measures(values, mean, deviation).mean(axis=0)
    found = {"mean": mean, "deviation": deviation, "centres": centres, "limits": 1 + 0 * centres}
    strayed = Drift(found).follow(values)
    farthest = np.maximum(_RARE * strayed.std(axis=0), _MARGIN * np.abs(strayed).max(axis=0))
    found["limits"] = np.maximum(_FLOORS, farthest)
    return {name: each.tolist() for name, each in found.items()}


class Drift:
    """A drift detector with the statistics from `usual`, whose limits `tolerance` multiplies.

    Its only state is `means`, the running means over (measure, column).
    """

    def __init__(self, usual: Mapping[str, Any], tolerance: float = 1.0) -> None:
        self._mean, self._deviation, self._centres, limits = (
            np.array(usual[name], np.float64) for name in ("mean", "deviation", "centres", "limits")
        )
        self._limits, self.means = tolerance * limits, np.zeros_like(limits)

    @property
    def shares(self) -> Floats:
        return np.asarray(self.means / self._limits)

    def follow(self, values: Array) -> Floats:
        """Take in rows. Return the running means after each, as signed shares of their limits."""
        from simduct.live.tracking.scans import running_means  # Importing Numba takes a while.

        measures = _measures(values, self._mean, self._deviation) - self._centres
        flat = measures.reshape(len(values), self.means.size)
        running_means(flat, self.means.reshape(-1), 1 / MEMORY)
        return np.asarray(flat.reshape(measures.shape) / self._limits)


def _measures(values: Array, mean: Floats, deviation: Floats) -> Floats:
    scores = ((values - mean) / deviation).clip(-_CLIP, _CLIP)
    return np.stack([scores, np.abs(scores)], axis=1)
