"""Reads and sets the state of an environment's random generators.

An automatic reset passes no seed, so this state is all that tells one episode from the next.
"""

from typing import Any

import gymnasium
import numpy as np


def read_rng(env: gymnasium.Env[Any, Any]) -> dict[str, Any]:
    """Return the state of the environment's generators, from which `set_rng` can continue."""
    base: Any = env.unwrapped
    state = {"seed": base.np_random_seed, "np_random": _state_of(base.np_random)}
    if hasattr(type(base), "draws"):  # simduct's own, whose draws are keyed by seed and episode.
        state["draws"] = base.draws
    elif (generator := getattr(_legacy(base), "np_random", None)) is not None:
        state["legacy"] = _state_of(generator)
    return state


def set_rng(env: gymnasium.Env[Any, Any], state: dict[str, Any]) -> None:
    """Put the environment's generators into a state that `read_rng` returned."""
    base: Any = env.unwrapped
    _set_state(base, state["np_random"])
    base._np_random_seed = state["seed"]
    if "draws" in state:
        base.draws = state["draws"]
    elif "legacy" in state:
        _set_state(_legacy(base), state["legacy"])


def _legacy(base: Any) -> Any:
    """Return the old Gym environment inside a Shimmy wrapper, which has its own generator."""
    inner = vars(base).get("gym_env")
    return getattr(inner, "unwrapped", inner)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def _bit_generator(name: str) -> Any:
    """Return a new NumPy bit generator of the class `name`.

    The name may come from an incident file, so it must not reach NumPy's other functions.
    """
    kind = getattr(np.random, name, None)
    if not (isinstance(kind, type) and issubclass(kind, np.random.BitGenerator)):
        raise ValueError(f'NumPy has no bit generator "{name}".')
    return kind()


def _set_state(owner: Any, state: Any) -> None:
    """Set the state of `owner.np_random`, replacing the generator only if it is of another kind.

    The environment may hold the same generator under another name too.
    """
    generator, legacy = getattr(owner, "np_random", None), "has_gauss" in state
    now = {} if generator is None else _state_of(generator)
    if (now.get("bit_generator"), "has_gauss" in now) != (state["bit_generator"], legacy):
        bits = _bit_generator(state["bit_generator"])
        kind = np.random.RandomState if legacy else np.random.Generator
        generator = owner.np_random = kind(bits)
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif generator is not None:
        generator.bit_generator.state = state
