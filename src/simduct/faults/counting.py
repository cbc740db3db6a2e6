"""Counts faults, keeps their incidents, and gives up when they keep coming."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import FaultError, log, require_count
from simduct.core.values import Flags
from simduct.faults.failure import FAULTS, Failure
from simduct.faults.incidents import Incident, save_incident

FAULT_LIMIT = 20
MOST_INCIDENTS = 100  # Saved for each kind of fault, so that a flood of one cannot hide another.
LONG_EPISODE = 1000  # Steps. An episode that got this far was mostly sound, however it ended.

_MOST_WARNINGS = 3


class FaultLog:
    """Counts the faults of one batch, logs the first few, and saves incidents in `folder`.

    It raises `FaultError` once `limit` episodes of one instance have faulted in a row.

    Attributes:
        counts: The number of faults of each kind.
        files: The incident files that have been written.
        target: The TARGET and the name of its model, where a command knows them.
        last: The latest incident that was built. Only faults that are logged, saved or fatal get
            one.
        replayable: Whether messages may suggest `simduct replay`.
    """

    def __init__(self, limit: int, folder: Path | None) -> None:
        self.limit = require_count("fault_limit", limit, 10**9)
        self.counts: Counter[str] = Counter()
        self.files: list[Path] = []
        self.target: tuple[str, str | None] | None = None
        self.last: Incident | None = None
        self.replayable = True
        self._folder = folder
        self._added: Counter[str] = Counter()
        self._streaks: dict[int, tuple[int, int]] = {}

    def add(
        self, index: int, episode: int, step: int, kind: str, investigate: Callable[[], Incident]
    ) -> int:
        """Record a fault, and return how many of the instance's episodes have now faulted in a row.

        `episode` counts all episodes that the instance has ever begun. `investigate` builds the
        incident, and is called only if that is needed.
        """
        self.counts[kind] += 1
        self._added[kind] += 1
        last, streak = self._streaks.get(index, (episode, 0))
        in_a_row = last == episode or (last == episode - 1 and step < LONG_EPISODE)
        streak = streak + 1 if in_a_row else 1
        self._streaks[index] = episode, streak
        fatal, total = streak >= self.limit, self._added.total()
        saved = self._folder and (fatal or self._added[kind] <= MOST_INCIDENTS)
        if not (fatal or saved or total <= _MOST_WARNINGS):
            return streak
        self.last = incident = investigate()
        account = incident.account
        if saved and (file := self._save(incident)):
            lead = "To run it again: simduct replay" if self.replayable else "Its incident is"
            nameless = self.replayable and not (incident.target or incident.spec)
            account += f"\n{lead} {file}" + " --target file.py:name" * nameless
        if fatal:
            raise FaultError(
                f"{streak} episodes in a row ended in a fault, which is the fault_limit. "
                f"The last was {account}"
            )
        if total <= _MOST_WARNINGS:
            more = "\nFurther faults are counted, but not logged." * (total == _MOST_WARNINGS)
            log.warning("simduct: fault %s%s", account, more)
        return streak

    def add_bystander(self, index: int, episode: int, step: int, failure: Failure) -> None:
        """Record an episode that was cut short by another instance's fault.

        A short episode proves nothing, so it does not end the instance's own streak of faults.
        """
        self.counts[failure.kind] += not failure.counted
        last, streak = self._streaks.get(index, (episode, 0))
        if last == episode - 1 and step < LONG_EPISODE // 10:
            self._streaks[index] = episode, streak

    def _save(self, incident: Incident) -> Path | None:
        assert self._folder
        if self.target:
            incident.target, incident.model = self.target
        try:
            self.files.append(save_incident(self._folder, incident))
        except OSError as error:
            log.warning(
                "simduct cannot keep incidents in %s (%s), and goes on without them. "
                "Pass another folder as incidents=.",
                *(self._folder, error.strerror),
            )
            self._folder = None
            return None
        return self.files[-1]


class ReportsFaults:
    """The properties by which every environment of simduct reports its faults."""

    _fault_log: FaultLog

    @property
    def faults(self) -> Counter[str]:
        """The number of faults of each kind so far, including those of resets that were retried."""
        return self._fault_log.counts.copy()

    @property
    def incidents(self) -> list[Path]:
        """The incident files that this environment has written."""
        return list(self._fault_log.files)


def faulted(infos: Mapping[str, Any]) -> Flags | np.bool_:
    """Return which instances of a batch faulted in a step, given the step's `infos`.

    An environment's own entry "fault" does not count. If no fault is reported, the result may be a
    single False.
    """
    kinds = infos.get("fault")
    if not isinstance(kinds, np.ndarray) or kinds.dtype != object:
        return np.False_
    return np.array([isinstance(kind, str) and kind in FAULTS[1:] for kind in kinds])


def outside_region(infos: Mapping[str, Any]) -> Flags | np.bool_:
    """Return which instances of a batch used a surrogate model outside its region in a step."""
    flags = infos.get("outside")
    return flags if isinstance(flags, np.ndarray) and flags.dtype == np.bool_ else np.False_


def last_incident(env: ReportsFaults) -> Incident | None:
    """Return the latest incident that an environment built, as `FaultLog.last` describes."""
    return env._fault_log.last


def name_target(env: ReportsFaults, target: str, model: str | None) -> None:
    """Have an environment's incidents name the TARGET that it was made from."""
    env._fault_log.target = target, model
