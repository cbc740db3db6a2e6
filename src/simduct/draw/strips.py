"""Sorts signals into strips, each of which has one scale."""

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
    """`traces` maps each label to its signal and element: of an array, the first six."""

    unit: str
    limits: tuple[float, ...]
    traces: dict[str, tuple[str, int]] = field(default_factory=dict)

    def read(self, signals: Mapping[str, Any]) -> list[float]:
        return [
            float(np.ravel(signals[name])[k]) if name in signals else math.nan
            for name, k in self.traces.values()
        ]

    def span(self, values: Floats) -> tuple[float, float]:
        """The range that holds the limits and the values."""
        known = [*self.limits, *values[np.abs(values) < 1e300].tolist()] or [0.0]
        low, high = min(known), max(known)
        return (low, high) if low < high else (low - (abs(low) or 1), high + (abs(high) or 1))


def sort_into_strips(signals: Mapping[str, Signal]) -> list[Strip]:
    """Those of one unit and range share a strip, as a speed and its target do."""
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
