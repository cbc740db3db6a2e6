"""Records what has been done to each instance, so that it can be repeated in a new process."""

import hashlib
import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.workers.messages import Attributes, EpisodeStart, ReplayScript

Actions = Array | Sequence[bytes]
"""The actions of one step of the batch: for each instance, a row of an array or a pickle."""

MOST_BYTES = 256 * 10**6
_MOST_EVENT_BYTES = 10**7  # In one episode.
_TRIM_EVERY = 64  # Steps.


@dataclass
class EpisodeRecord:
    """How an instance's present episode began, and what it has been asked besides steps.

    Attributes:
        start: Its reset, with the seed or the generator state that it began from.
        began: How many steps the batch had taken at that reset.
        attributes: The assignments that had been made before that reset.
        digest: The checksum of the reset's result. It is None unless the reset has succeeded.
        events: The calls and assignments since the reset, as in `ReplayScript`.
        overflowed: Whether there were more events than can be kept, which rules out a replay.
    """

    start: EpisodeStart
    began: int
    attributes: Attributes
    digest: int | None = None
    events: list[tuple[int, str, bytes]] = field(default_factory=list)
    event_bytes: int = 0
    overflowed: bool = False


class EpisodeLog:
    """The present episodes of a batch, from which replays and incidents are made.

    All instances share one list of the batch's steps, and each episode is the tail of that list. It
    keeps at most `most_steps` steps and about `MOST_BYTES` bytes. Episodes can be replayed only if
    `checked` is true, which means that the steps come with digests.
    """

    def __init__(self, count: int, most_steps: int, attributes: Attributes, checked: bool) -> None:
        self.episodes = [EpisodeRecord(EpisodeStart(), 0, attributes) for _ in range(count)]
        self.attributes = [attributes] * count
        self._checked = checked
        self._most_steps = most_steps
        self._steps: deque[tuple[Actions, Array | None]] = deque()
        self._taken = 0

    def begin(self, index: int, start: EpisodeStart) -> None:
        """Start the record of a new episode for an instance."""
        self.episodes[index] = EpisodeRecord(start, self._taken, self.attributes[index])

    def confirm_reset(self, index: int, digest: int) -> None:
        """Record that the reset of an instance's episode succeeded, and its result's digest."""
        self.episodes[index].digest = digest

    def add_step(self, actions: Actions, digests: Array | None) -> None:
        """Record a step of the batch, and now and then drop the steps that are too old."""
        self._steps.append((actions, digests))
        self._taken += 1
        if self._taken % _TRIM_EVERY == 0:
            size = actions.nbytes if isinstance(actions, np.ndarray) else sum(map(len, actions))
            affordable = MOST_BYTES // (size + 8 * len(actions))
            needed = self._taken - min(episode.began for episode in self.episodes)
            for _ in range(len(self._steps) - min(needed, affordable, self._most_steps)):
                self._steps.popleft()

    def add_event(self, index: int, operation: str, argument: bytes) -> None:
        """Record a call or an assignment at the present step of an instance's episode.

        Past the limits on their number and size it is dropped, and the episode cannot be replayed.
        """
        episode = self.episodes[index]
        episode.event_bytes += len(argument)
        if len(episode.events) < self._most_steps and episode.event_bytes <= _MOST_EVENT_BYTES:
            episode.events.append((self.length(index), operation, argument))
        else:
            episode.overflowed = True

    def assign(self, index: int, name: str, argument: bytes, depth: int) -> None:
        """Record an assignment, both as an event and for every later opening of the instance."""
        others = {key: value for key, value in self.attributes[index].items() if key != name}
        self.attributes[index] = {**others, name: (argument, depth)}
        self.add_event(index, "assign", argument)

    def length(self, index: int) -> int:
        """Return how many steps an instance's present episode has taken."""
        return self._taken - self.episodes[index].began

    def actions(self, index: int) -> Sequence[Any]:
        """Return the episode's actions, as rows or pickles. A long episode has only its last."""
        return [actions[index] for actions, _ in self._episode_steps(index)]

    def script(self, index: int) -> ReplayScript | None:
        """Return the request that replays the episode, or None if the record is not complete."""
        episode = self.episodes[index]
        if not self._checked or episode.overflowed or episode.digest is None:
            return None
        if len(steps := self._episode_steps(index)) < self.length(index):
            return None
        digests = [int(digests[index]) for _, digests in steps if digests is not None]
        return ReplayScript(
            episode.start, self.actions(index), [episode.digest, *digests], episode.events
        )

    def fresh_seed(self, index: int) -> int:
        """Return a new seed derived from the episode's start, so that a faulty run repeats."""
        start = self.episodes[index].start
        words = repr((start.seed, start.rng)).encode()
        return int.from_bytes(hashlib.blake2b(words, digest_size=4).digest()) >> 1

    def _episode_steps(self, index: int) -> list[tuple[Actions, Array | None]]:
        count = min(self.length(index), self._most_steps)
        return list(itertools.islice(reversed(self._steps), count))[::-1]
