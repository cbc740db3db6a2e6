"""An episode as arrays, and the spaces that it must fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags, Floats
from simduct.data.layout import LeafLayout
from simduct.spaces.nesting import Space


@dataclass(frozen=True)
class StoredEpisode:
    """An episode's arrays over its steps, with one more observation than actions.

    Observations and actions are lists, with an array for each leaf of their space.
    """

    observations: list[Array]
    actions: list[Array]
    rewards: Floats
    terminated: Flags
    truncated: Flags

    def __len__(self) -> int:
        return len(self.rewards)

    def misplaced_end(self) -> str | None:
        """Say what is wrong with the end flags; None if they are set on the last step alone."""
        ends = (self.terminated | self.truncated).nonzero()[0]
        if not len(ends):
            return "it is neither terminated nor truncated"
        if ends[0] < len(self) - 1:
            return f"it goes on after its end in step {ends[0]}"
        return None


class DatasetSpaces:
    """The layouts of a dataset's observations and actions."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.observations = LeafLayout("observation", observation_space)
        self.actions = LeafLayout("action", action_space)
        self.step_bytes = self.observations.bytes + self.actions.bytes + 8  # With the reward.

    def episode(
        self,
        observations: Any,
        actions: Any,
        rewards: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> StoredEpisode:
        """Build an episode from values batched over its steps. Raise if they do not fit."""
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
        return StoredEpisode(seen, self.actions.split(actions, count), rewards, *flags)
