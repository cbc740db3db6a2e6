"""Converts between a policy's actions and the commands that they stand for."""

from collections.abc import Mapping, Sequence

import numpy as np

from simduct.core.errors import InputError
from simduct.core.signal import Signal
from simduct.core.values import Array, Floats, as_array
from simduct.spaces.scaling import to_physical, to_scaled
from simduct.spaces.signals import space_of_actions


class Controls:
    """A task's action space and its conversions. Commands are over (action, key), in units."""

    def __init__(self, actions: Mapping[str, Signal]) -> None:
        self.names, signals = list(actions), list(actions.values())
        self.space = space_of_actions(signals, "float32")
        self.levels = [np.array(signal.levels) for signal in signals if signal.levels]
        self.safe = np.array([signal.rest for signal in signals])
        self.low, self.high = (np.array([s.flat(end) for s in signals]) for end in ("low", "high"))
        self._middle, self._half = np.array([signal.scaling for signal in signals]).swapaxes(0, 1)
        least, most = np.array([signal.seen_range for signal in signals]).swapaxes(0, 1)
        self._least = np.minimum(least, least.astype(np.float32))
        self._most = np.maximum(most, most.astype(np.float32))
        self._as_they_are = np.array_equal([self._least, self._most], [self.low, self.high])
        self._grain = 10.0 ** np.floor(14 - np.log10(np.maximum(abs(self.low), abs(self.high))))

    def shaped(self, actions: object, count: int) -> Array:
        """Return `actions` as an array, and raise unless they are numbers for `count` keys."""
        shape = (count, *(self.space.shape or ()))
        given = as_array(actions)
        if given.dtype.kind not in "biuf" or given.shape != shape:
            raise InputError(f"Actions must be numbers of the shape {shape}, not {actions!r:.200}.")
        return given

    def commands(self, actions: object, count: int) -> tuple[Floats, Array]:
        """Return the commands, and which are in range. The others are NaN or lie beyond it."""
        rows = self.shaped(actions, count).reshape(count, -1).T.astype(np.float64)
        if self.levels:
            counts = np.array([[len(each)] for each in self.levels])
            inside = (rows >= 0) & (rows < counts) & (rows == np.rint(rows))
            places = np.where(inside, rows, 0).astype(np.intp)
            chosen = [levels[row] for levels, row in zip(self.levels, places, strict=True)]
            return np.where(inside, chosen, np.nan), inside
        inside = (rows >= self._least) & (rows <= self._most)
        if self._as_they_are:
            return rows, inside
        # Rounded to 14 digits, so that a scripted 30 comes back as just 30.
        commands = np.rint(to_physical(rows, self._middle, self._half) * self._grain) / self._grain
        # Rounding must not carry an action at its limit past the command's.
        held = commands.clip(self.low, self.high)
        return np.where(inside, held, commands), inside

    def actions(self, commands: Floats | Sequence[Array]) -> Array:
        """Return the nearest actions in 64 bits. A command out of range gives an invalid action."""
        commands = np.asarray(commands, np.float64)
        if self.levels:
            places = np.array(
                [
                    np.abs(row[:, None] - levels).argmin(axis=1)
                    for levels, row in zip(self.levels, commands, strict=True)
                ]
            )
            rows = np.where((commands >= self.low) & (commands <= self.high), places, -1)
            if (unknown := np.isnan(commands)).any():
                rows = np.where(unknown, np.nan, rows)
        else:
            rows = to_scaled(commands, self._middle, self._half)
        return rows.T.reshape(-1, *(self.space.shape or ()))

    def uniform_actions(self, draws: Floats) -> tuple[Array, float]:
        """Return uniform actions for draws over (action, key), and their probability or density."""
        if self.levels:
            chosen = [
                levels[(row * len(levels)).astype(np.intp)]
                for levels, row in zip(self.levels, draws, strict=True)
            ]
            return self.actions(chosen), 1 / float(np.prod([*map(len, self.levels)]))
        actions = self.actions(self.low + (self.high - self.low) * draws)
        return actions, 1 / float(np.prod(self._most - self._least))
