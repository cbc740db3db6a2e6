"""The state of one instance in a pool, and the transitions that change it."""

import dataclasses
import enum
from collections.abc import Iterable, Mapping
from typing import NoReturn

from simduct.faults.failure import Failure
from simduct.workers.process.worker import LocalWorker
from simduct.workers.ray.remote_worker import RemoteWorker

Worker = LocalWorker | RemoteWorker


class Phase(enum.Enum):
    """The four situations that an instance can be in."""

    CLOSED = "closed"
    """No worker holds its environment."""
    NEEDS_RESET = "in need of a reset"
    """Its environment is new or has faulted, so the next reset must be told how to seed it."""
    ACTIVE = "active"
    """Its environment and random generator are where its resets and steps have left them."""
    LOST = "lost"
    """Its episode is gone, and its next step must fail unless a replay restores the episode."""


class TransitionError(RuntimeError):
    """A transition was asked of an instance that cannot make it. This is a bug in simduct."""


class InstanceState:
    """What the parent process knows about one instance. Only its own methods change it.

    Args:
        index: The instance's position in the batch.
        lost: The indices of the batch's lost instances. Each state keeps its own entry up to date,
            so that a step need not look at every instance.

    Attributes:
        worker: The worker that holds the environment. A lost instance may have one too.
        episodes_on_worker: How many episodes it has begun since it was opened in that worker.
        loss: The failure that its next step will return, while it is lost.
        rng_in_place: Whether it is open, with its random generator where the next reset needs it.
        next_rng: The generator state from which the next episode begins, if that is known.
        replayable: False once the episode has faulted, or a replay of it has failed.
    """

    def __init__(self, index: int, lost: set[int]) -> None:
        self._index, self._lost = index, lost
        self.worker: Worker | None = None
        self.episodes_on_worker = 0
        self.loss: Failure | None = None
        self.rng_in_place = False
        self.next_rng: object = None
        self.replayable = True

    @property
    def phase(self) -> Phase:
        if self.loss:
            return Phase.LOST
        if self.worker is None:
            return Phase.CLOSED
        return Phase.ACTIVE if self.rng_in_place else Phase.NEEDS_RESET

    def open(self, worker: Worker) -> None:
        """Record that `worker` is to make a new environment for this instance."""
        if self.worker is not None:
            self._refuse("be opened twice")
        self.worker, self.episodes_on_worker = worker, 0

    def close(self) -> None:
        """Record that the environment is gone, because it was closed or its worker has ended."""
        if self.worker is None:
            self._refuse("be closed without a worker")
        self.worker, self.rng_in_place = None, False

    def start(self, rng: object) -> None:
        """Accept the generator of the first environment, whose state is `rng`, as the right one."""
        if self.phase is not Phase.NEEDS_RESET:
            self._refuse("start")
        self.rng_in_place, self.next_rng = True, rng

    def begin_episode(self, *, succeeded: bool) -> None:
        """Record a reset. The worker may have died since, and then the instance stays lost."""
        if succeeded:
            if self.phase is Phase.CLOSED:
                self._refuse("have been reset")
            self.rng_in_place = self.worker is not None
            self.episodes_on_worker += 1
        self.next_rng, self.replayable = None, True

    def note_rng(self, rng: object) -> None:
        """Record the generator state from which the next episode begins, or None if unknown."""
        if self.worker is None and self.loss is None:
            self._refuse("have reported its generator")
        self.next_rng = rng

    def fail(self) -> None:
        """End the episode, because a reset or a step has returned a failure to the caller."""
        if self.loss:
            self.take_loss()
        self.rng_in_place, self.next_rng, self.replayable = False, None, False

    def lose(self, failure: Failure) -> None:
        """Record that the episode is gone, and keep `failure` for the next step to return."""
        self.loss = failure
        self._lost.add(self._index)

    def fail_call(self, failure: Failure) -> None:
        """Lose the episode for good to a fault in a call, which the caller reports at once."""
        self.lose(dataclasses.replace(failure, bystander=True, counted=True))
        self.rng_in_place = self.replayable = False

    def fail_replay(self) -> None:
        """Record that the lost episode cannot be restored, so that no replay is tried again."""
        if self.loss is None:
            self._refuse("have failed a replay")
        self.replayable = False

    def restore(self) -> None:
        """Record that a replay in a new environment has brought the lost episode back."""
        if self.loss is None or self.worker is None or not self.replayable:
            self._refuse("be restored")
        self.take_loss()
        self.rng_in_place = True

    def take_loss(self) -> Failure:
        """Return the failure that made the instance lost, and stop counting it as lost."""
        if (failure := self.loss) is None:
            self._refuse("hand over a loss")
        self.loss = None
        self._lost.remove(self._index)
        return failure

    def _refuse(self, transition: str) -> NoReturn:
        raise TransitionError(
            f"Instance {self._index} is {self.phase.value}: it cannot {transition}."
        )


class InstanceStates(list[InstanceState]):
    """The states of a batch's instances. `lost` holds the indices of those that are lost."""

    def __init__(self, count: int) -> None:
        self.lost: set[int] = set()
        super().__init__(InstanceState(index, self.lost) for index in range(count))

    def opened(self, indices: Iterable[int]) -> list[int]:
        """Return those of these instances that a worker holds."""
        return [index for index in indices if self[index].worker]

    def lose(self, failures: Mapping[int, Failure]) -> None:
        """Mark these instances as lost, each with the failure that its next step will return."""
        for index, failure in failures.items():
            self[index].lose(failure)

    def take_losses(self, indices: Iterable[int]) -> dict[int, Failure]:
        """Return the failure of each of these instances that is lost, which then no longer is."""
        return {index: self[index].take_loss() for index in indices if index in self.lost}
