"""Tells the two passes of a repeated hour apart by the order in which messages arrive."""

import datetime
import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simduct.core.errors import log
from simduct.core.values import Array, Floats
from simduct.io.cells import Cells, texts_of
from simduct.io.times.repeats import MARK_THEM, Passes
from simduct.io.times.zones import GIVE_ZONE, Repeat, repeats_near, wall_text


class _State(NamedTuple):
    """The recent wall times of a sequence of messages.

    Attributes:
        newest: The wall time of the last message; in a repeated hour, that of the newest.
        before: What `newest` was before.
        set_back: The start of the last repeated hour in which the clock was seen to go back.
    """

    newest: float = -math.inf
    before: float = -math.inf
    set_back: float = -math.inf


class Arrivals:
    """Follows the wall times of one ordered sequence of messages, such as a partition's.

    Args:
        lateness: The seconds by which a message may lag the newest before it.
        state: What `state_before` returned in an earlier run.

    Attributes:
        places: The offsets of the messages for the next call of `passes`. The caller sets them.
    """

    def __init__(self, lateness: float = 0.0, state: Sequence[Any] | None = None) -> None:
        self._lateness = lateness
        self._state = _State(*state[:3]) if state else _State()
        # The keys that have had a message at the wall time `newest`.
        self._keys: dict[str, None] = dict.fromkeys(state[3] if state else ())
        self._history = deque([(-1, self._state, self._keys, len(self._keys))])
        self.places: Array | None = None

    def forget_before(self, place: int) -> None:
        """Drop the states that are not needed to resume at the offset `place` or later."""
        while len(self._history) > 1 and self._history[1][0] < place:
            self._history.popleft()

    def state_before(self, place: int) -> list[Any] | None:
        """Return the state, as JSON, with which a later run resumes at the offset `place`."""
        self.forget_before(place)
        _, state, keys, count = self._history[0]
        return None if state == _State() else [*state, list(keys)[:count]]

    def passes(
        self, walls: Floats, keys: Cells | None, zone: datetime.tzinfo | None, stated: Array
    ) -> Passes:
        """Place the next messages in the passes of the repeated hours.

        Args:
            walls: NaN for the rows that have no wall time.
            stated: For each row, 0 or 1 if its cell says which pass it lies in, and else -1.
            zone: With None, a row in a second pass gets a reason that asks for the zone.
        """
        passes = Passes()
        if not len(rows := np.flatnonzero(np.isfinite(walls))):
            return passes
        if not (repeats := repeats_near(np.append(walls[rows], self._state.newest), zone)):
            # Only the last two wall times bear on later messages.
            rows = np.append(rows[walls[rows] != walls[rows[-1]]][-1:], rows[-1])
        names = texts_of(keys) if repeats and keys is not None else None
        for row in rows.tolist():
            wall, key = float(walls[row]), names[row] if names else ""
            if zone and self._ends_first_pass(wall, repeats):
                passes.ending.append(row)
                self._advance(math.nextafter(wall, 0), key)
            elif not (repeat := _repeat_at(wall, repeats)):
                self._leave(wall, repeats, zone)
            elif (later := self._enter(wall, key, int(stated[row]), repeat, zone)) is None:
                why = f"which occurs twice in {zone}, in no telling order. {MARK_THEM}"
                passes.reasons[row] = why
            elif later and zone is None:
                why = f"which repeats, as when daylight saving time ends. {GIVE_ZONE}"
                passes.reasons[row] = why
            elif later:
                passes.second.append(row)
            if self.places is not None:
                self._history.append((self.places[row], self._state, self._keys, len(self._keys)))
        return passes

    def _ends_first_pass(self, wall: float, repeats: list[Repeat]) -> bool:
        """Return whether `wall` ends a first pass, as with periods that are stamped at the end."""
        newest, _, set_back = self._state
        repeat = _repeat_at(newest, repeats)
        return bool(repeat and wall == repeat.end and newest > repeat.start != set_back)

    def _leave(self, wall: float, repeats: list[Repeat], zone: datetime.tzinfo | None) -> None:
        """Update the state with a wall time that occurs only once."""
        newest, before, set_back = self._state
        if (left := _repeat_at(newest, repeats)) and 0 < newest - wall <= self._lateness:
            return
        if -math.inf < before <= wall < newest:  # The last message had a wrong clock.
            self._state = _State(before, -math.inf, set_back)
        if left and zone and wall >= left.end and set_back != left.start:
            log.warning(
                "simduct: Times from %s on occur twice in %s. The order of the messages showed "
                "only one of the two hours, which was taken for the first.",
                *(wall_text(left.start), zone),
            )
        self._advance(wall, None)

    def _enter(
        self, wall: float, key: str, stated: int, repeat: Repeat, zone: datetime.tzinfo | None
    ) -> bool | None:
        """Return whether a wall time lies in the second pass, or None if its order cannot tell."""
        newest, before, set_back = self._state
        if not repeat.start <= newest < repeat.end and not 0 < newest - wall <= self._lateness:
            # A single message with a wrong clock must not change how the others are read.
            inside = repeat.start <= before < repeat.end
            self._state = _State(before if inside else min(newest, wall), -math.inf, set_back)
        later = bool(stated) if stated >= 0 else self._is_later(wall, key, repeat, zone)
        if later is None:
            return None
        if later and set_back != repeat.start:
            self._state = self._state._replace(set_back=repeat.start)
            if zone:
                self._advance(wall, key)
        elif wall >= self._state.newest and (later or set_back != repeat.start or not zone):
            self._advance(wall, key)
        return later

    def _is_later(
        self, wall: float, key: str, repeat: Repeat, zone: datetime.tzinfo | None
    ) -> bool | None:
        newest, before, set_back = self._state
        back, half = newest - wall, repeat.length / 2
        if newest >= repeat.end:  # It is a little late.
            return zone is not None
        if set_back == repeat.start:
            if zone is None:  # One stray message must not cost the rest of the hour.
                return back > self._lateness or (back == 0 and key in self._keys)
            return back + repeat.length > min(self._lateness, half)
        if back == 0:
            return key in self._keys and newest - before == repeat.length
        if back <= self._lateness and (back < half or zone is None):
            return False
        if back >= half and back > self._lateness:
            return True
        return None if zone else False

    def _advance(self, wall: float, key: str | None) -> None:
        if wall != self._state.newest:
            self._state, self._keys = _State(wall, self._state.newest, self._state.set_back), {}
        if key is not None:
            self._keys[key] = None


def _repeat_at(wall: float, repeats: list[Repeat]) -> Repeat | None:
    return next((each for each in repeats if each.start <= wall < each.end), None)
