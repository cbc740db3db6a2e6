"""Builds the sections of a ledger's report."""

import itertools
from contextlib import closing
from pathlib import Path

import numpy as np

from simduct.io.times.text import as_text
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.task import Task
from simduct.live.ledger.store import Ledger
from simduct.live.monitoring.review import MOST_DECISIONS, TOP, Review, find_anomalies, review_of
from simduct.view.charts import Chart
from simduct.view.report import Note, Part, Sections, Table

_DRAWN = 3  # Of the best episodes.
_MOST = 6  # Curves in a chart, and charts of actions.
_LINES = 50
_LONGEST = 10_000  # Decisions of an episode whose observations are read.
_STEP = "decision of the episode"


def sections_of(task: Task, file: Path) -> Sections:
    logic = TaskLogic(task)
    with closing(Ledger(file, logic)) as ledger, ledger.snapshot():
        sections = {"Policies": _policies(ledger)}
        if not (review := review_of(logic, ledger)):
            return sections
        ranking = review.ranking.tolist()
        whole = [each for each in ranking if review.lengths[each] == review.lengths.max()]
        middle = whole[len(whole) // 2]
        sections["Rewards"] = _overview(review)
        sections["The highest-reward episodes"] = _comparison(review, ranking[:TOP], middle)
        titles = {each: f"Number {k}" for k, each in enumerate(ranking[:_DRAWN], 1)}
        titles.setdefault(middle, "The median")
        for episode, title in titles.items():
            heading = f"{title}: {' '.join(_origin(review, episode))}"
            sections[heading] = _episode(logic, ledger, review, episode)
        return sections


def _policies(ledger: Ledger) -> list[Part]:
    played = ledger.select(
        "SELECT policy, count(*), avg(refusal NOT NULL), avg(reward) FROM decisions "
        "JOIN rewards ON decision = id GROUP BY 1 ORDER BY max(id) DESC LIMIT ?",
        _LINES,
    )
    entries = ledger.select(
        "SELECT time, decision, event, policy, reason FROM journal ORDER BY position DESC LIMIT ?",
        _LINES,
    ).fetchall()
    numbers = dict.fromkeys(["Decisions", "Refused", "Mean reward so far"], "right")
    return [
        Table(
            {"Version": "left"} | numbers,
            [[name, f"{count:,}", f"{no:.1%}", f"{mean:.4g}"] for name, count, no, mean in played],
        ),
        f"The journal's last {_LINES} entries:" if len(entries) == _LINES else "The journal:",
        Table(
            dict.fromkeys(["Time", "Decision", "Event", "Policy", "Reason"], "left"),
            [["" if t is None else as_text(t), f"{n:,}", *rest] for t, n, *rest in entries[::-1]],
        ),
    ]


def _overview(review: Review) -> list[Part]:
    order, returns = np.argsort(review.ids), review.returns
    curves = {name: (review.ids[order], each[order].cumsum()) for name, each in _kinds(review)}
    ranked = np.arange(1, len(returns) + 1), returns[review.ranking]
    cut = f"This and all below is of the newest {MOST_DECISIONS:,} decisions."
    return [
        cut * (len(order) == MOST_DECISIONS),
        Chart("decision", "credited so far", curves),
        *[Chart("rank", "reward", {"episodes": ranked})] * (len(returns) > 1),
    ]


def _comparison(review: Review, top: list[int], middle: int) -> list[Part]:
    shown, lengths = [*top, middle], review.lengths
    keys, begins = zip(*(_origin(review, episode) for episode in shown), strict=True)
    rows = [["Key", *keys], ["Begins", *begins]]
    rows.append(["Decisions", *(f"{count:,}" for count in lengths[shown])])
    rows.append(["Reward", *(f"{value:.4g}" for value in review.returns[shown])])
    for name, each in review.rewards.items():
        rows.append([f"from {name}", *(f"{value:.4g}" for value in review.sums(each)[shown])])
    for name, does in review.behaviours.items():
        shares = (review.sums(does) / lengths)[shown]
        rows += [[f"Decisions that {name}", *(f"{s:.0%}" for s in shares)]] * bool(shares.any())
    heads = [*(f"Number {k + 1}" for k in range(len(top))), "The median"]
    found = {str(k): text for k, text in enumerate(find_anomalies(review), 1)}
    return [
        f"An episode is up to {lengths.max():,} decisions of one key, and there are "
        f"{len(lengths):,}. Check that the best earn their reward in a way that you want.",
        *[Note("warning", "What sets the best apart", found)] * bool(found),
        Table({"": "left"} | dict.fromkeys(heads, "right"), rows),
    ]


def _episode(logic: TaskLogic, ledger: Ledger, review: Review, episode: int) -> list[Part]:
    rows, controls = review.rows(episode), logic.controls
    steps = np.arange(1, len(ids := review.ids[rows]) + 1)
    earned = {name: (steps, each[rows].cumsum()) for name, each in _kinds(review)}
    charts: list[Part] = [Chart(_STEP, "credited so far", earned)]
    for k, (name, signal) in enumerate(itertools.islice(logic.task.actions.items(), _MOST)):
        held = (steps[:, None] + [0, 1]).ravel(), review.commands[k, rows].repeat(2)
        limits = [controls.low[k, 0], controls.high[k, 0]]
        charts.append(Chart(_STEP, signal.unit or "command", {name: held}, limits))
    some = slice(None, None, -(-len(ids) // _LONGEST))
    query = "SELECT observation FROM decisions WHERE id = ?"
    seen = ledger.observations(ledger.select(query, n).fetchone()[0] for n in ids[some].tolist())
    signals = logic.observer.physical(seen, logic.task.observations)
    for name in [name for name in signals if name not in controls.names][:_MOST]:
        unit = logic.task.observations[name].unit or "observed"
        charts.append(Chart(_STEP, unit, {name: (steps[some], signals[name])}))
    return charts


def _kinds(review: Review) -> list[tuple[str, np.ndarray]]:
    """Return the kinds of reward with the largest absolute totals."""
    return sorted(review.rewards.items(), key=lambda pair: -np.abs(pair[1]).sum())[:_MOST]


def _origin(review: Review, episode: int) -> tuple[str, str]:
    """Return an episode's key and the time at which it begins, both cut short for a heading."""
    first = review.bounds[episode]
    return review.keys[first][:60], as_text(review.times[first])[:19]
