"""Refuses a stream of bars whose timing is not stated, where a guess could leak the future."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array, Floats
from simduct.io.cells import codes_of
from simduct.io.times.zones import DAY
from simduct.live.definition.schedule import Schedule, scheduled_times
from simduct.live.definition.stream import Stream, declares_timing, text_fields
from simduct.live.definition.task import Task, deciding_stream
from simduct.live.sources.decoding.known_times import (
    CALENDAR_MONTHS,
    commonest,
    looks_like_bars,
    nominal_lengths,
)
from simduct.live.sources.events import KNOWN, NO_EVENTS, Events

SAMPLE = 200_000  # How many of a stream's first events are checked.

_REGULAR = 0.4  # The share of a key's gaps that are one period. Nights and weekends are longer.
_REGULAR_IF_DECLARED = 0.1  # The same, where the fields are those of bars.
_ENOUGH = 6  # This many equal gaps are no accident.
_FINER = 0.9  # Gaps below this share of a period are finer than it.


@dataclass(frozen=True)
class _Spacing:
    """How a stream's events are spaced in time.

    Attributes:
        stamps: The distinct stamps, in order.
        gap: The usual seconds between two events of a key; infinite if no key has two.
        regular: Whether they are bars, with `gap` as their period.
        stated: Whether the task or the source says when they become known.
    """

    stamps: Floats
    gap: float
    regular: bool
    stated: bool


class TimingCheck:
    """Samples each stream, and raises `InputError` if an unstated timing of bars would matter."""

    def __init__(self, task: Task) -> None:
        self._task, streams = task, task.streams.values()
        needed = any(isinstance(each.known_at, Schedule) for each in streams) or (
            len(streams) > 1 and not all(map(declares_timing, streams))
        )
        self._samples: dict[str, list[Events]] = {name: [] for name in task.streams}
        self._room = dict.fromkeys(task.streams, SAMPLE * needed)
        self._spacings: dict[str, _Spacing] = {}
        self._checked = dict.fromkeys(task.streams, 0)

    def add_files(self, files: Mapping[str, Events]) -> None:
        """Check the streams that are read from files, before any event is used."""
        for name, events in files.items():
            if self._room[name] and len(events):
                self._room[name] = 0
                self._spacings[name] = self._spacing(name, events[:SAMPLE], whole=True)
        self._require_no_guess()

    def add(self, name: str, events: Events) -> None:
        """Add a topic's new events to its sample, and check again if that has grown by a tenth."""
        if not (self._room[name] and len(events)):
            return
        part = events[: self._room[name]]
        known = {KNOWN: part.numbers[KNOWN]} if KNOWN in part.numbers else {}
        self._samples[name].append(Events(part.times, part.keys, part.places, known, {}))
        self._room[name] -= len(part)
        if (count := SAMPLE - self._room[name]) > 1.1 * self._checked[name]:
            sample = Events.joined([NO_EVENTS, *self._samples[name]])
            self._samples[name], self._checked[name] = [sample], count
            self._spacings[name] = self._spacing(name, sample, whole=False)
            self._require_no_guess()

    def _spacing(self, name: str, events: Events, *, whole: bool) -> _Spacing:
        stream, stamps = self._task.streams[name], np.unique(events.times)
        _require_own_calendar(name, stream, stamps)
        closed = KNOWN in events.numbers and np.isfinite(events.numbers[KNOWN]).mean() > 0.5
        stated = declares_timing(stream) or bool(closed)
        gaps, keys = _gaps(events)
        if not len(gaps):
            return _Spacing(stamps, np.inf, False, stated)
        period, count = commonest(gaps)
        if looks_like_bars(stream):
            regular = count >= _REGULAR_IF_DECLARED * len(gaps) and (count > 1 or period % 60 == 0)
        elif stream.id or self._task.business_id in text_fields(stream):
            regular = False  # Each is an order or a payment of its own.
        else:
            few = whole and period % 60 == 0 and count == len(gaps) > 1
            regular = few or count >= max(_ENOUGH, _REGULAR * len(gaps))
        gap = max(period, _longest_period(gaps, keys)) if regular else float(np.median(gaps))
        return _Spacing(stamps, gap, regular, stated)

    def _require_no_guess(self) -> None:
        deciding = deciding_stream(self._task)
        guessed = {n: r for n, r in self._spacings.items() if r.regular and not r.stated}
        causes = {name: cause for name in guessed if (cause := self._conflict(name))}
        if deciding in causes:  # Once its timing is stated, that of the others must be too.
            causes = dict.fromkeys(guessed, f'are read for decisions on "{deciding}"') | causes
        if causes:
            raise InputError(
                " ".join(_refusal(name, guessed[name].gap, why) for name, why in causes.items())
            )

    def _conflict(self, name: str) -> str | None:
        """Return why these bars' timing matters, as the end of a sentence about them."""
        bars, deciding = self._spacings[name], deciding_stream(self._task)
        for other_name, other in self._spacings.items():
            if other_name == name:
                continue
            if other.gap < _FINER * bars.gap:
                return f'are coarser than the events of "{other_name}"'
            alike = other.regular and other.gap * _FINER <= bars.gap
            if other.stated and (other_name == deciding or alike):
                return f'stand beside "{other_name}", whose timing is stated'
            if other_name == deciding and not other.regular and _fall_within(other.stamps, bars):
                return f'have events of "{other_name}" within them'
        return None


