"""Declares what an outcome is worth, and which decisions are credited with it."""

import math
import os
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.core.formula import Function
from simduct.core.values import require_seconds

MOST_WAITING = 10**9


@dataclass(frozen=True, kw_only=True)
class ById:
    """Credits an outcome to the latest waiting decision that has the same business id.

    Args:
        early: The seconds for which an outcome is held if its decision has not been made yet.
    """

    early: float = 0.0

    def __post_init__(self) -> None:
        if self.early != 0:
            require_seconds("early", self.early)


@dataclass(frozen=True, kw_only=True)
class ByWindow:
    """Credits an outcome in equal shares to its key's waiting decisions within all these bounds.

    Args:
        delay: The decisions are at least so many seconds older than the outcome.
        seconds: They are at most so many seconds older than that.
        since: They were made at or after the time that this signal holds.
        decisions: Of those that remain, only so many of the latest count.
    """

    delay: float = 0.0
    seconds: float = math.inf
    since: str | None = None
    decisions: int = MOST_WAITING

    def __post_init__(self) -> None:
        if self.delay != 0:
            require_seconds("delay", self.delay)
        if self.seconds != math.inf:
            require_seconds("A window's seconds", self.seconds)
        require_count("A window's decisions", self.decisions, MOST_WAITING)


@dataclass(frozen=True)
class ByShapley(ByWindow):
    """Credits an outcome to the decisions of a `ByWindow`, by their Shapley values.

    Args:
        model: The file that `fit_shapley` has written.
    """

    model: str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Outcome:
    """One kind of event that follows a decision and rewards it, such as a click or a payment.

    Its functions read the command that was in force when the event came as `previous_NAME`. What
    an action costs or earns at the decision's own event belongs in the task's `rewards`.

    Args:
        reward: What it is worth: a function of signals, or a number.
        stream: The stream whose events are such outcomes. By default the one that is decided on,
            where the paper executor has just acted, and the next decision is yet to be made.
        when: A function that says which of that stream's events count. By default all do.
        credit: Which decisions get the reward. By default its key's latest.
        once: Whether a decision that has had an outcome of this kind is passed over.
    """

    reward: Function | float
    _: KW_ONLY
    stream: str | None = None
    when: Function | None = None
    credit: ById | ByWindow = field(default_factory=lambda: ByWindow(decisions=1))
    once: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.reward, int | float | np.number):
            value = float(self.reward)
            object.__setattr__(self, "reward", lambda: value)
        if not isinstance(self.credit, ById | ByWindow):
            raise InputError(
                f"credit must be ById(), ByWindow(...) or ByShapley(...), not {self.credit!r}."
            )
