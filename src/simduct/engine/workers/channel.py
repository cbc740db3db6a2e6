"""Whole messages over a stream socket.

`multiprocessing`'s connections would block for ever on a worker that stops in mid-message.
"""

import functools
import os
import select
import socket
import time
from collections.abc import Callable

_HEADER = 8
_CHUNK = 1 << 16
_SPIN = 1e-3  # Seconds.
_LONGEST_REST = 256  # Messages.


class Channel:
    """`stalled` is called whenever `timeout` passes without progress, and may raise.

    It is told when part of the present message last went through, if any has.

    Sleeping and being woken costs more than a cheap simulator's step. An `eager` channel therefore
    stays awake for a millisecond, giving way to any other work. Each time that this proves to be
    in vain, it does without for twice as many messages.
    """

    def __init__(
        self,
        stream: socket.socket,
        timeout: float,
        stalled: Callable[[float | None], None] = lambda _: None,
    ) -> None:
        stream.settimeout(timeout)
        self.eager = False
        self._stream = stream
        self._stalled = stalled
        self._received = bytearray()
        self._rest = self._penalty = 0

    def send(self, message: bytes) -> None:
        rest: bytes | memoryview = len(message).to_bytes(_HEADER) + message
        moved, hasty = None, self.eager
        while True:
            try:
                # The socket's own send polls first, which is seldom needed.
                sent = os.write(self._stream.fileno(), rest) if hasty else self._stream.send(rest)
                if sent == len(rest):
                    return
                rest, moved = memoryview(rest)[sent:], time.monotonic()
            except BlockingIOError:
                hasty = False
            except TimeoutError:
                self._stalled(moved)

    def receive(self) -> bytes:
        received, moved = self._received, None
        if self.eager and not received and (chunk := self._spin()):
            if len(chunk) == _HEADER + int.from_bytes(chunk[:_HEADER]):
                return chunk[_HEADER:]
            received += chunk
            moved = time.monotonic()
        while len(received) < (end := _HEADER + int.from_bytes(received[:_HEADER])):
            try:
                chunk = self._stream.recv(_CHUNK)
            except TimeoutError:
                self._stalled(moved)
                continue
            if not chunk:
                raise EOFError
            received += chunk
            moved = time.monotonic()
        message = bytes(received[_HEADER:end])
        del received[:end]
        return message

    def _spin(self) -> bytes:
        if self._rest:
            self._rest -= 1
            return b""
        ready, end = self._poller.poll, time.monotonic() + _SPIN
        while not ready(0):
            os.sched_yield()
            if time.monotonic() > end:
                self._rest = self._penalty
                self._penalty = min(2 * self._penalty + 1, _LONGEST_REST)
                return b""
        self._penalty -= self._penalty > 0
        return os.read(self._stream.fileno(), _CHUNK)  # recv would poll once more.

    @functools.cached_property
    def _poller(self) -> "select.poll":
        poller = select.poll()
        poller.register(self._stream, select.POLLIN)
        return poller
