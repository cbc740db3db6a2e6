"""Writes a batch's decisions, outcomes and credits to the ledger."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.live.credit.assignment import ArrivedOutcome, CreditAssigner, WaitingDecision
from simduct.live.deciding.logic import OutcomeGroup, TaskLogic
from simduct.live.ledger.owed import owed_rewards
from simduct.live.ledger.store import NOT_SENT, SENT, UNKNOWN, Ledger, Progress
from simduct.live.sources.events import Events
from simduct.live.tracking.rounds import Decisions

_CHUNK = 10_000  # Rows.
_UNSENT_CREDITS = f"""
SELECT position, outcome, decision, credits.reward, kind, status
FROM credits CROSS JOIN orders USING (decision) LEFT JOIN outcomes ON id = outcome
WHERE position > ? AND decision >= ? AND status != '{SENT}' ORDER BY position
"""


class LedgerRecorder:
    """Records batches in a ledger, and assigns their outcomes to the waiting decisions.

    The waiting decisions are not stored apart: a restart finds them in the ledger's tables.
    """

    def __init__(self, logic: TaskLogic, ledger: Ledger) -> None:
        self._logic, self._ledger, self.assigner = logic, ledger, CreditAssigner(logic)
        self.decisions, self.outcomes, clock, first_waiting = ledger.progress()
        self._before_batch = 0, 0  # The last positions in `credits` and `settled` at its start.
        # A reward that the task has since lost or renamed must not be taken for an outcome.
        self._rewards = {*(ledger.noted("kinds") or {}).get("rewards", ())} - {*logic.kinds}
        self._rewards |= {logic.kinds[kind] for kind in logic.immediate}
        self._restore(first_waiting, clock)

    def record_batch(
        self,
        events: Events,
        made: Decisions,
        happened: Sequence[OutcomeGroup],
        policies: Array,
        now: float,
    ) -> int:
        """Record a batch within the caller's transaction, and return how many decisions settled."""
        ledger, assigner = self._ledger, self.assigner
        own = made.ids.tolist(), *self._origins(events, made.rows)
        significant = made.significant.tolist()
        penalties = self._logic.penalties(made.refusals)
        details = *self._details(made), penalties.tolist(), made.propensities.tolist()
        ledger.add("decisions", [*zip(*own, *details, policies.tolist(), significant, strict=True)])
        terms = assigner.terms(made.observations, made.commands)
        decisions = [*map(WaitingDecision, *own, significant, (0 - penalties).tolist(), terms)]
        rows, outcomes = self._arrivals(events, happened)
        ledger.add("outcomes", [(*o[:4], self._logic.kinds[o.kind], o.reward) for o in outcomes])

        # At one event, the outcome comes first: it cannot be due to the decision made there.
        done, immediate = 0, self._logic.immediate
        places = np.searchsorted(made.rows, rows).tolist()
        for outcome, before in zip(outcomes, places, strict=True):
            at_decision = outcome.kind in immediate
            for decision in decisions[done : before + at_decision]:
                assigner.decided(decision)
            if at_decision:
                assigner.charge(outcome.id, decisions[before], outcome.reward)
            else:
                assigner.arrived(outcome)
            done = before + at_decision
        for decision in decisions[done:]:
            assigner.decided(decision)
        assigner.expire(now)
        credits, settled = assigner.take()
        self._before_batch = ledger.last_position("credits"), ledger.last_position("settled")
        ledger.add("credits", credits)
        ledger.add("settled", settled)

        self.decisions, self.outcomes = self.decisions + len(decisions), self.outcomes + len(rows)
        first = next(iter(assigner.waiting), self.decisions + 1)
        ledger.note("books", Progress(self.decisions, self.outcomes, now, first)._asdict())
        return len(settled)

    def open(self) -> None:
        """Note the task's kinds, and credit what is owed for outcomes that have become rewards.

        Call it within a transaction, before anything else is written.
        """
        logic, ledger, earlier = self._logic, self._ledger, self._ledger.noted("kinds")
        late = [name for name in logic.kinds if name not in self._rewards]
        ledger.note("kinds", {"rewards": sorted(self._rewards), "outcomes": late})
        # A ledger without the note has had nothing but outcomes.
        moved = [k for k in logic.immediate if not earlier or logic.kinds[k] in earlier["outcomes"]]
        if not (moved and self.decisions):
            return
        for number, *origin, kind, reward in owed_rewards(logic, ledger, moved):
            self.outcomes += 1
            ledger.add("outcomes", [(self.outcomes, *origin, logic.kinds[kind], reward)])
            if decision := self.assigner.waiting.get(number):  # A settled one never changes.
                self.assigner.charge(self.outcomes, decision, reward)
        ledger.add("credits", self.assigner.take()[0])
        ledger.note("books", ledger.noted("books") | {"outcomes": self.outcomes})

    def refund(self, first: int) -> None:
        """Take back credits of the last batch's decisions, from `first` on, with no order sent.

        Each loses the default reward, which it got if its wait ended within that batch. It loses
        its own rewards too, unless the order may have acted. Call this within the transaction that
        has given the orders their status.
        """
        ledger, (credited, settled) = self._ledger, self._before_batch
        if not (credits := ledger.select(_UNSENT_CREDITS, credited, first).fetchall()):
            return
        query = "SELECT decision, position FROM settled WHERE position > ? AND decision >= ?"
        places = dict(ledger.select(query, settled, first))
        for position, outcome, number, reward, kind, status in credits:
            if outcome is None or (kind in self._rewards and status != UNKNOWN):
                ledger.select("DELETE FROM credits WHERE position = ?", position)
                ledger.select("DELETE FROM outcomes WHERE id = ?", outcome)
                if decision := self.assigner.waiting.get(number):
                    decision.earned -= reward
                else:
                    update = "UPDATE settled SET reward = reward - ? WHERE position = ?"
                    ledger.select(update, reward, places[number])

    def _origins(self, events: Events, rows: Array) -> tuple[list[Any], list[Any], list[Any]]:
        """Return the times, keys and business ids of the events at these rows."""
        names = events.texts.get(self._logic.task.business_id or "")
        ids = [None] * len(rows) if names is None else [each or None for each in names[rows]]
        return events.times[rows].tolist(), events.keys[rows].tolist(), ids

    def _details(self, made: Decisions) -> list[Any]:
        """Return the columns `observation`, `action`, `proposed` and `refusal`."""
        ledger, changed = self._ledger, (made.proposed != made.commands).any(axis=0)
        stored = np.flatnonzero(changed | (made.refusals != 0))
        proposed = np.full(len(made.ids), None, object)
        proposed[stored] = ledger.stored(made.proposed[:, stored])
        return [
            blobs(made.observations),
            ledger.stored(made.commands),
            proposed.tolist(),
            np.array(self._logic.reasons, object)[made.refusals].tolist(),
        ]

    def _arrivals(
        self, events: Events, happened: Sequence[OutcomeGroup]
    ) -> tuple[Array, list[ArrivedOutcome]]:
        """Return the events' rows and their outcomes, in order. At one event, rewards come last."""
        if not happened:
            return np.zeros(0, np.intp), []
        rows = np.concatenate([each.where for each in happened])
        kinds = np.concatenate([np.full(len(each.where), each.kind) for each in happened])
        rewards = np.concatenate([each.rewards for each in happened])
        since = np.concatenate([each.earliest for each in happened])
        order = np.lexsort((kinds, np.isin(kinds, self._logic.immediate), rows))
        ids = range(self.outcomes + 1, self.outcomes + 1 + len(order))
        values = (column[order].tolist() for column in (kinds, rewards, since))
        rows = rows[order]
        return rows, [*map(ArrivedOutcome, ids, *self._origins(events, rows), *values)]

    def _restore(self, first: int, now: float) -> None:
        """Give the assigner the decisions from the id `first` on, and the outcomes still held."""
        ledger, assigner, kinds = self._ledger, self.assigner, self._logic.kinds
        stored = ledger.select(
            "SELECT id, time, key, business_id, significant, 0 - penalty, observation, action "
            "FROM decisions WHERE id >= ? ORDER BY id",
            first,
        )
        while rows := stored.fetchmany(_CHUNK):
            *own, observations, commands = zip(*rows, strict=True)
            terms = assigner.terms(ledger.observations(observations), ledger.commands(commands))
            for decision in map(WaitingDecision, *own, terms):
                assigner.decided(decision)
        assigner.take()  # What `most_waiting` has just settled is in the ledger already.
        bits = {name: 1 << kind for kind, name in enumerate(kinds)}
        bits |= dict.fromkeys(self._rewards, 0)
        for number, kind, share in ledger.select(
            "SELECT decision, kind, credits.reward FROM credits JOIN outcomes ON id = outcome "
            "WHERE decision >= ? ORDER BY credits.position",
            first,
        ):
            if number in assigner.waiting:
                assigner.waiting[number].collected |= bits.get(kind, 1 << len(bits))
                assigner.waiting[number].earned += share
        for (number,) in ledger.select(NOT_SENT):
            assigner.withdraw(number)
        for *own, kind, reward in ledger.select(
            "SELECT id, time, key, business_id, kind, reward FROM outcomes "
            "WHERE time >= ? AND business_id NOT NULL "
            "AND id NOT IN (SELECT outcome FROM credits WHERE outcome NOT NULL) ORDER BY id",
            now - assigner.patience,
        ):
            if bits.get(kind):
                assigner.hold(ArrivedOutcome._make([*own, kinds.index(kind), reward, -math.inf]))


def blobs(rows: Array) -> list[bytes]:
    """Return each row as little-endian float32 bytes."""
    flat = np.ascontiguousarray(rows, "<f4").reshape(len(rows), math.prod(rows.shape[1:]))
    return list(flat.view(f"V{4 * flat.shape[1]}")[:, 0].tolist())
