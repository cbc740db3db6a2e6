"""Turns a trained policy into a function that plays a batch from the start of its episodes."""

from typing import Any

from gymnasium.vector import VectorEnv

from simduct.envs.episodes import Play
from simduct.policy.policy import Policy


def learned_player(policy: Policy, envs: VectorEnv[Any, Any, Any], *, compiled: bool) -> Play:
    """Return a player for `envs`. If `compiled`, it runs inside their loop where it can."""
    if policy.attention or not compiled:
        return policy
    from simduct.learn.networks.actor import compiled_policy  # It needs Numba.

    return compiled_policy(policy, envs)
