"""Whether a candidate's advantage over the incumbent is more than chance."""

from simduct.core.values import Floats
from simduct.learn.evaluation.intervals import MOST_BLOCKS, block_sums, interval_of_blocks

BLOCKS = MOST_BLOCKS
FEWEST = 200  # Decisions.
RISK = 0.05  # Of ever promoting one that is no better, however often its trial is looked at.


def risk_at(look: int) -> float:
    """These add up to `RISK`."""
    return RISK / (look * (look + 1))


def lower_bound(times: Floats, advantages: Floats, risk: float) -> float:
    """Of the advantages' sum, which are in time order and have `BLOCKS` different times or more.

    What happens at one moment, to any key, and at moments close together is not independent. So
    they are added up in blocks of time, and allowance is made for how each block follows the last.
    """
    return interval_of_blocks(block_sums(times, advantages), 1 - 2 * risk)[0]
