"""The protocol of the objects that advance a batch's model."""

from typing import Protocol, TypeAlias

from simduct.core.values import Array, Flags, Floats
from simduct.faults.failure import Failure

Results: TypeAlias = tuple[Array, Floats, Flags, Flags]
"""The arrays that a step fills: observations, rewards, terminated and truncated."""


class Runner(Protocol):
    """Advances a batch's model. `refusal` says why it cannot until a reset, as after a fork."""

    refusal: str | None

    def start(self, mask: Flags) -> None:
        """Reset the model of the masked instances, to the start values that were drawn."""

    def step(self, actions: Array, recorded: Array, results: Results, horizon: float) -> int:
        """Step or restart every instance, and copy the actions to `recorded`.

        Returns how many faults there may have been.
        """

    def explain(self, index: int) -> Failure | None:
        """Return what is known of an instance's fault besides its signals."""

    def recover(self, index: int, streak: int) -> None:
        """Learn that this many episodes of an instance have now faulted in a row."""

    def close(self) -> None: ...
