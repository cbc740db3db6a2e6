"""Cuts a ledger into episodes, and finds what sets the best rewarded ones apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from simduct.core.values import Array, Floats
from simduct.live.deciding.logic import TaskLogic
from simduct.live.ledger.store import Ledger

MOST_DECISIONS = 1_000_000
PENALTIES, DEFAULT = "(penalties)", "(default)"
TOP = 5

_NEAR = 0.02  # Of an action's range.
_APART = 0.3  # Of the decisions, or of the reward.
_FAR = 6 * 1.48  # Median absolute deviations, which make six standard ones.


@dataclass(frozen=True)
class Review:
    """A ledger's newest decisions, key by key, cut into episodes of at most the task's horizon.

    Attributes:
        rewards: What each decision has been credited so far, by kind.
        behaviours: For each description, such as "are refused", which decisions it fits.
        bounds: Where each episode begins, and where the last one ends.
    """

    ids: Array
    keys: Array
    times: Floats
    commands: Floats
    rewards: dict[str, Floats]
    behaviours: dict[str, Array]
    bounds: Array

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    @property
    def returns(self) -> Floats:
        return self.sums(np.sum([*self.rewards.values()], axis=0))

    @property
    def ranking(self) -> Array:
        return np.argsort(-self.returns, kind="stable")

    def sums(self, values: Array) -> Floats:
        return np.add.reduceat(values, self.bounds[:-1], dtype=np.float64)

    def rows(self, episode: int) -> slice:
        return slice(*self.bounds[episode : episode + 2])


def review_of(logic: TaskLogic, ledger: Ledger) -> Review | None:
    """Read a ledger's newest decisions, or return None if it has none."""
    (first,) = ledger.select("SELECT max(id) - ? FROM decisions", MOST_DECISIONS).fetchone()
    if first is None:
        return None
    query = "SELECT id, key, time, action, penalty, refusal NOT NULL FROM decisions WHERE id > ?"
    rows = ledger.select(f"{query} ORDER BY key, id", first).fetchall()
    numbers, names, times, stored, penalties, refused = zip(*rows, strict=True)
    ids, keys, commands = np.array(numbers), np.array(names, object), ledger.commands(stored)
    places, rewards = np.argsort(ids), {name: np.zeros(len(ids)) for name in logic.kinds}
    for decision, kind, reward in ledger.select(
        "SELECT decision, coalesce(kind, ?), total(credits.reward) FROM credits "
        "LEFT JOIN outcomes ON id = outcome WHERE decision > ? GROUP BY 1, 2",
        *(DEFAULT, first),
    ):
        if kind not in rewards:
            rewards[kind] = np.zeros(len(ids))
        rewards[kind][places[decision - max(first, 0) - 1]] = reward
    rewards |= {PENALTIES: 0 - np.array(penalties)} if any(penalties) else {}
    new, each = np.append(True, keys[1:] != keys[:-1]), np.arange(len(ids))
    begins = (each - np.maximum.accumulate(each * new)) % logic.task.horizon == 0
    behaviours = {"are refused": np.array(refused, np.bool_), **_behaviours(logic, commands, new)}
    bounds = np.append(np.flatnonzero(begins), len(ids))
    return Review(ids, keys, np.array(times), commands, rewards, behaviours, bounds)


def _behaviours(logic: TaskLogic, commands: Floats, new: Array) -> dict[str, Array]:
    behaviours, controls = {}, logic.controls
    for row, (name, signal) in enumerate(logic.task.actions.items()):
        values, low, high = commands[row], controls.low[row], controls.high[row]
        near = 0 if signal.levels else _NEAR * (high - low)
        behaviours[f"change {name}"] = (np.abs(np.diff(values, prepend=0)) > near) & ~new
        if signal.levels:
            levels, counts = np.unique(values, return_counts=True)
            for level in np.sort(levels[np.argsort(-counts)[:32]]):
                behaviours[f"have {name} at {level:g}"] = values == level
        else:
            behaviours[f"have {name} at a limit"] = (values <= low + near) | (values >= high - near)
    return behaviours


def find_anomalies(review: Review) -> Iterator[str]:
    """Yield a sentence for each way in which the best episodes differ from the others.

    Such a difference may be a loophole in the reward, which the other episodes have not found.
    """
    returns, ranking = review.returns, review.ranking
    count = min(TOP, len(ranking) // 4)
    if not count or returns[ranking[count - 1]] <= np.median(returns):
        return
    top, rest = ranking[:count], ranking[count:]
    whole = returns[review.lengths == review.lengths.max()]
    middle = np.median(whole)
    if len(whole) >= 2 * TOP and returns[top[0]] > middle + _FAR * np.median(abs(whole - middle)):
        yield f"The best earns {returns[top[0]]:.4g}, far beyond the median of {middle:.4g}."
    for name, does in review.behaviours.items():
        own, theirs = (review.sums(does)[e].sum() / review.lengths[e].sum() for e in (top, rest))
        if abs(own - theirs) > _APART:
            yield f"{own:.0%} of their decisions {name}, against {theirs:.0%} in the others."
    gains = np.array([review.sums(each.clip(0)) for each in review.rewards.values()])
    shares = [gains[:, e].sum(axis=1) / (gains[:, e].sum() or np.inf) for e in (top, rest)]
    for kind, own, theirs in zip(review.rewards, *shares, strict=True):
        if own - theirs > _APART:
            yield f'{own:.0%} of their gains are from "{kind}", against {theirs:.0%} in the others.'
    earned = np.sum([*review.rewards.values()], axis=0)[rows := review.rows(top[0])]
    if len(earned) >= 10 and earned.max() > returns[top[0]] / 2 > 0:
        number = review.ids[rows][earned.argmax()]
        yield f"One decision, number {number}, has earned {earned.max():.4g} of the best one's."
