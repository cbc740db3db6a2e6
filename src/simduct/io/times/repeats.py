"""Tells the two passes of a repeated hour apart by the order of a file's rows."""

import datetime
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import Array, Flags, Floats
from simduct.io.cells import Cells, codes_of, texts_of
from simduct.io.times.zones import DAY, GIVE_ZONE, HOUR, Repeat, repeats_near, wall_text

MARK_THEM = "Write its times with their offsets, as in 02:00+02:00, or as 2A:00 and 2B:00"

_AROUND = 1000  # The rows before a repeated hour that show how well the file keeps its order.
_PAUSE_FACTOR = 10  # A pause at the change may be this many times the longest earlier pause.


class MissingZoneError(InputError):
    """Raised when no zone is given, and a source shows that its times may not be in UTC.

    Attributes:
        rows: The indices of the affected rows. A ledger that is past them all may go on in UTC.
    """

    def __init__(self, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.rows = rows


class _UndecidedError(Exception):
    """Raised when the order of the rows does not separate the two passes. The message says why."""


@dataclass
class Passes:
    """What the order of some rows shows about their repeated hours. Other rows are in a first pass.

    Attributes:
        second: The rows that lie in a second pass.
        ending: The rows that end a first pass. A table that stamps each period at its end shows
            03:00 when the clock goes back to 02:00.
        reasons: Why some rows cannot be placed.
    """

    second: list[int] = field(default_factory=list)
    ending: list[int] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)


