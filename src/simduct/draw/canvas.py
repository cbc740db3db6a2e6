"""Draws shapes into an array of pixels, with pygame."""

import cmath
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import pygame

from simduct.core.errors import InputError, suggest
from simduct.draw import shapes
from simduct.draw.fonts import lettering
from simduct.draw.shapes import Color, Pixels, Shape, place

Span = tuple[float, float]
PixelPoint = tuple[float, float]

_FAR = 20_000.0  # Pixels. pygame takes time in proportion, even for what is out of view.
_DIVERGED = 1e15  # Pixels.
_CLOSEST_GRID = 3  # Pixels.
_ANCHORS = {"left": "midleft", "center": "center", "right": "midright"}


def blank(size: tuple[int, int], color: Color) -> Pixels:
    """Return an image of one color, as an array over (row from the top, column, RGB)."""
    pixels = np.empty((size[1], size[0], 3), np.uint8)
    surface_of(pixels).fill(parse_color(color))
    return pixels


def surface_of(pixels: Pixels) -> pygame.Surface:
    """Return a surface that shares the array's memory, as copying costs more than drawing."""
    return pygame.image.frombuffer(pixels.data, (pixels.shape[1], pixels.shape[0]), "RGB")


def resized(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    result = np.empty((size[1], size[0], 3), np.uint8)
    pygame.transform.smoothscale(surface_of(np.ascontiguousarray(pixels)), size, surface_of(result))
    return result


def parse_color(color: Color) -> pygame.Color:
    """Return a `Color` as pygame's, or raise `InputError` with the forms that are allowed."""
    return _parsed(color if isinstance(color, str) else tuple(np.ravel(color).tolist()))


@functools.lru_cache(1024)
def _parsed(color: Color) -> pygame.Color:
    try:
        if isinstance(color, str) or not 0 < max(color) <= 1 or {*map(type, color)} == {int}:
            return pygame.Color(color)
    except (ValueError, TypeError):
        pass
    known = suggest(color, pygame.color.THECOLORS) if isinstance(color, str) else ""
    raise InputError(
        f'{color!r} is no color. Write a name, "#rrggbb", or three numbers from 0 to 255. '
        + known * known.startswith("Did")
    )


class Canvas:
    """Draws shapes into `pixels`, which show at least the ranges `x` and `y` of the world.

    Without those ranges, the world's unit is a pixel. `zoom` scales all widths.

    A shape with a number that is not finite is left out, so that a fault can still be watched.
    """

    def __init__(
        self, pixels: Pixels, x: Span | None = None, y: Span | None = None, zoom: float = 1.0
    ) -> None:
        self.pixels = pixels
        self._surface, self._zoom = surface_of(pixels), zoom
        width, height = self._surface.size
        x, y = x or (0, width), y or (0, height)
        self._scale = min(width / (x[1] - x[0]), height / (y[1] - y[0]))
        # pygame gives a pixel's middle whole coordinates.
        self._left = (width - 1 - self._scale * (x[0] + x[1])) / 2
        self._top = (height - 1 + self._scale * (y[0] + y[1])) / 2

    def to_pixel(self, point: complex) -> PixelPoint:
        """Return the column and row at which a point of the world appears."""
        return self._left + self._scale * point.real, self._top - self._scale * point.imag

    def draw(self, drawn: Iterable[Shape]) -> None:
        for shape in drawn:
            try:
                if isinstance(shape, shapes.HeatMap):
                    self._heat_map(shape)
                elif isinstance(shape, shapes.Image):
                    self._image(shape)
                elif (color := parse_color(shape.color)).a == 255:
                    self._opaque(self._surface, shape, color)
                else:
                    layer = self._surface.copy()
                    self._opaque(layer, shape, pygame.Color(*color.rgb))
                    layer.set_alpha(color.a)
                    self._surface.blit(layer)
            except InputError:
                raise
            except (TypeError, ValueError, LookupError) as error:
                raise InputError(f"{shape!r:.200} cannot be drawn: {error!r}.") from None

    def _opaque(self, surface: pygame.Surface, shape: Shape, color: pygame.Color) -> None:
        match shape:
            case shapes.Circle():
                radius = abs(shape.radius) * self._scale
                if radius < _FAR and (path := self._path([shape.center])):
                    width = self._width(shape.outline) if shape.outline else 0
                    pygame.draw.aacircle(surface, color, _rounded(path[0]), round(radius), width)
            case shapes.Box():
                half, turn = place(shape.size) / 2, cmath.exp(1j * shape.angle)
                corners = half, -half.conjugate(), -half, half.conjugate()
                points = [place(shape.center) + turn * corner for corner in corners]
                self._polygon(surface, color, self._path(points, closed=True), shape.outline)
            case shapes.Polygon():
                self._polygon(surface, color, self._path(shape.points, closed=True), shape.outline)
            case shapes.Line():
                self._line(surface, color, self._path(shape.points), shape.width)
            case shapes.Arrow():
                self._arrow(surface, color, shape)
            case shapes.Grid():
                self._grid(surface, color, shape.spacing * self._scale)
            case shapes.Text():
                if path := self._path([shape.position]):
                    text = lettering(str(shape.text), self._width(shape.size), tuple(color))
                    surface.blit(text, text.get_rect(**{_ANCHORS[shape.align]: _rounded(path[0])}))

    def _path(self, points: Iterable[shapes.Point], *, closed: bool = False) -> list[PixelPoint]:
        if isinstance(points, np.ndarray) and points.dtype.kind == "c":  # A trace, of many points.
            with np.errstate(all="ignore"):
                pixels = np.column_stack(self.to_pixel(cast(complex, points)))
                if (np.abs(pixels).sum(axis=1) < _FAR).all():
                    return list(zip(*pixels.T.tolist(), strict=True))
            points = points.tolist()
        path = [self.to_pixel(place(point)) for point in points]
        sizes = [abs(x) + abs(y) for x, y in path]
        if all(size < _FAR for size in sizes):
            return path
        return _clipped(path + path[:1] * closed) if all(size < _DIVERGED for size in sizes) else []

    def _width(self, pixels: float) -> int:
        return max(1, round(min(pixels * self._zoom, 1000)))

    def _polygon(
        self,
        surface: pygame.Surface,
        color: pygame.Color,
        path: list[PixelPoint],
        outline: float,
    ) -> None:
        if outline or len(path) < 3:
            self._line(surface, color, path + path[:1], outline)
            return
        corners = [_rounded(point) for point in path]
        pygame.draw.polygon(surface, color, corners)
        pygame.draw.aalines(surface, color, True, corners)

    def _line(
        self,
        surface: pygame.Surface,
        color: pygame.Color,
        path: Sequence[PixelPoint],
        pixels: float,
    ) -> None:
        width = self._width(pixels)
        if len(path) > 1 and width == 1:
            pygame.draw.aalines(surface, color, False, path)
        elif path:
            for start, end in itertools.pairwise(path):
                pygame.draw.aaline(surface, color, start, end, width)
            for point in path if width > 3 else ():
                pygame.draw.aacircle(surface, color, _rounded(point), (width - 1) // 2)

    def _arrow(self, surface: pygame.Surface, color: pygame.Color, arrow: shapes.Arrow) -> None:
        start, end = place(arrow.start), place(arrow.end)
        if (length := abs(end - start) * self._scale) >= 1:
            back = (start - end) * min((2.5 * arrow.width + 5) * self._zoom / length, 1)
            self._line(surface, color, self._path([start, end + 0.9 * back]), arrow.width)
            head = end, end + back * (1 + 0.45j), end + back * (1 - 0.45j)
            self._polygon(surface, color, self._path(head), 0)

    def _grid(self, surface: pygame.Surface, color: pygame.Color, apart: float) -> None:
        if _CLOSEST_GRID <= apart < math.inf:
            width, height = surface.size
            for column in np.arange(self._left % apart, width, apart).round().tolist():
                surface.fill(color, (column, 0, 1, height))
            for row in np.arange(self._top % apart, height, apart).round().tolist():
                surface.fill(color, (0, row, width, 1))

    def _heat_map(self, heat: shapes.HeatMap) -> None:
        import matplotlib

        if heat.colormap not in matplotlib.colormaps:
            known = suggest(heat.colormap, matplotlib.colormaps)
            raise InputError(f'There is no colormap "{heat.colormap}". {known}')
        values = np.ma.masked_invalid(np.asarray(heat.values, np.float64))
        if values.ndim != 2:
            raise InputError(f"A HeatMap takes rows and columns, not the shape {values.shape}.")
        if not values.count():
            return
        low, high = heat.limits or (values.min(), values.max())
        colors = matplotlib.colormaps[heat.colormap]((values - low) / (high - low or 1), bytes=True)
        under, patch = self._stretched(colors, heat.x, heat.y)
        np.copyto(under, patch[..., :3], where=patch[..., 3:] > 0)

    def _image(self, image: shapes.Image) -> None:
        pixels = np.asarray(image.pixels)
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
            raise InputError(
                f"An Image takes uint8 over (height, width, 3), not {pixels.dtype} {pixels.shape}."
            )
        np.copyto(*self._stretched(pixels[::-1], image.x, image.y))

    def _stretched(self, cells: np.ndarray, x: Span, y: Span) -> tuple[Pixels, np.ndarray]:
        """Return the pixels in a rectangle, and the cell for each. Row 0 of `cells` is lowest."""
        height, width = self.pixels.shape[:2]
        rows, row_cells = _cells((self._top - np.arange(height)) / self._scale, y, len(cells))
        across = (np.arange(width) - self._left) / self._scale
        columns, column_cells = _cells(across, x, cells.shape[1])
        return self.pixels[rows, columns], cells[row_cells].take(column_cells, axis=1)


def _cells(places: np.ndarray, span: Span, count: int) -> tuple[slice, np.ndarray]:
    """Return the slice of pixels that lie within `span`, and the index of each one's cell."""
    shares = (places - span[0]) / (span[1] - span[0])
    inside = np.flatnonzero((shares >= 0) & (shares < 1))
    first = inside[0] if len(inside) else 0
    return slice(first, first + len(inside)), (shares[inside] * count).astype(np.intp)


def _clipped(path: list[PixelPoint]) -> list[PixelPoint]:
    """Return the path with its parts beyond `_FAR` moved onto that edge, out of sight."""
    for axis, side in itertools.product((0, 1), (-1, 1)):
        kept = [point for point in path[:1] if side * point[axis] <= _FAR]
        for start, end in itertools.pairwise(path):
            before, after = side * start[axis] - _FAR, side * end[axis] - _FAR
            if (before > 0) != (after > 0):
                x, y = (
                    a + (b - a) * before / (before - after) for a, b in zip(start, end, strict=True)
                )
                kept.append((x, y))
            kept += [end] * (after <= 0)
        # A closed path that began beyond the edge must close along it.
        path = kept + kept[:1] * (path[:1] == path[-1:] and kept[:1] != kept[-1:])
    return path


def _rounded(spot: PixelPoint) -> tuple[int, int]:
    return round(spot[0]), round(spot[1])
