"""The shapes that a scene is made of. They are only descriptions, and need no pygame."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Point: TypeAlias = Any
"""An (x, y) pair, or a complex number."""

Color: TypeAlias = str | tuple[int, ...]
"""A name such as "tomato", "#rrggbb" or "#rrggbbaa", or those parts from 0 to 255."""

Layer: TypeAlias = Literal["background", "entity", "overlay"]
Pixels: TypeAlias = NDArray[np.uint8]

LAYERS = ("background", "entity", "overlay")


@dataclass(frozen=True)
class Circle:
    """A circle. It is filled, unless `outline` gives its edge a width."""

    center: Point
    radius: float
    color: Color = "steelblue"
    _: KW_ONLY
    outline: float = 0
    layer: Layer = "entity"


@dataclass(frozen=True)
class Box:
    """A rectangle of `size` (width, height), turned anticlockwise by `angle` in radians."""

    center: Point
    size: Point
    color: Color = "steelblue"
    _: KW_ONLY
    angle: float = 0.0
    outline: float = 0
    layer: Layer = "entity"


@dataclass(frozen=True)
class Polygon:
    """A polygon through `points`. It is filled, unless `outline` gives its edge a width."""

    points: Any
    color: Color = "steelblue"
    _: KW_ONLY
    outline: float = 0
    layer: Layer = "entity"


@dataclass(frozen=True)
class Line:
    """A line with round ends through two or more `points`."""

    points: Any
    color: Color = "gray25"
    _: KW_ONLY
    width: float = 2
    layer: Layer = "entity"


@dataclass(frozen=True)
class Arrow:
    """An arrow from `start` to `end`, with its head at `end`."""

    start: Point
    end: Point
    color: Color = "tomato"
    _: KW_ONLY
    width: float = 3
    layer: Layer = "entity"


@dataclass(frozen=True)
class Grid:
    """A grid over the whole view, with a line at each multiple of `spacing`."""

    spacing: float
    color: Color = "gray93"
    _: KW_ONLY
    layer: Layer = "background"


@dataclass(frozen=True)
class Trail:
    """The path that `point` has taken in the episode's last `length` steps, up to 1,000.

    Trails are told apart by their order in the scene.
    """

    point: Point
    color: Color = "lightsteelblue"
    _: KW_ONLY
    length: int = 100
    width: float = 2
    layer: Layer = "background"


@dataclass(frozen=True)
class Text:
    """A line of text, `size` pixels high. `align` says which part of it is at `position`."""

    position: Point
    text: object
    color: Color = "gray25"
    _: KW_ONLY
    size: float = 14
    align: Literal["left", "center", "right"] = "center"
    layer: Layer = "overlay"


@dataclass(frozen=True)
class HeatMap:
    """A heat map of `values[row, column]` over the rectangle `x` by `y`, with row 0 lowest.

    `limits` are the values at either end of Matplotlib's `colormap`; by default the least and the
    greatest. A NaN is left clear.
    """

    values: Any
    _: KW_ONLY
    x: tuple[float, float]
    y: tuple[float, float]
    limits: tuple[float, float] | None = None
    colormap: str = "viridis"
    layer: Layer = "background"


@dataclass(frozen=True)
class Image:
    """An image that is stretched over the rectangle `x` by `y`.

    `pixels` is an array of uint8 over (row from the top, column, RGB).
    """

    pixels: Any
    _: KW_ONLY
    x: tuple[float, float]
    y: tuple[float, float]
    layer: Layer = "background"


Shape: TypeAlias = Circle | Box | Polygon | Line | Arrow | Grid | Trail | Text | HeatMap | Image


def place(point: Point) -> complex:
    """Return a point as a complex number."""
    if isinstance(point, complex):
        return point
    x, y = point
    return complex(x, y)


def printable(text: object) -> str:
    """Return text with spaces for control characters, which upset terminals, fonts and XML."""
    return "".join(each if each.isprintable() else " " for each in str(text))
