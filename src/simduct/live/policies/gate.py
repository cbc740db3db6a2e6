"""The statistical test of whether a candidate's advantage over the incumbent is significant."""

from simduct.core.values import Floats
from simduct.learn.evaluation.intervals import MOST_BLOCKS, block_sums, interval_of_blocks

BLOCKS = MOST_BLOCKS
FEWEST = 200  # Decisions.
RISK = 0.05  # The chance of ever promoting a candidate that is no better, over all its tests.


def risk_at(look: int) -> float:
    """Return the error probability allowed at a trial's `look`-th test. These add up to `RISK`."""
    return RISK / (look * (look + 1))


def lower_bound(times: Floats, advantages: Floats, risk: float) -> float:
    """Return a lower confidence bound of the sum of the advantages.

    They must be in time order, at `BLOCKS` different times or more. Rewards are correlated across
    keys and over time, so the test sums them in blocks of time, and allows for autocorrelation.
    """
    return interval_of_blocks(block_sums(times, advantages), 1 - 2 * risk)[0]
