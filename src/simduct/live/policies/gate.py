"""Whether a candidate's advantage over the incumbent is more than chance."""

import numpy as np

from simduct.core.values import Floats
from simduct.learn.intervals import around

BLOCKS = 20
FEWEST = 200  # Decisions.
RISK = 0.05  # Of ever promoting one that is no better, however often its trial is looked at.

_MOST_CORRELATION = 0.8


def risk_at(look: int) -> float:
    """These add up to `RISK`."""
    return RISK / (look * (look + 1))


def lower_bound(times: Floats, advantages: Floats, risk: float) -> float:
    """Of the advantages' sum, which are in time order and have `BLOCKS` different times or more.

    What happens at one moment, to any key, and at moments close together is not independent. So
    they are added up in blocks of time, and allowance is made for how each block follows the last.
    """
    moments = np.cumsum(np.diff(times, prepend=times[0]) > 0)
    sums = np.bincount(moments * BLOCKS // (moments[-1] + 1), advantages)
    offsets = sums - sums.mean()
    alike = offsets[1:] @ offsets[:-1] / (offsets @ offsets or 1) + 1 / BLOCKS
    alike = float(np.clip(alike, 0, _MOST_CORRELATION))
    variance = BLOCKS * sums.var(ddof=1) * (1 + alike) / (1 - alike)
    return around(float(sums.sum()), float(variance), BLOCKS - 1, 1 - 2 * risk)[0]
