"""What a run needs of an algorithm, whoever implements it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from simduct.core.errors import FaultError
from simduct.policy.policy import Policy

State = dict[str, Any]
"""Dicts, lists and tuples of arrays, tensors and JSON's own values, such as a `state_dict()`."""


@dataclass(frozen=True)
class Progress:
    """The totals so far, and what was seen since the last pause.

    Attributes:
        mean_return: That of the episodes that ended, if any did.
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
    def learn(self) -> Iterator[Progress]:
        """Train until the settings' steps are done, and pause several times a second.

        `policy` and `state` are called only at a pause. Raises `NonFiniteError` before it would
        pause with a weight that is not finite.
        """

    def policy(self) -> Policy:
        """A copy, which further training leaves as it is."""

    def state(self) -> State:
        """All of its own that decides how training goes on. It may share memory with it."""

    def restore(self, state: State) -> None:
        """Go on from `state`, before `learn` is called, as if there had been no stop.

        What belongs to running episodes is under "playing". That is None if they start anew.
        """
