"""Draws line charts as SVG. Loading a plotting library would take longer than a short training."""

import html
import itertools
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
_DIVERGED = 1e100
_SHADE = ' fill-opacity="0.16" stroke-width="0.4" stroke-opacity="0.7"'
_LIMIT_COLOR, _ZONE_EDGE, _ZONE_COLOR = "#eab0a8", "#d1495b", "#f3f3f3"
_WIDTH, _BELOW = 403, 32  # Points, as are all lengths here.
_LEFT, _RIGHT, _TOP = 50, 395, 29  # The edges of the plot, if its labels fit.
_ROWS = 6  # The most between the ticks of the vertical axis.
_FONT_SIZE, _TICK, _SAMPLE, _LEGEND_ROW, _TITLE_ROW = 9, 3.5, 18, 12, 8
_DASHED, _DOTTED = ' stroke-dasharray="4.8 2.1"', ' stroke-dasharray="1.3 2.1"'


class _Line(NamedTuple):
    label: str
    x: Floats
    y: Floats
    dashes: str
    color: str


class Zone(NamedTuple):
    """A rectangle in a chart that curves should stay out of. Its sides may be infinite."""

    start: float
    end: float
    low: float
    high: float


@dataclass(frozen=True)
class Chart:
    """A line chart, whose axes are labelled `x` and `y`.

    `curves` maps each label to its x and y values. `levels` are horizontal lines with labels, and
    `limits` are such lines without.

    Attributes:
        envelopes: For some curves, a lowest and a highest value at each x, shaded between.
        colors: The colours of some curves. The others take the usual ones in turn.
        view: The ends of the vertical axis, at which curves are cut off. By default all is shown.
        height: In points, without the title.
    """

    x: str
    y: str
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]]
    limits: Sequence[float] = ()
    levels: Mapping[str, float] = field(default_factory=dict)
    dashed: Sequence[str] = ()
    envelopes: Mapping[str, tuple[Floats, Floats]] = field(default_factory=dict)
    zones: Sequence[Zone] = ()
    colors: Mapping[str, str] = field(default_factory=dict)
    view: tuple[float, float] | None = None
    title: str = ""
    height: int = 180

    @property
    def description(self) -> str:
        return f"{self.title}: " * bool(self.title) + f"{', '.join(self.curves)} over {self.x}"

    def svg(self) -> bytes:
        """Return the chart. Its labels stay text, so the browser finds a font for every script."""
        colors = itertools.cycle(COLORS)
        lines = [
            _Line(
                label, *_thinned(x, y), _DASHED * (label in self.dashed), self.colors.get(label, c)
            )
            for (label, (x, y)), c in zip(self.curves.items(), colors, strict=False)
        ]
        shades = {
            label: _outline(np.asarray(self.curves[label][0], np.float64), *ends)
            for label, ends in self.envelopes.items()
        }
        levels = [_thinned((0, 1), (level, level))[1] for level in self.levels.values()]
        heights = [*(line.y for line in lines), *levels, *(y for _, y in shades.values())]
        up = self._vertical_scale(heights)
        left = max(_LEFT, math.ceil(_label_room(up)) + _FONT_SIZE)
        across = Scale.around([line.x for line in lines], left, _RIGHT)
        for label, level, color in zip(self.levels, levels, colors, strict=False):
            lines.append(_Line(label, np.array([across.low, across.high]), level, _DOTTED, color))

        limits = [up.place(y) for y in self.limits if up.low <= y <= up.high]
        plot = [_path(f"M{left} {y:.1f}H{_RIGHT}", _LIMIT_COLOR, 1) for y in limits]
        for line in (each for each in lines if each.label in shades):
            x, y = shades[line.label]
            route = _route(across.place(x), up.place(y))
            plot.append(f'<path d="{route}" fill="{line.color}" stroke="{line.color}"{_SHADE}/>')
        plot += [_curve(_route(across.place(each.x), up.place(each.y)), each) for each in lines]
        parts = [*_axes(across, up, self.x, self.y), *_zones(self.zones, across, up)]
        if self.view:
            frame = f'<rect y="{_TOP}" width="{_WIDTH}" height="{up.start - _TOP}"/>'
            parts.append(f'<clipPath id="plot">{frame}</clipPath>')
            plot = ['<g clip-path="url(#plot)">', *plot, "</g>"]
        parts += [*plot, *_legend(lines, _RIGHT - left)]
        if above := _TITLE_ROW * bool(self.title):
            parts.append(f'<g font-weight="bold">{_text(self.title, left, 8, "start")}</g>')
        height = self.height + above
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}pt" height="{height}pt" '
            f'viewBox="0 {-above} {_WIDTH} {height}" '
            f'font-family="DejaVu Sans, Verdana, sans-serif" font-size="{_FONT_SIZE}" '
            'stroke-linejoin="round">'
            f'<rect y="{-above}" width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
        ).encode()

    def _vertical_scale(self, heights: Sequence[Floats]) -> Scale:
        bottom = self.height - _BELOW
        if self.view:
            return Scale(*self.view, bottom, _TOP)
        up = Scale.around(heights, bottom, _TOP)
        reach = 2 * (up.high - up.low)  # A limit that is further off would flatten the curves.
        limits = [*self.limits, *(y for zone in self.zones for y in (zone.low, zone.high))]
        near = [each for each in limits if up.low - reach <= each <= up.high + reach]
        return Scale.around([*heights, np.array(near)], bottom, _TOP)


