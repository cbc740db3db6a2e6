"""Discounted sums along episodes: the returns so far, and the estimates of advantages."""

import numpy as np

from simduct.core.values import Array, Flags, Floats
from simduct.kernel.cpu.routines import Routine
from simduct.learn.algorithms.ppo.rollouts import Rollout


def estimate_advantages(
    rollout: Rollout, values: Array, discount: float, gae_lambda: float
) -> Floats:
    """Return generalised advantage estimates (Schulman et al., 2016), 0 for invalid steps.

    Only termination sets the next value to zero. At a truncation, and before a fault, the estimate
    bootstraps from the last observation's value. An invalid step follows the end of every episode,
    so no estimate reaches into an earlier episode.
    """
    td_errors = rollout.rewards + discount * values[1:] * ~rollout.terminated - values[:-1]
    later = np.zeros(td_errors.shape[1])
    return discounted_sums(td_errors[::-1], rollout.valid[::-1], discount * gae_lambda, later)[::-1]


def discounted_sums(terms: Array, valid: Flags, factor: float, before: Floats) -> Floats:
    """Return running sums over (step, instance), which are multiplied by `factor` at each step.

    They go on from `before`, and are 0 at each step that is not `valid`.
    """
    sums = np.vstack([before, terms], dtype=np.float64)
    _accumulate.bind(sums, valid, float(factor))()
    return sums[1:]


@Routine
def _accumulate(index: int, sums: Floats, valid: Flags, factor: float) -> None:
    for step in range(valid.shape[0]):
        for i in range(valid.shape[1]):
            sums[step + 1, i] = (
                sums[step + 1, i] + factor * sums[step, i] if valid[step, i] else 0.0
            )
