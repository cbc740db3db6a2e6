"""Estimates what a policy would have earned on the discrete decisions in a ledger."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.io.times.text import as_text
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.task import Task
from simduct.live.ledger.seen import seen_by_incumbents
from simduct.live.ledger.store import USABLE, Ledger
from simduct.live.policies.calling import Exploration, PolicyCaller, PolicyChoice, snapshot_of
from simduct.live.policies.estimates import MOST_CONTEXT, Estimates, estimate
from simduct.policy.seen import SEEN_UNTIL, is_known, new_from

MOST_DECISIONS = 500_000

_CHUNK = 10_000  # Decisions.


@dataclass(frozen=True)
class LogEvaluation:
    """A policy's off-policy estimates, and which decisions they rest on.

    Attributes:
        learned: How many decisions lie in time that the evaluated policy, or the one that made
            them, was trained on. They are among the `decisions` only if that was allowed.
        start: The time of the first decision.
        end: The time of the last decision.
        held_out: Whether no policy was trained on their time; None if that is not known of one.
    """

    estimates: Estimates
    decisions: int
    learned: int
    start: float
    end: float
    held_out: bool | None


def evaluate_on_log(
    task: Task, file: Path, policy: PolicyChoice, *, allow_seen: bool = False
) -> LogEvaluation:
    """Estimate a policy's reward from the newest settled decisions whose action was random.

    Unless `allow_seen`, it leaves out time that `policy` or the logged policy has seen.
    """
    logic = TaskLogic(task)
    if not (levels := [len(each) for each in logic.controls.levels]):
        raise InputError(
            "Logged rewards can judge only discrete actions. Try it with `simduct live --shadow`."
        )
    caller, parts = PolicyCaller(logic, snapshot_of(logic, policy), Exploration()), []

    def numbered(actions: Array) -> Array:
        places = actions.reshape(len(actions), -1).T.astype(np.intp)
        return np.asarray(np.ravel_multi_index(tuple(places), levels))

    with closing(Ledger(file, logic)) as ledger, ledger.snapshot():
        found = ledger.select(
            "SELECT id, time, coalesce(proposed, action), propensity, reward, observation, policy "
            f"FROM settled JOIN decisions ON id = decision WHERE propensity < 1 AND {USABLE} "
            "AND coalesce(refusal, '') NOT LIKE 'range of %' "
            "ORDER BY settled.position DESC LIMIT ?",
            MOST_DECISIONS,
        )
        kind, incumbents = ledger.kind_of_events(), seen_by_incumbents(ledger)
        while rows := found.fetchmany(_CHUNK):
            ids, times, commands, propensities, rewards, stored, versions = zip(*rows, strict=True)
            taken = logic.controls.actions(ledger.commands(commands))
            seen = ledger.observations(stored)
            contexts = seen.reshape(len(rows), -1)[:, -MOST_CONTEXT:].copy()
            own = numbered(caller(seen, np.array(ids)).plain)
            ends = [new_from(incumbents.get(version, {}), kind) for version in versions]
            parts.append((times, ends, numbered(taken), propensities, rewards, own, contexts))
    if sum(len(part[0]) for part in parts) < 2:
        raise InputError(
            f"{file} has no decisions that were left to chance and whose wait is over. Run "
            "`simduct live` with --explore 0.1."
        )
    moments, logged_until, *columns = map(np.concatenate, zip(*parts, strict=True))
    record = caller.snapshot.record
    until = np.maximum(logged_until, new_from(record.get(SEEN_UNTIL, {}), kind))
    learned = moments < until
    if (kept := ~learned | allow_seen).sum() < 2:
        raise InputError(
            f"{file} has no unseen decisions to judge by: events up to {as_text(until.max())} have "
            f"been learned from, and its last that can be used is at {as_text(moments.max())}. Let "
            "the loop run on, or add --allow-seen for an in-sample estimate."
        )
    moments, taken, chances, earned, own, contexts = (each[kept] for each in (moments, *columns))
    used, numbers = np.unique([taken, own], return_inverse=True)
    taken, own = numbers.reshape(2, -1)
    choices = own[:, None] == np.arange(len(used))
    estimates = estimate(taken, chances, earned, choices, contexts, moments)
    known = all(map(is_known, [*incumbents.values(), *([record[SEEN_UNTIL]] if record else [])]))
    held_out = False if learned[kept].any() else known or None
    span = float(moments.min()), float(moments.max())
    return LogEvaluation(estimates, len(taken), int(learned.sum()), *span, held_out)
