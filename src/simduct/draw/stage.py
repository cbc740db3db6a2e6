"""Describes what there is to draw of an environment, without loading pygame."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.model import Model, Renderable
from simduct.core.scene import Scene
from simduct.core.signal import Signal, as_signals
from simduct.core.task import Task
from simduct.core.values import Floats
from simduct.draw.shapes import Image, Pixels

MODES = ("human", "rgb_array", "ansi")
HISTORY = 1000  # Steps that a picture can look back.

_REAL_TIME = (4, 60)  # Steps a second that can be watched as they are.
_CAMERA_SIZE = (560, 420)  # Pixels.
_FAR = 1e10


@dataclass(frozen=True)
class Stage:
    """What to draw of an environment: its scene, if any, and the signals for an oscilloscope."""

    scene: Scene | None
    signals: Mapping[str, Signal]
    period: float | None
    horizon: int | None
    fps: float

    @classmethod
    def of(cls, task: Task, model: Model) -> "Stage":
        scene = task.scene
        if isinstance(model, Renderable) and (model.camera or not scene):
            scene = Scene(
                _CameraScene(model),
                x=(0, _CAMERA_SIZE[0]),
                y=(0, _CAMERA_SIZE[1]),
                size=_CAMERA_SIZE,
            )
        signals = {**task.observations, **task.actions}
        signals |= {
            n: s for n, s in as_signals("signals", task.signals).items() if n not in signals
        }
        return cls(scene, signals, task.period, task.horizon, frame_rate(task))


class _CameraScene:
    """The scene of a model that draws itself. Its camera is set up for the first frame."""

    def __init__(self, model: Renderable) -> None:
        self._model = model

    def __call__(self, robot_pose: Floats) -> list[Image]:
        if not (np.abs(robot_pose) < _FAR).all():
            return []
        return [Image(self._photograph(robot_pose), x=(0, _CAMERA_SIZE[0]), y=(0, _CAMERA_SIZE[1]))]

    @functools.cached_property
    def _photograph(self) -> Callable[[Floats], Pixels]:
        return self._model.renderer(_CAMERA_SIZE)

    def __reduce__(self) -> tuple[Any, ...]:
        return _CameraScene, (self._model,)


def frame_rate(task: Task) -> float:
    """Return the frames a second to play a task at: in real time if watchable, and else 30."""
    return 1 / task.period if _REAL_TIME[0] <= 1 / task.period <= _REAL_TIME[1] else 30


def require_view(purpose: str) -> None:
    """Raise unless the `view` extra is installed. Call this before importing pygame."""
    for module in ("pygame", "matplotlib", "PIL", "jinja2"):
        require_extra(module, "view", purpose)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


def require_mode(mode: str | None) -> None:
    if mode is not None and mode not in MODES:
        raise InputError(f'There is no render_mode "{mode}". {suggest(mode, MODES)}')
