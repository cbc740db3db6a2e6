"""A rollout of transitions, and the estimate of their advantages."""

from dataclasses import dataclass

import numpy as np

from simduct.core.values import Array


@dataclass(frozen=True)
class Rollout:
    """Consecutive steps of a batch, as arrays over (step, instance).

    `observations` has one more step than the others: the observation after the last action.

    Attributes:
        valid: False where a step is no transition, because it reset an instance or faulted.
        signals: The values after each step of the signals that have a budget or a forecast.
        behaviour: The log-probabilities of the actions, if earlier weights chose some of them.
    """

    observations: Array
    actions: Array
    rewards: Array
    terminated: Array
    valid: Array
    signals: Array | None = None
    behaviour: Array | None = None


def estimate_advantages(
    rollout: Rollout, values: Array, discount: float, gae_lambda: float
) -> Array:
    """Return generalised advantage estimates (Schulman et al., 2016), 0 for invalid steps.

    Only termination sets the next value to zero. At a truncation, and before a fault, the estimate
    bootstraps from the last observation's value. An invalid step follows the end of every episode,
    so no estimate reaches into an earlier episode.
    """
    td_errors = rollout.rewards + discount * values[1:] * ~rollout.terminated - values[:-1]
    advantages = np.zeros(td_errors.shape, np.float32)
    advantage = np.zeros(td_errors.shape[1])
    for step in reversed(range(len(td_errors))):
        advantage = np.where(
            rollout.valid[step], td_errors[step] + discount * gae_lambda * advantage, 0.0
        )
        advantages[step] = advantage
    return advantages


def signal_ahead(values: Array, valid: Array, steps: int) -> Array:
    """Return a signal's value `steps` steps on, counting the current; NaN past an invalid step."""
    found, known = np.full(values.shape, np.nan), max(len(values) - steps + 1, 0)
    breaks = np.cumsum(np.concatenate([np.zeros_like(valid[:1]), ~valid]), axis=0)
    found[:known] = np.where(breaks[steps:] == breaks[:known], values[steps - 1 :], np.nan)
    return found
