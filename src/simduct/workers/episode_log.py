"""What has been done to each instance, so that it can be done again in a new process."""

import hashlib
import itertools
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.workers.messages import EpisodeStart, Script

Actions = Array | Sequence[bytes]
Attributes = Mapping[str, tuple[bytes, int]]
"""By name: the pickled name and value, and how many wrappers deep they were set."""

MOST_BYTES = 256 * 10**6
_MOST_EVENT_BYTES = 10**7  # In one episode.
_TIDY_EVERY = 64  # Steps.


@dataclass
class Episode:
    """An instance's present episode.

    Attributes:
        start: With the seed or the generator's state that it began from.
        began: The steps that the batch had taken by then.
        attributes: The assignments that had been made by then.
        digest: Of the reset. None if that has not succeeded.
        sequel: The generator's state at the end, or wherever the next reset will find it, if known.
        spoilt: It has faulted, or replaying it has failed.
    """

    start: EpisodeStart
    began: int
    attributes: Attributes
    digest: int | None = None
    events: list[tuple[int, str, bytes]] = field(default_factory=list)
    event_bytes: int = 0
    sequel: object = None
    spoilt: bool = False


class EpisodeLog:
    """All instances share one record of the batch's steps: an episode is the end of that."""

    def __init__(self, count: int, most_steps: int, attributes: Attributes, checked: bool) -> None:
        self.episodes = [Episode(EpisodeStart(), 0, attributes) for _ in range(count)]
        self.attributes = [attributes] * count
        self._checked = checked
        self._most_steps = most_steps
        self._steps: deque[tuple[Actions, Array | None]] = deque()
        self._taken = 0

    def begin(self, index: int, start: EpisodeStart) -> None:
        self.episodes[index] = Episode(start, self._taken, self.attributes[index])

    def add_step(self, actions: Actions, digests: Array | None) -> None:
        self._steps.append((actions, digests))
        self._taken += 1
        if self._taken % _TIDY_EVERY == 0:
            size = actions.nbytes if isinstance(actions, np.ndarray) else sum(map(len, actions))
            affordable = MOST_BYTES // (size + 8 * len(actions))
            needed = self._taken - min(episode.began for episode in self.episodes)
            for _ in range(len(self._steps) - min(needed, affordable, self._most_steps)):
                self._steps.popleft()

    def add_event(self, index: int, operation: str, argument: bytes) -> None:
        episode = self.episodes[index]
        episode.event_bytes += len(argument)
        if len(episode.events) < self._most_steps and episode.event_bytes <= _MOST_EVENT_BYTES:
            episode.events.append((self.length(index), operation, argument))
        else:
            episode.spoilt = True

    def assign(self, index: int, name: str, argument: bytes, depth: int) -> None:
        others = {key: value for key, value in self.attributes[index].items() if key != name}
        self.attributes[index] = {**others, name: (argument, depth)}
        self.add_event(index, "assign", argument)

    def length(self, index: int) -> int:
        return self._taken - self.episodes[index].began

    def actions(self, index: int) -> Sequence[Any]:
        """The episode's actions as `Arguments`; only the last ones if it has grown too long."""
        return [actions[index] for actions, _ in self._own(index)]

    def script(self, index: int) -> Script | None:
        """The whole episode, if it can be replayed."""
        episode = self.episodes[index]
        if not self._checked or episode.spoilt or episode.digest is None:
            return None
        if len(steps := self._own(index)) < self.length(index):
            return None
        digests = [int(digests[index]) for _, digests in steps if digests is not None]
        return Script(
            episode.start, self.actions(index), [episode.digest, *digests], episode.events
        )

    def fresh_seed(self, index: int) -> int:
        """A seed that follows from the episode's start, so that a run with faults repeats too."""
        start = self.episodes[index].start
        words = repr((start.seed, start.rng)).encode()
        return int.from_bytes(hashlib.blake2b(words, digest_size=4).digest()) >> 1

    def _own(self, index: int) -> list[tuple[Actions, Array | None]]:
        count = min(self.length(index), self._most_steps)
        return list(itertools.islice(reversed(self._steps), count))[::-1]
