"""Runs the loop, together with the ledger's lock, the metrics and the learner."""

import functools
import os
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError, log
from simduct.core.values import require_seconds
from simduct.io.locks import locked
from simduct.learn.interrupts import deferring_interrupts
from simduct.live.deciding.ends import END
from simduct.live.deciding.logic import TaskLogic
from simduct.live.deciding.slew import require_slow_forgetting
from simduct.live.definition.task import Task, as_task
from simduct.live.learning.process import (
    LearnerProcess,
    Learning,
    claim_folder,
    preset_for,
    require_possible,
)
from simduct.live.ledger.store import Ledger, prepare_ledger
from simduct.live.loop.active_policies import ActivePolicies
from simduct.live.loop.batches import Loop
from simduct.live.loop.metrics import LoopMetrics
from simduct.live.monitoring.failsafe import Failsafe
from simduct.live.policies.calling import Exploration, PolicyChoice, candidate_of, snapshot_of
from simduct.live.policies.deployment import Deployment
from simduct.live.sources.intake.merging import IDLE, POLL
from simduct.live.sources.opening import RECORDED, Data, kind_of_events, open_intake, sources_of
from simduct.live.tracking.states import KeyStates


def run(
    task: Task | str,
    data: Data,
    ledger: str | os.PathLike[str],
    *,
    policy: PolicyChoice = None,
    shadow: PolicyChoice = None,
    learn: Learning | None = None,
    failsafe: Failsafe | None = None,
    explore: float = 0.0,
    seed: int = 0,
    execute: bool = False,
    idle: float = IDLE,
    growing: bool = False,
    metrics_port: int | None = None,
    watch: Callable[[int, float], object] = lambda decisions, time: None,
) -> dict[str, Any]:
    """Decide on every event that the ledger has not had yet, and return its totals.

    It ends with the data, at Ctrl-C or SIGTERM, or when `watch` returns something true.

    Args:
        task: A live `Task`, or an ID from the catalogue.
        data: A source, or one for each stream by name; None for the task's generated events.
        ledger: The SQLite file, which is made if it is not there.
        policy: A run, "scripted", "random", "idle", or a function of a batch of observations. By
            default the ledger's incumbent, which at first is the scripted one.
        shadow: A candidate policy for `simduct promote`. None of its actions is carried out.
        learn: A `Learning`, to go on learning from the decisions in another process.
        failsafe: When the safe policy takes over; by default `Failsafe()`.
        explore: The chance of a random action in the policy's place.
        seed: The seed of random actions and of generated events.
        execute: Send the actions to the task's real executor.
        idle: The seconds after which a silent partition no longer holds the others back.
        growing: Whether the files are still being written. Events that a new one may yet precede
            are then left for the next run, and so is a last line without a line break.
        metrics_port: Serve Prometheus metrics there, on loopback.
        watch: Gets the number of decisions and the newest event's time, several times a second.
    """
    logic, file = TaskLogic(as_task(task)), Path(ledger).expanduser()
    given = None if policy is None else snapshot_of(logic, policy)
    offered = None if shadow is None else candidate_of(logic, shadow)
    exploration, guard = Exploration(seed, explore, bool(learn)), failsafe or Failsafe()
    require_seconds("idle", idle)
    require_slow_forgetting(logic.task)
    generated = not sources_of(logic.task, data)
    _require_compatible(logic.task, generated, execute, bool(offered or explore), learn, guard)
    if learn:
        require_possible(learn, policy)
    with ExitStack() as stack:
        metrics = None
        if metrics_port is not None:
            metrics = stack.enter_context(closing(LoopMetrics(logic, metrics_port)))
        intake = stack.enter_context(
            closing(open_intake(logic.task, data, seed, idle, growing=growing, execute=execute))
        )
        prepare_ledger(file)
        real = file.resolve()  # Loops that reach one ledger by different links share its lock.
        stack.enter_context(locked(real.with_name(f".{real.name}.lock"), file))
        opened = stack.enter_context(closing(Ledger(file, logic, create=True)))
        if learn:
            claim_folder(learn, opened)
        stop = stack.enter_context(deferring_interrupts())
        active = functools.partial(ActivePolicies, opened, given, offered, exploration, guard)
        events = kind_of_events(generated, seed)
        loop = Loop(logic, intake, opened, active, metrics, execute=execute, events=events)
        learner, failed = None, False
        if learn:
            preset_for(logic.task.preset, loop.active.incumbent.snapshot.record, learn.settings)
            learner = stack.enter_context(
                closing(LearnerProcess(learn, file, logic.task.preset, seed))
            )
        while not (watch(loop.recorder.decisions, intake.clock) or intake.ended or stop.is_set()):
            if not loop.advance():
                time.sleep(POLL)
            if learn and learner:
                failed = failed or _has_failed(learner, opened)
                if metrics:
                    metrics.show_learner(Path(learn.folder).name, not failed)
        if learner and not failed:
            if not intake.ended:
                stop.set()
            learner.finish(hurry=stop)
            failed = _has_failed(learner, opened)
        learned = {"learner_failed": failed} if learn else {}
        return _totals(logic, opened) | {"ended": intake.ended} | learned


def totals_of(task: Task, file: Path) -> dict[str, Any]:
    """Return the totals that `run` returns, from a ledger, without running the loop."""
    with closing(Ledger(file, logic := TaskLogic(task))) as ledger:
        return _totals(logic, ledger)


def _totals(logic: TaskLogic, ledger: Ledger) -> dict[str, Any]:
    with ledger.snapshot():
        deployment, (seen, seen_reward) = Deployment.of(ledger), ledger.trained_on()
        ends = ledger.select("SELECT reason FROM journal WHERE event = ?", END)
        return ledger.totals() | {
            "ends": dict(Counter(reason.partition(': the key "')[0] for (reason,) in ends)),
            "seen_decisions": seen,
            "seen_reward": seen_reward,
            "signals": _shown_memory(logic, ledger),
            "generated": ledger.kind_of_events() not in ("", RECORDED),
            "policy": deployment.incumbent,
            "candidate": deployment.candidate,
        }


def _shown_memory(logic: TaskLogic, ledger: Ledger) -> dict[str, float]:
    """Return the mean over the keys of each of the task's `signals` that the keys store."""
    if not (names := [name for name in logic.task.signals if name in logic.memory]):
        return {}
    (states := KeyStates(logic)).restore(ledger.keys(), ledger.noted("kept"))
    kept = states.kept()
    return {name: statistics.fmean(kept[name]) for name in names if len(kept[name])}


def _require_compatible(
    task: Task, generated: bool, execute: bool, trying: bool, learn: object, failsafe: object
) -> None:
    if execute and not task.executor:
        raise InputError("This task has no real executor. Give it executor=Executor(send).")
    if generated and execute:
        raise InputError("Generated events are never executed. Give --data.")
    if not isinstance(failsafe, Failsafe):
        raise InputError(f"failsafe must be a live.Failsafe(...), not {failsafe!r}.")
    if learn is None:
        return
    if not isinstance(learn, Learning):
        raise InputError(f"learn must be a live.Learning(folder), not {learn!r}.")
    if trying:
        raise InputError(
            "A policy that learns explores by itself and brings its own candidates, so --learn "
            "takes neither --explore nor --shadow."
        )


def _has_failed(learner: LearnerProcess, ledger: Ledger) -> bool:
    if status := learner.status:
        reason = f"its process ended with the status {status}"
        log.warning("simduct: nothing more is learned: %s.", reason)
        with ledger.transaction():
            ledger.add_to_journal("learner failure", Deployment.of(ledger).incumbent, reason)
    return bool(status)
