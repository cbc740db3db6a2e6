"""A training session: a learner together with its batch of environments or its dataset."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from simduct.faults.incidents import Folder
from simduct.learn.algorithms.learner import Learner, State
from simduct.learn.requirements.ranges import Point
from simduct.learn.training.online import OnlineSession
from simduct.learn.training.plan import RunPlan
from simduct.policy.policy import Policy


class TrainingSession(Protocol):
    """A learner and what it learns from, whose state a checkpoint saves as a whole."""

    @property
    def learner(self) -> Learner: ...

    @property
    def source(self) -> Mapping[str, Any]:
        """The target, model and wiring that a dataset says it was recorded with."""

    @property
    def faults(self) -> Counter[str]: ...

    @property
    def failing_points(self) -> Sequence[Point]:
        """Where `simduct verify` saw the run fail that this one starts from."""

    def policy(self) -> Policy:
        """Return the policy for the task: the learner's, on any controller that it corrects."""

    def disconnect(self) -> None:
        """Close the environments after the last step, so that others can use their peers."""

    def terms(self) -> dict[str, float]:
        """Return the mean of each reward term since the last call."""

    def state(self) -> State: ...


@contextmanager
def open_session(
    plan: RunPlan, incidents: Folder, state: State | None = None
) -> Iterator[TrainingSession]:
    """Open the plan's session, at the start of training or where `state` was saved."""
    with ExitStack() as stack, threadpool_limits(1, "blas"):
        if plan.uses_torch:
            from simduct.policy.devices import one_thread, usable_device

            usable_device(plan.device)
            stack.enter_context(one_thread())
        if plan.dataset:
            from simduct.learn.training.offline import OfflineSession  # It needs another extra.

            yield OfflineSession(plan, state)
        else:
            yield OnlineSession(plan, incidents, state, stack)
