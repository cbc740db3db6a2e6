"""Checks an environment, and what its resets and steps return, against Gymnasium's API."""

import hashlib
import inspect
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from simduct.spaces.nesting import first_non_finite, name_of


class FlawError(Exception):
    """A flaw after which the episode cannot go on. The arguments are a code and its evidence."""


def require_env(env: Any) -> None:
    """Raise `FlawError` unless this is a Gymnasium environment with spaces and a seeded reset."""
    if not isinstance(env, gymnasium.Env):
        raise FlawError("api", f"It is {env!r:.80}, which is no gymnasium.Env.")
    for name in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, name, None), spaces.Space):
            raise FlawError("api", f"Its {name} is {space!r:.80}, which is no Gymnasium space.")
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0, options=None)
    except TypeError as error:
        raise FlawError("api", f"reset does not take seed= and options=: {error}.") from None


def unpacked(method: str, returned: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    """Check what a reset or step returned, and return it as a step's five values.

    A reset gets a reward of 0 and false flags. Raises `FlawError` for a wrong type or a number that
    is not finite.
    """
    count = 2 if method == "reset" else 5
    if not isinstance(returned, tuple) or len(returned) != count:
        found = f"{len(returned)} values" if isinstance(returned, tuple) else f"{returned!r:.80}"
        raise FlawError("api", f"{method} returned {found}, and not a tuple of {count}.")
    observation, *middle, info = returned
    reward, terminated, truncated = middle or (0.0, False, False)
    if not (isinstance(reward, numbers.Real) or _is_scalar(reward, "fiu")):
        raise FlawError("api", f"The reward is {reward!r:.80}, which is no number.")
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        if not _is_scalar(flag, "b"):
            raise FlawError("api", f"{name} is {flag!r:.80}, which is no bool.")
    if not isinstance(info, dict):
        raise FlawError("api", f"{method} returned {info!r:.80} as its info, which is no dict.")
    for root, value in (("observation", observation), ("The reward", float(reward))):
        if bad := first_non_finite(root, value):
            raise FlawError("non-finite", f"{bad[0]} is {bad[1]}.")
    return observation, float(reward), bool(terminated), bool(truncated), info


def _is_scalar(value: object, kinds: str) -> bool:
    known = isinstance(value, bool | np.generic | np.ndarray)
    return known and np.ndim(value) == 0 and np.asarray(value).dtype.kind in kinds  # type: ignore[arg-type]


def space_mismatch(name: str, space: spaces.Space[Any], value: Any) -> str | None:
    """Return a sentence on why `value` is not in `space`, or None if it is."""
    if isinstance(space, spaces.Box) and not isinstance(value, np.ndarray | np.generic):
        return f"{name} is a {type(value).__name__}, but a Box holds arrays."
    if space.contains(value):
        return None
    if isinstance(space, spaces.Box):
        if value.shape != space.shape:
            return f"{name} has the shape {value.shape}, but its space has {space.shape}."
        if not np.can_cast(value.dtype, space.dtype):
            return f"{name} is {value.dtype}, but its space is {space.dtype}."
        at = tuple(np.argwhere((value < space.low) | (value > space.high))[0].tolist())
        limits = f"{space.low[at]:g} to {space.high[at]:g}"
        return f"{name_of(name, at)} is {value[at]:g}, outside its space's {limits}."
    causes = (space_mismatch(name_of(name, [key]), *pair) for key, pair in _parts(space, value))
    return next(filter(None, causes), f"{name} is {value!r:.80}, which is not in {space!r:.200}.")


def _parts(space: spaces.Space[Any], value: Any) -> Iterator[tuple[Any, tuple[Any, Any]]]:
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
        yield from ((key, (part, value[key])) for key, part in space.items() if key in value)
    elif isinstance(space, spaces.Tuple) and isinstance(value, tuple | list):
        yield from enumerate(zip(space, value, strict=False))


def digest(value: Any) -> bytes:
    """Return a hash that is equal for equal numbers and texts, however they are nested."""
    if isinstance(value, dict):
        content = b"".join(digest(value[key]) for key in sorted(value, key=str))
    elif isinstance(value, tuple | list):
        content = b"".join(map(digest, value))
    elif isinstance(value, str):
        content = value.encode(errors="replace")
    else:
        content = b"" if (array := np.asarray(value)).dtype == object else array.tobytes()
    return hashlib.blake2b(content, digest_size=8).digest()
