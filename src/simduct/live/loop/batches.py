"""Takes each batch through features, policy, sandbox, outcomes and credit, in one commit."""

import json
import math
import time
from collections.abc import Callable

import numpy as np

from simduct.core.errors import InputError, log
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.acting import Order
from simduct.live.ledger.recording import LedgerRecorder
from simduct.live.ledger.store import PENDING, SENT, UNKNOWN, Ledger
from simduct.live.loop.active_policies import ActivePolicies
from simduct.live.loop.dispatch import Dispatcher, idempotency_key
from simduct.live.loop.metrics import LoopMetrics
from simduct.live.monitoring.alarms import JournalEntry
from simduct.live.monitoring.dropping import DroppingAlarm
from simduct.live.monitoring.reference import REWARDS
from simduct.live.sources.intake.merging import BATCH, Intake, OrderedBatch
from simduct.live.sources.opening import RECORDED
from simduct.live.tracking.rounds import Decisions
from simduct.live.tracking.states import KeyStates
from simduct.live.tracking.tracker import TrackedEvents

_ORDERS = (
    256  # In a batch. They are few, as a stop waits for them and a crash leaves them in doubt.
)
_WATCHED = 1024  # Events in a batch if rewards may drift, which is checked between batches.
_BATCH_BYTES = 64 << 20  # Of observations.


