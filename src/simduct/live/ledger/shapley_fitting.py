"""Fits the model of `credit.shapley` to a ledger."""

import itertools
import operator
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError, require_count, suggest
from simduct.core.values import Floats
from simduct.io.files import prepare_folder, require_suffix
from simduct.io.ownership import is_vacant, require_replaceable
from simduct.live.credit.shapley import ShapleyModel, ShapleyTerms
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.task import Task, as_task
from simduct.live.ledger.store import Ledger

_MOST_WEIGHTS = 5000
_FEWEST_OUTCOMES = 20
_RIDGES = 10.0 ** np.arange(-4, 6)
_CHUNK = 2000  # Outcomes.
_COUNT = "SELECT count(DISTINCT id) FROM credits JOIN outcomes ON id = outcome WHERE kind = ?"
_SHARES = (  # Each outcome beside each of its decisions, newest first.
    "SELECT outcome, outcomes.reward, observation, action FROM credits "
    "JOIN outcomes ON outcomes.id = outcome JOIN decisions ON decisions.id = decision "
    "WHERE kind = ? ORDER BY credits.position"
)


def fit_shapley(
    task: Task | str,
    ledger: str | os.PathLike[str],
    outcome: str,
    out: str | os.PathLike[str],
    *,
    decisions: int = 16,
    overwrite: bool = False,
) -> float:
    """Write a model for `ByShapley`, from the decisions that shared each outcome in a ledger.

    It is a ridge regression on the oldest 80% of the outcomes. Returns the share of the newest
    20%'s variance that it explains; near 0, the shares are little better than equal ones.

    Args:
        task: A live `Task`, or an ID from the catalogue.
        ledger: The SQLite file.
        outcome: The name of one of the task's outcomes.
        out: The file to write.
        decisions: How many of an outcome's newest decisions get a term.
        overwrite: Whether to replace a model that is there.
    """
    if outcome not in (task := as_task(task)).outcomes:
        raise InputError(f'The task has no outcome "{outcome}". {suggest(outcome, task.outcomes)}')
    terms = ShapleyTerms(logic := TaskLogic(task))
    shape = require_count("decisions", decisions, 64), terms.departures, logic.observer.width + 1
    upper = np.triu_indices(decisions, 1)
    size = require_count("The model's weights", np.prod(shape) + len(upper[0]), _MOST_WEIGHTS)
    require_replaceable(file := Path(out).expanduser(), "shapley", "choose another out")
    require_suffix(file, "a Shapley model", (".safetensors", ""))
    if not (overwrite or is_vacant(file)):
        raise InputError(f"{file} exists already. Choose another, or pass overwrite=True.")
    prepare_folder(file.parent)
    with closing(Ledger(ledger, logic)) as opened:
        (count,) = opened.select(_COUNT, outcome).fetchone()
        if count < _FEWEST_OUTCOMES:
            raise InputError(
                f'{ledger} has {count} credited outcomes "{outcome}", and a model needs '
                f"{_FEWEST_OUTCOMES} at the very least."
            )
        examples = _examples(opened, outcome, terms, decisions)
        known, held_out = _moments(examples, count * 4 // 5), _moments(examples, count)
    # The last column is the reward, and the one before it is a constant, which has no penalty.
    penalised = np.diag([*np.ones(len(known) - 2), 0])
    fits = [np.linalg.solve(known[:-1, :-1] + r * penalised, known[:-1, -1]) for r in _RIDGES]
    errors = [np.append(each, -1) @ held_out @ np.append(each, -1) for each in fits]
    own, paired = np.split(fits[int(np.argmin(errors))][:size], [np.prod(shape)])
    pairs = np.zeros((decisions, decisions))
    pairs[upper] = paired
    ShapleyModel(own.reshape(shape), pairs + pairs.T).save(file, terms)
    variance = held_out[-1, -1] - held_out[-2, -1] ** 2 / held_out[-2, -2]
    return float(1 - min(errors) / variance) if variance > 0 else 0.0


def _examples(ledger: Ledger, outcome: str, terms: ShapleyTerms, length: int) -> Iterator[Floats]:
    """Yield a row for each outcome: the terms, the newest observation, a one, and the reward.

    That observation is there to explain the part of the reward that no action changes.
    """
    upper, shares = np.triu_indices(length, 1), ledger.select(_SHARES, outcome)
    for (_, reward), shared in itertools.groupby(shares, operator.itemgetter(0, 1)):
        *_, observations, commands = zip(*itertools.islice(shared, length), strict=True)
        rows = np.zeros((length, terms.width))
        rows[: len(commands)] = terms(ledger.observations(observations), ledger.commands(commands))
        moved, seen = rows[:, : terms.departures], rows[:, terms.departures :]
        own = moved[:, :, None] * seen[:, None, :]
        yield np.concatenate([own.ravel(), (moved @ moved.T)[upper], seen[0, 1:], [1, reward]])


def _moments(examples: Iterator[Floats], count: int) -> Floats:
    """Return the Gram matrix of the next `count` examples, summed in chunks to bound the memory."""
    wanted, total = itertools.islice(examples, count), np.zeros(())
    while len(rows := np.array([*itertools.islice(wanted, _CHUNK)])):
        total = total + rows.T @ rows
    return total
