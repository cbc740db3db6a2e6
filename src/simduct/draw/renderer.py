"""Implements Gymnasium's render modes, with one picture for each instance."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from simduct.core.errors import InputError, log
from simduct.draw.shapes import Pixels
from simduct.draw.stage import Stage, require_mode, require_view

if TYPE_CHECKING:
    from simduct.draw.window import Window

MOST_IN_WINDOW = 16

_WIDEST = 1.5  # The width of all tiles together, in widths of one full picture.


class Picture(Protocol):
    """A drawing of one instance, which keeps the history of the current episode."""

    size: tuple[int, int]

    def add(self, step: int, signals: Mapping[str, Any]) -> None:
        """Take the signals of a step. A step that is not later than the last begins an episode."""

    def pixels(self) -> Pixels: ...

    def text(self) -> str: ...


def new_picture(stage: Stage, zoom: float = 1.0) -> Picture:
    """Return a picture of the stage's scene or, if it has none, an oscilloscope of its signals."""
    require_view("Drawing")
    from simduct.draw.scenery import Scenery
    from simduct.draw.scope import Scope

    if stage.scene:
        return Scenery(stage.scene, zoom)
    return Scope(stage, (round(600 * zoom), round(400 * zoom)))


class Renderer:
    """Renders a batch in one of Gymnasium's modes. It makes the pictures when first needed."""

    def __init__(self, stage: Stage, mode: str, count: int) -> None:
        require_mode(mode)
        self.mode = mode
        self.count = min(count, MOST_IN_WINDOW) if mode == "human" else count
        self._stage = stage
        self._pictures: list[Picture] = []
        self._window: Window | None = None
        self._dismissed = False

    @property
    def pictures(self) -> list[Picture]:
        if not self._pictures:
            zoom = tile_zoom(self.count) if self.mode == "human" else 1.0
            self._pictures = [new_picture(self._stage, zoom) for _ in range(self.count)]
        return self._pictures

    def frames(self) -> list[Any]:
        """Return the result of `render` for each instance. In the mode "human", show the window."""
        if self.mode != "human":
            return [each.text() if self.mode == "ansi" else each.pixels() for each in self.pictures]
        if not self._dismissed:
            self._dismissed = not self._show(tiled([each.pixels() for each in self.pictures]))
        return [None] * self.count

    def _show(self, frame: Pixels) -> bool:
        """Show a frame, and return whether the window is still open."""
        from simduct.draw.window import CLOSE, Window

        try:
            self._window = self._window or Window('Use render_mode="rgb_array" or "ansi".')
        except InputError as error:  # Gymnasium's checker tries every mode, with or without one.
            log.warning("simduct: %s", error)
            return False
        self._window.show(frame, "simduct", self._stage.fps)
        if closed := CLOSE in self._window.presses():
            self.close()
        return not closed

    def close(self) -> None:
        if self._window:
            self._window.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Renderer, (self._stage, self.mode, self.count)


def tile_zoom(count: int) -> float:
    """Return the scale at which each of `count` tiled pictures is drawn."""
    return min(1.0, _WIDEST / math.ceil(math.sqrt(count)))


def tiled(frames: Sequence[Pixels]) -> Pixels:
    """Arrange frames of one size in a square grid, row by row."""
    if len(frames) == 1:
        return frames[0]
    columns, (height, width) = math.ceil(math.sqrt(len(frames))), frames[0].shape[:2]
    rows = math.ceil(len(frames) / columns)
    sheet = np.full((rows * (height + 1) - 1, columns * (width + 1) - 1, 3), 210, np.uint8)
    for number, frame in enumerate(frames):
        top, left = number // columns * (height + 1), number % columns * (width + 1)
        sheet[top : top + height, left : left + width] = frame
    return sheet
