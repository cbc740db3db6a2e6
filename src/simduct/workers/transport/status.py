"""Keeps what a worker is doing in shared memory, so that it can be read after a crash or a hang."""

import faulthandler
import signal
import sys
from typing import IO

from simduct.workers.transport import mailbox
from simduct.workers.transport.mailbox import Mailbox
from simduct.workers.transport.sharing import mapped

INSTANCE = 0  # The index of the instance that is being served.
DEADLINE = 1  # That instance's deadline, on the monotonic clock, which all processes share.
CLOSING = 2  # The deadline for closing; 0 until the parent asks for that.

_FIELDS = 3 * 8
_STACKS = 64 + 2 * mailbox.SIZE  # The stacks' offset. They come last, as they may overrun.
_SIZE = _STACKS + (1 << 13)


class WorkerStatus:
    """The memory that one worker shares with its parent.

    Attributes:
        fields: Three floats, at the indices `INSTANCE`, `DEADLINE` and `CLOSING`.
        requests, replies: The mailboxes to the worker and from it.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._memory = mapped(file, _SIZE)
        self.fields = memoryview(self._memory)[:_FIELDS].cast("d")
        self.requests, self.replies = (
            Mailbox(memoryview(self._memory)[end - mailbox.SIZE : end])
            for end in (_STACKS - mailbox.SIZE, _STACKS)
        )

    def record_stacks(self) -> None:
        """Have this process write its Python stacks here on a fatal signal, or on SIGUSR1."""
        self.file.seek(_STACKS)
        faulthandler.enable(self.file, all_threads=False)
        if sys.platform != "win32":
            faulthandler.register(signal.SIGUSR1, self.file, all_threads=False)

    def stacks(self) -> str:
        """Return the Python stacks that the worker has written, or "" if it wrote none."""
        text = self._memory[_STACKS:].rstrip(b"\0").decode(errors="replace")
        return text.partition("Extension modules:")[0].strip()

    def close(self) -> None:
        self.fields.release()
        self.requests.close()
        self.replies.close()
        self._memory.close()
        self.file.close()
