"""Lets the keyboard take the first instance's action from the policy."""

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.core.values import Flags
from simduct.envs.episodes import Play, Remembers
from simduct.spaces.elements import extremes

_PAIRS = (("left", "right"), ("down", "up"), ("a", "d"), ("s", "w"))
_DIGITS = "0123456789"


class Driver:
    """A policy that lets the keyboard override the first instance's action.

    Each pair of keys sets one element of the action to its low or its high limit.

    Attributes:
        keys: The names of the keys that count for the next step.
        waits: Whether each step waits for a key, as suits a board game.
    """

    def __init__(self, policy: Play, space: spaces.Space[Any], *, alone: bool) -> None:
        self.keys: Collection[str] = ()
        self.waits = alone and isinstance(space, spaces.Discrete)
        self._policy, self._space = policy, space

    @property
    def driven(self) -> bool:
        return any(key in _DIGITS or any(key in pair for pair in _PAIRS) for key in self.keys)

    def forget(self, restarted: Flags) -> None:
        if isinstance(self._policy, Remembers):
            self._policy.forget(restarted)

    def __call__(self, observations: Any) -> Any:
        actions = self._policy(observations)
        if not self.driven or not (ends := extremes(self._space)):
            return actions
        actions, (low, high) = np.array(actions), (np.ravel(end) for end in ends)
        first = actions.reshape(len(actions), -1)[0]
        for number, pair in enumerate(_PAIRS):
            element = number if len(low) > 1 else 0
            for key, end in zip(pair, (low, high), strict=True):
                if key in self.keys and element < len(low):
                    first[element] = end[element]
        if isinstance(self._space, spaces.Discrete):
            for key in set(self.keys) & set(_DIGITS[: self._space.n]):
                first[0] = self._space.start + int(key)
        return actions
