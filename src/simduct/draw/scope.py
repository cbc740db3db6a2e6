"""An oscilloscope: signals over the episode's time, with their units and limits."""

import functools
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from simduct.core.values import Floats
from simduct.draw.canvas import Canvas, blank, parse_color
from simduct.draw.fonts import lettering
from simduct.draw.shapes import Box, Line, Pixels, Shape, Text, printable
from simduct.draw.stage import HISTORY, Stage
from simduct.draw.strips import COLORS, Strip, sort_into_strips
from simduct.draw.terminal import RESET, ink

_MOST_STRIPS = 24
_LOWEST = 46  # Pixels of a strip, with its heading.
_LEFT, _RIGHT, _FOOT, _HEAD = 54, 10, 18, 19  # Margins, in pixels.
_BARS, _COLUMNS = "▁▂▃▄▅▆▇█", 40


class Scope:
    """A `Picture` that plots signals over time. `strips` default to the stage's signals."""

    def __init__(
        self, stage: Stage, size: tuple[int, int], strips: list[Strip] | None = None
    ) -> None:
        self.size = size
        self._period = stage.period
        self._window = min(stage.horizon or HISTORY // 4, HISTORY)
        strips = sort_into_strips(stage.signals) if strips is None else strips
        self._count, self._strips = len(strips), strips[:_MOST_STRIPS]
        self._rows: deque[list[float]] = deque(maxlen=self._window + 1)

    def add(self, step: int, signals: Mapping[str, Any]) -> None:
        if self._rows and step <= self._rows[-1][0]:
            self._rows.clear()
        self._rows.append([step, *(v for strip in self._strips for v in strip.read(signals))])

    def pixels(self) -> Pixels:
        canvas, (width, height) = Canvas(blank(self.size, "white")), self.size
        steps, traces = self._traces()
        traces = traces[: max((height - _FOOT) // _LOWEST, 1)]
        first, each = max(steps[-1] - self._window, 0), (height - _FOOT) / max(len(traces), 1)
        across = _LEFT + (steps - first) / self._window * (width - _LEFT - _RIGHT)
        for number, (strip, values) in enumerate(traces):
            top = height - number * each
            canvas.draw(_heading(strip, values[-1], top - _HEAD / 2 - 1, width))
            canvas.draw(_plot(strip, across, values, (top - each + 3, top - _HEAD), width - _RIGHT))
        left_out = f"{self._count - len(traces)} more not shown" * (self._count > len(traces))
        label = functools.partial(Text, color="gray45", size=10)
        start = label((_LEFT, 9), self._time(first), align="left")
        end = label((width - _RIGHT, 9), self._time(first + self._window), align="right")
        canvas.draw([start, label(((width + _LEFT) / 2, 9), left_out), end])
        return canvas.pixels

    def text(self) -> str:
        steps, traces = self._traces()
        lines = [self._time(steps[-1])]
        for strip, values in traces:
            low, high = strip.span(values)
            levels = np.nan_to_num((values[-_COLUMNS:] - low) / (high - low)).clip(0, 1)
            limits = " to ".join(f"{limit:.4g}" for limit in strip.limits)
            for k, label in enumerate(strip.traces):
                bars = "".join(_BARS[round(level * 7)] for level in levels[:, k])
                colored = f"{ink(parse_color(COLORS[k]).rgb)}{bars:{_COLUMNS}}{RESET}"
                now = printable(f"{label} {values[-1, k]:.4g} {strip.unit}").rstrip()
                lines.append(f"{colored} {now}" + f" ({limits})" * bool(limits))
        return "\n".join(lines) + "\n"

    def _traces(self) -> tuple[Floats, list[tuple[Strip, Floats]]]:
        table = np.array(self._rows, np.float64)
        edges = list(itertools.accumulate((len(s.traces) for s in self._strips), initial=1))
        parts = (table[:, start:stop] for start, stop in itertools.pairwise(edges))
        return table[:, 0], list(zip(self._strips, parts, strict=True))

    def _time(self, step: float) -> str:
        return f"{step * self._period:.6g} s" if self._period else f"step {step:,.0f}"


def _heading(strip: Strip, now: Floats, y: float, width: int) -> Iterator[Shape]:
    """Yield a strip's labels, with their current values unless those would not fit."""

    def room(text: str) -> int:
        return lettering(text, 11, (0, 0, 0)).width + 12

    names = list(strip.traces)
    if len(set(owners := [owner for owner, _ in strip.traces.values()])) == 1:
        names[1:] = [name.removeprefix(owners[0]) for name in names[1:]]
    labels = [f"{n} {value:.4g} {strip.unit}" for n, value in zip(names, now, strict=True)]
    rooms = [room(f"{name} -0.000000 {strip.unit}") for name in names]
    if sum(rooms) > width:
        labels = [*names[:-1], f"{names[-1]}  {strip.unit}"]
        rooms = list(map(room, labels))
    x = min(_LEFT, max(width - sum(rooms), 6))
    for label, step, color in zip(labels, rooms, COLORS, strict=False):
        yield Text((x, y), label, color=color, size=11, align="left")
        x += step


def _plot(
    strip: Strip, across: Floats, values: Floats, edges: tuple[float, float], right: float
) -> Iterator[Shape]:
    (bottom, top), (low, high) = edges, strip.span(values)

    def height(value: Any) -> Any:
        return bottom + 3 + (value - low) / (high - low) * (top - bottom - 6)

    yield Box(
        ((_LEFT + right) / 2, (top + bottom) / 2), (right - _LEFT, top - bottom), color="gray96"
    )
    guides = {0.0: "gray85"} if low < 0 < high else {}
    for value, color in (guides | dict.fromkeys(strip.limits, "#eab0a8")).items():
        y = round(height(value)) + 0.5
        yield Line([(_LEFT, y), (right, y)], color=color, width=1)
    for value in (low, high):
        label = f"{value:.4g}" if len(f"{value:.4g}") < 9 else f"{value:.2g}"
        yield Text((_LEFT - 5, height(value)), label, color="gray45", size=9, align="right")
    for column, color in zip(values.T, COLORS, strict=False):
        known = np.abs(column) < 1e300
        yield Line(across[known] + 1j * height(column[known]), color=color, width=1)
