"""Reads a ledger's settled decisions as a rollout that PPO can learn from."""

from dataclasses import dataclass

import numpy as np

from simduct.learn.algorithms.ppo.rollouts import Rollout
from simduct.live.definition.task import patience_of
from simduct.live.ledger.store import USABLE, Ledger

_QUERY = f"""
SELECT settled.position, own.key, id, time, observation, own.drawn, propensity, reward,
    (SELECT min(decision) FROM lessons WHERE key = own.key AND decision > id)
FROM settled CROSS JOIN lessons AS own USING (decision) CROSS JOIN decisions ON id = decision
WHERE settled.position > ? AND own.drawn NOT NULL AND length(own.signals) = ? AND {USABLE}
ORDER BY settled.position LIMIT ?
"""
_NEXT = "SELECT observation, signals FROM decisions JOIN lessons ON decision = id WHERE id = ?"


@dataclass(frozen=True)
class SettledRollout:
    """A rollout of settled decisions, and the last row of the table `settled` that it used."""

    rollout: Rollout
    reached: int


def next_rollout(ledger: Ledger, after: int, count: int, signals: int) -> SettledRollout | None:
    """Return the `count` decisions that settled after the row `after`, or None if fewer have.

    Each key's decisions in a row are a piece of an episode, and the pieces are laid end to end in
    one instance. After each comes an invalid step, whose observation is the key's next. A key that
    has had none by the end of a decision's wait has left, which ends its episode. Where
    decisions do not wait, the rollout is held back until that is known.
    """
    rows = ledger.select(_QUERY, after, 4 * signals, count).fetchall()
    if len(rows) < count:
        return None
    if not (wait := ledger.layout["waits"]["wait"]):
        unfollowed = max((row[3] for row in rows if row[-1] is None), default=-np.inf)
        if ledger.noted("books")["clock"] - unfollowed <= patience_of(wait):
            return None
    reached, unknown, steps = rows[-1][0], np.full(signals, np.nan, "<f4").tobytes(), []
    rows.sort(key=lambda row: row[1:3])
    for row, later in zip(rows, [*rows[1:], None], strict=True):
        *_, seen, drawn, propensity, reward, following = row
        then, measured = ledger.select(_NEXT, following).fetchone() or (seen, unknown)
        measured = measured if len(measured) == len(unknown) else unknown
        steps.append((seen, drawn, measured, propensity, reward, following is None, True))
        if not later or later[2] != following:
            steps.append((then, drawn, unknown, 1.0, 0.0, False, False))
    seen, drawn, measured, propensities, rewards, ended, valid = zip(*steps, strict=True)

    def unpacked(blobs: tuple[bytes, ...]) -> np.ndarray:
        values = np.frombuffer(b"".join(blobs), "<f4").copy()
        return values.reshape(len(blobs), 1, len(blobs[0]) // 4)

    rollout = Rollout(
        unpacked((*seen, seen[-1])),
        unpacked(drawn),
        np.array(rewards)[:, None],
        np.array(ended)[:, None],
        np.array(valid)[:, None],
        unpacked(measured),
        np.log(np.maximum(propensities, 1e-300)).astype(np.float32)[:, None],
    )
    return SettledRollout(rollout, reached)