class Loop:
    """The loop, which resumes from the state in its ledger. After an exception, make a new one.

    Args:
        active: Makes the `ActivePolicies` from the keys' states and `execute`. That writes to the
            ledger, so it is called only once the ledger is known to fit.
        events: The kind of the events, from `kind_of_events`.
    """

    def __init__(
        self,
        logic: TaskLogic,
        intake: Intake,
        ledger: Ledger,
        active: Callable[[KeyStates, bool], ActivePolicies],
        metrics: LoopMetrics | None,
        *,
        execute: bool,
        events: str,
    ) -> None:
        self._intake, self._ledger, self._metrics = intake, ledger, metrics
        self._states, self.recorder = KeyStates(logic), LedgerRecorder(logic, ledger)
        self._keys, executor = self._states.tracker.keys, logic.task.executor
        self._dispatcher = Dispatcher(executor) if execute and executor else None
        fitting = max(1, _BATCH_BYTES // (4 * logic.observer.depth * logic.observer.width))
        self.batch = min(BATCH, fitting, _ORDERS if execute else BATCH)
        converted = False
        if state := ledger.noted("intake"):
            intake.restore(state, ledger.ids(), ledger.malformed)
            converted = self._states.restore(ledger.keys(), ledger.noted("kept"))
        switching = self._require_mode(execute, events)
        self._dropping = DroppingAlarm(logic.task.streams, ledger.noted("dropping"))
        self.active, self._last_event_at = active(self._states, execute), time.monotonic()
        with ledger.transaction():
            ledger.raise_version()
            self.recorder.open()
            if switching:
                self._states.reset(self._keys.followed())
            if switching or converted:
                ledger.keep_keys(self._keys.rows(self._keys.followed()))
            ledger.note("kept", [*logic.initial])
            ledger.note("mode", {"execute": execute, "events": events})
        self._send(1, again=True)

    def _require_mode(self, execute: bool, events: str) -> bool:
        """Raise if generated events would mix with real ones, or a paper position with a real one.

        Returns whether real execution begins now.
        """
        if not (ledger := self._ledger).noted("intake"):
            return False
        before, generated = ledger.noted("mode"), events != RECORDED
        if (before["events"] != RECORDED) != generated:
            theirs, ours = ("real", "generated") if generated else ("generated", "real")
            raise InputError(
                f"{ledger.file} holds {theirs} events, and these are {ours}. "
                f"{'Give --data' if generated else 'Leave --data out'}, or choose another --ledger."
            )
        if before["execute"] and not execute:
            raise InputError(
                f"{ledger.file} has been executed for real, so it cannot go on on paper. Add "
                "--execute, or choose another --ledger."
            )
        return execute and not before["execute"]

    def advance(self) -> bool:
        """Process and commit one batch, and return whether there was one."""
        active, metrics = self.active, self._metrics
        most = min(self.batch, _WATCHED) if REWARDS in active.monitor.drifts else self.batch
        # An order may fail, so its key's next event must wait for the answer.
        taken = self._intake.take(most, singly=bool(self._dispatcher))
        entries = self._process(taken) if taken else []
        if taken and (taken.streams == 0).any():
            self._last_event_at = time.monotonic()
        elif not taken or not len(taken.events):
            entries += self._check_silence()
        if metrics:
            metrics.count_entries(entries)
            metrics.show(active, len(self.recorder.assigner.waiting), self._dropping.alarmed)
        return bool(taken)

    def _process(self, taken: OrderedBatch) -> list[JournalEntry]:
        began, first, now = time.perf_counter(), self.recorder.decisions + 1, self._intake.clock
        if taken.leap:
            self._states.shift_times(taken.leap)
        tracked = self._states.tracker.add(taken.events, taken.streams)
        made, happened = self.active.decide(tracked, first)
        with self._ledger.transaction():
            settled = self.recorder.record_batch(
                taken.events, made, happened, self.active.versions, now
            )
            entries = self.active.record_batch(tracked, made, settled, now)
            self._save_state(taken, tracked, now)
            self._report_dropping(taken)
            if self._dispatcher:
                self._record_orders(taken, tracked, made)
        unsent = self._send(first)
        if self._metrics:
            self._metrics.count_batch(taken, (made, happened), unsent, time.perf_counter() - began)
        return entries

    def _check_silence(self) -> list[JournalEntry]:
        seconds = time.monotonic() - self._last_event_at - self._intake.longest_hold
        if entries := self.active.monitor.check_silence(seconds, self.recorder.decisions + 1):
            with self._ledger.transaction():
                self.active.write_journal(entries, [self._intake.clock] * len(entries))
        return entries

    def _save_state(self, taken: OrderedBatch, tracked: TrackedEvents, now: float) -> None:
        ledger, duplicates = self._ledger, self._intake.duplicates
        ledger.add("aside", taken.aside)
        changed = self._keys.followed() if taken.leap else tracked.slots
        ledger.keep_keys(self._keys.rows(changed), self._keys.sweep(now))
        # The clock has passed the events of a backlog already, but their duplicates may yet come.
        least = -math.inf if taken.delays is None else now
        ids = [
            (stream, max(batch[1][-1], least) + duplicates[stream].memory, json.dumps(batch))
            for stream, batch in taken.ids.items()
            if batch[1]
        ]
        ledger.keep_ids(ids, now)
        ledger.note("intake", self._intake.state())

    def _report_dropping(self, taken: OrderedBatch) -> None:
        for event, reason in self._dropping.follow(taken):
            log.warning("simduct: %s.", reason)
            self._ledger.add_to_journal(event, self.active.incumbent.version, reason)
        self._ledger.note("dropping", self._dropping.state())

    def _record_orders(self, taken: OrderedBatch, tracked: TrackedEvents, made: Decisions) -> None:
        """Record the orders as pending, so that they are committed before any is sent."""
        events, stored = tracked.events[made.rows], self._ledger.stored
        parts = made.ids.tolist(), events.keys, events.times.tolist(), stored(made.commands)
        rows = zip(parts[0], map(idempotency_key, *parts), stored(made.previous), strict=True)
        self._ledger.add("orders", [(*row, PENDING, None) for row in rows])
        # A delay is how much older a decision's event is than its time in the ledger. It is stored
        # so that, after a crash too, an order for an old event of a backlog does not pass for new.
        delays = [] if taken.delays is None else taken.delays[made.rows].tolist()
        self._ledger.note("delays", [*zip(parts[0], delays, strict=False)])

    def _send(self, first: int, *, again: bool = False) -> set[int]:
        """Send the pending orders, and return the decisions that surely were not carried out.

        It begins at the decision `first`. `again` says that a crash may have interrupted sending.
        """
        ledger, names = self._ledger, self._states.logic.controls.names
        if not (self._dispatcher and (pending := ledger.pending_orders(first))):
            return set()
        statuses, slots, delays = [], [], dict(ledger.noted("delays") or ())
        slewed = [each.slew is not None for each in self._states.logic.task.actions.values()]
        for number, token, key, moment, action, previous in pending:
            commands = dict(zip(names, ledger.commands([action])[:, 0].tolist(), strict=True))
            order = Order(token, key, moment - delays.get(number, 0.0), commands)
            status, error = self._dispatcher.send(order)
            if again and status != SENT:  # The call before the crash may have acted.
                status, error = UNKNOWN, f"{status} after a restart" + f": {error}" * bool(error)
            if self._metrics:
                self._metrics.count_order(status)
            statuses.append((status, error, number))
            if status != SENT:
                self.recorder.assigner.withdraw(number)
                if (slot := self._keys.slot_of(key)) is not None:
                    # An order in doubt may have acted. Whatever is within the slew limit of its
                    # command is also within that of the earlier one, but not the other way round.
                    earlier, own = ledger.commands([previous, action]).T
                    doubted = np.logical_and(slewed, status == UNKNOWN)
                    self._states.set_commands(slot, np.where(doubted, own, earlier))
                    slots.append(slot)
        with ledger.transaction():
            ledger.set_status(statuses)
            ledger.keep_keys(self._keys.rows(np.array(slots, np.intp)))
            self.recorder.refund(pending[0][0])
        return {number for status, _, number in statuses if status not in (SENT, UNKNOWN)}
