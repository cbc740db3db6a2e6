"""The protocol that every learning algorithm implements, so that a run can drive any of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from simduct.core.errors import FaultError
from simduct.policy.policy import Policy

State = dict[str, Any]
"""Dicts, lists and tuples of arrays, tensors and JSON's own values, such as a `state_dict()`."""


@dataclass(frozen=True)
class Progress:
    """A learner's report at a pause: the totals so far, and measurements since the last pause.

    Attributes:
        mean_return: The mean return of the episodes that ended, or None if none did.
        measures: Numbers for TensorBoard by their tag, such as "losses/critic".
    """

    steps: int
    faults: int = 0
    outside: int = 0
    mean_return: float | None = None
    measures: Mapping[str, float] = field(default_factory=dict)


class NonFiniteError(FaultError):
    """Learning met NaN or infinity. The text says where, and what to try."""


class Learner(Protocol):
    """A learning algorithm that pauses between updates, to be validated or saved."""

    def learn(self) -> Iterator[Progress]:
        """Train until the settings' steps are done, and pause several times a second.

        `policy` and `state` are called only at a pause. Raises `NonFiniteError` before it would
        pause with a weight that is not finite.
        """

    def policy(self) -> Policy:
        """Return a copy of the current policy, which further training does not change."""

    def state(self) -> State:
        """Return everything that training needs to resume. It may share the learner's memory."""

    def restore(self, state: State) -> None:
        """Load a saved state before `learn` is called, to resume as if there had been no stop.

        The key "playing" holds the state of the running episodes, or None if they start anew.
        """
