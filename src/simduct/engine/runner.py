"""What a batch needs from whoever advances its model."""

from typing import Protocol, TypeAlias

from simduct.core.values import Floats
from simduct.engine.loop import Array, Flags

Results: TypeAlias = tuple[Array, Floats, Flags, Flags]
"""The arrays that a step fills: observations, rewards, terminated and truncated."""


class Runner(Protocol):
    def start(self, mask: Flags) -> None:
        """Reset the model of the masked instances, to the start values that were drawn."""

    def step(self, actions: Array, results: Results, horizon: float) -> int:
        """Step or restart every instance. Returns how many faults there may have been."""

    def explain(self, index: int) -> str | None:
        """What the simulator said about an instance's fault."""

    def close(self) -> None: ...
