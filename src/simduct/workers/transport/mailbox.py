"""Small messages through shared memory, which take no system call while the receiver is awake.

Sleeping, waking and a socket's reads and writes together cost more than a cheap simulator's step.
"""

import os
import platform
import sys
import threading
import time

SIZE = 1 << 14

USABLE = sys.platform == "linux" and platform.machine() == "x86_64"
"""Python has no memory barriers, so this needs a processor that keeps stores in order."""

_WORDS = 64  # Bytes.
_SENT, _MAILED, _LENGTH, _TAKEN, _ASLEEP = range(5)
_SPIN = 2e-3  # Seconds.
_LONGEST_REST = 256  # Messages.


class Mailbox:
    """One direction. It counts all messages, also those that go by socket, to keep their order."""

    def __init__(self, memory: memoryview) -> None:
        self._words = memory[:_WORDS].cast("q")
        self._content = memory[_WORDS:]
        # Even x86 lets a load overtake a store. Taking a lock is an instruction that stops that.
        self._fence = threading.Lock()
        self._rest = self._penalty = 0

    def offer(self, message: bytes) -> bool:
        """Count a message as sent. Returns whether it is in the box, or else must go by socket."""
        words, size = self._words, len(message)
        number = words[_SENT] + 1
        if fits := size <= SIZE - _WORDS and words[_TAKEN] == number - 1:
            self._content[:size] = message
            words[_LENGTH] = size
            words[_MAILED] = number
        words[_SENT] = number
        return fits

    def needs_waking(self) -> bool:
        with self._fence:
            return bool(self._words[_ASLEEP])

    def watch(self) -> None:
        """Stay awake for a moment until something has been sent, giving way to any other work.

        Each time that this is in vain, it is skipped for twice as many messages.
        """
        if self._rest:
            self._rest -= 1
            return
        words, end = self._words, time.monotonic() + _SPIN
        while words[_SENT] == words[_TAKEN]:
            if sys.platform == "linux":
                os.sched_yield()
            if time.monotonic() > end:
                self._rest = self._penalty
                self._penalty = min(2 * self._penalty + 1, _LONGEST_REST)
                return
        if self._penalty:
            self._penalty -= 1

    def take(self) -> bytes | None:
        """The next message, if it is in the box."""
        words = self._words
        if words[_MAILED] != words[_TAKEN] + 1:
            return None
        message = self._content[: words[_LENGTH]].tobytes()
        words[_TAKEN] += 1
        return message

    def pass_over(self) -> None:
        """Count a message that came by socket as taken."""
        self._words[_TAKEN] += 1

    def set_asleep(self, asleep: bool) -> None:
        with self._fence:
            self._words[_ASLEEP] = asleep

    def close(self) -> None:
        self._words.release()
        self._content.release()
