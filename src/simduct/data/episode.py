"""One episode as arrays, and the form that it must have."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags, Floats
from simduct.data.layout import Layout
from simduct.spaces.nesting import Space


@dataclass(frozen=True)
class Episode:
    """Observations and actions are an array for each leaf. There is one more observation."""

    observations: list[Array]
    actions: list[Array]
    rewards: Floats
    terminated: Flags
    truncated: Flags

    def __len__(self) -> int:
        return len(self.rewards)

    def misplaced_end(self) -> str | None:
        """What is wrong with the flags, unless they are set on the last step and no other."""
        ends = (self.terminated | self.truncated).nonzero()[0]
        if not len(ends):
            return "it is neither terminated nor truncated"
        if ends[0] < len(self) - 1:
            return f"it goes on after its end in step {ends[0]}"
        return None


class Form:
    """The spaces of a dataset."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.observations = Layout("observation", observation_space)
        self.actions = Layout("action", action_space)
        self.step_bytes = self.observations.bytes + self.actions.bytes + 8  # With the reward.

    def episode(
        self,
        observations: Any,
        actions: Any,
        rewards: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> Episode:
        """From values that are batched over the steps. Raises unless they fit together."""
        rewards = np.asarray(rewards, np.float64).ravel()
        flags = np.asarray(terminated, np.bool_).ravel(), np.asarray(truncated, np.bool_).ravel()
        if not (count := len(rewards)):
            raise InputError("It has no steps.")
        if not len(flags[0]) == len(flags[1]) == count:
            raise InputError(
                f"It has {count:,} rewards, but {len(flags[0]):,} flags for termination and "
                f"{len(flags[1]):,} for truncation."
            )
        seen = self.observations.split(observations, count + 1)
        return Episode(seen, self.actions.split(actions, count), rewards, *flags)
