"""The options that put a guard behind a policy."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from simduct.core.errors import InputError
from simduct.learn.guard.guard import THRESHOLD, Guard

_PANEL = "The guard"


@dataclass(frozen=True)
class Guarding:
    guard: Annotated[
        str | None, typer.Option(help="A dataset to fit a guard to.", rich_help_panel=_PANEL)
    ] = None
    threshold: Annotated[
        float | None,
        typer.Option(
            help="The risk above which it acts.",
            show_default=str(THRESHOLD),
            rich_help_panel=_PANEL,
        ),
    ] = None
    allow_ends: Annotated[
        bool, typer.Option("--allow-ends", help="Terminating is no risk.", rich_help_panel=_PANEL)
    ] = False

    def maker(self) -> Callable[[], Guard] | None:
        """Fitting takes a while, so it waits until the command's other input has been checked."""
        if self.guard is not None:
            threshold = THRESHOLD if self.threshold is None else self.threshold
            return functools.partial(
                Guard, self.guard, threshold=threshold, avoid_ends=not self.allow_ends
            )
        if self.threshold is not None or self.allow_ends:
            raise InputError("--threshold and --allow-ends go with --guard DATASET.")
        return None
