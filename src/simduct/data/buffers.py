"""Buffers the running episodes of a batch until they end."""

from collections.abc import Sequence

import numpy as np

from simduct.core.values import Array, Flags, Floats
from simduct.data.episode import DatasetSpaces, StoredEpisode

_FIRST_CAPACITY = 64  # Steps.


class EpisodeBuffers:
    """Arrays with one row for each running episode, which grow up to `longest` steps.

    Attributes:
        running: Which rows hold an episode. What is added to the others is never read.
        lengths: The number of steps in each row.
    """

    def __init__(self, layouts: DatasetSpaces, count: int, longest: int) -> None:
        self.running = np.zeros(count, np.bool_)
        self.lengths = np.zeros(count, np.intp)
        self._all, self._longest = np.arange(count), longest
        rows = min(longest, _FIRST_CAPACITY) + 1
        self._observations, self._actions = (
            [np.zeros((count, rows, *leaf.shape), leaf.dtype) for leaf in layout.leaves]
            for layout in (layouts.observations, layouts.actions)
        )
        self._rewards = np.zeros((count, rows))

    def begin(self, chosen: Array, observations: Sequence[Array]) -> None:
        """Begin an episode in the `chosen` rows. `observations` are those of the whole batch."""
        self.running[chosen], self.lengths[chosen] = True, 0
        for kept, seen in zip(self._observations, observations, strict=True):
            kept[chosen, 0] = seen[chosen]

    def add(
        self,
        actions: Sequence[Array],
        rewards: Floats,
        observations: Sequence[Array],
        unfaulted: Flags,
    ) -> None:
        """Add a step to every row. It counts for those that are running and `unfaulted`."""
        if self.lengths.max() + 1 == self._rewards.shape[1]:
            self._grow()
        before, after = (self._all, self.lengths), (self._all, self.lengths + 1)
        self._rewards[before] = rewards
        for kept, taken in zip(self._actions, actions, strict=True):
            kept[before] = taken
        for kept, seen in zip(self._observations, observations, strict=True):
            kept[after] = seen
        self.lengths += self.running & unfaulted

    def replace_observation(self, row: int, observation: Sequence[object]) -> None:
        """Replace a row's last observation."""
        for kept, seen in zip(self._observations, observation, strict=True):
            kept[row, self.lengths[row]] = seen

    def episode(self, row: int, terminated: bool, truncated: bool) -> StoredEpisode:
        """Return a row as an episode, which shares the buffers' memory."""
        length = self.lengths[row]
        flags = np.zeros((2, length), np.bool_)
        flags[:, -1] = terminated, truncated
        observations = [kept[row, : length + 1] for kept in self._observations]
        actions = [kept[row, :length] for kept in self._actions]
        return StoredEpisode(observations, actions, self._rewards[row, :length], flags[0], flags[1])

    def drop(self, chosen: Flags | slice) -> None:
        self.running[chosen], self.lengths[chosen] = False, 0

    def _grow(self) -> None:
        rows = min(2 * self._rewards.shape[1], self._longest + 1)

        def grown(array: Array) -> Array:
            larger = np.zeros((len(array), rows, *array.shape[2:]), array.dtype)
            larger[:, : array.shape[1]] = array
            return larger

        self._observations = [*map(grown, self._observations)]
        self._actions = [*map(grown, self._actions)]
        self._rewards = grown(self._rewards)
