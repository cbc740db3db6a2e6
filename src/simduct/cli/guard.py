"""The options that put a guard behind a policy."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from simduct.cli.options import option
from simduct.core.errors import InputError
from simduct.data.store import find_dataset
from simduct.data.writing import has_episodes
from simduct.policy.guard.guard import THRESHOLD, Guard
from simduct.targets.changes import require_alike

_PANEL = "The guard"


@dataclass(frozen=True)
class GuardOptions:
    """The options that choose a guard's dataset and say when the guard acts."""

    guard: Annotated[
        str | None,
        option(
            "Fit a guard to this dataset, and let it correct the policy's risky actions.",
            panel=_PANEL,
        ),
    ] = None
    threshold: Annotated[
        float | None,
        option(
            "The risk above which the guard changes an action.",
            show_default=str(THRESHOLD),
            panel=_PANEL,
        ),
    ] = None
    allow_ends: Annotated[
        bool,
        option(
            "Do not count the termination of an episode as a risk.", "--allow-ends", panel=_PANEL
        ),
    ] = False

    def require_wiring(self, wiring: Mapping[str, Any] | None, whose: str) -> None:
        """Raise if the guard's dataset was recorded with other signals or limits than these."""
        if self.guard is None or not has_episodes(self.guard):  # Fitting reports a missing one.
            return
        for source in find_dataset(self.guard).sources.values():
            subject = f'"{self.guard}" was recorded with other signals or limits than {whose} has'
            require_alike(source.wiring, wiring, subject, "Record it again")

    def factory(self) -> Callable[[], Guard] | None:
        """Check the options, and return a function that fits the guard; None without --guard.

        Fitting takes a while, so a command calls the function after it has checked its other input.
        """
        if self.guard is not None:
            threshold = THRESHOLD if self.threshold is None else self.threshold
            return functools.partial(
                Guard, self.guard, threshold=threshold, avoid_ends=not self.allow_ends
            )
        if self.threshold is not None or self.allow_ends:
            raise InputError("--threshold and --allow-ends go with --guard DATASET.")
        return None
