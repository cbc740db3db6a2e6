"""A learner together with what it learns from: a batch of environments, or a dataset."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from simduct.faults.incidents import Folder
from simduct.learn.algorithms.learner import Learner, State
from simduct.learn.training.online import OnlineTrainee
from simduct.learn.training.plan import Plan
from simduct.policy.devices import one_thread


class Trainee(Protocol):
    @property
    def learner(self) -> Learner: ...

    @property
    def source(self) -> Mapping[str, Any]:
        """The target, model and wiring that a dataset says it was recorded with."""

    @property
    def faults(self) -> Counter[str]: ...

    def terms(self) -> dict[str, float]:
        """The mean of each reward term since the last call."""

    def state(self) -> State: ...


@contextmanager
def open_trainee(plan: Plan, incidents: Folder, state: State | None = None) -> Iterator[Trainee]:
    """At the start of its training, or where `state` was taken."""
    with ExitStack() as stack, one_thread():
        if plan.dataset:
            from simduct.learn.training.offline import OfflineTrainee  # It needs another extra.

            yield OfflineTrainee(plan, state)
        else:
            yield OnlineTrainee(plan, incidents, state, stack)
