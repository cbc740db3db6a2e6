"""Draws a task's scene, layer by layer, with its trails."""

from collections import deque
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from simduct.core.errors import InputError, require_count, suggest
from simduct.core.scene import Scene
from simduct.draw.canvas import Canvas, blank
from simduct.draw.shapes import LAYERS, Line, Pixels, Point, Shape, Text, Trail
from simduct.draw.stage import HISTORY
from simduct.draw.terminal import as_blocks

MOST_SHAPES = 100_000

_COLUMNS, _ROWS = 80, 48  # The size in a terminal, where a character holds two rows.
_DIVERGED = 1e30
_SMALLEST_TEXT = 7  # Pixels.


class Scenery:
    """A `Picture` of a task's scene. Set `trails` to False to hide them."""

    def __init__(self, scene: Scene, zoom: float = 1.0) -> None:
        width, height = scene.pixels
        self.size = max(round(width * zoom), 2), max(round(height * zoom), 2)
        self.trails = True
        self._scene, self._zoom, self._formula = scene, zoom, scene.formula
        self._reads: list[str] | None = None
        self._step = 0
        self._pending: deque[Mapping[str, Any]] = deque(maxlen=HISTORY)
        self._shapes: list[Shape] = []
        self._paths: list[deque[Point]] = []

    def add(self, step: int, signals: Mapping[str, Any]) -> None:
        if step <= self._step:
            self._pending.clear()
            self._paths.clear()
        self._step = step
        self._pending.append(signals)

    def pixels(self) -> Pixels:
        canvas = Canvas(self._background.copy(), self._scene.x, self._scene.y, self._zoom)
        canvas.draw(self._without_tiny_text(self._latest()))
        return canvas.pixels

    def text(self) -> str:
        scene, (width, height) = self._scene, self._scene.pixels
        zoom = min(_COLUMNS / width, _ROWS / height)
        size = max(round(width * zoom), 2), 2 * max(round(height * zoom / 2), 1)
        canvas = Canvas(blank(size, scene.color), scene.x, scene.y, zoom)
        shapes = [*self._checked(scene.background), *self._latest()]
        canvas.draw(shape for shape in shapes if not isinstance(shape, Text))
        return as_blocks(canvas, [shape for shape in shapes if isinstance(shape, Text)])

    @cached_property
    def _background(self) -> Pixels:
        scene = self._scene
        canvas = Canvas(blank(self.size, scene.color), scene.x, scene.y, self._zoom)
        canvas.draw(self._without_tiny_text(self._checked(scene.background)))
        return canvas.pixels

    def _without_tiny_text(self, shapes: list[Shape]) -> list[Shape]:
        if self._zoom >= 1:
            return shapes
        return [
            s for s in shapes if not isinstance(s, Text) or s.size * self._zoom >= _SMALLEST_TEXT
        ]

    def _latest(self) -> list[Shape]:
        """Return the latest step's shapes. Skipped steps are evaluated only for their trails."""
        if self._pending:
            self._shapes = self._evaluate(self._pending.pop())
            if any(isinstance(shape, Trail) for shape in self._shapes):
                for shapes in (*map(self._evaluate, self._pending), self._shapes):
                    self._extend([shape for shape in shapes if isinstance(shape, Trail)])
            self._pending.clear()
        paths = iter(self._paths)
        return [
            Line(next(paths), color=shape.color, width=shape.width)
            if isinstance(shape, Trail)
            else shape
            for shape in self._shapes
            if self.trails or not isinstance(shape, Trail)
        ]

    def _extend(self, trails: list[Trail]) -> None:
        for trail in trails[len(self._paths) :]:
            length = require_count("A Trail's length", trail.length, HISTORY)
            self._paths.append(deque(maxlen=length + 1))
        for trail, path in zip(trails, self._paths, strict=False):
            path.append(trail.point)

    def _evaluate(self, signals: Mapping[str, Any]) -> list[Shape]:
        if self._reads is None:
            self._reads = self._scene.reads(signals)
        read = {name: signals[name] for name in self._reads if name in signals}
        try:
            return self._checked(self._formula.function(**read, **self._formula.constants))
        except (ArithmeticError, ValueError):
            arrays = [each for each in map(np.asarray, read.values()) if each.dtype.kind == "f"]
            if all((np.abs(each) < _DIVERGED).all() for each in arrays):
                raise
            return self._shapes  # A scene need not cope with a fault's values.

    def _checked(self, given: Any) -> list[Shape]:
        """Check the shapes that the scene returned, and sort them by layer."""
        label, shapes = self._formula.label, []
        for shape in given if isinstance(given, Iterable) else [given]:
            if not isinstance(shape, Shape):
                raise InputError(
                    f"{label} gives {shape!r:.80}, which is none of simduct.draw's shapes."
                    f"{self._formula.place}"
                )
            if shape.layer not in LAYERS:
                raise InputError(
                    f'There is no layer "{shape.layer}". {suggest(shape.layer, LAYERS)}'
                )
            shapes.append(shape)
            if len(shapes) > MOST_SHAPES:
                raise InputError(f"{label} gives more than the limit of {MOST_SHAPES:,} shapes.")
        return sorted(shapes, key=lambda shape: LAYERS.index(shape.layer))
