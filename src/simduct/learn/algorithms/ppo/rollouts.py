"""A rollout of transitions, which is what PPO learns from."""

from dataclasses import dataclass

from simduct.core.values import Array


@dataclass(frozen=True)
class Rollout:
    """Consecutive steps of a batch, as arrays over (step, instance).

    Attributes:
        observations: Flat and not normalised. There is one more: that after the last action.
        actions: In float32, the indices of choices, or values on [-1, 1] before clipping.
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
