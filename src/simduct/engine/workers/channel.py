"""Whole messages over a stream socket.

`multiprocessing`'s connections would block for ever on a worker that stops in mid-message.
"""

import socket
import time
from collections.abc import Callable

_HEADER = 8
_CHUNK = 1 << 16


class Channel:
    """If the socket has a timeout, `stalled` is called whenever that passes, and may raise.

    It is told when part of the present message last went through, if any has.
    """

    def __init__(
        self, stream: socket.socket, stalled: Callable[[float | None], None] = lambda _: None
    ) -> None:
        self._stream = stream
        self._stalled = stalled
        self._received = bytearray()

    def send(self, message: bytes) -> None:
        rest = memoryview(len(message).to_bytes(_HEADER) + message)
        moved = None
        while True:
            try:
                if not (rest := rest[self._stream.send(rest) :]):
                    return
                moved = time.monotonic()
            except TimeoutError:
                self._stalled(moved)

    def receive(self) -> bytes:
        received, moved = self._received, None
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
