"""Turns a batch's decisions and outcomes into the ledger's rows, and settles them."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.live.credit.creditor import Arrived, Credit, Creditor, Waiting
from simduct.live.credit.shapley import Terms
from simduct.live.deciding.desk import Desk, Happened
from simduct.live.deciding.rounds import Decided
from simduct.live.ledger.owed import owed_rewards
from simduct.live.ledger.store import Ledger
from simduct.live.sources.events import Events

_AT_ONCE = 10_000  # Rows.


class Books:
    """The waiting decisions are not stored apart: a restart finds them in the ledger's tables."""

    def __init__(self, desk: Desk, ledger: Ledger) -> None:
        self._desk, self._ledger, self._terms = desk, ledger, Terms(desk)
        self._kinds = desk.kinds
        self.creditor = Creditor(desk.task, self._terms)
        self.decisions = self.outcomes = 0
        self._entered: tuple[list[Arrived], list[Credit], int] = [], [], 0
        # A reward that the task has since lost or renamed must not be taken for an outcome.
        self._rewards = {*(ledger.noted("kinds") or {}).get("rewards", ())} - {*desk.kinds}
        self._rewards |= {desk.kinds[kind] for kind in desk.immediate}
        if kept := ledger.noted("books"):
            self.decisions, self.outcomes = kept["decisions"], kept["outcomes"]
            self._restore(kept["first_waiting"], kept["clock"])

    def enter(
        self,
        events: Events,
        made: Decided,
        happened: Sequence[Happened],
        policies: Array,
        now: float,
    ) -> int:
        """Within a transaction. Returns how many decisions' waits have ended."""
        ledger, creditor = self._ledger, self.creditor
        own = made.ids.tolist(), *self._origins(events, made.rows)
        significant = made.significant.tolist()
        penalties = self._desk.penalties(made.refusals)
        details = *self._details(made), penalties.tolist(), made.propensities.tolist()
        ledger.add("decisions", [*zip(*own, *details, policies.tolist(), significant, strict=True)])
        terms = self._packed(made.observations, made.commands)
        decisions = [*map(Waiting, *own, significant, (0 - penalties).tolist(), terms)]
        rows, outcomes = self._arrivals(events, happened)
        ledger.add("outcomes", [(*o[:4], self._kinds[o.kind], o.reward) for o in outcomes])

        # At one event, the outcome comes first: it cannot be due to the decision made there.
        done, immediate = 0, self._desk.immediate
        for outcome, before in zip(
            outcomes, np.searchsorted(made.rows, rows).tolist(), strict=True
        ):
            at_decision = outcome.kind in immediate
            for decision in decisions[done : before + at_decision]:
                creditor.decided(decision)
            if at_decision:
                creditor.charge(outcome.id, decisions[before], outcome.reward)
            else:
                creditor.arrived(outcome)
            done = before + at_decision
        for decision in decisions[done:]:
            creditor.decided(decision)
        creditor.expire(now)
        ledger.add("credits", creditor.credits)
        ledger.add("settled", settled := creditor.settled)
        self._entered = outcomes, creditor.credits, len(settled)
        creditor.credits, creditor.settled = [], []

        self.decisions, self.outcomes = self.decisions + len(decisions), self.outcomes + len(rows)
        counts = {"decisions": self.decisions, "outcomes": self.outcomes, "clock": now}
        first = next(iter(creditor.waiting), self.decisions + 1)
        ledger.note("books", counts | {"first_waiting": first})
        return len(settled)

    def open(self) -> None:
        """Note the task's rewards and outcomes, and charge what is owed for those that have moved.

        Call it within a transaction, before anything else is written.
        """
        desk, ledger, earlier = self._desk, self._ledger, self._ledger.noted("kinds")
        late = [name for name in desk.kinds if name not in self._rewards]
        ledger.note("kinds", {"rewards": sorted(self._rewards), "outcomes": late})
        # A ledger without the note has had nothing but outcomes.
        moved = [k for k in desk.immediate if not earlier or desk.kinds[k] in earlier["outcomes"]]
        if not (moved and self.decisions):
            return
        for number, *origin, kind, reward in owed_rewards(desk, ledger, moved):
            self.outcomes += 1
            ledger.add("outcomes", [(self.outcomes, *origin, desk.kinds[kind], reward)])
            if decision := self.creditor.waiting.get(number):  # A settled one never changes.
                self.creditor.charge(self.outcomes, decision, reward)
        ledger.add("credits", self.creditor.credits)
        self.creditor.credits = []
        ledger.note("books", ledger.noted("books") | {"outcomes": self.outcomes})

    def refund(self, decision_ids: Collection[int]) -> None:
        """Take back the rewards of the last batch's decisions that were never carried out.

        Call it within the transaction that gives their orders a status.
        """
        outcomes, credits, settled = self._entered
        rewards = {each.id for each in outcomes if each.kind in self._desk.immediate}
        void = [each for each in credits if each[1] in decision_ids and each[0] in rewards]
        self._ledger.take_back(void, len(credits), settled)
        for _, number, reward in void:
            if decision := self.creditor.waiting.get(number):
                decision.earned -= reward

    def _origins(self, events: Events, rows: Array) -> tuple[list[Any], list[Any], list[Any]]:
        """The times, keys and business ids."""
        names = events.texts.get(self._desk.task.business_id or "")
        ids = [None] * len(rows) if names is None else [each or None for each in names[rows]]
        return events.times[rows].tolist(), events.keys[rows].tolist(), ids

    def _details(self, made: Decided) -> list[Any]:
        ledger, changed = self._ledger, (made.proposed != made.commands).any(axis=0)
        stored = np.flatnonzero(changed | (made.refusals != 0))
        proposed = np.full(len(made.ids), None, object)
        proposed[stored] = ledger.stored(made.proposed[:, stored])
        return [
            blobs(made.observations),
            ledger.stored(made.commands),
            proposed.tolist(),
            np.array(self._desk.reasons, object)[made.refusals].tolist(),
        ]

    def _arrivals(
        self, events: Events, happened: Sequence[Happened]
    ) -> tuple[Array, list[Arrived]]:
        """In the order of their events, whose rows come first. At one, rewards follow outcomes."""
        if not happened:
            return np.zeros(0, np.intp), []
        rows = np.concatenate([each.where for each in happened])
        kinds = np.concatenate([np.full(len(each.where), each.kind) for each in happened])
        rewards = np.concatenate([each.rewards for each in happened])
        since = np.concatenate([each.earliest for each in happened])
        order = np.lexsort((kinds, np.isin(kinds, self._desk.immediate), rows))
        ids = range(self.outcomes + 1, self.outcomes + 1 + len(order))
        values = (column[order].tolist() for column in (kinds, rewards, since))
        return rows[order], [*map(Arrived, ids, *self._origins(events, rows[order]), *values)]

    def _packed(self, observations: Array, commands: Array) -> Sequence[bytes | None]:
        if not self.creditor.models:
            return [None] * len(observations)
        return blobs(self._terms(observations, commands))

    def _restore(self, first: int, now: float) -> None:
        ledger, creditor = self._ledger, self.creditor
        stored = iter(ledger.decisions_from(first))
        while rows := [*itertools.islice(stored, _AT_ONCE)]:
            *own, observations, commands = zip(*rows, strict=True)
            terms = self._packed(ledger.observations(observations), ledger.commands(commands))
            for decision in map(Waiting, *own, terms):
                creditor.decided(decision)
        creditor.credits, creditor.settled = [], []  # Of those that a full key has pushed out.
        bits = {name: 1 << kind for kind, name in enumerate(self._kinds)}
        bits |= dict.fromkeys(self._rewards, 0)
        for number, kind, share in ledger.collected_from(first):
            if number in creditor.waiting:
                creditor.waiting[number].collected |= bits.get(kind, 1 << len(bits))
                creditor.waiting[number].earned += share
        for number in ledger.not_sent():
            creditor.withdraw(number)
        for *own, kind, reward in ledger.unclaimed_since(now - creditor.patience):
            if bits.get(kind):
                creditor.hold(Arrived._make([*own, self._kinds.index(kind), reward, -math.inf]))


def blobs(rows: Array) -> list[bytes]:
    flat = np.ascontiguousarray(rows, "<f4").reshape(len(rows), math.prod(rows.shape[1:]))
    return list(flat.view(f"V{4 * flat.shape[1]}")[:, 0].tolist())
