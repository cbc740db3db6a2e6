"""Credits a replay's outcomes to its decisions, by the rules of the loop."""

import copy
import itertools

import numpy as np

from simduct.core.values import Array, Floats
from simduct.learn.algorithms.ppo.backlog import Credits
from simduct.live.credit.creditor import Arrived, Creditor, Waiting
from simduct.live.credit.shapley import Terms
from simduct.live.deciding.desk import Desk, Happened
from simduct.live.deciding.functions import Signals
from simduct.live.replay.history import History


class ReplayCredits:
    """Each instance has a time of its own, and so a `Creditor`. A decision's id is its step."""

    def __init__(self, desk: Desk, history: History, count: int) -> None:
        self._desk, self._history, self._terms = desk, history, Terms(desk)
        self._fresh = Creditor(desk.task, self._terms)
        self._creditors, self._step = [self._fresh] * count, 0

    def restart(self, lanes: Array) -> None:
        """What still waited there is forgotten."""
        for lane in lanes.tolist():
            self._creditors[lane] = creditor = copy.copy(self._fresh)
            creditor.clear()

    def decided(self, rows: Array, signals: Signals, seen: Array, earned: Floats) -> None:
        """Every instance has made a decision at these rows of the history, and `earned` at once."""
        desk, history, self._step = self._desk, self._history, self._step + 1
        terms: list[bytes | None] = [None] * len(rows)
        if self._fresh.models:
            commands = np.array([signals[name] for name in desk.controls.names])
            terms = [row.tobytes() for row in self._terms(seen, commands)]
        decisions = map(
            Waiting,
            *(itertools.repeat(self._step), history.times[rows].tolist(), itertools.repeat("")),
            *(history.business_ids[rows].tolist(), desk.significant(signals).tolist()),
            earned.tolist(),
            terms,
        )
        for creditor, decision in zip(self._creditors, decisions, strict=True):
            creditor.decided(decision)

    def arrived(self, found: list[tuple[Array, Array, Happened]], *, deciding: bool) -> None:
        """Each kind comes with its outcomes' instances, and their events' places in the history."""
        history, outcomes = self._history, []
        times = history.times if deciding else history.other_times
        names = history.business_ids if deciding else history.other_business_ids
        for lanes, events, each in found:
            columns = events, times[events], names[events], each.rewards, each.earliest, lanes
            for event, time, name, reward, first, lane in zip(
                *(c.tolist() for c in columns), strict=True
            ):
                outcomes.append((Arrived(event, time, "", name, each.kind, reward, first), lane))
        for outcome, lane in sorted(outcomes, key=lambda pair: (pair[0].id, pair[0].kind)):
            self._creditors[lane].arrived(outcome)

    def credits(self, now: Floats) -> Credits:
        """Ends a step."""
        settled, oldest = [], self._step + 1
        for lane, (creditor, time) in enumerate(zip(self._creditors, now.tolist(), strict=True)):
            creditor.expire(time)
            for number, reward in creditor.settled:
                settled.append((lane, self._step - number, reward))
            creditor.credits, creditor.settled = [], []
            oldest = min(oldest, next(iter(creditor.waiting), oldest))
        lanes, ages, rewards = np.array(settled).reshape(-1, 3).T
        return Credits(lanes.astype(np.intp), ages.astype(np.intp), rewards, self._step - oldest)
