"""Credits a replay's outcomes to its decisions, by the rules of the loop."""

import copy
import itertools

import numpy as np

from simduct.core.values import Array, Floats
from simduct.learn.algorithms.ppo.backlog import Credits
from simduct.live.credit.assignment import ArrivedOutcome, CreditAssigner, WaitingDecision
from simduct.live.deciding.functions import Signals
from simduct.live.deciding.logic import OutcomeGroup
from simduct.live.replay.history import ReplayHistory


class ReplayCredits:
    """Assigns credit in a replay.

    Each instance has its own clock, and so its own `CreditAssigner`. A decision's id is its step.
    """

    def __init__(self, history: ReplayHistory, count: int) -> None:
        self._history, self._initial = history, CreditAssigner(history.logic)
        self._assigners, self._step = [self._initial] * count, 0

    def restart(self, instances: Array) -> None:
        """Forget the waiting decisions of instances that begin a new episode."""
        for instance in instances.tolist():
            self._assigners[instance] = assigner = copy.copy(self._initial)
            assigner.clear()

    def decided(self, rows: Array, signals: Signals, seen: Array, earned: Floats) -> None:
        """Add each instance's decision at these rows of the history, with what it has `earned`."""
        logic, history, self._step = self._history.logic, self._history, self._step + 1
        commands = np.array([signals[name] for name in logic.controls.names])
        decisions = map(
            WaitingDecision,
            *(itertools.repeat(self._step), history.times[rows].tolist(), itertools.repeat("")),
            *(history.business_ids[rows].tolist(), logic.significant(signals).tolist()),
            earned.tolist(),
            self._initial.terms(seen, commands),
        )
        for assigner, decision in zip(self._assigners, decisions, strict=True):
            assigner.decided(decision)

    def arrived(self, found: list[tuple[Array, Array, OutcomeGroup]], *, deciding: bool) -> None:
        """Assign outcomes, given as their instances, their rows of the history, and the group."""
        history, outcomes = self._history, []
        times = history.times if deciding else history.other_times
        names = history.business_ids if deciding else history.other_business_ids
        for instances, events, each in found:
            columns = events, times[events], names[events], each.rewards, each.earliest, instances
            for event, time, name, reward, first, instance in zip(
                *(c.tolist() for c in columns), strict=True
            ):
                outcome = ArrivedOutcome(event, time, "", name, each.kind, reward, first)
                outcomes.append((outcome, instance))
        for outcome, instance in sorted(outcomes, key=lambda pair: (pair[0].id, pair[0].kind)):
            self._assigners[instance].arrived(outcome)

    def credits(self, now: Floats) -> Credits:
        """End a step, and return the rewards of the decisions that have settled by `now`."""
        settled, oldest = [], self._step + 1
        for instance, time in enumerate(now.tolist()):
            (assigner := self._assigners[instance]).expire(time)
            for number, reward in assigner.take()[1]:
                settled.append((instance, self._step - number, reward))
            oldest = min(oldest, next(iter(assigner.waiting), oldest))
        instances, ages, rewards = np.array(settled).reshape(-1, 3).T
        return Credits(
            instances.astype(np.intp), ages.astype(np.intp), rewards, self._step - oldest
        )