def _gaps(events: Events) -> tuple[Floats, Array]:
    """Return the seconds between the successive distinct stamps of each key, and each gap's key."""
    codes = codes_of(events.keys)
    order = np.lexsort((events.times, codes))
    gaps = nominal_lengths(np.diff(events.times[order]))
    kept = (np.diff(codes[order]) == 0) & (gaps > 0)
    return gaps[kept], codes[order[1:]][kept]


def _longest_period(gaps: Floats, keys: Array) -> float:
    """Return the period of the key that has the longest bars, or 0."""
    totals = np.bincount(keys)
    np.minimum.at(least := np.full(len(totals), np.inf), keys, gaps)
    counts = np.bincount(keys, gaps == least[keys])
    return float(least[counts >= np.maximum(_ENOUGH, _REGULAR * totals)].max(initial=0))


def _fall_within(stamps: Floats, bars: _Spacing) -> bool:
    rows = np.searchsorted(bars.stamps, stamps, "right") - 1
    since = (stamps - bars.stamps[rows])[rows >= 0]
    return bool(((since > 0) & (since < bars.gap)).any())


def _refusal(name: str, period: float, cause: str) -> str:
    length, remedy = f"{period:.10g} s", f"delay={period:.10g}"
    if months := CALENDAR_MONTHS.get(int(period)):
        length = f"{months} month{'s' * (months > 1)}"
        remedy = f'known_at=live.Schedule(months={months}, zone="UTC"), with the zone of its dates,'
    elif period == DAY:
        remedy += ' (or known_at=live.Schedule(days=1, zone="Europe/Berlin"), where clocks change)'
    return (
        f'The stream "{name}" has bars of {length} that {cause}, and nothing says when a bar is '
        f"known, so a decision could see the future. Give its Stream {remedy} if a bar is stamped "
        "at its start, delay=0 if it is known at its stamp, as a sample is, or "
        'known_at="COLUMN".'
    )


def _require_own_calendar(name: str, stream: Stream, stamps: Floats) -> None:
    """Refuse dates that were read as midnight in UTC, if that is the day before in a schedule."""
    schedule = stream.known_at
    if isinstance(schedule, Schedule) and len(stamps) > 1 and not (stamps % DAY).any():
        midnights = scheduled_times(Schedule(zone=schedule.zone), stamps[:2])
        if (stamps[:2] - midnights >= DAY / 2 + 1).any():
            raise InputError(
                f'The times of "{name}" are all midnight in UTC, which in {schedule.zone} is the '
                f'day before. Read its dates with Source(zone="{schedule.zone}") or --zone, or '
                'give its Schedule zone="UTC".'
            )
