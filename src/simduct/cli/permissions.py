"""The options by which a user allows what simduct otherwise refuses as unsafe."""

import dataclasses
from typing import Annotated

import typer

from simduct.targets.target import Target

PANEL = "Refused unless allowed"

AllowChangedTask = Annotated[
    bool,
    typer.Option(
        "--allow-changed-task",
        help="Use a run or a dataset although the task's signals or equations have changed.",
        rich_help_panel=PANEL,
    ),
]


@dataclasses.dataclass(frozen=True)
class Permissions:
    """The options that lift a safety check. Each is a field of `Target`, and no run stores them."""

    allow_exploration: Annotated[
        bool,
        typer.Option(
            "--allow-exploration",
            help="Play random or untried actions on a model that follows the wall clock.",
            rich_help_panel=PANEL,
        ),
    ] = False
    allow_changed_task: AllowChangedTask = False

    def apply_to(self, target: Target) -> Target:
        return dataclasses.replace(target, **vars(self))
