"""What a policy would have earned on the discrete decisions in a ledger."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.live.deciding.desk import Desk
from simduct.live.definition.task import Task
from simduct.live.ledger.store import USABLE, Ledger
from simduct.live.policies.estimates import MOST_CONTEXT, Estimates, estimate
from simduct.live.policies.players import Chance, Choice, Player, snapshot_of

MOST_DECISIONS = 500_000
CONTEXT = f"substr(observation, -{4 * MOST_CONTEXT})"  # The newest rows of a window.

_AT_ONCE = 10_000  # Decisions.


@dataclass(frozen=True)
class Judged:
    """`learned` of the `decisions` lie in the time that the policy was trained on."""

    estimates: Estimates
    decisions: int
    learned: int


def contexts_of(stored: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(stored), "<f4").reshape(len(stored), -1)


def judge_by_log(task: Task, file: Path, policy: Choice) -> Judged:
    """On the newest decisions whose wait is over, and whose action was left to chance."""
    desk = Desk(task)
    if not (levels := [len(each) for each in desk.controls.levels]):
        raise InputError(
            "Logged rewards can judge only discrete actions. Try it with `simduct live --shadow`."
        )
    player, parts = Player(desk, snapshot_of(desk, policy), Chance()), []

    def numbered(actions: Array) -> Array:
        places = actions.reshape(len(actions), -1).T.astype(np.intp)
        return np.asarray(np.ravel_multi_index(tuple(places), levels))

    with closing(Ledger(file, desk)) as ledger, ledger.snapshot():
        found = ledger.select(
            "SELECT id, time, coalesce(proposed, action), propensity, reward, observation "
            f"FROM settled JOIN decisions ON id = decision WHERE propensity < 1 AND {USABLE} "
            "AND coalesce(refusal, '') NOT LIKE 'range of %' "
            "ORDER BY settled.position DESC LIMIT ?",
            MOST_DECISIONS,
        )
        while rows := found.fetchmany(_AT_ONCE):
            ids, times, commands, propensities, rewards, stored = zip(*rows, strict=True)
            taken, seen = (
                desk.controls.actions(ledger.commands(commands)),
                ledger.observations(stored),
            )
            contexts = seen.reshape(len(rows), -1)[:, -MOST_CONTEXT:].copy()
            own = numbered(player(seen, np.array(ids)).plain)
            parts.append((times, numbered(taken), propensities, rewards, own, contexts))
        kind = (ledger.noted("mode") or {}).get("events")
    if sum(len(part[0]) for part in parts) < 2:
        raise InputError(
            f"{file} has no decisions that were left to chance and whose wait is over. Run "
            "`simduct live` with --explore 0.1."
        )
    moments, taken, chances, earned, own, contexts = map(np.concatenate, zip(*parts, strict=True))
    used, numbers = np.unique([taken, own], return_inverse=True)
    taken, own = numbers.reshape(2, -1)
    estimates = estimate(taken, chances, earned, own[:, None] == np.arange(len(used)), contexts)
    until = player.snapshot.record.get("seen_until", {}).get(kind, -np.inf)
    return Judged(estimates, len(taken), int((moments <= until).sum()))
