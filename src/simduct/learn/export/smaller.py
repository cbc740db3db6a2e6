"""Makes a policy small enough for a chip, and measures what that costs in return."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from simduct.policy.controller.deciders import LearnedDecider
from simduct.targets.target import Target

FIXED_POINT_TOLERANCE = 2e-3


def make_smaller(
    decider: LearnedDecider,
    target: Callable[[], Target],
    hidden: Sequence[int] | None,
    fixed_point: bool,
) -> tuple[LearnedDecider, dict[str, Any]]:
    """Return the smaller decider, and a report as JSON. `target` loads the task, or raises."""
    raise NotImplementedError


def sentences(report: Mapping[str, Any]) -> Iterator[str]:
    """Yield what the command prints of a report."""
    raise NotImplementedError
