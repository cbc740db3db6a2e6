"""The deadlines and limits under which workers run."""

import dataclasses
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from simduct.core.errors import InputError, require_count, suggest
from simduct.core.values import require_seconds

MOST_WORKERS = 1024
MOST_REPLAY_STEPS = 1_000_000

TOKEN_VARIABLE = "SIMDUCT_TOKEN"
"""The environment variable that holds a service's token. Workers do not inherit it."""

_NO_OPTION = {"option": False}


@dataclass(frozen=True, kw_only=True)
class Supervision:
    """The options for a batch's workers, which `simduct.supervise` describes.

    None stands for a default that depends on other fields. The last two fields are not options, but
    come from what is known of a model's simulators.

    Attributes:
        growth: The megabytes that a worker may gain before it is recycled.
        terse: Whether a line that the workers print repeatedly is passed on only once.
    """

    workers: int | None = None
    step_timeout: float = 60.0
    reset_timeout: float | None = None
    start_timeout: float | None = None
    close_timeout: float = 5.0
    replay: bool | None = None
    replay_steps: int = 10_000
    recycle_episodes: int | None = None
    recycle_megabytes: float | None = None
    cluster: str | None = None
    growth: float | None = field(default=None, metadata=_NO_OPTION)
    terse: bool = field(default=False, metadata=_NO_OPTION)

    def __post_init__(self) -> None:
        for name in ("step_timeout", "reset_timeout", "start_timeout", "close_timeout"):
            if getattr(self, name) is not None:
                require_seconds(name, getattr(self, name))
        if self.workers is not None:
            require_count("workers", self.workers, MOST_WORKERS)
        if self.replay not in (None, True, False):
            raise InputError(f"replay must be True or False, not {self.replay!r}.")
        require_count("replay_steps", self.replay_steps, MOST_REPLAY_STEPS)
        if self.recycle_episodes is not None:
            require_count("recycle_episodes", self.recycle_episodes, 10**9)
        if self.cluster is not None and not (isinstance(self.cluster, str) and self.cluster):
            raise InputError(f'cluster must be an address or "auto", not {self.cluster!r}.')
        size: object = self.recycle_megabytes
        if size is not None and not (isinstance(size, numbers.Real) and float(size) > 0):
            raise InputError(f"recycle_megabytes must be a positive number, not {size!r}.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Supervision":
        """Return the options for a caller's keywords. One that is None keeps its default."""
        names = [each.name for each in dataclasses.fields(cls) if not each.metadata]
        for name in options:
            if name not in names:
                raise InputError(f'There is no option "{name}". {suggest(name, names)}')
        return cls(**{name: value for name, value in options.items() if value is not None})

    @property
    def timeouts(self) -> dict[str, float]:
        """The seconds that one instance may take for each kind of work."""
        reset = self.reset_timeout or max(10 * self.step_timeout, 10)
        start = self.start_timeout or max(reset, 60)
        seconds = {"start": start, "reset": reset, "step": self.step_timeout}
        return {kind: float(s) for kind, s in {**seconds, "close": self.close_timeout}.items()}
