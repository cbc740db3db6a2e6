"""The durable loop: events, features, policy, sandbox, outcomes and credit, a batch to a commit."""

import json
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.core.files import prepare_folder
from simduct.core.values import require_seconds
from simduct.learn.interrupts import deferring_interrupts, locked
from simduct.live.acting import Order
from simduct.live.books import Books
from simduct.live.data import Data, open_intake, sources_of
from simduct.live.dealer import Dealer
from simduct.live.desk import Desk
from simduct.live.dispatch import UNKNOWN, Dispatcher, idempotency_key
from simduct.live.intake import BATCH, IDLE, POLL, Intake, Taken
from simduct.live.ledger import PENDING, SENT, Ledger
from simduct.live.players import Choice, Player
from simduct.live.rounds import Decided, play_rounds
from simduct.live.scenario import as_task
from simduct.live.task import Task
from simduct.live.tracker import Tracked

_ORDERS = 256  # In a batch. A stop waits for them, and a crash leaves them in doubt.
_BATCH_BYTES = 64 << 20  # Of observations.


class Loop:
    """Goes on from where the ledger stands. After an exception it must be made anew."""

    def __init__(
        self,
        desk: Desk,
        intake: Intake,
        ledger: Ledger,
        player: Player,
        *,
        execute: bool,
        generated: bool,
    ) -> None:
        self._intake, self._ledger, self._player = intake, ledger, player
        self._dealer, self.books = Dealer(desk), Books(desk, ledger)
        self._keys, executor = self._dealer.tracker.keys, desk.task.executor
        self._dispatcher = Dispatcher(executor) if execute and executor else None
        self.batch = max(1, min(BATCH, _BATCH_BYTES // (4 * desk.sight.depth * desk.sight.width)))
        self.batch = min(self.batch, _ORDERS) if execute else self.batch
        if state := ledger.noted("intake"):
            intake.restore(state, ledger.ids())
            self._keys.restore(ledger.keys())
        self._settle_mode(execute, generated)
        self._send(1, again=True)

    def _settle_mode(self, execute: bool, generated: bool) -> None:
        """Made-up events must never mix with real ones, nor a paper position with a real one."""
        ledger, mode = self._ledger, {"execute": execute, "generated": generated}
        before = ledger.noted("mode") if ledger.noted("intake") else mode
        if before["generated"] != generated:
            kinds = ["generated", "real"][:: 1 if before["generated"] else -1]
            raise InputError(
                f"{ledger.file} holds {kinds[0]} events, and these are {kinds[1]}. "
                f"{'Give --data' if generated else 'Leave --data out'}, or choose another --ledger."
            )
        if before["execute"] and not execute:
            raise InputError(
                f"{ledger.file} has been executed for real, so it cannot go on on paper. Add "
                "--execute, or choose another --ledger."
            )
        with ledger.transaction():
            if execute and not before["execute"]:
                self._dealer.renew(slots := self._keys.followed())
                ledger.keep_keys(self._keys.rows(slots))
            ledger.note("mode", mode)

    def advance(self) -> bool:
        """Work off one batch, and commit it. Returns False if there was none."""
        # An order may fail, so its key's next event must wait for the answer.
        if not (taken := self._intake.take(self.batch, singly=bool(self._dispatcher))):
            return False
        tracked, first = (
            self._dealer.tracker.add(taken.events, taken.streams),
            self.books.decisions + 1,
        )
        made, happened = play_rounds(self._dealer, tracked, self._player, first)
        with self._ledger.transaction():
            now = self._intake.clock
            self.books.enter(taken.events, made, happened, self._player.version, now)
            self._keep(taken, tracked, now)
            if self._dispatcher:
                self._order(tracked, made)
        self._send(first)
        return True

    def _keep(self, taken: Taken, tracked: Tracked, now: float) -> None:
        ledger, duplicates = self._ledger, self._intake.duplicates
        ledger.add("aside", taken.aside)
        ledger.keep_keys(self._keys.rows(tracked.slots), self._keys.sweep(now))
        ids = [
            (stream, batch[1][-1] + duplicates[stream].memory, json.dumps(batch))
            for stream, batch in taken.ids.items()
            if batch[1]
        ]
        ledger.keep_ids(ids, now)
        ledger.note("intake", self._intake.state())

    def _order(self, tracked: Tracked, made: Decided) -> None:
        """Orders are committed before they are sent, so that none is sent and then forgotten."""
        events, stored = tracked.events[made.rows], self._ledger.stored
        parts = made.ids.tolist(), events.keys, events.times.tolist(), stored(made.commands)
        rows = zip(parts[0], map(idempotency_key, *parts), stored(made.previous), strict=True)
        self._ledger.add("orders", [(*row, PENDING, None) for row in rows])

    def _send(self, first: int, *, again: bool = False) -> None:
        ledger, names = self._ledger, self._dealer.desk.controls.names
        if not (self._dispatcher and (pending := ledger.pending_orders(first))):
            return
        statuses, slots = [], []
        for number, token, key, moment, action, previous in pending:
            commands = dict(zip(names, ledger.commands([action])[:, 0].tolist(), strict=True))
            status, error = self._dispatcher.send(Order(token, key, moment, commands))
            if again and status != SENT:  # The call before the crash may have acted.
                status, error = UNKNOWN, f"{status} after a restart" + f": {error}" * bool(error)
            statuses.append((status, error, number))
            if status != SENT:
                self.books.creditor.withdraw(number)
                if (slot := self._keys.slot_of(key)) is not None:
                    self._dealer.put_back(slot, ledger.commands([previous])[:, 0])
                    slots.append(slot)
        with ledger.transaction():
            ledger.set_status(statuses)
            ledger.keep_keys(self._keys.rows(np.array(slots, np.intp)))


def run(
    task: Task | str,
    data: Data,
    ledger: str | os.PathLike[str],
    *,
    policy: Choice = None,
    explore: float = 0.0,
    seed: int = 0,
    execute: bool = False,
    idle: float = IDLE,
    growing: bool = False,
    watch: Callable[[int, float], object] = lambda decisions, time: None,
) -> dict[str, Any]:
    """Decide on every event that the ledger has not had yet, and return its totals.

    It ends with the data, at Ctrl-C or SIGTERM, or when `watch` returns something true.

    Args:
        task: A live `Task`, or an ID from the catalogue.
        data: A source, or one for each stream by name; None for the task's generated events.
        ledger: The SQLite file, which is made if it is not there.
        policy: A run, "random", "idle", or a function of a batch of observations. By default the
            task's scripted one.
        explore: The chance of a random action in its place.
        seed: For those, and for generated events.
        execute: Send the actions to the task's real executor.
        idle: The seconds after which a silent partition no longer holds the others back.
        growing: The files will get more events, so leave those that one may yet come before.
        watch: Gets the number of decisions and the newest event's time, several times a second.
    """
    desk, file = Desk(as_task(task)), Path(ledger).expanduser()
    player = Player(desk, policy, explore, seed)
    require_seconds("idle", idle)
    if execute and not desk.task.executor:
        raise InputError("This task has no real executor. Give it executor=Executor(send).")
    if (generated := not sources_of(desk.task, data)) and execute:
        raise InputError("Generated events are never executed. Give --data.")
    with ExitStack() as stack:
        intake = stack.enter_context(
            closing(open_intake(desk.task, data, seed, idle, growing=growing))
        )
        prepare_folder(file, "ledger", overwrite=True)
        stack.enter_context(locked(file.with_name(f".{file.name}.lock"), file))
        book = stack.enter_context(closing(Ledger(file, desk, create=True)))
        stop = stack.enter_context(deferring_interrupts())
        loop = Loop(desk, intake, book, player, execute=execute, generated=generated)
        while not (watch(loop.books.decisions, intake.clock) or intake.ended or stop.is_set()):
            if not loop.advance():
                time.sleep(POLL)
        waiting = len(loop.books.creditor.waiting)
        return book.totals() | {"waiting": waiting, "ended": intake.ended}
