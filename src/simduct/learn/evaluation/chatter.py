"""Counts how far each action moves and how often it reverses, which is what wears an actuator."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simduct.core.values import Flags, Floats
from simduct.learn.command_reader import CommandReader

DEAD_BAND = 1e-4  # Of the range: far above float32's rounding, and below one count of 12 bits.
NOTABLE_TRAVEL = 1.5  # As a multiple of another policy's.


@dataclass(frozen=True)
class Chatter:
    """How one element of an action moves from one step of an episode to the next.

    Attributes:
        change: The mean absolute change in a step, in the action's unit.
        travel: The same as a share of the action's range, or None if the range has no end.
        reversals: The share of steps that move it against its last move. A change within
            `DEAD_BAND` of the range, or else of the command, is no move.
    """

    change: float
    travel: float | None
    reversals: float


class ChatterSums:
    """Sums the moves of one episode of each instance, from its commands in consecutive parts.

    Attributes:
        sums: Over (instance, quantity, element). The quantities are the absolute change, the same
            as a share of the range, and the reversals.
    """

    def __init__(self, ranges: Floats) -> None:
        self._ranges, self._has_range = ranges, np.isfinite(ranges)
        self._last: Floats | None = None
        self._direction = np.zeros(ranges.shape, np.int8)
        self.sums = np.zeros((len(ranges), 3, ranges.shape[1]))

    def add(self, commands: Floats, counted: Flags) -> None:
        """Add `commands` over (step, instance, element), of the steps that are `counted`."""
        before = commands[:1] if self._last is None else self._last
        changes = np.diff(commands, axis=0, prepend=before)
        changes[~counted] = 0.0
        self._last, sizes = commands[-1:], np.abs(changes)
        scale = self._ranges
        if not self._has_range.all():
            scale = np.where(self._has_range, scale, np.abs(commands))
        moves = np.sign(changes).astype(np.int8) * (sizes > DEAD_BAND * scale)
        reversals = np.zeros(moves.shape, np.bool_)
        for step, move in enumerate(moves):
            reversals[step] = move * self._direction < 0
            np.copyto(self._direction, move, where=move != 0)
        moved = sizes.sum(axis=0)
        self.sums += np.stack([moved, moved / self._ranges, reversals.sum(axis=0)], axis=1)


def chatter_of(reader: CommandReader, sums: Floats, lengths: Floats) -> dict[str, Chatter]:
    """Return each element's chatter, from the `ChatterSums.sums` and the lengths of episodes."""
    if not (changes := (lengths - 1).sum()):
        return {}
    means = (sums.sum(axis=0) / changes).T.tolist()
    have_range = np.isfinite(reader.ranges.max(axis=0))
    return {
        name: Chatter(change, travel if has_range else None, reversals)
        for name, (change, travel, reversals), has_range in zip(
            reader.names, means, have_range, strict=True
        )
    }


def more_restless(own: Mapping[str, Chatter], other: Mapping[str, Chatter]) -> list[str]:
    """Return the actions that travel notably further than under the `other` policy."""
    return [
        name
        for name, each in own.items()
        if name in other
        and each.change > NOTABLE_TRAVEL * other[name].change
        and (each.travel is None or each.travel > DEAD_BAND)
    ]


def percentage(share: float | None) -> str:
    """Return a share of a `Chatter` as text, with a second decimal if it is small."""
    if share is None:
        return "-"
    return "<0.01%" if 0 < share < 1e-4 else f"{share:.{2 if 0 < share < 0.01 else 1}%}"
