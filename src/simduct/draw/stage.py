"""What is needed to picture an environment, without loading pygame."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.scene import Scene
from simduct.core.signal import Signal, as_signals
from simduct.core.task import Task
from simduct.draw.shapes import Pixels

MODES = ("human", "rgb_array", "ansi")
HISTORY = 1000  # Steps that a picture can look back.

_REAL_TIME = (4, 60)  # Steps a second that can be watched as they are.


class Picture(Protocol):
    """One instance, as it is now and as it has been in this episode."""

    size: tuple[int, int]

    def add(self, step: int, signals: Mapping[str, Any]) -> None:
        """A step that is not later than the last begins an episode."""

    def pixels(self) -> Pixels: ...

    def text(self) -> str: ...


@dataclass(frozen=True)
class Stage:
    """A scene if there is one, and the signals that an oscilloscope shows."""

    scene: Scene | None
    signals: Mapping[str, Signal]
    period: float | None
    horizon: int | None
    fps: float

    @classmethod
    def of(cls, task: Task) -> "Stage":
        fps = 1 / task.period if _REAL_TIME[0] <= 1 / task.period <= _REAL_TIME[1] else 30
        signals = {**task.observations, **task.actions}
        signals |= {
            n: s for n, s in as_signals("signals", task.signals).items() if n not in signals
        }
        return cls(task.scene, signals, task.period, task.horizon, fps)

    def picture(self, zoom: float = 1.0) -> Picture:
        require_view("Drawing")
        from simduct.draw.scenery import Scenery
        from simduct.draw.scope import Scope

        if self.scene:
            return Scenery(self.scene, zoom)
        return Scope(self, (round(600 * zoom), round(400 * zoom)))


def require_view(purpose: str) -> None:
    """Call it before importing a module that draws."""
    for module in ("pygame", "matplotlib", "PIL", "jinja2"):
        require_extra(module, "view", purpose)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


def require_mode(mode: str | None) -> None:
    if mode is not None and mode not in MODES:
        raise InputError(f'There is no render_mode "{mode}". {suggest(mode, MODES)}')
