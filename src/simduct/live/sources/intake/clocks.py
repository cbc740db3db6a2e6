"""Finds the events that a wrong clock has dated ahead, before they make later events late.

An event is checked against its successors in the same reader. It is ahead if using it would make
more of them late than agree with it. After a true jump in time, such as a weekend, they agree.

A reader's newest events have too few successors for that check. They are used at once, unless their
time is in doubt: then they wait for successors, for a limited time. The last event of a finished
file can make nothing late, so it never waits.
"""

import math
import time

import numpy as np

from simduct.core.values import Flags, Floats
from simduct.live.sources.readers import LOOK_AHEAD

SKEW = 2.0  # Seconds by which two good clocks may differ.

_STEPS = 8  # The number of recent steps in time that show what is usual.
_JUMP = 10  # A step is a jump if it is this many times the longest of those.
_LIVE_DELAY = 60.0  # Seconds within which a live event is written to its topic.
_TODAY = 86_400.0  # Seconds within which an event of a growing file counts as new.
LONE_WAIT = 10.0  # Seconds that an event in doubt waits, if no successors agree with it.
_AGREED_WAIT = 1.0  # Seconds that it waits if two do.
_FUTURE_WAIT = 600.0  # Seconds that events wait which agree on a jump past the wall clock.


class ClockCheck:
    """Checks the times of one reader's events, in the order in which they are read.

    Throughout, `times` are those of the reader's next events, and `written` says when each was
    written to its topic. For a file, `written` is NaN.

    Attributes:
        finished: Whether the reader is a file that is not expected to grow.
        recent: The last few times that were newer than all before, each with when it was written.
        last_ahead: The time of the last event that was found to be ahead.
    """

    def __init__(self, lateness: float, *, finished: bool = False) -> None:
        self._lateness, self.finished, self.last_ahead = lateness, finished, -math.inf
        self.recent: list[list[float]] = []
        self._doubted: dict[float, float] = {}  # Since when each time has been in doubt.

    @property
    def newest(self) -> float:
        return self.recent[-1][0] if self.recent else -math.inf

    @property
    def is_live(self) -> bool:
        """Whether the newest event was written just after it happened, by the writer's clock."""
        return bool(self.recent) and -SKEW <= self.recent[-1][1] - self.newest <= _LIVE_DELAY

    def find_ahead(self, times: Floats, written: Floats, count: int) -> Flags:
        """Return which of the first `count` events their successors show to be ahead."""
        ahead, start, newest = np.zeros(count, np.bool_), 0, self.newest
        if not (np.maximum.accumulate(times) - self._lateness > times).any():
            return ahead
        while start < count:
            stop = min(start + LOOK_AHEAD, count)
            block = slice(start, stop + LOOK_AHEAD)
            found = self._first_ahead(times[block], written[block], newest, stop - start)
            trusted = stop if found is None else start + found
            newest = times[start:trusted].max(initial=newest)
            ahead[trusted : trusted + (found is not None)] = True
            start = trusted + (found is not None)
        return ahead

    def newest_was_ahead(self, times: Floats) -> bool:
        """Return whether these next events show the newest one, which was used, to be ahead."""
        if len(self.recent) < 2:
            return False
        times = np.append(self.newest, times)
        return self._first_ahead(times, np.full(len(times), math.nan), self.recent[-2][0], 1) == 0

    def record(self, times: Floats, written: Floats, ahead: Flags) -> None:
        """Record events that have been read, of which those in `ahead` were found to be ahead."""
        if ahead.any():
            self.last_ahead = float(times[ahead][-1])
            times, written = times[~ahead], written[~ahead]
        rows = np.flatnonzero(times > _newest_before(times, self.newest))[-_STEPS - 1 :]
        pairs = np.column_stack([times[rows], written[rows]]).tolist()
        self.recent = [*self.recent, *pairs][-_STEPS - 1 :]
        self._doubted = {t: since for t, since in self._doubted.items() if t > self.newest}

    def check_newest(
        self, times: Floats, written: Floats, first: int, reached: float, *, complete: bool
    ) -> tuple[Flags, float]:
        """Check all the events that have arrived, although the newest lack successors.

        Args:
            times: The times of all those events.
            written: When each was written.
            first: The first row that has too few successors.
            reached: The newest time of any reader. Unless that lies in the future, an event up to
                there is not in doubt.
            complete: Whether no more can arrive in this run. Then only a lone event is in doubt.

        Returns:
            Whether each event that can be read now is ahead; and the time of the event after those
            if it must wait for successors, or else infinity.
        """
        ahead = self.find_ahead(times, written, len(times))
        trusted = np.where(ahead, -math.inf, times)
        before = _newest_before(trusted, self.newest)
        rows, known = np.flatnonzero(trusted > before), np.reshape(self.recent, (-1, 2))
        pairs = np.concatenate([known, np.column_stack([times[rows], written[rows]])])
        steps = np.diff(pairs[:, 0], prepend=[math.nan] * 2)
        # This quick test passes over all but the first two, the jumps and those in the future.
        odd = ~(steps[1:] <= _JUMP * steps[:-1]) | (pairs[:, 0] > time.time() + SKEW)
        for place in np.flatnonzero(odd[len(known) :] & (rows >= first)).tolist():
            row, index = int(rows[place]), len(known) + place
            later = trusted[row + 1 :] + self._lateness
            agreeing = int(np.count_nonzero(later >= times[row]))
            contradicted = not agreeing and bool((later >= before[row]).any())
            # Events that continue a clock which was found to be wrong do not vouch for each other.
            wrong = np.append(self.last_ahead, times[:row][ahead[:row]])[-1]
            if math.isfinite(before[row]) and 0 <= times[row] - wrong < wrong - before[row]:
                agreeing = 0
            history = pairs[max(index - _STEPS - 1, 0) : index + 1]
            # Whether an event is set aside must not depend on how far other readers have come.
            others = -math.inf if contradicted else min(reached, time.time())
            if self._is_in_doubt(history, agreeing, others, complete):
                if contradicted:  # One event against it is enough, as it is already in doubt.
                    return np.append(ahead[:row], True), math.inf
                if not self.finished:
                    return ahead[:row], float(times[row])
        return ahead, math.inf

    def _is_in_doubt(self, history: Floats, agreeing: int, reached: float, complete: bool) -> bool:
        """Return whether the last row of `history`, which is shaped like `recent`, is in doubt."""
        (moment, written), (steps, pauses) = history[-1], np.diff(history, axis=0).T
        lead = moment - history[:-1, 0].max(initial=reached) - self._lateness
        if lead <= 0:
            return False
        # The wall clock says nothing of a file, or of a topic whose times have been leading it.
        future = moment > max(time.time(), written) + SKEW and not math.isnan(written)
        future = future and not (len(steps) and history[-2, 0] > history[-2, 1] + SKEW)
        if len(steps):
            usual = _JUMP * max(steps[:-1], default=math.inf)
            if math.isnan(written):  # In a file, a jump is true if it leads to the present.
                true = -SKEW <= time.time() - moment <= min(lead, _TODAY)
            else:  # In a topic, it is true if about as much time has passed between the messages.
                true = steps[-1] - pauses[-1] <= max(usual, SKEW)
            jumps = lead > usual and not true
        else:
            jumps = not agreeing and written - moment > _LIVE_DELAY
        lone = agreeing < 2
        if complete:
            return lone and bool((jumps and len(steps) > _STEPS) or (future and len(steps)))
        if not (future or jumps):
            return False
        if future and lone:
            return True  # It waits for a successor, or until the wall clock has reached it.
        wait = _FUTURE_WAIT if future and jumps else LONE_WAIT if lone else _AGREED_WAIT
        usual_pause = np.nan_to_num(np.median(pauses[:-1])) if len(pauses) > 1 else 0.0
        now = time.monotonic()
        return now - self._doubted.setdefault(float(moment), now) < wait + 3 * float(usual_pause)

    def _first_ahead(self, times: Floats, written: Floats, newest: float, count: int) -> int | None:
        """Return the first of `count` rows that is ahead, if those before it are not."""
        needed = np.maximum.accumulate(np.append(newest, times)) - self._lateness
        # Each late event is late because of one earlier event: the first that left it behind.
        late = np.flatnonzero((times < needed[:-1]) & (times >= needed[0]))
        causes = np.searchsorted(needed, times[late], "right") - 1
        near = (causes < count) & (late - causes <= LOOK_AHEAD)
        late, causes = late[near], causes[near]
        # Of two events that conflict, one that is dated after it was written is the wrong one.
        proven = (times[causes] > written[causes] + SKEW) & (times[late] <= written[late] + SKEW)
        votes = np.bincount(causes, 1.0 + proven)
        for row in np.flatnonzero(votes >= 2).tolist():
            own = causes == row
            against = late[own]
            agreeing = np.cumsum(times[row : against[-1] + 1] >= needed[row + 1])[against - row]
            if proven[own].any() or (np.arange(1, len(against) + 1) > agreeing).any():
                return row
        return None


def _newest_before(times: Floats, newest: float) -> Floats:
    return np.maximum.accumulate(np.append(newest, times))[:-1]
