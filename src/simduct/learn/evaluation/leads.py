"""The paired difference between two policies' returns, and what may be concluded from it."""

from dataclasses import dataclass

import numpy as np

from simduct.core.values import Array, Floats
from simduct.learn.evaluation.blocks import interval_of_episodes
from simduct.learn.evaluation.intervals import Interval

BETTER, WORSE, ALIKE, UNDECIDED = "better", "worse", "not distinguishable", "undecided"

_ROUNDING = 1e-12  # Relative. Two returns that are so close are the same.


@dataclass(frozen=True)
class ReturnLead:
    """The mean by which a policy's return exceeds a rival's on the same episodes.

    Attributes:
        interval: The 95% confidence interval of `mean`, or None if there is too little data.
        episodes: The number of pairs, which are the episodes in which neither faulted.
        faults: The number of episodes in which the policy faulted.
        rival_faults: The number in which the rival did.
        verdict: What `verdict_of` concludes.
    """

    mean: float
    interval: Interval | None
    episodes: int
    faults: int
    rival_faults: int
    verdict: str


def paired_lead(returns: Array, rival: Array, deviations: Floats | None = None) -> ReturnLead:
    """Return the lead of `returns` over the `rival`'s. NaN is a fault, and one pair must have none.

    `deviations` are those of the difference, over a live task's blocks of time.
    """
    differences = np.where(np.isclose(returns, rival, _ROUNDING, 0), 0.0, returns - rival)
    interval = interval_of_episodes(differences, deviations)
    unpaired, own, theirs = (int(np.isnan(each).sum()) for each in (differences, returns, rival))
    mean, verdict = float(np.nanmean(differences)), verdict_of(interval, own - theirs)
    return ReturnLead(mean, interval, len(differences) - unpaired, own, theirs, verdict)


def verdict_of(interval: Interval | None, more_faults: float = 0) -> str:
    """Return what the interval of a lead shows, if the policy has `more_faults` than its rival.

    A faulted episode has no return, and may well have been a bad one. So the side that faulted more
    often can be found to be worse, but neither to be better nor to be alike.
    """
    if interval is None:
        return UNDECIDED
    if interval[0] > 0 and more_faults <= 0:
        return BETTER
    if interval[1] < 0 and more_faults >= 0:
        return WORSE
    return UNDECIDED if more_faults else ALIKE
