"""A task together with what verifying adds to its episodes, in the form that the kernel takes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from simduct.core.task import Task
from simduct.core.values import Floats

CURSOR = "schedule entry"
"""The start value that says where in the schedule an episode begins. It is no identifier, so no
signal of a user's has this name."""

END = -1.0  # In a schedule's steps, this ends a case, as no episode comes to that step.


@dataclass(frozen=True, eq=False, kw_only=True)
class PreparedTask(Task):
    """A task whose episodes follow a schedule, or begin at given points. Values are in task units.

    One schedule holds the changes of all cases, one case after another, so that one compiled loop
    plays them all. An episode goes through the entries from its `CURSOR` on, which is 0 by default.

    Attributes:
        steps: For each entry of the schedule, the step after which it applies.
        changes: For each signal that is driven, its value in each entry; NaN leaves it as it is.
        points: For some start values, an array with one value for each point.
        share: The share of episodes that begin at one of the points, as if `reset` had chosen it.
    """

    steps: Floats = field(default_factory=lambda: np.array([END]))
    changes: Mapping[str, Floats] = field(default_factory=dict)
    points: Mapping[str, Floats] = field(default_factory=dict)
    share: float = 1.0

    @classmethod
    def of(cls, task: Task, **changed: Any) -> Self:
        """Return `task` with these fields added or replaced."""
        given = {each.name: getattr(task, each.name) for each in dataclasses.fields(task)}
        return cls(**given | changed)
