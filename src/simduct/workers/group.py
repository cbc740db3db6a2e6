"""Decides which worker holds which instance, and when a worker is replaced."""

import bisect
import weakref
from collections import Counter
from collections.abc import Collection, Iterable
from time import sleep

from simduct.core.errors import FaultError
from simduct.faults.failure import Failure
from simduct.io.forks import Owner
from simduct.workers.instance_state import InstanceStates, Worker
from simduct.workers.messages import Arguments, Replies, write_request
from simduct.workers.parent_context import ParentContext
from simduct.workers.process.affinity import allowed_cpus
from simduct.workers.process.launcher import Launcher
from simduct.workers.process.worker import LocalWorker
from simduct.workers.ray.driver import ActorFactory
from simduct.workers.ray.remote_worker import RemoteWorker
from simduct.workers.supervision import Supervision
from simduct.workers.transport import mailbox, sharing

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0  # Seconds.
_INTERRUPTED = Failure("crash", "its worker was stopped by an interruption.", bystander=True)


class WorkerGroup:
    """The workers of one batch.

    The instances are divided among `size` slots. Each slot has one worker that accepts new
    instances, and may have retiring ones whose instances are finishing their episodes. With
    `actors`, the workers are on a cluster.

    Attributes:
        states: The state of each instance.
        results_file: The shared file into which all workers write their results.
    """

    def __init__(
        self,
        context: ParentContext,
        size: int,
        supervision: Supervision,
        actors: ActorFactory | None,
    ) -> None:
        self.states = InstanceStates(context.count)
        self.results_file = sharing.shared_file()
        self._size, self._supervision = size, supervision
        self._context, self._actors = context, actors
        cpus = allowed_cpus()
        self._cpus = cpus if size > 1 and size == len(cpus) else [None] * size
        self._spin = mailbox.USABLE and size <= len(cpus)
        self._seen: set[str] | None = set() if supervision.terse else None
        self._launcher = Launcher()
        self._slots: dict[Worker, int] = {}
        self._deaths: Counter[int] = Counter()  # In each slot, since its last reset or step.
        self._pause = 0.0
        self._owner = Owner("This batch of workers")
        weakref.finalize(self, self.results_file.close)
        weakref.finalize(self, _stop_workers, self._slots, self._launcher, self._owner)

    def ask(self, operation: str, indices: Iterable[int] | None, arguments: Arguments) -> Replies:
        """Send a request for these open instances to all their workers at once, and await it.

        If `indices` is None, the request is for every open instance. If a worker dies, its
        bystanders become lost.
        """
        self._owner.require()
        if indices is None:
            shares = {worker: worker.members for worker in self._slots if worker.members}
        else:
            shares = {}
            for index in indices:
                holder = self.states[index].worker
                assert holder, f"Instance {index} is not open."
                shares.setdefault(holder, []).append(index)
        replies = Replies()
        try:
            for worker, share in shares.items():
                worker.send(operation, share, write_request(operation, share, arguments))
            for worker in shares:
                if not worker.receive(replies):
                    self._forget_dead(worker)
                elif self._deaths and operation in ("reset", "step"):
                    del self._deaths[self._slots[worker]]
        except BaseException:  # Ctrl-C. Answers that are under way would meet the next request.
            self.states.lose(dict.fromkeys(range(len(self.states)), _INTERRUPTED))
            self.stop()
            raise
        if bystanders := replies.bystanders:
            self.states.lose({i: bystanders[i] for i in bystanders.keys() - self.states.lost})
        return replies

    def place(self, indices: Collection[int]) -> None:
        """Give each of these instances a worker to be opened in, after any back-off that is due."""
        self._owner.require()
        if self._pause:
            sleep(self._pause)
        self._pause = 0.0
        accepting = {slot: worker for worker, slot in self._slots.items() if not worker.retiring}
        for index in indices:
            if (slot := self._slot_of(index)) not in accepting:
                accepting[slot] = self._start_worker(slot)
                self._slots[accepting[slot]] = slot
            self.states[index].open(accepting[slot])
            bisect.insort(accepting[slot].members, index)

    def release(self, indices: Iterable[int]) -> None:
        """Take closed instances off their workers, and end the retiring workers that are empty."""
        self._owner.require()
        for index in indices:
            if worker := self.states[index].worker:
                worker.members.remove(index)
                self.states[index].close()
        leaving = [worker for worker in self._slots if worker.retiring and not worker.members]
        for worker in leaving:
            worker.request_exit()
        for worker in leaving:
            worker.await_exit()
            del self._slots[worker]
            worker.dispose()

    def due_to_move(self, indices: Collection[int]) -> list[int]:
        """Return those of these instances that must change workers before their coming reset.

        This is also where a worker begins to retire, once it passes its limit of episodes or
        memory.
        """
        supervision, states = self._supervision, self.states
        workers = {index: worker for index in indices if (worker := states[index].worker)}
        if episodes := supervision.recycle_episodes:
            for index, worker in workers.items():
                worker.retiring |= states[index].episodes_on_worker >= episodes
        most, growth = supervision.recycle_megabytes, supervision.growth or 0
        if most or growth:
            for worker in {each for i, each in workers.items() if states[i].episodes_on_worker}:
                now = worker.megabytes()
                worker.first_megabytes = worker.first_megabytes or now
                worker.retiring |= now > (most or worker.first_megabytes + growth)
        return [index for index, worker in workers.items() if worker.retiring]

    def retire(self, index: int) -> None:
        """Replace the workers of an instance's slot, without cutting any episode short."""
        for worker, slot in self._slots.items():
            worker.retiring |= slot == self._slot_of(index)
        self.release(())

    def back_off(self, streak: int) -> None:
        """Delay the next opening after `streak` failures in a row.

        There is no delay after one failure. From the second on, it doubles with each.
        """
        if streak > 1:
            pause = min(_FIRST_PAUSE * 2 ** min(streak - 2, 30), _LONGEST_PAUSE)
            self._pause = max(self._pause, pause)

    def stop(self) -> None:
        """End every process. The group can be used again afterwards."""
        for state in self.states:
            if state.worker:
                state.close()
        _stop_workers(self._slots, self._launcher, self._owner)

    def _slot_of(self, index: int) -> int:
        return index * self._size // self._context.count

    def _start_worker(self, slot: int) -> Worker:
        if self._actors:
            return RemoteWorker(self._actors, self._context, self.results_file, self._seen)
        try:
            return LocalWorker(
                self._launcher,
                self._context,
                self.results_file,
                self._cpus[slot],
                self._spin,
                self._seen,
            )
        except OSError as error:
            self.stop()
            raise FaultError(f"A worker cannot be started: {error}. Try fewer workers.") from None

    def _forget_dead(self, worker: Worker) -> None:
        """Record that a worker has died, which closes all its instances."""
        slot = self._slots.pop(worker)
        for index in worker.members:
            self.states[index].close()
        self._deaths[slot] += 1
        self.back_off(self._deaths[slot])


def _stop_workers(workers: dict[Worker, int], launcher: Launcher, owner: Owner) -> None:
    """Ask all workers to exit, wait for them, and then end whatever is left of their processes."""
    if not owner.is_here:  # A forked child leaves the workers to its parent.
        return
    leaving = list(workers)
    workers.clear()
    try:
        for worker in leaving:
            worker.request_exit()
        for worker in leaving:
            worker.await_exit()
    finally:  # A second Ctrl-C skips the waiting.
        launcher.close([worker.pid for worker in leaving])
        for worker in leaving:
            worker.dispose(end_descendants=False)
