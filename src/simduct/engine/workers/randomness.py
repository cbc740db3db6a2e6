"""Reads and sets where an environment stands in its stream of random numbers.

An automatic reset passes no seed, so this state is all that tells one episode from the next.
"""

from typing import Any

import gymnasium
import numpy as np


def read_rng(env: gymnasium.Env[Any, Any]) -> dict[str, Any]:
    base: Any = env.unwrapped
    state = {"seed": base.np_random_seed, "np_random": _state_of(base.np_random)}
    if hasattr(type(base), "draws"):  # simduct's own, whose draws are keyed by seed and episode.
        state["draws"] = base.draws
    elif (generator := _legacy_generator(base)) is not None:
        state["legacy"] = _state_of(generator)
    return state


def set_rng(env: gymnasium.Env[Any, Any], state: dict[str, Any]) -> None:
    base: Any = env.unwrapped
    _set_state(base.np_random, state["np_random"])
    base._np_random_seed = state["seed"]
    if "draws" in state:
        base.draws = state["draws"]
    elif "legacy" in state:
        _set_state(_legacy_generator(base), state["legacy"])


def _legacy_generator(base: Any) -> Any:
    """Shimmy leaves an old Gym environment to draw from a generator of its own."""
    if "gym_env" not in vars(base):
        return None
    return getattr(getattr(base.gym_env, "unwrapped", base.gym_env), "np_random", None)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def _set_state(generator: Any, state: Any) -> None:
    """In place, as the environment may hold the generator under another name too."""
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
