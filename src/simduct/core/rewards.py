"""Helpers for writing reward terms."""

import math
from dataclasses import KW_ONLY, dataclass

from simduct.core.errors import InputError
from simduct.core.formula import Function

_LOG_OF_A_TENTH = math.log(0.1)


def tolerance(value: float, low: float = 0.0, high: float = 0.0, *, margin: float = 0.0) -> float:
    """Return 1 while `value` is between `low` and `high`, and fall smoothly to 0 outside.

    The fall is a Gaussian that is down to 0.1 at `margin` past either bound. With no margin it
    is a step.
    """
    if low <= value <= high:
        return 1.0
    if margin == 0:
        return math.nan if math.isnan(value) else 0.0
    excess = (low - value if value < low else value - high) / margin
    return math.exp(_LOG_OF_A_TENTH * excess * excess)


@dataclass(frozen=True)
class Shaping:
    """A reward term that pays for progress and leaves the best policy unchanged.

    Each step earns `discount * potential(after) - potential(before)`. Once an end condition
    holds, the potential counts as 0: without that, shaping would change which ending pays best.

    Args:
        potential: A function of signals that is higher closer to the goal.
        discount: The learner's discount factor.
    """

    potential: Function
    _: KW_ONLY
    discount: float = 0.99

    def __post_init__(self) -> None:
        if not 0 < self.discount <= 1:
            raise InputError(f"discount must be above 0 and at most 1, not {self.discount!r}.")
