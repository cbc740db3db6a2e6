"""Writes a ledger's credited decisions as a Minari dataset."""

import itertools
import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from simduct.data.store import LONGEST_EPISODE, Provenance
from simduct.data.writing import DatasetWriter
from simduct.live.deciding.ends import AFTER_END
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.layout import signal_limits
from simduct.live.definition.task import Task, as_task, patience_of
from simduct.live.ledger.seen import seen_by_learners
from simduct.live.ledger.store import NOT_SENT, Ledger, Row
from simduct.policy.seen import SEEN_UNTIL

_WAITING = "SELECT id FROM decisions EXCEPT SELECT decision FROM settled"


def export(
    task: Task | str, ledger: str | os.PathLike[str], dataset_id: str, *, overwrite: bool = False
) -> int:
    """Write a ledger's settled decisions as a Minari dataset, and return how many they are.

    A key's decisions make episodes of the task's horizon. A decision that was never carried out is
    left out. So is a key's last, which has no observation after it, unless decisions have rewards
    of their own: its observation is then repeated. A key's end terminates its episode, and what
    follows is left out.

    Args:
        task: A live `Task`, or an ID from the catalogue.
        ledger: The SQLite file.
        dataset_id: The dataset's name, such as "shop/past-v0".
        overwrite: Whether to replace a dataset of that name.
    """
    return write_dataset(as_task(task), Path(ledger), dataset_id, overwrite, None)


def write_dataset(task: Task, file: Path, name: str, overwrite: bool, target: str | None) -> int:
    """Do what `export` does, and record `target` as the dataset's origin."""
    logic = TaskLogic(task)
    controls = logic.controls
    with closing(Ledger(file, logic)) as ledger, ledger.snapshot():
        held = ledger.select("SELECT id FROM decisions WHERE policy = ?", AFTER_END)
        after_end = {number for (number,) in held}
        unusable = after_end | {n for (n,) in ledger.select(f"{_WAITING} UNION {NOT_SENT}")}
        clock = ledger.progress().clock
        source = Provenance(
            target,
            policy=f"the decisions in {file.name}",
            settings={SEEN_UNTIL: seen_by_learners(ledger)},
            wiring={"live": signal_limits(task)},
        )
        spaces = logic.observer.space, controls.space
        with DatasetWriter(name, *spaces, source, overwrite=overwrite) as writer:
            longest = min(task.horizon, LONGEST_EPISODE)
            for rows in _episodes(ledger.rewarded(), unusable, longest, bool(logic.immediate)):
                keys, ids, times, seen, taken, asked, penalties, rewards = zip(*rows, strict=True)
                # As in a replay, the sandbox is a part of the environment, and its penalty is for
                # what was proposed. A proposal outside the space is left out, with its penalty.
                proposed = ledger.commands(asked)
                fits = ((proposed >= controls.low) & (proposed <= controls.high)).all(axis=0)
                commands = np.where(fits, proposed, ledger.commands(taken))
                actions = controls.actions(commands).astype(controls.space.dtype)
                earned = np.add(rewards, np.where(fits, 0, penalties))
                last = np.arange(len(rows) - 1) == len(rows) - 2
                left = ids[-1] == ids[-2] and clock - times[-1] > patience_of(task.wait)
                terminated = left or ids[-1] in after_end
                ends = last & terminated, last & (not terminated)
                steps = ledger.observations(seen), actions[:-1], earned[:-1], *ends
                writer.write(*steps, key=keys[0], first_decision=ids[0], time=times[0])
            return writer.steps


def _episodes(
    decisions: Iterable[Row], unusable: set[int], longest: int, with_last: bool
) -> Iterator[list[Row]]:
    """Yield runs of usable decisions, each followed by the one that has its last observation.

    If `with_last`, a key's last decision stands in for the one after it.
    """
    for _, own in itertools.groupby(decisions, operator.itemgetter(0)):
        rows: list[Row] = []
        for row in own:
            rows.append(row)
            if row[1] in unusable or len(rows) > longest:
                if len(rows) > 1:
                    yield rows
                rows = [] if row[1] in unusable else [row]
        rows += rows[-1:] * with_last
        if len(rows) > 1:
            yield rows
