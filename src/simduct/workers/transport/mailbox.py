"""Passes small messages through shared memory, with no system call while the receiver is awake.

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
_MOST_SKIPS = 256  # Messages.


class Mailbox:
    """Shared memory for one message at a time, in one direction.

    It counts all messages, including those that go by socket, so that their order is kept.
    """

    def __init__(self, memory: memoryview) -> None:
        self._words = memory[:_WORDS].cast("q")
        self._content = memory[_WORDS:]
        # Even x86 lets a load overtake a store. Taking a lock is an instruction that stops that.
        self._fence = threading.Lock()
        self._skips_left = self._next_skips = 0

    def offer(self, message: bytes) -> bool:
        """Count a message as sent, and store it here. Return False if it needs the socket."""
        words, size = self._words, len(message)
        number = words[_SENT] + 1
        if fits := size <= SIZE - _WORDS and words[_TAKEN] == number - 1:
            self._content[:size] = message
            words[_LENGTH] = size
            words[_MAILED] = number
        words[_SENT] = number
        return fits

    def needs_waking(self) -> bool:
        """Return whether the receiver is blocked on the socket, and so will not see the mailbox."""
        with self._fence:
            return bool(self._words[_ASLEEP])

    def spin_wait(self) -> None:
        """Busy-wait briefly until something has been sent, yielding the CPU to any other work.

        Each time that nothing comes, the wait is skipped for twice as many messages.
        """
        if self._skips_left:
            self._skips_left -= 1
            return
        words, end = self._words, time.monotonic() + _SPIN
        while words[_SENT] == words[_TAKEN]:
            if sys.platform == "linux":
                os.sched_yield()
            if time.monotonic() > end:
                self._skips_left = self._next_skips
                self._next_skips = min(2 * self._next_skips + 1, _MOST_SKIPS)
                return
        if self._next_skips:
            self._next_skips -= 1

    def take(self) -> bytes | None:
        """Return the next message if it is in the mailbox, and otherwise None."""
        words = self._words
        if words[_MAILED] != words[_TAKEN] + 1:
            return None
        message = self._content[: words[_LENGTH]].tobytes()
        words[_TAKEN] += 1
        return message

    def count_socket_message(self) -> None:
        """Count a message that came by socket as taken."""
        self._words[_TAKEN] += 1

    def set_asleep(self, asleep: bool) -> None:
        """Tell the sender whether the receiver is blocked on the socket."""
        with self._fence:
            self._words[_ASLEEP] = asleep

    def close(self) -> None:
        self._words.release()
        self._content.release()
