"""Holds mean costs to their budgets, by Lagrange multipliers under PI control.

The proportional part damps the swings of plain dual ascent (Stooke et al., 2020).
"""

import math
from collections.abc import Mapping

import numpy as np

from simduct.core.preset import Preset
from simduct.core.values import Floats
from simduct.policy.normaliser import Moments

SLACK = 0.1  # The share by which a mean cost may exceed its budget without breaking it.

_PROPORTIONAL = 1.5
_SMOOTHING = 0.3
_SMALL, _LARGEST = 0.1, 1000.0


def broken(budgets: Mapping[str, float], costs: Mapping[str, float]) -> list[str]:
    """Return the names of the budgets that the mean costs exceed by more than `SLACK`."""
    return [name for name, budget in budgets.items() if costs[name] > (1 + SLACK) * budget]


def excess_costs(
    preset: Preset, costs: Mapping[str, Floats], moments: Mapping[str, Moments]
) -> list[Floats]:
    """Return each cost less its budget, so that ending an episode saves nothing.

    They are scaled so that their discounted sums are near unit size, as the reward's are.
    """
    scale, excesses = math.sqrt(max(1 - preset.discount, 1e-3)), []
    for name, budget in preset.budgets.items():
        size = np.hypot(moments[name].deviation, moments[name].mean - budget)
        excesses.append((costs[name] - budget) / size * scale)
    return excesses


class Multipliers:
    """The Lagrange multipliers, each of which weighs a cost's advantage against the reward's.

    They change by ratio, because the right value differs by orders of magnitude between tasks.
    """

    def __init__(self, budgets: Mapping[str, float]) -> None:
        self.budgets = np.array([*budgets.values()])
        self.integral, self.excess = np.zeros((2, len(budgets)))

    @property
    def values(self) -> Floats:
        return self._after_control(_PROPORTIONAL)

    def update(self, costs: Floats, rate: float) -> None:
        """Move the multipliers, given each cost's mean per step and the integral gain `rate`."""
        # Limited only after smoothing, or a cost that comes in bursts would be underrated.
        self.excess = self.excess + _SMOOTHING * (costs / self.budgets - 1 - self.excess)
        self.excess = self.excess.clip(-3, 3)
        self.integral = self._after_control(rate)

    def _after_control(self, gain: float) -> Floats:
        change = (_SMALL + self.integral) * np.expm1(gain * self.excess.clip(-1, 1))
        return np.asarray((self.integral + change).clip(0, _LARGEST))