def _zones(zones: Sequence[Zone], across: Scale, up: Scale) -> Iterator[str]:
    """Yield the zones' edges and then their areas, so that overlapping ones look like one."""
    edges, areas = "", ""
    for zone in zones:
        left, right = across.place(np.clip([zone.start, zone.end], across.low, across.high))
        bottom, top = up.place(np.clip([zone.low, zone.high], up.low, up.high))
        if left < right and top < bottom:
            areas += f"M{left:.1f} {top:.1f}H{right:.1f}V{bottom:.1f}H{left:.1f}Z"
            inside = (y for y in (zone.low, zone.high) if up.low < y < up.high)
            edges += "".join(f"M{left:.1f} {up.place(y):.1f}H{right:.1f}" for y in inside)
            edges += "".join(f"M{x:.1f} {top:.1f}V{bottom:.1f}" for x in (left, right))
    if areas:
        yield _path(edges, _ZONE_EDGE, 1.4)
        yield f'<path d="{areas}" fill="{_ZONE_COLOR}"/>'


def _outline(x: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the way around an envelope. Where points are left out, their extremes are kept."""
    known = (np.abs(low) < _DIVERGED) & (np.abs(high) < _DIVERGED)
    x, low, high = x[known], low[known], high[known]
    if len(x) > _MOST_POINTS:
        firsts = np.linspace(0, len(x) - 1, _MOST_POINTS).astype(int)
        x, low, high = (
            x[firsts],
            np.minimum.reduceat(low, firsts),
            np.maximum.reduceat(high, firsts),
        )
    return np.concatenate([x, x[::-1]]), np.concatenate([high, low[::-1]])


def _axes(across: Scale, up: Scale, x_label: str, y_label: str) -> Iterator[str]:
    """Yield the grid, and both axes with their ticks and labels."""
    left, bottom, (columns, x_factor) = across.start, up.start, across.ticks(9)
    if sum(_width(label) + _FONT_SIZE for _, label in columns) > _RIGHT - left:
        columns, x_factor = across.ticks(4)
    for x, label in columns:
        yield _path(f"M{x:.1f} {_TOP}V{bottom}", "#eeeeee")
        yield _path(f"M{x:.1f} {bottom}v{_TICK}", "black")
        yield _text(label, x, bottom + 14, "middle")
    rows, y_factor = up.ticks(_ROWS)
    for y, label in rows:
        yield _path(f"M{left} {y:.1f}H{_RIGHT}", "#eeeeee")
        yield _path(f"M{left} {y:.1f}h{-_TICK}", "black")
        yield _text(label, left - 2 * _TICK, y + 3.3, "end")
    yield _path(f"M{left} {_TOP}V{bottom}H{_RIGHT}", "#999999")
    yield _text(x_label, (left + _RIGHT) / 2, bottom + 27, "middle")
    yield _text(x_factor, _RIGHT, bottom + 26, "end")
    yield _text(y_factor, left - 2 * _TICK, _TOP - 7, "end")
    turned = _text(y_label, -(_TOP + bottom) / 2, left - _label_room(up), "middle")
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
        yield _curve(f"M{x:.1f} {y}h{_SAMPLE}", line)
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


def _curve(route: str, line: _Line) -> str:
    style = line.dashes or ' stroke-linecap="round"'
    return _path(route, line.color, 1.3, style)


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
    points[~(np.abs(points) < _DIVERGED)] = np.nan
    return points[0], points[1]


def _plain(text: str) -> str:
    return printable(text[:80])
