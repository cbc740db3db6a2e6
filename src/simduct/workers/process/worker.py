"""The parent's side of one local worker: it sends requests, and enforces their deadlines."""

import contextlib
import dataclasses
import itertools
import pickle
import signal
import socket
import subprocess
import sys
import time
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

_POLL_INTERVAL = 0.05  # Seconds between looks at a worker that is silent.
_DESCENDANTS_INTERVAL = 1.0  # Seconds between searches for its descendants, which are slow.

_names = itertools.count()


class _DeadlineError(Exception):
    pass


class LocalWorker:
    """A worker process on this machine, which takes one request at a time.

    If it dies or hangs during a request, the fault belongs to the instance that it was serving.

    Args:
        results: The shared file into which it writes its results.
        cpu: The CPU that it keeps to, if any.
        spin: Whether both sides busy-wait between quick steps instead of sleeping.
        seen: The lines of output that are not passed on again, as in `Output`.

    Attributes:
        members: The instances that it holds, in order.
        retiring: Whether it accepts no more instances, and gives up each at its next reset.
        first_megabytes: Its memory after its first episode, if memory is watched.
    """

    def __init__(
        self,
        launcher: Launcher,
        context: ParentContext,
        results: IO[bytes],
        cpu: int | None,
        spin: bool,
        seen: set[str] | None,
    ) -> None:
        self.members: list[int] = []
        self.retiring = False
        self.first_megabytes = 0.0
        self._launcher, self._name = launcher, next(_names)
        self._timeouts = context.timeouts
        self._allowed = {name: context.timeouts[kind] for name, kind in DEADLINES.items()}
        self._operation, self._seconds = "open", self._allowed["open"]
        self._unsent: bytes | None = pickle.dumps(context)
        self._send_error: Exception | None = None
        self._descendants: tuple[float, list[psutil.Process]] = (-_DESCENDANTS_INTERVAL, [])
        self._status = WorkerStatus(sharing.shared_file())
        self._stream, theirs = sharing.socket_pair()
        with theirs:
            numbers, options = sharing.prepare_inheritance(theirs, self._status.file, results)
            self._process = launcher.launch(self._name, [numbers, cpu, spin], options)
            sharing.share_socket(theirs, self._process)
        self.pid = self._process.pid
        self.output = Output({"stdout": self._process.stdout, "stderr": self._process.stderr}, seen)
        self._stream.settimeout(_POLL_INTERVAL)
        mailboxes = (self._status.replies, self._status.requests) if spin else None
        self._channel = Channel(self._stream, mailboxes, self._require_alive)

    def send(self, operation: str, share: Sequence[int], request: bytes) -> None:
        """Send a request for the instances in `share`. An error is left for `receive` to report."""
        self._operation, self._seconds = operation, self._allowed[operation]
        fields = self._status.fields
        fields[INSTANCE], fields[DEADLINE] = share[0], time.monotonic() + self._seconds
        try:
            if self._unsent:
                self._channel.send(self._unsent)
                self._unsent = None
            self._channel.send(request)
        except (OSError, EOFError, _DeadlineError) as error:
            self._send_error = error

    def receive(self, replies: Replies) -> bool:
        """Add the worker's reply to `replies`, and return whether the worker is still alive."""
        try:
            if self._send_error:
                raise self._send_error
            while True:
                if not (content := self._channel.receive()):
                    return True
                if isinstance(message := pickle.loads(content), dict):
                    break
                index, failure = message
                replies.failures[index] = dataclasses.replace(failure, log=self.output.tail())
        except (OSError, EOFError, _DeadlineError) as error:
            culprit = int(self._status.fields[INSTANCE])
            failure = self._diagnose(late=isinstance(error, _DeadlineError))
            replies.record_death(culprit, failure, self.members)
            return False
        replies.take(message)
        return True

    def megabytes(self) -> float:
        """Return the resident memory of the worker and its descendants."""
        try:
            process = psutil.Process(self.pid)
            if time.monotonic() - self._descendants[0] > _DESCENDANTS_INTERVAL:
                self._descendants = time.monotonic(), process.children(recursive=True)
        except psutil.Error:
            return 0.0
        return resident_megabytes([process, *self._descendants[1]])

    def request_exit(self) -> None:
        """Ask the worker to close its environments and exit after its present request."""
        self._status.fields[CLOSING] = time.monotonic() + self._timeouts["close"]
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)

    def await_exit(self) -> None:
        """Wait until the process has exited, or its deadline for closing has passed."""
        while self._process.poll() is None and time.monotonic() < self._status.fields[CLOSING]:
            time.sleep(0.005)

    def dispose(self, *, end_descendants: bool = True) -> None:
        """Kill the process, by default with all that it started, and release its resources."""
        if end_descendants:
            self._launcher.end_worker(self._name, self.pid)
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in a driver.
            self._process.wait(timeout=1)
        self._stream.close()
        self._status.close()
        self.output.finish()

    def _require_alive(self, moved: float | None) -> None:
        """Raise if the process has ended or passed its deadline.

        If a message is partly through, `moved` is when it last advanced, and the deadline counts
        from then.
        """
        if self._process.poll() is not None:  # A child of its own may hold the socket open.
            raise EOFError
        deadline = self._status.fields[DEADLINE] if moved is None else moved + self._seconds
        if time.monotonic() > deadline:
            raise _DeadlineError

    def _diagnose(self, *, late: bool) -> Failure:
        """Dispose of a worker that has died or hung, and return the failure with its stacks."""
        if late:
            if sys.platform != "win32":  # The signal makes it write its stacks.
                self._process.send_signal(signal.SIGUSR1)
                time.sleep(_POLL_INTERVAL)
            limit = f"{DEADLINES[self._operation]}_timeout of {self._seconds:g} s"
            cause = "it hung" if self._operation == "replay" else f"it passed the {limit}"
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=1)
            cause = _describe_exit(self._process.returncode)
        stacks = self._status.stacks()
        self.dispose()
        kind = "timeout" if late else "crash"
        return Failure(kind, f"{cause}.\n{stacks}".rstrip(), self.output.tail())


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "its worker closed the connection"
    if code >= 0:
        return f"its worker exited with status {code if code < 256 else hex(code)}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    hint = ", which may mean that memory ran out" * (name == "SIGKILL")
    return f"its worker was killed by {name}{hint}"
