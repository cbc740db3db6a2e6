"""What PPO learns from, and how much better than expected each of its steps went."""

from dataclasses import dataclass

import numpy as np

from simduct.core.values import Array


@dataclass(frozen=True)
class Rollout:
    """Arrays over (step, instance). `observations` has one more step: the one after the last.

    Attributes:
        signals: After each step, those that the settings give a budget or ask a forecast of.
        behaviour: The log-probabilities of the actions, if earlier weights chose some of them.
    """

    observations: Array
    actions: Array
    rewards: Array
    terminated: Array
    valid: Array
    signals: Array | None = None
    behaviour: Array | None = None


def advantages(rollout: Rollout, values: Array, discount: float, gae_lambda: float) -> Array:
    """Generalised advantage estimates (Schulman et al., 2016), 0 where no transition was made.

    Only termination makes the future worthless: at a truncation, and before a fault, the value of
    the last observation stands in for it. An invalid step follows every end, so no estimate
    reaches back into an earlier episode.
    """
    errors = rollout.rewards + discount * values[1:] * ~rollout.terminated - values[:-1]
    estimates = np.zeros(errors.shape, np.float32)
    later = np.zeros(errors.shape[1])
    for step in reversed(range(len(errors))):
        later = np.where(rollout.valid[step], errors[step] + discount * gae_lambda * later, 0.0)
        estimates[step] = later
    return estimates


def ahead(values: Array, valid: Array, steps: int) -> Array:
    """What `values` are after so many steps, counting each step itself; NaN past an invalid one."""
    found, known = np.full(values.shape, np.nan), max(len(values) - steps + 1, 0)
    breaks = np.cumsum(np.concatenate([np.zeros_like(valid[:1]), ~valid]), axis=0)
    found[:known] = np.where(breaks[steps:] == breaks[:known], values[steps - 1 :], np.nan)
    return found
