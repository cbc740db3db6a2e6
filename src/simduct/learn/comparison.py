"""Compares runs: each on the same episodes, and those that differ only in their seed as a group."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.learn import runs
from simduct.learn.evaluation import Played
from simduct.learn.intervals import Interval, interval_of_difference, interval_of_mean

_ALIKE = (
    "target",
    "model",
    "data",
    "split",
    "algorithm",
    "settings",
    "dataset",
    "fingerprint",
    "finished",
)


@dataclass(frozen=True)
class Group:
    """Runs that were trained alike, but with different seeds. The interval is over those."""

    runs: list[str]
    mean_return: float | None
    interval: Interval | None


@dataclass(frozen=True)
class Difference:
    """How much more the runs `of` return than the runs `against`.

    Attributes:
        over: "seeds" of training if both have several, and else "episodes", in pairs.
    """

    of: list[str]
    against: list[str]
    mean: float | None
    interval: Interval | None
    over: str


def require_one_target(named: Sequence[Path]) -> None:
    records = {run: runs.read_record(run) for run in named}
    for run, record in records.items():
        if record["target"] != records[named[0]]["target"]:
            raise InputError(
                f"{named[0]} is of {records[named[0]]['target']}, and {run} of {record['target']}. "
                "To compare them on one target, give that, and each run with --policy."
            )


def group_runs(played: Mapping[str, Played]) -> list[Group]:
    """`played` is by the runs' paths. The same seed twice says nothing about seeds."""
    groups: dict[tuple[str, int], list[str]] = {}
    seen: list[tuple[str, int]] = []
    for name in played:
        record = runs.read_record(run := Path(name))
        kind = _kind(run)
        seen.append(twin := (json.dumps(kind), record["seed"]))
        groups.setdefault((twin[0], seen.count(twin)), []).append(name)
    means = [_means(played, names) for names in groups.values()]
    return [
        Group(names, _mean(values), interval_of_mean(values))
        for names, values in zip(groups.values(), means, strict=True)
    ]


def differences(played: Mapping[str, Played], groups: Sequence[Group]) -> list[Difference]:
    """Of each group against the first."""
    first, found = groups[0].runs, []
    for names in (group.runs for group in groups[1:]):
        ours, theirs = _means(played, names), _means(played, first)
        if min(len(names), len(first)) > 1:
            mean = _mean(np.subtract.outer(ours, theirs))
            interval, over = interval_of_difference(ours, theirs), "seeds"
        else:
            own, other = (np.mean([played[n].returns for n in side], 0) for side in (names, first))
            mean, interval, over = _mean(own - other), interval_of_mean(own - other), "episodes"
        found.append(Difference(names, first, mean, interval, over))
    return found


def _kind(run: Path, depth: int = 10) -> Any:
    """All but the seed. Fine-tuned runs are alike if their origins are, or are the same."""
    if not (depth and (runs.folder_of(run) / runs.RECORD).exists()):
        return str(run)
    record = runs.read_record(run)
    origin = record["from"] and _kind(Path(record["from"]), depth - 1)
    return [record.get(key) for key in _ALIKE], origin, run.name == runs.LAST


def _means(played: Mapping[str, Played], names: Sequence[str]) -> Any:
    return np.array([played[name].score.mean_return for name in names], np.float64)


def _mean(values: Any) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
