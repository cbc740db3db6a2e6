"""Holds mean costs to their budgets, by Lagrange multipliers under PI control.

The proportional part damps the swings of plain dual ascent (Stooke et al., 2020).
"""

from collections.abc import Mapping

import numpy as np

from simduct.core.values import Floats

SLACK = 0.1  # Of a budget. A policy that spends more than that beyond it has broken it.

_PROPORTIONAL = 1.5
_SMOOTHING = 0.3
_SMALL, _LARGEST = 0.1, 1000.0


def broken(budgets: Mapping[str, float], costs: Mapping[str, float]) -> list[str]:
    return [name for name, budget in budgets.items() if costs[name] > (1 + SLACK) * budget]


class Multipliers:
    """Each weighs a cost's advantages against the reward's. They move by ratio, as what it takes
    differs by orders of magnitude from task to task.
    """

    def __init__(self, budgets: Mapping[str, float]) -> None:
        self.budgets = np.array([*budgets.values()])
        self.integral, self.excess = np.zeros((2, len(budgets)))

    @property
    def values(self) -> Floats:
        return self._moved(_PROPORTIONAL)

    def note(self, costs: Floats, rate: float) -> None:
        """`costs` are means for a step."""
        # Limited only after smoothing, or a cost that comes in bursts would be underrated.
        self.excess = self.excess + _SMOOTHING * (costs / self.budgets - 1 - self.excess)
        self.excess = self.excess.clip(-3, 3)
        self.integral = self._moved(rate)

    def _moved(self, gain: float) -> Floats:
        change = (_SMALL + self.integral) * np.expm1(gain * self.excess.clip(-1, 1))
        return np.asarray((self.integral + change).clip(0, _LARGEST))
