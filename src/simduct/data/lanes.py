"""The running episodes of a batch, in arrays with a lane for each."""

from collections.abc import Sequence

import numpy as np

from simduct.core.values import Array, Flags, Floats
from simduct.data.episode import Episode, Form

_FIRST_ROOM = 64  # Steps.


class Lanes:
    """Room grows with the longest episode so far, up to `longest` steps.

    Attributes:
        running: Which lanes hold an episode. What the others are given is never read.
        lengths: The steps that each holds.
    """

    def __init__(self, form: Form, count: int, longest: int) -> None:
        self.running = np.zeros(count, np.bool_)
        self.lengths = np.zeros(count, np.intp)
        self._all, self._longest = np.arange(count), longest
        rows = min(longest, _FIRST_ROOM) + 1
        self._observations, self._actions = (
            [np.zeros((count, rows, *leaf.shape), leaf.dtype) for leaf in layout.leaves]
            for layout in (form.observations, form.actions)
        )
        self._rewards = np.zeros((count, rows))

    def begin(self, lanes: Array, observations: Sequence[Array]) -> None:
        """`observations` are those of the whole batch."""
        self.running[lanes], self.lengths[lanes] = True, 0
        for kept, seen in zip(self._observations, observations, strict=True):
            kept[lanes, 0] = seen[lanes]

    def add(
        self, actions: Sequence[Array], rewards: Floats, observations: Sequence[Array], sound: Flags
    ) -> None:
        """A step of every lane, which counts for those that are running and `sound`."""
        if self.lengths.max() + 1 == self._rewards.shape[1]:
            self._grow()
        before, after = (self._all, self.lengths), (self._all, self.lengths + 1)
        self._rewards[before] = rewards
        for kept, taken in zip(self._actions, actions, strict=True):
            kept[before] = taken
        for kept, seen in zip(self._observations, observations, strict=True):
            kept[after] = seen
        self.lengths += self.running & sound

    def amend(self, lane: int, observation: Sequence[object]) -> None:
        """Replace a lane's last observation."""
        for kept, seen in zip(self._observations, observation, strict=True):
            kept[lane, self.lengths[lane]] = seen

    def episode(self, lane: int, terminated: bool, truncated: bool) -> Episode:
        """It shares the lane's memory."""
        length = self.lengths[lane]
        flags = np.zeros((2, length), np.bool_)
        flags[:, -1] = terminated, truncated
        observations = [kept[lane, : length + 1] for kept in self._observations]
        actions = [kept[lane, :length] for kept in self._actions]
        return Episode(observations, actions, self._rewards[lane, :length], flags[0], flags[1])

    def drop(self, lanes: Flags | slice) -> None:
        self.running[lanes], self.lengths[lanes] = False, 0

    def _grow(self) -> None:
        rows = min(2 * self._rewards.shape[1], self._longest + 1)

        def grown(array: Array) -> Array:
            larger = np.zeros((len(array), rows, *array.shape[2:]), array.dtype)
            larger[:, : array.shape[1]] = array
            return larger

        self._observations = [*map(grown, self._observations)]
        self._actions = [*map(grown, self._actions)]
        self._rewards = grown(self._rewards)
