"""Finds what a ledger's decisions are still owed when an outcome becomes a reward at the decision.

An outcome is worked out at the key's next event. Every decision has therefore had it, except the
last of each key, and the last before a key was forgotten.
"""

import math
from collections.abc import Sequence

import numpy as np

from simduct.core.errors import log
from simduct.core.values import PREVIOUS, TIME, Array
from simduct.live.deciding.functions import Signals
from simduct.live.deciding.logic import TaskLogic
from simduct.live.deciding.slew import DECIDED
from simduct.live.ledger.store import PENDING, SENT, UNKNOWN, Ledger
from simduct.live.sources.events import Events
from simduct.live.tracking.states import KeyStates

Owed = tuple[int, float, str, str | None, int, float]
"""A decision's id, time, key and business id, and the kind and value of a reward it is owed."""

_LAST_DECISIONS = f"""
SELECT id, time, key, business_id, action, coalesce(previous, iif(gap <= ?1, earlier, NULL), ?2)
FROM (
    SELECT id, time, key, business_id, action, lag(action) OVER own AS earlier,
        time - lag(time) OVER own AS gap, lead(time) OVER own - time AS pause
    FROM decisions WINDOW own AS (PARTITION BY key ORDER BY id)
) LEFT JOIN orders ON decision = id
WHERE (pause IS NULL OR pause > ?1)
    AND coalesce(status, '{SENT}') IN ('{SENT}', '{PENDING}', '{UNKNOWN}')
ORDER BY id
"""


def owed_rewards(logic: TaskLogic, ledger: Ledger, kinds: Sequence[int]) -> list[Owed]:
    """Return the rewards of these kinds that no decision has had yet, in the decisions' order."""
    task, names = logic.task, logic.controls.names
    # Events of another stream keep a key from being forgotten, and the ledger lacks most of them.
    alone = len(task.streams) == 1
    forget = task.forget if alone and task.forget else math.inf
    rows = ledger.select(_LAST_DECISIONS, forget, *ledger.stored(logic.controls.safe)).fetchall()
    if not rows:
        return []
    ids, times, keys, business_ids, commands, previous = zip(*rows, strict=True)
    signals, intact = _signals_at(logic, ledger, np.array(keys, object), np.array(times))
    stored = dict(zip(names, ledger.commands(commands), strict=True))
    stored |= zip([PREVIOUS + name for name in names], ledger.commands(previous), strict=True)
    owed: list[Owed] = []
    for kind in kinds:
        known = (intact & alone) | (logic.reads_of(kind) <= {TIME, *stored})
        if not known.all():
            log.warning(
                'simduct: %d earlier decisions stay without the reward "%s", as the ledger no '
                "longer has their events.",
                *(np.count_nonzero(~known), logic.kinds[kind]),
            )
        if happened := logic.evaluate(kind, signals | stored, known):
            found = zip(happened.where.tolist(), happened.rewards.tolist(), strict=True)
            owed += [(ids[k], times[k], keys[k], business_ids[k], kind, r) for k, r in found]
    return sorted(owed)


def _signals_at(
    logic: TaskLogic, ledger: Ledger, keys: Array, times: Array
) -> tuple[Signals, Array]:
    """Return the keys' stored signals, and where a key's last decision was at the given time."""
    (states := KeyStates(logic)).restore(ledger.keys(), ledger.noted("kept"))
    rows = np.arange(len(keys))
    # An event of no stream brings no values, so every field and feature is as it last was.
    tracked = states.tracker.add(Events(times, keys, rows, {}, {}), np.full(len(keys), -1))
    signals = states.signals(tracked, rows)
    return signals, signals[DECIDED] == times
