"""A scene, which says how a task is drawn and is independent of the simulator."""

import inspect
from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from simduct.core.errors import InputError, require_count
from simduct.core.formula import Formula, Function, name_of
from simduct.core.values import as_floats

MOST_PIXELS = 4096  # Along one side.

_LONGER_SIDE = 600


@dataclass(frozen=True, eq=False)
class Scene:
    """A function from signals to the shapes of `simduct.draw`, and the part of the world in view.

    Args:
        function: Names the signals that it reads, as a task's functions do, and yields or returns
            shapes. An argument with a default need not be a signal.
        x: The world's coordinates at the left and the right edge.
        y: The world's coordinates at the bottom and the top edge.
        size: The width and height in pixels. By default the longer is 600. If their ratio is not
            the world's, more of the world is shown, so that circles stay round.
        background: Shapes that never change, and are drawn only once.
        color: The colour behind all shapes.
    """

    function: Function
    _: KW_ONLY
    x: tuple[float, float]
    y: tuple[float, float]
    size: tuple[int, int] | None = None
    background: Iterable[Any] = ()
    color: str | tuple[int, ...] = "white"

    def __post_init__(self) -> None:
        for axis in ("x", "y"):
            ends = as_floats(f"A Scene's {axis}", given := getattr(self, axis))
            if ends.shape != (2,) or ends[0] >= ends[1]:
                raise InputError(
                    f"A Scene's {axis} must be (low, high), not {given!r}. "
                    "x goes right and y up; to count rows downward, draw each at -row."
                )
        if self.size is not None and as_floats("A Scene's size", self.size).shape != (2,):
            raise InputError(f"A Scene's size must be (width, height), not {self.size!r}.")
        for side in self.pixels:
            require_count("A side of a Scene", side, MOST_PIXELS, least=2)
        if not isinstance(self.background, Iterable):
            raise InputError(f"background must be a list of shapes, not {self.background!r}.")
        object.__setattr__(self, "background", tuple(self.background))
        _ = self.formula

    @property
    def pixels(self) -> tuple[int, int]:
        width, height = self.x[1] - self.x[0], self.y[1] - self.y[0]
        scale = _LONGER_SIDE / max(width, height)
        return self.size or (max(round(width * scale), 2), max(round(height * scale), 2))

    @property
    def formula(self) -> Formula:
        return Formula.of(f'scene "{name_of(self.function)}"', self.function, {})

    def reads(self, provided: Collection[str]) -> list[str]:
        """Return the names of the function's arguments that are in `provided`.

        Raises `InputError` if any other argument has no default.
        """
        formula = self.formula
        parameters = inspect.signature(formula.function).parameters
        required = (n for n in formula.reads if parameters[n].default is inspect.Parameter.empty)
        replace(formula, reads=tuple(required)).require_reads(provided)
        return [name for name in formula.reads if name in provided]
