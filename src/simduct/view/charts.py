"""Draws line charts as SVG, with Matplotlib."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from simduct.draw.shapes import printable
from simduct.draw.strips import COLORS

_MOST_POINTS = 2000
_STYLE = {
    "svg.fonttype": "none",  # The browser then finds a font for every script.
    "svg.hashsalt": "simduct",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1,
    "legend.frameon": False,
}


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
        import matplotlib.style
        from matplotlib.figure import Figure

        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((5.6, 2.5))
            axes = figure.add_axes((0.125, 0.18, 0.855, 0.66))
            lines = []
            for k, (label, (x, y)) in enumerate(self.curves.items()):
                style = "--" if label in self.dashed else "-"
                lines += axes.plot(*_thinned(x, y), style, color=COLORS[k % len(COLORS)], lw=1.3)
            for k, level in enumerate(self.levels.values(), len(lines)):
                lines.append(axes.axhline(level, color=COLORS[k % len(COLORS)], ls=":", lw=1.3))
            low, high = axes.get_ylim()
            for limit in self.limits:  # One that is far off would flatten the curves.
                if low - 2 * (high - low) <= limit <= high + 2 * (high - low):
                    axes.axhline(limit, color="#eab0a8", lw=1, zorder=0)
            axes.set(xlabel=_plain(self.x), ylabel=_plain(self.y))
            axes.grid(color="#eeeeee")
            labels = [_plain(label) for label in (*self.curves, *self.levels)]
            columns = len(labels) if sum(map(len, labels)) < 50 else math.ceil(len(labels) / 2)
            axes.legend(lines, labels, ncols=columns, loc="lower right", bbox_to_anchor=(1, 1))
            figure.savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None})
        return stream.getvalue()


def _thinned(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    kept = np.unique(np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).round().astype(int))
    return x[kept], np.where(np.abs(y[kept]) < 1e100, y[kept], np.nan)


def _plain(text: str) -> str:
    return printable(text[:80])
