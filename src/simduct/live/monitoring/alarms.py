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

_LONGEST_HOLD = 64  # Times the length of the first fallback.
_GAPS = 10  # Times the longest gap in training, after which a stream is stale by default.


class Alarm(NamedTuple):
    """A reason for the safe policy to decide, from the id `first` to just before `until`."""

    first: int
    until: int
    cause: str
    reason: str


class JournalEntry(NamedTuple):
    """A fallback, a recovery or an end, as a row for the ledger's journal.

    A fallback's `reason` has the form "cause: details".
    """

    decision: int
    event: str
    reason: str


@dataclass
class AlarmState:
    """The fail-safe's state, which is stored in the note "sentry".

    Attributes:
        version: The version of the incumbent.
        worked: Whether that policy has ever returned an action.
        cause: The cause of the fallback that is in force, or "".
        until: The first decision after the latest fallback, or else this version's first.
        since: The first decision whose reward is checked for drift.
        hold: The length of the latest fallback for a failed policy or for drifting rewards.
        newest: The time of each stream's last event.
        means: Each drift detector's running means.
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
    """Raises alarms for drift, stale streams and a failing policy.

    For each batch, call `check_events`, then `report_failure` if the policy fails, and then
    `check_rewards`.

    Attributes:
        safe: Which of the batch's decisions are the safe policy's.
    """

    def __init__(
        self,
        logic: TaskLogic,
        failsafe: Failsafe,
        exploration: Exploration,
        kept: Mapping[str, Any] | None,
    ) -> None:
        self._logic, self._failsafe, self._exploration = logic, failsafe, exploration
        self.state, self._alarms = AlarmState(**kept or {}), list[Alarm]()
        self.drifts: dict[str, Drift] = {}
        stale, streams = failsafe.stale, logic.task.streams
        given = stale if isinstance(stale, Mapping) else {logic.deciding: stale}
        self._given = {name: seconds for name, seconds in given.items() if seconds}
        for name in self._given.keys() - streams.keys():
            raise InputError(f'stale: the task has no stream "{name}". {suggest(name, streams)}')

    def set_incumbent(self, caller: PolicyCaller, next_id: int) -> None:
        """Load this incumbent's limits. A new incumbent starts with no alarm against it."""
        state, reference = self.state, caller.snapshot.record.get("reference", {})
        if state.version != caller.version:
            until = state.until if state.cause == STALE else next_id
            self.state = state = AlarmState(
                caller.version, cause=state.cause, until=until, since=next_id, newest=state.newest
            )
        self._gaps = {self._logic.deciding: _GAPS * reference.get(LONGEST_GAP, 0) or math.inf}
        self._gaps |= self._given
        self._rising = caller.samples or RISING in reference
        rewards = SAMPLED_REWARDS if caller.samples else REWARDS
        self.drifts = {
            name: Drift(reference[key], self._failsafe.drift)
            for name, key in ((OBSERVATIONS, OBSERVATIONS), (REWARDS, rewards))
            if key in reference and self._failsafe.drift < math.inf
        }
        for name in self.drifts.keys() & state.means.keys():
            self.drifts[name].means[:] = state.means[name]

    def check_events(self, tracked: TrackedEvents, rows: Array, first: int) -> None:
        """Check a batch and set `safe`. `rows` get the decisions with the ids from `first` on."""
        self._first, self._alarms = first, [*self._stale(tracked, rows, first)]
        if drift := self.drifts.get(OBSERVATIONS):
            observer = self._logic.observer
            shares = drift.follow(tracked.seen[rows][:, observer.event_columns])
            for row, until in self._alarm_ranges(_beyond_limits(shares)):
                names = [f'"{observer.names[k]}"' for k in observer.event_columns]
                reason = _describe_drift(shares[row], names)
                self._alarms.append(Alarm(first + row, first + until, OBSERVATIONS, reason))
        self.safe = first + np.arange(len(rows)) < self.state.until
        for alarm in self._alarms:
            self.safe[alarm.first - first : alarm.until - first] = True

    def report_failure(self, ids: Array, undecided: Array, reason: str) -> None:
        """Raise an alarm because the policy gave no action for the decisions `ids`."""
        until = int(ids.max()) + 1 + self._hold(int(ids.min()), self._failsafe.calm)
        self._alarms.append(Alarm(int(ids.min()), until, POLICY, reason))
        self.safe[: until - self._first] |= undecided[: until - self._first]

    def check_rewards(
        self, settled: Sequence[tuple[int, float]], next_id: int
    ) -> list[JournalEntry]:
        """Check the ids and rewards of the incumbent's newly settled decisions for drift.

        Returns the journal's entries for the whole batch.
        """
        entries = [entry for alarm in sorted(self._alarms) for entry in self._apply(alarm)]
        entries += self._recovery(next_id - 1)
        if (drift := self.drifts.get(REWARDS)) and settled:
            ids, rewards = np.array(settled).T
            own = (ids >= self.state.since) & ~self._exploration.explored(ids)
            shares = self._of_rewards(drift.follow(rewards[own, None]))
            for row in _beyond_limits(shares)[:1]:
                # The policy plays until its rewards come, so a fallback lasts at least as long.
                drifted, reason = int(ids[own][row]), _describe_drift(shares[row], ["the reward"])
                hold = self._hold(drifted, max(self._failsafe.calm, next_id - drifted))
                entries += self._apply(Alarm(next_id, next_id + hold, REWARDS, reason))
                drift.means[:], self.state.since = 0, next_id
        self.state.means = {name: each.means.tolist() for name, each in self.drifts.items()}
        return entries

    def check_silence(self, seconds: float, next_id: int) -> list[JournalEntry]:
        """Raise an alarm if `seconds` by the wall clock without an event are too many."""
        name, state = self._logic.deciding, self.state
        if seconds <= self._gaps[name] or (state.cause and state.until > next_id):
            return []
        reason = f'"{name}" has been silent for over {self._gaps[name]:g} s'
        return self._apply(Alarm(next_id, next_id + self._failsafe.calm, STALE, reason))

    def shares(self) -> dict[str, Floats]:
        """Return each drift as a share of its limits, over (measure, column)."""
        return {
            name: self._of_rewards(drift.shares[None])[0] if name == REWARDS else drift.shares
            for name, drift in self.drifts.items()
        }

    def as_json(self) -> dict[str, Any]:
        return asdict(self.state)

    def _of_rewards(self, shares: Floats) -> Floats:
        """Return the shares that count. For a policy that learns, only a falling mean does."""
        return np.minimum(shares[:, :1], 0) if self._rising else shares

    def _stale(self, tracked: TrackedEvents, rows: Array, first: int) -> Iterator[Alarm]:
        times, kept = tracked.events.times, self.state.newest
        for place, name in enumerate(self._logic.task.streams if len(times) else ()):
            own = np.where(tracked.streams == place, times, -math.inf)
            newest = np.maximum.accumulate(np.append(kept.get(name, times[0]), own))
            kept[name], ages = float(newest[-1]), times - newest[:-1]
            late = np.flatnonzero((ages > self._gaps.get(name, math.inf)) & (tracked.streams == 0))
            for row, until in self._alarm_ranges(places := np.searchsorted(rows, late)):
                reason = f'"{name}" had no event for {ages[late[places.searchsorted(row)]]:g} s'
                yield Alarm(first + row, first + until, STALE, reason)

    def _alarm_ranges(self, places: Array) -> list[tuple[int, int]]:
        """Merge alarms at `places` into ranges, each of which ends `calm` after its last alarm."""
        if not len(places):
            return []
        calm = self._failsafe.calm
        spells = np.split(places, np.flatnonzero(np.diff(places) > calm) + 1)
        return [(int(each[0]), int(each[-1]) + 1 + calm) for each in spells]

    def _hold(self, first: int, least: int) -> int:
        """Return a fallback's length. It doubles, as only a retry shows if a policy recovered."""
        state, most = self.state, _LONGEST_HOLD * least
        expired = first - state.until > most
        state.hold = least if expired else min(max(2 * state.hold, least), most)
        return state.hold

    def _apply(self, alarm: Alarm) -> list[JournalEntry]:
        """Begin or extend a fallback, and return the journal's entries."""
        state, entries = self.state, self._recovery(alarm.first - 1)
        if not state.cause:
            state.cause = alarm.cause
            entries.append(JournalEntry(alarm.first, FALLBACK, f"{alarm.cause}: {alarm.reason}"))
        state.until = max(state.until, alarm.until)
        return entries

    def _recovery(self, decided: int) -> list[JournalEntry]:
        """End the fallback if it is over by the decision `decided`, and return its entry."""
        state = self.state
        if not state.cause or decided < state.until:
            return []
        cause, state.cause = state.cause, ""
        reason = "it is tried again" if cause in (POLICY, REWARDS) else "all is calm"
        return [JournalEntry(state.until, RECOVERY, reason)]


def _beyond_limits(shares: Floats) -> Array:
    return np.flatnonzero((np.abs(shares) > 1).any(axis=(1, 2)))


def _describe_drift(shares: Floats, names: Sequence[str]) -> str:
    column = int(np.abs(shares).max(axis=0).argmax())
    measure = int(abs(shares[0, column]) < 0.5)  # A shift moves the spread too, and often first.
    side = "above" if shares[measure, column] > 0 else "below"
    return f"the {MEASURES[measure]} of {names[column]} is far {side} that of training"
