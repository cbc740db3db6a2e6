"""Groups signals into strips. A strip is one plot, whose signals share a scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simduct.core.signal import Signal
from simduct.core.values import Floats

COLORS = ("#3274b5", "#e8802a", "#3a9a5c", "#d1495b", "#8a63b8", "#8c6d4f")

_NO_LIMIT = 1e12  # Gymnasium's spaces give the largest float for none.


@dataclass
class Strip:
    """One plot of signals that share a unit and limits.

    `traces` maps each label to a signal's name and element. An array shows its first six elements.
    """

    unit: str
    limits: tuple[float, ...]
    traces: dict[str, tuple[str, int]] = field(default_factory=dict)

    def read(self, signals: Mapping[str, Any]) -> list[float]:
        """Return the current value of each trace, or NaN where its signal is missing."""
        return [
            float(np.ravel(signals[name])[k]) if name in signals else math.nan
            for name, k in self.traces.values()
        ]

    def span(self, values: Floats) -> tuple[float, float]:
        """Return the range of the vertical axis, which holds both the limits and the values."""
        known = [*self.limits, *values[np.abs(values) < 1e300].tolist()] or [0.0]
        low, high = min(known), max(known)
        return (low, high) if low < high else (low - (abs(low) or 1), high + (abs(high) or 1))


def sort_into_strips(signals: Mapping[str, Signal]) -> list[Strip]:
    """Group signals by unit and range, so that a speed and its target share a strip."""
    strips: dict[object, Strip] = {}
    for name, signal in signals.items():
        ends = float(signal.flat("low").min()), float(signal.flat("high").max())
        limits = tuple(end for end in ends if abs(end) < _NO_LIMIT)
        key: object = (signal.unit, limits) if signal.unit and not signal.shape else name
        key = name if key in strips and len(strips[key].traces) == len(COLORS) else key
        strip = strips.setdefault(key, Strip(signal.unit or "", limits))
        for k, where in zip(range(len(COLORS)), np.ndindex(signal.shape), strict=False):
            strip.traces[name + "".join(f"[{n}]" for n in where)] = name, k
    return list(strips.values())
