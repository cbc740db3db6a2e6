"""Tells the two passes of a repeated hour apart by the order in which messages arrive."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from simduct.core.errors import log
from simduct.core.times.repeats import MARK_THEM
from simduct.core.times.zones import GIVE_ZONE, HOUR, Repeat, repeats_near, wall_text
from simduct.core.values import Array, Floats


@dataclass
class Arrivals:
    """What one ordered sequence of messages, such as a partition, has shown of its clock.

    The fields are JSON. Whoever keeps them across a restart gets the same times as without one.

    Attributes:
        lateness: The seconds by which a message may lag the newest before it.
        newest: The wall time of the last message; inside a repeated hour, that of the newest.
        step: How far `newest` lies after the wall time before it.
        turned: Whether the clock has gone back in the repeated hour that holds `newest`.
        keys: Those that have had a message at `newest`, if that lies in a repeated hour.
    """

    lateness: float = 0.0
    newest: float | None = None
    step: float = 0.0
    turned: bool = False
    keys: list[str] = field(default_factory=list)

    def second_pass(
        self,
        walls: Floats,
        marks: Array,
        keys: Callable[[], Array | None],
        zone: datetime.tzinfo | None,
    ) -> tuple[list[int], dict[int, str]]:
        """Return the rows that lie in a second pass, and why some rows cannot be placed.

        Args:
            walls: NaN for the rows that have no wall time.
            marks: For each row, 0 or 1 if its cell says which pass it lies in, and else -1.
            zone: Without one, a second pass is not placed but named.
        """
        rows = np.flatnonzero(np.isfinite(walls))
        repeats = repeats_near(np.append(walls[rows], self.newest or np.nan), zone)
        if not repeats and len(rows):  # Only the last two wall times matter.
            rows = np.append(rows[walls[rows] != walls[rows[-1]]][-1:], rows[-1])
        names = keys() if repeats else None
        second, reasons, seen = [], {}, set(self.keys)
        for row in rows.tolist():
            wall, key = float(walls[row]), "" if names is None else str(names[row])
            repeat = self._repeat_at(wall, repeats)
            later = False if repeat is None else self._is_later(wall, repeat, key in seen, zone)
            if marks[row] >= 0:
                later = bool(marks[row])
            if later is None:
                reasons[row] = (
                    f"which occurs twice in {zone}, and its order leaves open. {MARK_THEM}"
                )
                continue
            if later and zone is None:
                reasons[row] = f"which repeats, as when daylight saving time ends. {GIVE_ZONE}"
            elif later:
                second.append(row)
            if self._advance(wall, later, repeat, repeats, zone):
                seen.clear()
            if repeat and wall == self.newest:
                seen.add(key)
        self.keys = sorted(seen)
        return second, reasons

    def _repeat_at(self, wall: float, repeats: list[Repeat]) -> Repeat | None:
        return next((each for each in repeats if each.start <= wall < each.end), None)

    def _is_later(
        self, wall: float, repeat: Repeat, again: bool, zone: datetime.tzinfo | None
    ) -> bool | None:
        """Return whether a wall time lies in the second pass, or None if the order cannot tell."""
        if self.newest is None or not repeat.start <= self.newest < repeat.end + HOUR:
            return False
        if self.newest >= repeat.end:  # It is late.
            return zone is not None
        back, half = self.newest - wall, repeat.length / 2
        if self.turned:
            if zone is None:  # One stray message must not cost the rest of the hour.
                return back > self.lateness or (back == 0 and again)
            return back + repeat.length > min(self.lateness, half)
        if back == 0:
            return again and self.step == repeat.length
        if back <= self.lateness and (back < half or zone is None):
            return False
        if back >= half and back > self.lateness:
            return True
        return None if zone else False

    def _advance(
        self,
        wall: float,
        later: bool,
        repeat: Repeat | None,
        repeats: list[Repeat],
        zone: datetime.tzinfo | None,
    ) -> bool:
        """Take note of a message, and return whether it begins a new moment."""
        left = None if self.newest is None else self._repeat_at(self.newest, repeats)
        if self.newest is not None and repeat and repeat.start <= self.newest < repeat.end + HOUR:
            if later and not self.turned and left == repeat:
                self.turned = True
                if zone is not None:
                    self.newest = wall
                return zone is not None
            if wall <= self.newest or (zone is not None and self.turned and not later):
                return False
        if wall == self.newest:
            return False
        if left and left != repeat and left.start - HOUR <= wall < left.start:
            return False  # It is late.
        if left and left != repeat and zone is not None and not self.turned:
            log.warning(
                "simduct: Times from %s on occur twice in %s. The order of the messages showed "
                "only one of the two hours, which was taken for the first.",
                *(wall_text(left.start), zone),
            )
        self.step = 0.0 if self.newest is None else wall - self.newest
        self.newest, self.turned = wall, later or (self.turned and left == repeat)
        return True
