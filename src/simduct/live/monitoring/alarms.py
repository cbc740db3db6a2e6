"""Raises the fail-safe's alarms, and says which decisions the safe policy makes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import Array, Floats
from simduct.live.deciding.logic import TaskLogic
from simduct.live.ledger.store import FALLBACK, RECOVERY
from simduct.live.monitoring.drift import MEASURES, Drift
from simduct.live.monitoring.failsafe import Failsafe
from simduct.live.monitoring.reference import (
    LONGEST_GAP,
    OBSERVATIONS,
    REWARDS,
    RISING,
    SAMPLED_REWARDS,
)
from simduct.live.policies.calling import Exploration, PolicyCaller
from simduct.live.tracking.tracker import TrackedEvents

STALE, FROZEN, POLICY = "stale", "frozen", "policy"
ALARMS = OBSERVATIONS, REWARDS, STALE, FROZEN, POLICY

_LONGEST_HOLD = 64  # Times the first.
_GAPS = 10


class Alarm(NamedTuple):
    """The safe policy makes the decisions from the id `first` to just before `until`."""

    first: int
    until: int
    cause: str
    reason: str


class JournalEntry(NamedTuple):
    """For the journal. The reason of a fallback begins with its cause."""

    decision: int
    event: str
    reason: str


@dataclass
class AlarmState:
    """All that a sentry keeps.

    Attributes:
        worked: Whether the policy of this version has ever answered.
        cause: Of the fallback that is in force, if one is.
        until: The first decision after the latest fallback, or else of this version.
        since: The first decision whose reward is watched.
        hold: How long the latest fallback was that could not be seen to be over.
        newest: The time of each stream's last event.
    """

    version: str = ""
    worked: bool = False
    cause: str = ""
    until: int = 0
    since: int = 0
    hold: int = 0
    newest: dict[str, float] = field(default_factory=dict)
    means: dict[str, Any] = field(default_factory=dict)


class FailsafeMonitor:
    """For each batch: `before`, perhaps `fail`, and `after`.

    Attributes:
        safe: Which of the batch's decisions are the safe policy's.
    """

    def __init__(
        self,
        logic: TaskLogic,
        failsafe: Failsafe,
        chance: Exploration,
        kept: Mapping[str, Any] | None,
    ) -> None:
        self._logic, self._failsafe, self._chance = logic, failsafe, chance
        self.watch, self._alarms = AlarmState(**kept or {}), list[Alarm]()
        self.drifts: dict[str, Drift] = {}
        stale, streams = failsafe.stale, logic.task.streams
        given = stale if isinstance(stale, Mapping) else {logic.deciding: stale}
        self._given = {name: seconds for name, seconds in given.items() if seconds}
        for name in self._given.keys() - streams.keys():
            raise InputError(f'stale: the task has no stream "{name}". {suggest(name, streams)}')

    def guard(self, player: PolicyCaller, next_id: int) -> None:
        """Take the limits of this incumbent. A new one starts with no alarm against it."""
        watch, reference = self.watch, player.snapshot.record.get("reference", {})
        if watch.version != player.version:
            until = watch.until if watch.cause == STALE else next_id
            self.watch = watch = AlarmState(
                player.version, cause=watch.cause, until=until, since=next_id, newest=watch.newest
            )
        self._gaps = {self._logic.deciding: _GAPS * reference.get(LONGEST_GAP, 0) or math.inf}
        self._gaps |= self._given
        self._rising = player.samples or RISING in reference
        usual = {
            OBSERVATIONS: OBSERVATIONS,
            REWARDS: SAMPLED_REWARDS if player.samples else REWARDS,
        }
        self.drifts = {
            name: Drift(reference[key], self._failsafe.drift)
            for name, key in usual.items()
            if key in reference and self._failsafe.drift < math.inf
        }
        for name in self.drifts.keys() & watch.means.keys():
            self.drifts[name].means[:] = watch.means[name]

    def before(self, tracked: TrackedEvents, rows: Array, first: int) -> None:
        """`rows` are the events that get a decision, with the ids from `first` on."""
        self._first, self._alarms = first, [*self._stale(tracked, rows, first)]
        if drift := self.drifts.get(OBSERVATIONS):
            observer = self._logic.observer
            shares = drift.follow(tracked.seen[rows][:, observer.outer])
            for row, until in self._spells(np.flatnonzero((np.abs(shares) > 1).any(axis=(1, 2)))):
                reason = _strayed(shares[row], [f'"{observer.names[k]}"' for k in observer.outer])
                self._alarms.append(Alarm(first + row, first + until, OBSERVATIONS, reason))
        self.safe = first + np.arange(len(rows)) < self.watch.until
        for alarm in self._alarms:
            self.safe[alarm.first - first : alarm.until - first] = True

    def fail(self, ids: Array, undecided: Array, reason: str) -> None:
        """The policy had no action for these."""
        until = int(ids.max()) + 1 + self._hold(int(ids.min()), self._failsafe.calm)
        self._alarms.append(Alarm(int(ids.min()), until, POLICY, reason))
        self.safe[: until - self._first] |= undecided[: until - self._first]

    def after(self, settled: Sequence[tuple[int, float]], next_id: int) -> list[JournalEntry]:
        """`settled` has the incumbent's decisions whose wait has ended, with their rewards."""
        entries = [entry for alarm in sorted(self._alarms) for entry in self._heed(alarm)]
        entries += self._recovery(next_id - 1)
        if (drift := self.drifts.get(REWARDS)) and settled:
            ids, rewards = np.array(settled).T
            own = (ids >= self.watch.since) & ~self._chance.explored(ids)
            shares = self._of_rewards(drift.follow(rewards[own, None]))
            for row in np.flatnonzero((np.abs(shares) > 1).any(axis=(1, 2)))[:1]:
                # Each try lasts until its rewards come, so a shorter hold would spare little.
                culprit, reason = int(ids[own][row]), _strayed(shares[row], ["the reward"])
                hold = self._hold(culprit, max(self._failsafe.calm, next_id - culprit))
                entries += self._heed(Alarm(next_id, next_id + hold, REWARDS, reason))
                drift.means[:], self.watch.since = 0, next_id
        self.watch.means = {name: each.means.tolist() for name, each in self.drifts.items()}
        return entries

    def silence(self, seconds: float, next_id: int) -> list[JournalEntry]:
        """No event to decide on has come for so long, by the wall clock."""
        name, watch = self._logic.deciding, self.watch
        if seconds <= self._gaps[name] or (watch.cause and watch.until > next_id):
            return []
        reason = f'"{name}" has been silent for over {self._gaps[name]:g} s'
        return self._heed(Alarm(next_id, next_id + self._failsafe.calm, STALE, reason))

    def shares(self) -> dict[str, Floats]:
        """How far each kind of drift has gone to its limits, over (measure, column)."""
        return {
            name: self._of_rewards(drift.shares[None])[0] if name == REWARDS else drift.shares
            for name, drift in self.drifts.items()
        }

    def state(self) -> dict[str, Any]:
        return asdict(self.watch)

    def _of_rewards(self, shares: Floats) -> Floats:
        """Of a policy that learns, only a fall of the mean counts."""
        return np.minimum(shares[:, :1], 0) if self._rising else shares

    def _stale(self, tracked: TrackedEvents, rows: Array, first: int) -> Iterator[Alarm]:
        times, kept = tracked.events.times, self.watch.newest
        for place, name in enumerate(self._logic.task.streams if len(times) else ()):
            own = np.where(tracked.streams == place, times, -math.inf)
            newest = np.maximum.accumulate(np.append(kept.get(name, times[0]), own))
            kept[name], ages = float(newest[-1]), times - newest[:-1]
            late = np.flatnonzero((ages > self._gaps.get(name, math.inf)) & (tracked.streams == 0))
            for row, until in self._spells(places := np.searchsorted(rows, late)):
                reason = f'"{name}" had no event for {ages[late[places.searchsorted(row)]]:g} s'
                yield Alarm(first + row, first + until, STALE, reason)

    def _spells(self, places: Array) -> list[tuple[int, int]]:
        """From the first of some alarms until it has been calm after the last."""
        if not len(places):
            return []
        calm = self._failsafe.calm
        spells = np.split(places, np.flatnonzero(np.diff(places) > calm) + 1)
        return [(int(each[0]), int(each[-1]) + 1 + calm) for each in spells]

    def _hold(self, first: int, least: int) -> int:
        """Only trying it shows whether a policy has mended, so it is tried ever more rarely."""
        watch, most = self.watch, _LONGEST_HOLD * least
        forgiven = first - watch.until > most
        watch.hold = least if forgiven else min(max(2 * watch.hold, least), most)
        return watch.hold

    def _heed(self, alarm: Alarm) -> list[JournalEntry]:
        watch, entries = self.watch, self._recovery(alarm.first - 1)
        if not watch.cause:
            watch.cause = alarm.cause
            entries.append(JournalEntry(alarm.first, FALLBACK, f"{alarm.cause}: {alarm.reason}"))
        watch.until = max(watch.until, alarm.until)
        return entries

    def _recovery(self, decided: int) -> list[JournalEntry]:
        watch = self.watch
        if not watch.cause or decided < watch.until:
            return []
        cause, watch.cause = watch.cause, ""
        tried = cause in (POLICY, REWARDS)
        return [
            JournalEntry(watch.until, RECOVERY, "it is tried again" if tried else "all is calm")
        ]


def _strayed(shares: Floats, names: Sequence[str]) -> str:
    column = int(np.abs(shares).max(axis=0).argmax())
    measure = int(abs(shares[0, column]) < 0.5)  # A shift moves the spread too, and often first.
    side = "above" if shares[measure, column] > 0 else "below"
    return f"the {MEASURES[measure]} of {names[column]} is far {side} that of training"