class FileOrder:
    """A file's wall times in the order in which they happened.

    That is the file's order, or its reverse if it is newest first, and key by key if each key's
    rows stand together. A "position" is an index into this order, and a "stretch" is a run of
    positions near one repeated hour.

    Args:
        walls: NaN for the rows that have no wall time.
        content: Returns something that is equal for rows that are copies of each other.
        where: What messages call the file.
    """

    def __init__(
        self, walls: Floats, keys: Cells | None, content: Callable[[int], Hashable], where: str
    ) -> None:
        self._content, self._where = content, where
        rows = np.flatnonzero(np.isfinite(walls))
        codes = np.zeros(len(walls), np.intp)
        if keys is not None:
            codes = codes_of(np.array(texts_of(keys), object))
        steps, changes = np.diff(walls[rows]), np.diff(codes[rows]) != 0
        runs = int(changes.sum()) + 1
        together = runs == len(np.unique(codes[rows])) and 2 * runs <= len(rows)
        within = steps[~changes] if 2 * runs <= len(rows) else steps
        if mostly_fall(within) or _is_short_and_falling(walls[rows], within):
            rows, steps, changes = rows[::-1], -steps[::-1], changes[::-1]
        self._by_key = together or 4 * (steps[changes] <= -HOUR).sum() > changes.sum()
        if self._by_key:
            rows = rows[np.argsort(codes[rows], kind="stable")]
        steps = np.diff(walls[rows])[np.diff(codes[rows] * self._by_key) == 0]
        self._shuffled = (steps < -HOUR).sum() > max(1, 0.2 * np.count_nonzero(steps))
        if self._shuffled:
            rows = rows[np.argsort(walls[rows], kind="stable")]
            self._by_key = False
        self._rows, self._walls, self._keys = rows, walls[rows], codes[rows]

    def passes(self, zone: datetime.tzinfo, stated: Array) -> Passes:
        """Place the rows in the passes of the zone's repeated hours.

        Args:
            stated: For each row, 0 or 1 if its cell says which pass it lies in, and else -1.

        Raises:
            InputError: The order of the rows does not settle it.
        """
        passes = Passes()
        for repeat in repeats_near(self._walls, zone):
            name = f"{wall_text(repeat.start)} to {wall_text(repeat.end)[11:]}"
            guessed = False
            for stretch in self._stretches_near(repeat):
                walls, rows = self._walls[stretch], self._rows[stretch]
                inside = repeat.holds(walls)
                unmarked = inside & (stated[rows] < 0)
                try:
                    if self._shuffled and unmarked.any():
                        raise _UndecidedError("the rows are not in time order")
                    later = self._later(stretch, repeat, stated[rows])
                except _UndecidedError as error:
                    raise InputError(
                        f"{self._where} has times from {name}, which occur twice in {zone}, and "
                        f"cannot be told apart, because {error}. {MARK_THEM}."
                    ) from None
                second, ending = rows[later & inside], rows[~later & (walls == repeat.end)]
                passes.second += second.tolist()
                passes.ending += ending.tolist()
                shown = len(second) or len(ending) or self._walls.max() < repeat.end
                guessed |= bool(unmarked.any() and not shown)
            if guessed:
                log.warning(
                    "simduct: %s has times from %s, which occur twice in %s. Where the order of "
                    "the rows shows only one of the two, it is taken for the first.",
                    *(self._where, name, zone),
                )
        return passes

    def require_none_of(self, repeats: list[Repeat]) -> None:
        """Raise `MissingZoneError` if the rows pass twice through one of these hours."""
        rows: list[int] = []
        hour = np.inf
        for repeat in repeats:
            for stretch in self._stretches_near(repeat):
                walls = self._walls[stretch]
                inside = repeat.holds(walls)
                try:
                    later = self._later(stretch, repeat, np.full(len(stretch), -1), known=False)
                    twice = bool((~later[:-1] & (later & inside)[1:] & (np.diff(walls) <= 0)).any())
                except _UndecidedError:
                    twice = True
                if twice:
                    hour = min(hour, repeat.start)
                    rows += self._rows[stretch][inside].tolist()
        if rows:
            raise MissingZoneError(
                f"In {self._where}, the hour from {wall_text(hour)} repeats, as it does when "
                f"daylight saving time ends. {GIVE_ZONE}.",
                rows,
            )

    def _stretches_near(self, repeat: Repeat) -> list[Array]:
        """Return each run of positions that lie in or near the repeated hour."""
        margin = repeat.length / 2
        near = (self._walls > repeat.start - margin) & (self._walls < repeat.end + margin)
        positions = np.flatnonzero(near)
        apart = np.diff(positions) > 1
        apart |= np.diff(self._keys[positions] * self._by_key) != 0
        return np.split(positions, np.flatnonzero(apart) + 1) if len(positions) else []

    def _later(self, stretch: Array, repeat: Repeat, stated: Array, known: bool = True) -> Flags:
        """Return which rows of a stretch come after the clock went back.

        Args:
            known: Whether the file's clock is known to change then.
        """
        walls = self._walls[stretch]
        first = np.where((walls > repeat.end) | (stated == 1), np.nan, walls)
        second = np.where((walls < repeat.start) | (stated == 0), np.nan, walls + repeat.length)
        later = walls >= repeat.end
        if (np.diff(walls) < 0).any() or (stated >= 0).any():
            later = _least_disorder(first, second, later, self._usual_disorder(stretch, repeat))
        inside = repeat.holds(walls)
        if (stated >= 0).any() or (later & inside).any():
            return later
        for wall in np.unique(walls[inside])[:1].tolist() + [repeat.end] * known:
            tied = np.flatnonzero(walls == wall)
            if len(tied) > 1 and self._is_hourly(stretch[tied], repeat):
                parted = self._by_count(stretch[tied], repeat, known)
                if parted.any():
                    later[tied] = parted
                    return later
        if self._is_doubled(stretch[inside]):
            raise _UndecidedError("the rows are sorted by what the clock showed")
        return later

    def _usual_disorder(self, stretch: Array, repeat: Repeat) -> float:
        """Return the longest step back that is likelier to be a late row than the clock's."""
        span = slice(max(stretch[0] - _AROUND, 0), stretch[-1] + 1)
        walls, steps = self._walls[span], np.diff(self._walls[span])
        own = np.diff(self._keys[span] * self._by_key) == 0
        before = own & (np.maximum(walls[1:], walls[:-1]) < repeat.start)
        back = -steps[before & (steps < 0) & (steps >= -repeat.length)]
        half = repeat.length / 2
        usual = 1.5 * np.quantile(back, 0.9) if len(back) > 2 else back[back < half].max(initial=0)
        pause = steps[own].max(initial=0) or repeat.length
        return float(max(usual, min(half, repeat.length - _PAUSE_FACTOR * pause)))

    def _neighbours(self, positions: Array) -> list[Array]:
        """Return the positions at each of the three wall times before some rows, and one after."""
        found = []
        for side, count in (
            (np.arange(positions[0])[::-1], 3),
            (np.arange(positions[-1] + 1, len(self._walls)), 1),
        ):
            side = side[: 8 * len(positions) + _AROUND]
            if self._by_key:
                side = side[self._keys[side] == self._keys[positions[0]]]
            runs = np.split(side, np.flatnonzero(np.diff(self._walls[side]))[:count] + 1)
            found += [run for run in runs[:count] if len(run)]
        return found

    def _is_hourly(self, tied: Array, repeat: Repeat) -> bool:
        """Return whether the rows around these are as far apart as the clock goes back."""
        wall = self._walls[tied[0]]
        gaps = np.array([self._walls[run[0]] - wall for run in self._neighbours(tied)])
        if not len(gaps):
            return bool(wall == repeat.start and wall % DAY)
        return bool(np.abs(gaps).min() == repeat.length)

    def _by_count(self, tied: Array, repeat: Repeat, known: bool) -> Flags:
        """Return which rows of one wall time are in the second pass, by each key's usual count."""
        wall, keys = self._walls[tied[0]], self._keys[tied].tolist()
        around = self._neighbours(tied)
        before = [run for run in around if run[0] < tied[0] and self._walls[run[0]] < wall]
        counts = {n for run in before or around for n in self._counts(run).values()} or {1}
        if len(counts) > 1:
            if known and wall < repeat.end:
                raise _UndecidedError("the number of rows differs from hour to hour")
            return np.zeros(len(tied), bool)
        usual, totals = counts.pop(), Counter(keys)
        seen: Counter[int] = Counter()
        last: dict[int, Hashable] = {}
        later = np.zeros(len(tied), bool)
        for k, key in enumerate(keys):
            content = self._content(int(self._rows[tied[k]]))
            seen[key] += totals[key] <= 2 * usual or last.get(key) != content
            last[key] = content
            # A key that lacks one of the two hours goes with the rows before it.
            later[k] = seen[key] > usual or (totals[key] <= usual and k > 0 and later[k - 1])
        if max(seen.values()) > 2 * usual:
            if known and wall < repeat.end:
                raise _UndecidedError("that time has more rows than two hours have")
            later[:] = False
        return later

    def _counts(self, positions: Array) -> Counter[int]:
        """Return how many rows each key has, not counting copies."""
        rows = zip(self._keys[positions].tolist(), self._rows[positions].tolist(), strict=True)
        return Counter(key for key, _ in {(key, self._content(row)) for key, row in rows})

    def _is_doubled(self, inside: Array) -> bool:
        """Return whether each of several times has twice the rows of the times around them."""
        _, counts = np.unique(self._walls[inside], return_counts=True)
        if len(counts) < 2 or np.ptp(counts) or counts[0] % 2:
            return False
        around = self._neighbours(inside)
        steps = np.diff(np.unique(self._walls[[*inside, *(run[0] for run in around)]]))
        return bool(around) and not np.ptp(steps) and all(2 * len(r) == counts[0] for r in around)


