"""Holds the decisions that wait for outcomes, and shares each outcome among them."""

import bisect
import itertools
import math
import operator
from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simduct.core.values import Array, Floats
from simduct.live.credit.shapley import ShapleyModel, ShapleyTerms
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.outcomes import ById, ByShapley, ByWindow

_TIME = operator.attrgetter("time")

Credit = tuple[int | None, int, float]
"""An outcome's id (None for the default reward), a decision's id, and the decision's share."""


@dataclass(slots=True, eq=False)
class WaitingDecision:
    """A decision that can still collect outcomes.

    Attributes:
        earned: Its credits so far, less its penalty.
        terms: Its row of `ShapleyTerms`, if the task has a Shapley model.
        collected: A bit for each kind of outcome that it has had.
    """

    id: int
    time: float
    key: str
    business_id: str | None
    significant: bool
    earned: float = 0.0
    terms: bytes | None = None
    collected: int = 0


class _Queue:
    """A key's waiting decisions, which are `all[first:]`. Unlike a deque, it bisects quickly."""

    __slots__ = ("all", "first")

    def __init__(self) -> None:
        self.all: list[WaitingDecision] = []
        self.first = 0

    def drop_oldest(self) -> None:
        self.first += 1
        if 2 * self.first >= len(self.all):
            self.all, self.first = self.all[self.first :], 0


class ArrivedOutcome(NamedTuple):
    """An outcome of the task's `kind`-th kind, which no decision before `since` may collect."""

    id: int
    time: float
    key: str
    business_id: str | None
    kind: int
    reward: float
    since: float = -math.inf


