"""The options that put a guard behind a policy."""

import functools
from collections.abc import Callable
from typing import Annotated

import typer

from simduct.core.errors import InputError
from simduct.learn.guard import THRESHOLD, Guard

_PANEL = "The guard"

GuardData = Annotated[
    str | None, typer.Option(help="A dataset to fit a guard to.", rich_help_panel=_PANEL)
]
Threshold = Annotated[
    float | None,
    typer.Option(
        help="The risk above which it acts.", show_default=str(THRESHOLD), rich_help_panel=_PANEL
    ),
]
AllowEnds = Annotated[
    bool, typer.Option("--allow-ends", help="Terminating is no risk.", rich_help_panel=_PANEL)
]


def guard_maker(
    dataset: str | None, threshold: float | None, allow_ends: bool
) -> Callable[[], Guard] | None:
    """Fitting takes a while, so it waits until the command's other input has been checked."""
    if dataset is not None:
        threshold = THRESHOLD if threshold is None else threshold
        return functools.partial(Guard, dataset, threshold=threshold, avoid_ends=not allow_ends)
    if threshold is not None or allow_ends:
        raise InputError("--threshold and --allow-ends go with --guard DATASET.")
    return None