def mostly_fall(steps: Floats) -> bool:
    """Return whether the steps from row to row show that a file has its newest row first."""
    return bool((steps < 0).sum() > 3 * (steps > 0).sum())


def suspected_repeats(walls: Floats) -> list[Repeat]:
    """Return the repeated hours of any zone in which some wall time is met twice or goes back."""
    walls = walls[np.isfinite(walls)]
    steps = np.diff(walls)
    if (steps > 0).all() or (steps < 0).all() or (walls % DAY == 0).all():
        return []
    return repeats_near(walls, None)


def _is_short_and_falling(walls: Floats, steps: Floats) -> bool:
    """Return whether a short file is newest first, where the clock change is one of few steps."""
    rising = steps[steps > 0]
    return bool(len(rising) == 1 and rising[0] <= HOUR and walls[0] - walls[-1] >= HOUR)


def _least_disorder(first: Floats, second: Floats, usual: Flags, penalty: float) -> Flags:
    """Choose each row's first or second reading so that the steps back add up to the least.

    This is the Viterbi algorithm. A reading that is NaN is ruled out, and ties go to `usual`.
    Ending in the second pass costs `penalty`, unless a row after the hour shows that it is over.
    """
    readings = np.stack([first, second], 1).tolist()
    costs, previous = [0.0, 0.0], [-np.inf, -np.inf]
    choices: list[list[int]] = []
    for pair, expected in zip(readings, usual.tolist(), strict=True):
        following, chosen = [], []
        for later, moment in enumerate(pair):
            ways = [costs[k] + max(previous[k] - moment, 0) for k in (0, 1)]
            if later and not expected:
                ways[0] += penalty
                ways[1] += penalty * (not choices)
            chosen.append(int(ways[1] < ways[0]))
            following.append(min(ways) + 1e-4 * (later != expected) if moment == moment else np.inf)
        costs, previous = following, [each if each == each else -np.inf for each in pair]
        choices.append(chosen)
    path = [int(costs[1] < costs[0])]
    for chosen in choices[:0:-1]:
        path.append(chosen[path[-1]])
    return np.array(path[::-1], bool)
