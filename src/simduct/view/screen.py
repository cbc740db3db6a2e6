"""Lays out one frame: a tile for each instance, panels beside them, and a line of status."""

from collections.abc import Collection, Sequence

import numpy as np

from simduct.core.errors import InputError
from simduct.draw.canvas import Canvas, blank, resized
from simduct.draw.renderer import new_picture, tile_zoom, tiled
from simduct.draw.scenery import Scenery
from simduct.draw.scope import Scope
from simduct.draw.shapes import Pixels, Text
from simduct.draw.stage import Stage
from simduct.draw.strips import COLORS, Strip
from simduct.view.snapshots import REWARD, StepSnapshot
from simduct.view.values import ValueMap

_PANEL = 330  # Pixels across.
_LOWEST = 340  # Pixels of height, with panels.
_SMALLEST = 320  # Pixels across. An environment's own smaller frames are enlarged.
_STATUS = 24
_RULE = 215  # The grey between two parts.


class Screen:
    """Composes the player's frames. The panels and the status line show the first instance."""

    def __init__(
        self,
        stage: Stage,
        terms: Sequence[str],
        count: int = 1,
        panels: Collection[str] = (),
        values: ValueMap | None = None,
    ) -> None:
        self._stage, self._zoom = stage, tile_zoom(count)
        self._pictures = [new_picture(stage, self._zoom) for _ in range(count)]
        self._frames: list[Pixels | None] = [None] * count
        self._values = values
        self._signals = Scope(stage, (0, 0)) if "signals" in panels and stage.signals else None
        strips = [Strip("", (), {name: (name, 0)}) for name in terms or [REWARD]]
        if len(strips) > 2:
            traces = {name: (name, 0) for name in terms[: len(COLORS)]}
            strips = [Strip("", (), traces)]
        self._rewards = Scope(stage, (0, 0), strips) if "rewards" in panels else None
        self._return = 0.0

    def add(self, snapshots: Sequence[StepSnapshot]) -> None:
        for index, snapshot in enumerate(snapshots):
            self._pictures[index].add(snapshot.step, snapshot.signals)
            if snapshot.frame is not None:
                self._frames[index] = snapshot.frame
        self.latest = first = snapshots[0]
        self._return = sum(first.terms.values(), self._return if first.step else 0.0)
        for scope, shown in ((self._signals, first.signals), (self._rewards, first.terms)):
            if scope:
                scope.add(first.step, shown)

    def toggle_trails(self) -> None:
        for picture in self._pictures:
            if isinstance(picture, Scenery):
                picture.trails = not picture.trails

    @property
    def status(self) -> str:
        snapshot, period = self.latest, self._stage.period
        parts = [f"step {snapshot.step:,}", f"{snapshot.step * period:.6g} s" if period else ""]
        parts += [f"return {self._return:.5g}" * bool(snapshot.terms), snapshot.ending]
        return "   ".join(filter(None, parts))

    def pixels(self, hint: str = "") -> Pixels:
        scene = tiled([self._tile(index) for index in range(len(self._pictures))])
        traced = self._stage.scene is None and self._frames[0] is None  # The tiles are scopes.
        columns: list[list[Scope | ValueMap]] = [
            [panel for panel in column if panel]
            for column in ([None if traced else self._signals], [self._rewards, self._values])
        ]
        columns = [column for column in columns if column]
        height = max(len(scene), _LOWEST if columns else 0)
        left = scene.shape[1]
        frame_pixels = blank((left + len(columns) * (_PANEL + 1), height + _STATUS), "white")
        frame_pixels[(height - len(scene)) // 2 :][: len(scene), :left] = scene
        for column in columns:
            frame_pixels[:height, left] = _RULE
            each = height // len(column)
            for number, panel in enumerate(column):
                part = frame_pixels[number * each :][:each, left + 1 :][:, :_PANEL]
                part[...] = self._panel(panel, (_PANEL, each))
            left += _PANEL + 1
        frame_pixels[height:] = 243
        texts = [Text((8, _STATUS / 2), self.status, size=12, align="left")]
        if left > 2 * _PANEL:
            texts.append(
                Text((left - 8, _STATUS / 2), hint, color="gray45", size=11, align="right")
            )
        Canvas(frame_pixels).draw(texts)
        return frame_pixels

    def _panel(self, panel: Scope | ValueMap, size: tuple[int, int]) -> Pixels:
        if isinstance(panel, Scope):
            panel.size = size
            return panel.pixels()
        canvas = Canvas(blank(size, "white"))
        canvas.draw(panel.shapes(self.latest.observation, size))
        return canvas.pixels

    def _tile(self, index: int) -> Pixels:
        if (frame := self._frames[index]) is None:
            return self._pictures[index].pixels()
        frame = np.asarray(frame)
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] < 3 or not frame.size:
            raise InputError(
                f"render() gave {frame.dtype} of the shape {frame.shape}, but a frame must be "
                "uint8 over (height, width, 3)."
            )
        times = -(-_SMALLEST // frame.shape[1])
        frame = frame[..., :3].repeat(times, 0).repeat(times, 1) if times > 1 else frame[..., :3]
        size = round(frame.shape[1] * self._zoom), round(len(frame) * self._zoom)
        return resized(frame, size) if self._zoom < 1 else frame
