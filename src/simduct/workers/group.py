"""The workers of one batch: which holds which instance, and when one is replaced."""

import bisect
import weakref
from collections import Counter
from collections.abc import Collection, Iterable
from time import sleep

from simduct.core.errors import FaultError
from simduct.io.forks import Owner
from simduct.workers.messages import Arguments, Replies, write_request
from simduct.workers.parent_context import ParentContext
from simduct.workers.process.affinity import allowed_cpus
from simduct.workers.process.launcher import Launcher
from simduct.workers.process.worker import Worker as LocalWorker
from simduct.workers.ray.remote_worker import Outpost, Outposts
from simduct.workers.supervision import Supervision
from simduct.workers.transport import mailbox, sharing

Worker = LocalWorker | Outpost

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0  # Seconds.


class WorkerGroup:
    """Instances are dealt into `size` groups, each of which has one worker that takes new ones.

    With `outposts`, the workers are on a cluster.

    Attributes:
        homes: The worker of each instance that is open.
    """

    def __init__(
        self, context: ParentContext, size: int, supervision: Supervision, outposts: Outposts | None
    ) -> None:
        self.homes: dict[int, Worker] = {}
        self.results_file = sharing.shared_file()
        self._count, self._size = context.count, size
        self._supervision = supervision
        self._context, self._outposts = context, outposts
        cpus = allowed_cpus()
        self._cpus = cpus if size > 1 and size == len(cpus) else [None] * size
        self._eager = mailbox.USABLE and size <= len(cpus)
        self._seen: set[str] | None = set() if supervision.terse else None
        self._launcher = Launcher()
        self._groups: dict[Worker, int] = {}
        self._deaths: Counter[int] = Counter()  # In each group, since its last reset or step.
        self._pause = 0.0
        self._owner = Owner("This batch of workers")
        weakref.finalize(self, self.results_file.close)
        weakref.finalize(self, _dismiss, self._groups, self._launcher, self._owner)

    def ask(self, operation: str, indices: Iterable[int] | None, arguments: Arguments) -> Replies:
        """Have all workers serve these open instances at once. None stands for all of them."""
        self._owner.require()
        if indices is None:
            shares = {worker: worker.members for worker in self._groups if worker.members}
        else:
            shares = {}
            for index in indices:
                shares.setdefault(self.homes[index], []).append(index)
        replies = Replies()
        try:
            for worker, share in shares.items():
                worker.send(operation, share, write_request(operation, share, arguments))
            for worker in shares:
                if not worker.receive(replies):
                    self._mourn(worker)
                elif self._deaths and operation in ("reset", "step"):
                    del self._deaths[self._groups[worker]]
        except BaseException:  # Ctrl-C. Answers that are under way would meet the next request.
            self.stop()
            raise
        return replies

    def house(self, indices: Collection[int]) -> None:
        """Give each of these instances a worker to be opened in, after the back-off that is due."""
        self._owner.require()
        if self._pause:
            sleep(self._pause)
        self._pause = 0.0
        takers = {group: worker for worker, group in self._groups.items() if not worker.retiring}
        for index in indices:
            if (group := self._group(index)) not in takers:
                takers[group] = self._hire(group)
                self._groups[takers[group]] = group
            self.homes[index] = takers[group]
            bisect.insort(takers[group].members, index)

    def evict(self, indices: Iterable[int]) -> None:
        """Forget instances that have been closed, and let go of retiring workers that are empty."""
        self._owner.require()
        for index in indices:
            if worker := self.homes.pop(index, None):
                worker.members.remove(index)
                del worker.episodes[index]
        leaving = [worker for worker in self._groups if worker.retiring and not worker.members]
        for worker in leaving:
            worker.hang_up()
        for worker in leaving:
            worker.await_exit()
            del self._groups[worker]
            worker.bury()

    def movers(self, indices: Collection[int]) -> list[int]:
        """Those of these instances, which are about to be reset, that must change workers first."""
        supervision = self._supervision
        homes = {index: self.homes[index] for index in indices if index in self.homes}
        if episodes := supervision.recycle_episodes:
            for index, worker in homes.items():
                worker.retiring |= worker.episodes[index] >= episodes
        if supervision.weighs:
            for worker in {worker for index, worker in homes.items() if worker.episodes[index]}:
                now = worker.megabytes()
                worker.first_weight = worker.first_weight or now
                worker.retiring |= supervision.outgrown(worker.first_weight, now)
        return [index for index, worker in homes.items() if worker.retiring]

    def count_episode(self, index: int) -> None:
        if home := self.homes.get(index):
            home.episodes[index] += 1

    def retire(self, index: int) -> None:
        """Replace the workers of an instance's group, without cutting any episode short."""
        for worker, group in self._groups.items():
            worker.retiring |= group == self._group(index)
        self.evict(())

    def back_off(self, streak: int) -> None:
        """Wait before the next opening: not after one failure, and twice as long for each more."""
        if streak > 1:
            pause = min(_FIRST_PAUSE * 2 ** min(streak - 2, 30), _LONGEST_PAUSE)
            self._pause = max(self._pause, pause)

    def stop(self) -> None:
        """End every process. The crew can be used again afterwards."""
        self.homes.clear()
        _dismiss(self._groups, self._launcher, self._owner)

    def _group(self, index: int) -> int:
        return index * self._size // self._count

    def _hire(self, group: int) -> Worker:
        if self._outposts:
            return self._outposts.hire(self.results_file, self._seen)
        try:
            return LocalWorker(
                self._launcher,
                self._context,
                self.results_file,
                self._cpus[group],
                self._eager,
                self._seen,
            )
        except OSError as error:
            self.stop()
            raise FaultError(f"A worker cannot be started: {error}. Try fewer workers.") from None

    def _mourn(self, worker: Worker) -> None:
        group = self._groups.pop(worker)
        for index in worker.members:
            del self.homes[index]
        self._deaths[group] += 1
        self.back_off(self._deaths[group])


def _dismiss(workers: dict[Worker, int], launcher: Launcher, owner: Owner) -> None:
    if not owner.is_here:  # A forked child leaves the workers to its parent.
        return
    leaving = list(workers)
    workers.clear()
    try:
        for worker in leaving:
            worker.hang_up()
        for worker in leaving:
            worker.await_exit()
    finally:  # A second Ctrl-C skips the waiting.
        launcher.close([worker.pid for worker in leaving])
        for worker in leaving:
            worker.bury(sweep=False)
