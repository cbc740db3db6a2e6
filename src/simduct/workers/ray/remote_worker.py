"""A worker on a node of a cluster, where a `LocalWorker` inside an actor enforces its deadlines."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np

from simduct.core.errors import SimductError
from simduct.core.values import Array
from simduct.faults.failure import Failure
from simduct.workers.messages import DEADLINES, Replies
from simduct.workers.parent_context import ParentContext
from simduct.workers.process.launcher import Launcher
from simduct.workers.process.output import Output
from simduct.workers.process.worker import LocalWorker
from simduct.workers.ray.driver import ActorFactory, ActorHandle
from simduct.workers.transport import sharing

_GRACE = 30.0  # Seconds beyond its own deadlines, after which a node counts as hung.
_WRITING = ("reset", "step", "replay")


class RemoteWorker:
    """A worker on a node, with the interface of `LocalWorker`.

    There is no shared memory between machines, so the results' records come with each reply and are
    copied into the driver's buffer. The `actors` must each host a `NodeWorker`.
    """

    pid = 0

    def __init__(
        self,
        actors: ActorFactory,
        context: ParentContext,
        results: IO[bytes],
        seen: set[str] | None,
    ) -> None:
        self.members: list[int] = []
        self.retiring = False
        self.first_megabytes = 0.0
        self._timeouts, self._results = context.timeouts, _Records(results, context.count)
        self.output = Output({}, seen)
        self._actor = ActorHandle(actors, self._timeouts["start"], self.output.show)
        self._operation, self._share = "open", [0]

    def send(self, operation: str, share: Sequence[int], request: bytes) -> None:
        self._operation, self._share = operation, [*share]
        self._actor.begin("serve", operation, self._share, request, self.members)

    def receive(self, replies: Replies) -> bool:
        seconds = len(self._share) * self._timeouts[DEADLINES[self._operation]] + _GRACE
        try:
            alive, failures, bystanders, answers, records = self._actor.finish(
                None if self._operation == "replay" else seconds
            )
        except (SimductError, TimeoutError) as error:
            kind, cause = "crash", str(error)
            if isinstance(error, TimeoutError):
                kind, cause = "timeout", f"its node did not answer within {seconds:g} s."
            replies.record_death(
                self._share[0], Failure(kind, cause, self.output.tail()), self.members
            )
            self.dispose()
            return False
        if records is not None:
            self._results.view(records.shape[1])[self._share] = records
        replies.failures |= failures
        replies.bystanders |= bystanders
        replies.take(answers)
        if not alive:
            self.request_exit()
            self.await_exit()
        return bool(alive)

    def megabytes(self) -> float:
        self._actor.begin("megabytes")
        try:
            return float(self._actor.finish(_GRACE))
        except (SimductError, TimeoutError):  # The next request will find out.
            return 0.0

    def request_exit(self) -> None:
        self._actor.leave()

    def await_exit(self) -> None:
        self._actor.kill(self._timeouts["close"] * max(len(self.members), 1) + 1)

    def dispose(self, *, end_descendants: bool = True) -> None:
        self._actor.kill()


class _Records:
    """The file of a `ResultBuffer`, seen as a row of bytes for each instance."""

    def __init__(self, file: IO[bytes], count: int) -> None:
        self.file, self._count = file, count
        self._view: Array | None = None

    def width(self) -> int:
        return os.fstat(self.file.fileno()).st_size // self._count

    def view(self, width: int) -> Array:
        if self._view is None:
            memory = sharing.mapped(self.file, self._count * width)
            self._view = np.frombuffer(memory, np.uint8).reshape(self._count, width)
        return self._view


class _PickledReplies(Replies):
    """Replies whose answers stay pickled, as only the driver needs to know their classes."""

    def take(self, answers: Mapping[int, bytes]) -> None:
        self.answers |= answers


class NodeWorker:
    """The object that an actor hosts: it passes requests to a local worker on that node."""

    def __init__(self, context: ParentContext) -> None:
        self._launcher, self._results = Launcher(), _Records(sharing.shared_file(), context.count)
        self._worker = LocalWorker(self._launcher, context, self._results.file, None, False, None)
        self._alive = True

    def serve(
        self, operation: str, share: list[int], request: bytes, members: list[int]
    ) -> tuple[Any, ...]:
        self._worker.members = members
        self._worker.send(operation, share, request)
        self._alive = self._worker.receive(replies := _PickledReplies())
        width = self._results.width() if operation in _WRITING else 0
        records = self._results.view(width)[share] if width else None
        return self._alive, replies.failures, replies.bystanders, replies.answers, records

    def megabytes(self) -> float:
        return self._worker.megabytes()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._launcher.close, [])
            if self._alive:
                stack.callback(self._worker.dispose)
                self._worker.request_exit()
                self._worker.await_exit()
