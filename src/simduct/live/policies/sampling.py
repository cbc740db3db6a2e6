"""Draws a trained policy's actions as PPO does, so that it can learn from them."""

import math

import numpy as np

from simduct.core.values import Array
from simduct.kernel.draws import uniform_array
from simduct.live.tracking.rounds import Proposal
from simduct.policy.policy import Policy, actor_outputs
from simduct.spaces.coding import ActionDecoder


def sample(policy: Policy, log_std: float, observations: Array, seed: int, ids: Array) -> Proposal:
    """Draw actions that depend only on `seed` and `ids`. `log_std` is for a policy without one."""
    decode = ActionDecoder(policy.action_space)
    outputs = actor_outputs(policy, observations.reshape(len(ids), -1))
    first, second = uniform_array(seed, ids[:, None], np.arange(decode.outputs), [[[0]], [[1]]])
    exponential = -np.log1p(-first)
    if not decode.choices:
        noise = np.sqrt(2 * exponential) * np.cos(math.tau * second)  # Box-Muller.
        log_stds = np.broadcast_to(policy.weights.get("log_std", log_std), decode.outputs)
        drawn = outputs + np.exp(log_stds) * noise
        log_probabilities = -(noise**2 / 2 + log_stds + math.log(math.tau) / 2).sum(axis=1)
    else:
        drawn = decode.best(outputs - np.log(exponential + 1e-300))  # The Gumbel-max trick.
        log_probabilities = np.zeros(len(ids))
        for scores, chosen in zip(decode.scores(outputs), drawn.T, strict=True):
            normaliser = np.logaddexp.reduce(scores, axis=1)
            log_probabilities += scores[np.arange(len(ids)), chosen] - normaliser
    plain = decode.best(outputs) if decode.choices else outputs
    return Proposal(decode(drawn), np.exp(log_probabilities), decode(plain), drawn)
