"""Tells a topic that was read before from one that was deleted and created again.

The ids of the cluster and of the topic usually show which it is. But old brokers give a topic no
id, so the last message that was read from a partition is also fetched again and compared.
"""

import math
import time
import zlib
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.live.sources.kafka.messages import MessageDecoder
from simduct.live.sources.readers import LOOK_AHEAD


class MessageCheck:
    """Remembers the last message that was read from a partition, and compares it on request.

    Args:
        start: The partition's first offset.

    Attributes:
        last: The offset and checksum of that message, if there is one.
        last_read_at: When it was read, by `time.monotonic`.
        unverified: The offsets that a query must fetch again before any message is released.
        newest: The newest time that an earlier run has read.
    """

    def __init__(self, decoder: MessageDecoder, start: int) -> None:
        self._decoder, self._start = decoder, start
        self.last: list[int] | None = None
        self.last_read_at, self.unverified, self.newest = 0.0, range(0), -math.inf
        self._expected: list[int] | None = None
        self._unread = np.zeros((0, 2), np.int64)  # A row like `last` for each buffered message.

    def add(self, messages: list[Any]) -> None:
        """Note the checksums of messages that have arrived."""
        self._unread = np.concatenate([self._unread, [*map(_offset_and_checksum, messages)]])

    def mark_read(self, offset: int) -> None:
        """Note that the messages before `offset` have been read."""
        if done := int(self._unread[:, 0].searchsorted(offset)):
            self.last, self.last_read_at = self._unread[done - 1].tolist(), time.monotonic()
            self._unread = self._unread[done:]

    def resume(self, offset: int, last: list[int] | None, newest: float) -> None:
        """Request a check of what an earlier run has read before `offset`."""
        self.last, self.newest = last, newest
        if last:
            self.request()
        else:
            self.unverified = range(max(self._start, offset - LOOK_AHEAD), offset)

    def request(self) -> range:
        """Request a check of the message that was read last, and return `unverified`."""
        assert self.last
        self._expected = self.last
        self.unverified = range(max(self.last[0], self._start), self.last[0] + 1)
        return self.unverified

    def difference(self, messages: list[Any], end: int) -> str | None:
        """Return how the partition differs from what was read, or None. This ends the request.

        `messages` are those at `unverified` that still exist, and `end` is the partition's end.
        """
        asked, self.unverified = self.unverified, range(0)
        if end < asked.stop:
            return f"ends at offset {end:,}"
        if not messages:  # Deleted messages prove nothing.
            return None
        last = _offset_and_checksum(messages[-1])
        if self._expected:
            same = last == self._expected
        else:  # A position of release 0.1.0 comes with nothing but the newest time that was read.
            times, self.last = self._decoder.legacy_times(messages), last
            comparable = len(times) and math.isfinite(self.newest) and self.newest not in times
            same = not (comparable and (asked.start == 0 or np.median(times) > self.newest))
        return None if same else f"has other messages up to offset {last[0]:,}"


def another_topic(address: str, earlier: object) -> InputError:
    """Return the error for a ledger that has read something else, which `earlier` describes."""
    return InputError(
        f"{address} is not the topic and cluster that were read before "
        f"({earlier}). Give the same source, or start a new ledger."
    )


def recreated(address: str, evidence: str) -> InputError:
    """Return the error for a topic that was deleted and created again."""
    return InputError(
        f"{address} was made anew since it was last read: {evidence}. The "
        "ledger's offsets mean nothing in it. Start a new ledger."
    )


def _offset_and_checksum(message: Any) -> list[int]:
    checksum = zlib.crc32(message.value() or b"", message.timestamp()[1] & 0xFFFFFFFF)
    return [message.offset(), checksum]
