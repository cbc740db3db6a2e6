"""Sends whole messages, in order, over a stream socket or through mailboxes beside it.

`multiprocessing`'s connections would block for ever on a worker that stops in mid-message.
"""

import socket
import time
from collections.abc import Callable

from simduct.workers.transport.mailbox import Mailbox

_HEADER = 8  # Bytes. It is 0 for a wake-up call, and otherwise one more than the message's length.
_CHUNK = 1 << 16


class Channel:
    """One end of a two-way connection. `mailboxes` are its inbox and its outbox, if it has any.

    `stalled` is called whenever the socket's timeout passes, and may raise to give up. It gets the
    time at which part of the present message last went through, or None if no part has.
    """

    def __init__(
        self,
        stream: socket.socket,
        mailboxes: tuple[Mailbox, Mailbox] | None = None,
        stalled: Callable[[float | None], None] = lambda _: None,
    ) -> None:
        self._stream = stream
        self._inbox = mailboxes[0] if mailboxes else None
        self._outbox = mailboxes[1] if mailboxes else None
        self._stalled = stalled
        self._received = bytearray()

    def send(self, message: bytes) -> None:
        if not (self._outbox and self._outbox.offer(message)):
            self._write((len(message) + 1).to_bytes(_HEADER) + message)
        elif self._outbox.needs_waking():
            self._write(bytes(_HEADER))

    def receive(self) -> bytes:
        """Wait for the next message and return it. Raises `EOFError` if the peer has gone."""
        if not (inbox := self._inbox):
            return self._read()
        inbox.spin_wait()
        if (message := inbox.take()) is None:
            inbox.set_asleep(True)
            message = self._read()
            inbox.set_asleep(False)
        return message

    def _write(self, content: bytes) -> None:
        rest, moved = memoryview(content), None
        while rest:
            try:
                rest, moved = rest[self._stream.send(rest) :], time.monotonic()
            except TimeoutError:
                self._stalled(moved)

    def _read(self) -> bytes:
        received, inbox, moved = self._received, self._inbox, None
        while (message := inbox.take() if inbox else None) is None:
            number = int.from_bytes(received[:_HEADER])
            if len(received) >= (end := _HEADER + max(number - 1, 0)):
                message, moved = bytes(received[_HEADER:end]), None
                del received[:end]
                if number:
                    if inbox:
                        inbox.count_socket_message()
                    break
                continue
            try:
                chunk = self._stream.recv(_CHUNK)
            except TimeoutError:
                self._stalled(moved)
                continue
            except ConnectionResetError:  # The peer died with a wake-up call unread.
                chunk = b""
            if not chunk:
                if inbox and (last := inbox.take()) is not None:
                    return last
                raise EOFError
            received += chunk
            moved = time.monotonic()
        return message
