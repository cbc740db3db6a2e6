"""Draws a policy's value over two observations, with the others held at their current values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import Floats
from simduct.draw.shapes import Circle, HeatMap, Shape, Text

_CELLS = 40
_MOST_TRIED = 64  # Observations, of which two are chosen.
_LEFT, _RIGHT, _FOOT, _HEAD = 54, 10, 20, 22  # Margins, in pixels.


@dataclass(frozen=True)
class Axis:
    """An observed number that a value map can vary.

    Attributes:
        seen: Its range as the policy sees it.
        physical: Its range in its unit.
        places: Its indices in the flat observation.
    """

    name: str
    unit: str
    seen: tuple[float, float]
    physical: tuple[float, float]
    places: list[int]


class ValueMap:
    """A heat map of the critic's value over two observations.

    Args:
        value: Returns the values of rows of observations.
        names: The two axes to vary. By default they are the two that change the value most.
        own: The elements of an observation that the policy sees: the first agent's, of several.
    """

    def __init__(
        self,
        value: Callable[[Floats], Floats],
        axes: Sequence[Axis],
        names: Sequence[str],
        own: Any,
    ) -> None:
        known = [axis.name for axis in axes]
        for name in names:
            if name not in known:
                raise InputError(f'"{name}" is no observation. {suggest(name, known)}')
        if len(axes) < 2:
            raise InputError("A value map needs two or more observations.")
        if names and (len(names) != 2 or names[0] == names[1]):
            raise InputError(f"A value map takes two observations, as in {','.join(known[:2])}.")
        self._value, self._axes, self._own = value, axes, own
        self._chosen = [known.index(name) for name in names]

    def shapes(self, observation: Floats, size: tuple[int, int]) -> Iterator[Shape]:
        """Yield the map around the current observation, as shapes whose unit is a pixel."""
        now = np.ravel(observation)[self._own].astype(np.float64)
        if not self._chosen:
            tried = range(min(len(self._axes), _MOST_TRIED))
            moves = [np.ptp(self._over(now, [k])) for k in tried]
            self._chosen = sorted(np.argsort(moves)[-2:].tolist())
        across, up = (self._axes[k] for k in self._chosen)
        values = self._over(now, self._chosen)
        x, y = (_LEFT, size[0] - _RIGHT), (_FOOT, size[1] - _HEAD)
        yield HeatMap(values, x=x, y=y)
        spot = [
            np.interp(now[axis.places[-1]], axis.seen, span)
            for axis, span in ((across, x), (up, y))
        ]
        yield from (Circle(spot, 6, color="white"), Circle(spot, 4, color="tomato"))
        low, high = np.round([values.min(), values.max()], _decimals(np.ptp(values))) + 0.0
        title = f"↑ {up.name} {up.unit}".rstrip() + f":  value {low:g} to {high:g}"
        yield Text((_RIGHT, size[1] - 11), title, size=11, align="left")
        yield Text((sum(x) / 2, 10), f"{across.name} {across.unit} →", size=11)
        for k in range(2):
            ends = f"{across.physical[k]:.3g}", f"{up.physical[k]:.3g}"
            yield Text((x[k], 10), ends[0], color="gray45", size=9, align="right" if k else "left")
            yield Text(
                (_LEFT - 5, y[k] + 5 - 10 * k), ends[1], color="gray45", size=9, align="right"
            )

    def _over(self, now: Floats, chosen: Sequence[int]) -> Floats:
        middles = (np.linspace(*self._axes[k].seen, 2 * _CELLS + 1)[1::2] for k in chosen)
        grids = np.meshgrid(*middles)
        rows = np.tile(now, (grids[0].size, 1))
        for k, grid in zip(chosen, grids, strict=True):
            rows[:, self._axes[k].places] = grid.reshape(-1, 1)
        return self._value(rows).reshape(grids[0].shape)


def _decimals(span: float) -> int:
    """Return the number of decimals that gives `span` three significant digits."""
    return 2 - int(np.floor(np.log10(span))) if 0 < span < np.inf else 3