class CreditAssigner:
    """Assigns outcomes to waiting decisions. It must be given both in the order of their events."""

    def __init__(self, logic: TaskLogic) -> None:
        self._task = task = logic.task
        self._outcomes, self._terms = list(task.outcomes.values()), ShapleyTerms(logic)
        self._earliest = [
            o.credit.early if isinstance(o.credit, ById) else 0 for o in self._outcomes
        ]
        self.patience = max(self._earliest, default=0)
        self._wait = task.wait or -math.inf  # Without a wait, a decision settles at once.
        self._models = {
            kind: ShapleyModel.load(outcome.credit.model, self._terms)
            for kind, outcome in enumerate(self._outcomes)
            if isinstance(outcome.credit, ByShapley)
        }
        self.clear()

    def clear(self) -> None:
        self._credits: list[Credit] = []
        self._settled: list[tuple[int, float]] = []
        self.waiting: OrderedDict[int, WaitingDecision] = OrderedDict()
        self._by_key: dict[str, _Queue] = {}
        self._by_business: dict[str, WaitingDecision] = {}
        self._early: dict[str, list[ArrivedOutcome]] = {}
        self._held: deque[ArrivedOutcome] = deque()
        self._due = math.inf

    def take(self) -> tuple[list[Credit], list[tuple[int, float]]]:
        """Return the credits since the last call, and each settled decision's id and reward."""
        taken, self._credits, self._settled = (self._credits, self._settled), [], []
        return taken

    def terms(self, observations: Array, commands: Floats) -> list[bytes | None]:
        """Return `WaitingDecision.terms` for each of these decisions."""
        if not self._models:
            return [None] * len(observations)
        return [row.tobytes() for row in self._terms(observations, commands)]

    def decided(self, decision: WaitingDecision) -> None:
        """Let a new decision wait, and offer it the outcomes that arrived before it."""
        if decision.time > self._due:
            self.expire(decision.time)
        if not self.waiting:
            self._due = min(self._due, decision.time + self._wait)
        self.waiting[decision.id] = decision
        if (own := self._by_key.get(decision.key)) is None:
            own = self._by_key[decision.key] = _Queue()
        own.all.append(decision)
        if len(own.all) - own.first > self._task.most_waiting:
            self._settle(own.all[own.first])
        if name := decision.business_id:
            self._by_business[name] = decision
            for outcome in self._early.pop(name, ()):
                in_time = decision.time <= outcome.time + self._earliest[outcome.kind]
                if not (in_time and self._share(outcome, [decision])):
                    self._early.setdefault(name, []).append(outcome)

    def arrived(self, outcome: ArrivedOutcome) -> None:
        """Share an outcome among the waiting decisions, by the rule of its kind."""
        if outcome.time > self._due:
            self.expire(outcome.time)
        rule = self._outcomes[outcome.kind].credit
        if isinstance(rule, ByWindow):
            self._share(outcome, self._window(outcome, rule))
        elif name := outcome.business_id:
            decision = self._by_business.get(name)
            if not (decision and self._share(outcome, [decision])):
                self.hold(outcome)

    def charge(self, reward_id: int, decision: WaitingDecision, reward: float) -> None:
        """Credit a decision with a reward of its own, which does not count as an outcome."""
        decision.earned += reward
        self._credits.append((reward_id, decision.id, reward))

    def hold(self, outcome: ArrivedOutcome) -> None:
        """Keep an outcome that no decision has collected, if its decision may be yet to come."""
        if outcome.business_id and self._earliest[outcome.kind]:
            self._early.setdefault(outcome.business_id, []).append(outcome)
            self._held.append(outcome)
            self._due = min(self._due, outcome.time + self.patience)

    def withdraw(self, decision_id: int) -> None:
        """Keep a decision that was never carried out from collecting anything, even the default."""
        if decision := self.waiting.get(decision_id):
            decision.significant, decision.collected = False, -1

    def expire(self, now: float) -> None:
        """End the waits that were over before `now`."""
        if now <= self._due:
            return
        self._due = math.inf
        while self.waiting:
            if (end := (oldest := next(iter(self.waiting.values()))).time + self._wait) >= now:
                self._due = end
                break
            self._settle(oldest)
        while self._held:
            if (end := self._held[0].time + self.patience) >= now:
                self._due = min(self._due, end)
                break
            name = (outcome := self._held.popleft()).business_id or ""
            if others := [each for each in self._early.pop(name, ()) if each != outcome]:
                self._early[name] = others

    def _settle(self, decision: WaitingDecision) -> None:
        """End the wait of a decision, which must be the oldest of its key."""
        del self.waiting[decision.id]
        (own := self._by_key[decision.key]).drop_oldest()
        if not own.all:
            del self._by_key[decision.key]
        if (name := decision.business_id) and self._by_business.get(name) is decision:
            del self._by_business[name]
        if not decision.collected and self._task.default_reward:
            self._credits.append((None, decision.id, float(self._task.default_reward)))
            decision.earned += self._task.default_reward
        self._settled.append((decision.id, decision.earned))

    def _window(self, outcome: ArrivedOutcome, rule: ByWindow) -> list[WaitingDecision]:
        """Return the waiting decisions within the rule's bounds, newest first."""
        if not (own := self._by_key.get(outcome.key)):
            return []
        latest = outcome.time - rule.delay
        end = bisect.bisect_right(own.all, latest, own.first, key=_TIME)
        first = max(own.first, end - rule.decisions)
        if (earliest := max(latest - rule.seconds, outcome.since)) > -math.inf:
            first = bisect.bisect_left(own.all, earliest, first, end, key=_TIME)
        return own.all[first:end][::-1]

    def _share(self, outcome: ArrivedOutcome, decisions: list[WaitingDecision]) -> bool:
        """Share an outcome among the decisions that may collect it. Return whether any may."""
        bit = 1 << outcome.kind
        barred = bit * self._outcomes[outcome.kind].once
        if not (eligible := [d for d in decisions if d.significant and not d.collected & barred]):
            return False
        shares: Iterable[float] = itertools.repeat(outcome.reward / len(eligible))
        if model := self._models.get(outcome.kind):
            rows = np.frombuffer(b"".join(d.terms or b"" for d in eligible), np.float32)
            shares = model.shares(rows.reshape(len(eligible), -1), outcome.reward).tolist()
        for decision, share in zip(eligible, shares, strict=False):
            decision.collected |= bit
            decision.earned += share
            self._credits.append((outcome.id, decision.id, share))
        return True
