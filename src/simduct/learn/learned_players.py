"""Turns a trained policy into a function that plays a batch from the start of its episodes."""

from typing import Any

from gymnasium.vector import VectorEnv

from simduct.envs.episodes import Play
from simduct.policy.corrected import CorrectedPolicy
from simduct.policy.policy import Policy


def learned_player(policy: Policy, envs: VectorEnv[Any, Any, Any], *, compiled: bool) -> Play:
    """Return a player for `envs`. If `compiled`, it runs inside their loop where it can.

    With agents, `envs` has a row for each. If the policy has memory, the player `Remembers`.
    """
    if policy.attention or not compiled:
        return policy.start()
    from simduct.learn.correcting.batch import CompiledCorrectedPolicy  # They need Numba.
    from simduct.learn.correcting.envs import CorrectionEnvs
    from simduct.learn.networks.actor import compiled_policy

    if not isinstance(policy, CorrectedPolicy):
        return compiled_policy(policy, envs)
    seen = CorrectionEnvs(envs, policy.controller, compiled=True)
    return CompiledCorrectedPolicy(seen.batch, compiled_policy(policy.network, seen))
