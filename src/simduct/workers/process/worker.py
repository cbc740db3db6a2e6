"""The parent's hold on one worker process."""

import contextlib
import dataclasses
import itertools
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import IO

import psutil

from simduct.faults.failure import Failure
from simduct.workers.cores import resident_megabytes
from simduct.workers.messages import DEADLINES, Replies
from simduct.workers.parent_context import ParentContext
from simduct.workers.process.launcher import Launcher
from simduct.workers.process.output import Output
from simduct.workers.transport import sharing
from simduct.workers.transport.channel import Channel
from simduct.workers.transport.status import CLOSING, DEADLINE, INSTANCE, WorkerStatus

_TICK = 0.05  # Seconds between looks at a worker that is silent.
_CENSUS = 1.0  # Seconds between searches for its descendants, which take milliseconds.

_names = itertools.count()


class _LateError(Exception):
    pass


class Worker:
    """Takes one request at a time. If it dies over one, the instance that it served is blamed.

    It keeps to `cpu` if that is given. If `eager`, both sides stay awake between quick steps.
    `seen` is for its `Output`.

    Attributes:
        members: The instances that it holds, in order.
        episodes: How many each has begun here.
        retiring: It takes no more instances, and loses each at its next reset.
        first_weight: Its megabytes after its first episode, if they are watched.
    """

    def __init__(
        self,
        launcher: Launcher,
        context: ParentContext,
        results: IO[bytes],
        cpu: int | None,
        eager: bool,
        seen: set[str] | None,
    ) -> None:
        self.members: list[int] = []
        self.episodes: Counter[int] = Counter()
        self.retiring = False
        self.first_weight = 0.0
        self._launcher, self._name = launcher, next(_names)
        self._timeouts = context.timeouts
        self._allowed = {name: context.timeouts[kind] for name, kind in DEADLINES.items()}
        self._operation, self._seconds = "open", self._allowed["open"]
        self._unsent: bytes | None = pickle.dumps(context)
        self._trouble: Exception | None = None
        self._descendants: tuple[float, list[psutil.Process]] = (-_CENSUS, [])
        self._box = WorkerStatus(sharing.shared_file())
        self._stream, theirs = sharing.socket_pair()
        with theirs:
            numbers, options = sharing.bequeath(theirs, self._box.file, results)
            self._process = launcher.launch(self._name, [numbers, cpu, eager], options)
            sharing.hand_over(theirs, self._process)
        self.pid = self._process.pid
        self.output = Output({"stdout": self._process.stdout, "stderr": self._process.stderr}, seen)
        self._stream.settimeout(_TICK)
        mailboxes = (self._box.replies, self._box.requests) if eager else None
        self._channel = Channel(self._stream, mailboxes, self._look)

    def send(self, operation: str, share: Sequence[int], request: bytes) -> None:
        """`share` are the instances that the request is for."""
        self._operation, self._seconds = operation, self._allowed[operation]
        notes = self._box.notes
        notes[INSTANCE], notes[DEADLINE] = share[0], time.monotonic() + self._seconds
        try:
            if self._unsent:
                self._channel.send(self._unsent)
                self._unsent = None
            self._channel.send(request)
        except (OSError, EOFError, _LateError) as error:
            self._trouble = error

    def receive(self, replies: Replies) -> bool:
        """Add to `replies`. Returns whether the worker is still alive."""
        try:
            if self._trouble:
                raise self._trouble
            while True:
                if not (content := self._channel.receive()):
                    return True
                if isinstance(message := pickle.loads(content), dict):
                    break
                index, failure = message
                replies.failures[index] = dataclasses.replace(failure, log=self.output.tail())
        except (OSError, EOFError, _LateError) as error:
            culprit = int(self._box.notes[INSTANCE])
            failure = self._post_mortem(late=isinstance(error, _LateError))
            replies.blame(culprit, failure, self.members)
            return False
        replies.take(message)
        return True

    def megabytes(self) -> float:
        """The resident memory of the worker and its descendants."""
        try:
            process = psutil.Process(self.pid)
            if time.monotonic() - self._descendants[0] > _CENSUS:
                self._descendants = time.monotonic(), process.children(recursive=True)
        except psutil.Error:
            return 0.0
        return resident_megabytes([process, *self._descendants[1]])

    def hang_up(self) -> None:
        """Have the worker close its environments and exit, once it has done what it is doing."""
        self._box.notes[CLOSING] = time.monotonic() + self._timeouts["close"]
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)

    def await_exit(self) -> None:
        while self._process.poll() is None and time.monotonic() < self._box.notes[CLOSING]:
            time.sleep(0.005)

    def bury(self, *, sweep: bool = True) -> None:
        """End what is left of the worker, and release what it used."""
        if sweep:
            self._launcher.sweep(self._name, self.pid)
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in a driver.
            self._process.wait(timeout=1)
        self._stream.close()
        self._box.close()
        self.output.finish()

    def _look(self, moved: float | None) -> None:
        if self._process.poll() is not None:  # A child of its own may hold the socket open.
            raise EOFError
        deadline = self._box.notes[DEADLINE] if moved is None else moved + self._seconds
        if time.monotonic() > deadline:
            raise _LateError

    def _post_mortem(self, *, late: bool) -> Failure:
        if late:
            self._ask_for_stacks()
            limit = f"{DEADLINES[self._operation]}_timeout of {self._seconds:g} s"
            cause = "it hung" if self._operation == "replay" else f"it passed the {limit}"
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=1)
            cause = _ending(self._process.returncode)
        stacks = self._box.stacks()
        self.bury()
        kind = "timeout" if late else "crash"
        return Failure(kind, f"{cause}.\n{stacks}".rstrip(), self.output.tail())

    def _ask_for_stacks(self) -> None:
        if sys.platform != "win32":
            self._process.send_signal(signal.SIGUSR1)
            time.sleep(_TICK)


def _ending(code: int | None) -> str:
    if code is None:
        return "its worker closed the connection"
    if code >= 0:
        return f"its worker exited with status {code if code < 256 else hex(code)}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    hint = ", which may mean that memory ran out" * (name == "SIGKILL")
    return f"its worker was killed by {name}{hint}"
