"""The part of a run's record that training changes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class RunHistory:
    """The progress of a run so far, as its record and its checkpoint hold it.

    Attributes:
        refinement: The fields of a `Refinement`, once the last stage has ended.
    """

    steps: int = 0
    seconds: float = 0.0
    outside: float = 0.0
    curve: list[list[float]] = field(default_factory=list)
    validation: list[list[float]] = field(default_factory=list)
    best_steps: int = 0
    refinement: dict[str, Any] | None = None
