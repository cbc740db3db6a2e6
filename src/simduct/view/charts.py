"""Draws line charts as SVG. Loading a plotting library would take longer than a short training."""

import html
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.values import Floats
from simduct.draw.shapes import printable
from simduct.draw.strips import COLORS
from simduct.view.scales import Scale

_MOST_POINTS = 2000
_WIDTH, _HEIGHT = 403, 180  # Points, as are all lengths here.
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 395, 29, 148  # The edges of the plot, if its labels fit.
_ROWS = 6  # The most between the ticks of the vertical axis.
_FONT_SIZE, _TICK, _SAMPLE, _LEGEND_ROW = 9, 3.5, 18, 12
_DASHED, _DOTTED = ' stroke-dasharray="4.8 2.1"', ' stroke-dasharray="1.3 2.1"'


class _Line(NamedTuple):
    label: str
    x: Floats
    y: Floats
    dashes: str


@dataclass(frozen=True)
class Chart:
    """A line chart, whose axes are labelled `x` and `y`.

    `curves` maps each label to its x and y values. `levels` are horizontal lines with labels, and
    `limits` are such lines without.
    """

    x: str
    y: str
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]]
    limits: Sequence[float] = ()
    levels: Mapping[str, float] = field(default_factory=dict)
    dashed: Sequence[str] = ()

    @property
    def description(self) -> str:
        return f"{', '.join(self.curves)} over {self.x}"

    def svg(self) -> bytes:
        """Return the chart. Its labels stay text, so the browser finds a font for every script."""
        lines = [
            _Line(label, *_thinned(x, y), _DASHED * (label in self.dashed))
            for label, (x, y) in self.curves.items()
        ]
        levels = [_thinned((0, 1), (level, level))[1] for level in self.levels.values()]
        up = Scale.around(heights := [*(line.y for line in lines), *levels], _BOTTOM, _TOP)
        reach = 2 * (up.high - up.low)  # A limit that is further off would flatten the curves.
        limits = [each for each in self.limits if up.low - reach <= each <= up.high + reach]
        up = Scale.around([*heights, np.array(limits)], _BOTTOM, _TOP)
        left = max(_LEFT, math.ceil(_label_room(up)) + _FONT_SIZE)
        across = Scale.around([line.x for line in lines], left, _RIGHT)
        for label, level in zip(self.levels, levels, strict=True):
            lines.append(_Line(label, np.array([across.low, across.high]), level, _DOTTED))

        parts = [*_axes(across, up, self.x, self.y)]
        parts += [_path(f"M{left} {up.place(y):.1f}H{_RIGHT}", "#eab0a8", 1) for y in limits]
        for number, line in enumerate(lines):
            parts.append(_curve(_route(across.place(line.x), up.place(line.y)), number, line))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}pt" height="{_HEIGHT}pt" '
            f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="DejaVu Sans, Verdana, sans-serif" '
            f'font-size="{_FONT_SIZE}" stroke-linejoin="round">'
            f'<rect width="100%" height="100%" fill="white"/>'
            f"{''.join([*parts, *_legend(lines, _RIGHT - left)])}</svg>"
        ).encode()


def _axes(across: Scale, up: Scale, x_label: str, y_label: str) -> Iterator[str]:
    """Yield the grid, and both axes with their ticks and labels."""
    left, (columns, x_factor) = across.start, across.ticks(9)
    if sum(_width(label) + _FONT_SIZE for _, label in columns) > _RIGHT - left:
        columns, x_factor = across.ticks(4)
    for x, label in columns:
        yield _path(f"M{x:.1f} {_TOP}V{_BOTTOM}", "#eeeeee")
        yield _path(f"M{x:.1f} {_BOTTOM}v{_TICK}", "black")
        yield _text(label, x, _BOTTOM + 14, "middle")
    rows, y_factor = up.ticks(_ROWS)
    for y, label in rows:
        yield _path(f"M{left} {y:.1f}H{_RIGHT}", "#eeeeee")
        yield _path(f"M{left} {y:.1f}h{-_TICK}", "black")
        yield _text(label, left - 2 * _TICK, y + 3.3, "end")
    yield _path(f"M{left} {_TOP}V{_BOTTOM}H{_RIGHT}", "#999999")
    yield _text(x_label, (left + _RIGHT) / 2, _BOTTOM + 27, "middle")
    yield _text(x_factor, _RIGHT, _BOTTOM + 26, "end")
    yield _text(y_factor, left - 2 * _TICK, _TOP - 7, "end")
    turned = _text(y_label, -(_TOP + _BOTTOM) / 2, left - _label_room(up), "middle")
    yield f'<g transform="rotate(-90)">{turned}</g>'


def _label_room(up: Scale) -> float:
    """Return the width that the ticks of the vertical axis and their labels take."""
    return 12 + max(_width(label) for _, label in up.ticks(_ROWS)[0])


def _legend(lines: Sequence[_Line], room: float) -> Iterator[str]:
    """Yield a sample and the label of each line, above the plot, in one row or else in two."""
    widths = [_SAMPLE + 14 + _width(_plain(line.label)) for line in lines]
    rows = 1 if sum(widths) <= room else 2
    columns = [max(widths[first : first + rows]) for first in range(0, len(lines), rows)]
    shrink = min(1, (room + 5) / max(sum(columns), 1))
    yield f'<g transform="translate({_RIGHT + 5} {_TOP - 8}) scale({shrink:.3f})">'
    for number, line in enumerate(lines):
        column, row = divmod(number, rows)
        x, y = -sum(columns[column:]), (row + 1 - rows) * _LEGEND_ROW
        yield _curve(f"M{x:.1f} {y}h{_SAMPLE}", number, line)
        yield _text(line.label, x + _SAMPLE + 6, y + 3.2, "start")
    yield "</g>"


def _route(x: Floats, y: Floats) -> str:
    """Return the path through the points, with a gap at each NaN. A lone point is a dot."""
    commands, joined = [], False
    for column, row in zip(x.tolist(), y.tolist(), strict=True):
        if known := not math.isnan(column + row):
            commands.append(f"L{column:.2f} {row:.2f}" if joined else f"M{column:.2f} {row:.2f}h0")
        joined = known
    return "".join(commands)


def _curve(route: str, number: int, line: _Line) -> str:
    style = line.dashes or ' stroke-linecap="round"'
    return _path(route, COLORS[number % len(COLORS)], 1.3, style)


def _path(route: str, color: str, width: float = 0.8, style: str = "") -> str:
    return f'<path d="{route}" fill="none" stroke="{color}" stroke-width="{width}"{style}/>'


def _text(text: str, x: float, y: float, anchor: str) -> str:
    content = html.escape(_plain(text))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{content}</text>' * bool(text)


def _width(text: str) -> float:
    """Return an estimate of a text's width, as only the browser knows the font."""

    def share(character: str) -> float:
        if character in "mwMW%@" or unicodedata.east_asian_width(character) in "WF":
            return 1.0
        return 0.36 if character in " .,:;'()[]/-fijlrtI" else 0.7 if character.isupper() else 0.63

    return _FONT_SIZE * sum(map(share, text))


def _thinned(x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    """Return at most `_MOST_POINTS` of the points, with NaN for any number that has diverged."""
    points = np.array([x, y], np.float64)
    count = points.shape[1]
    points = points[:, np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)]
    points[~(np.abs(points) < 1e100)] = np.nan
    return points[0], points[1]


def _plain(text: str) -> str:
    return printable(text[:80])
