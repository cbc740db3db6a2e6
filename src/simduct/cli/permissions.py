"""The options by which a user allows what simduct otherwise refuses as unsafe."""

import dataclasses
from typing import Annotated

from simduct.cli.options import option
from simduct.targets.target import Target

PANEL = "Refused unless allowed"

AllowChangedTask = Annotated[
    bool,
    option(
        "Use a run or a dataset although the task's signals or equations have changed.",
        "--allow-changed-task",
        panel=PANEL,
    ),
]


@dataclasses.dataclass(frozen=True)
class Permissions:
    """The options that lift a safety check. Each is a field of `Target`, and no run stores them."""

    allow_exploration: Annotated[
        bool,
        option(
            "Play random or untried actions on a model that follows the wall clock.",
            "--allow-exploration",
            panel=PANEL,
        ),
    ] = False
    allow_changed_task: AllowChangedTask = False

    def apply_to(self, target: Target) -> Target:
        return dataclasses.replace(target, **vars(self))
