"""Compares runs: each on the same episodes, and those that differ only in their seed as a group."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.learn.evaluation.blocks import interval_of_episodes
from simduct.learn.evaluation.intervals import (
    Interval,
    interval_of_difference,
    interval_of_mean,
    with_error_of,
)
from simduct.learn.evaluation.scoring import ScoredEpisodes
from simduct.policy import runs

_ALIKE = (
    "target",
    "model",
    "data",
    "split",
    "algorithm",
    "settings",
    "dataset",
    "fingerprint",
    "controller",
    "finished",
)


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed, with their mean return.

    The interval is over the seeds. For a live task it is over blocks of time too, since all seeds
    are scored on the same events.
    """

    runs: list[str]
    mean_return: float | None
    interval: Interval | None


@dataclass(frozen=True)
class Difference:
    """The difference in mean return between the runs `of` and the runs `against`.

    Attributes:
        over: "seeds" of training if both have several, and else "episodes", in pairs. For a live
            task, "seeds and blocks of time" and "blocks of time".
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


def group_runs(played: Mapping[str, ScoredEpisodes]) -> list[Group]:
    """Group the runs, which `played` lists by path, that differ only in their seed.

    A run that repeats a seed goes into a group of its own, since it says nothing about the spread
    over seeds.
    """
    groups: dict[tuple[str, int], list[str]] = {}
    seen: list[tuple[str, int]] = []
    for name in played:
        record = runs.read_record(run := Path(name))
        kind = _kind(run)
        seen.append(twin := (json.dumps(kind), record["seed"]))
        groups.setdefault((twin[0], seen.count(twin)), []).append(name)
    found = []
    for names in groups.values():
        interval = interval_of_mean(means := _means(played, names))
        returns, deviations = _pooled(played, names)
        if deviations is not None:
            interval = with_error_of(interval, interval_of_episodes(returns, deviations))
        found.append(Group(names, _mean(means), interval))
    return found


def differences(played: Mapping[str, ScoredEpisodes], groups: Sequence[Group]) -> list[Difference]:
    """Return the difference of each later group from the first."""
    first, found = groups[0].runs, []
    for names in (group.runs for group in groups[1:]):
        ours, theirs = _means(played, names), _means(played, first)
        (own, own_blocks), (other, other_blocks) = _pooled(played, names), _pooled(played, first)
        deviations = None if own_blocks is None else own_blocks - other_blocks
        paired = interval_of_episodes(own - other, deviations)
        if min(len(names), len(first)) > 1:
            mean = _mean(np.subtract.outer(ours, theirs))
            interval, over = interval_of_difference(ours, theirs), "seeds"
            if deviations is not None:
                interval, over = with_error_of(interval, paired), "seeds and blocks of time"
        else:
            mean, interval = _mean(own - other), paired
            over = "episodes" if deviations is None else "blocks of time"
        found.append(Difference(names, first, mean, interval, over))
    return found


def _kind(run: Path, depth: int = 10) -> Any:
    """Return a run's configuration without its seed, and likewise that of any origin."""
    if not (depth and (runs.folder_of(run) / runs.RECORD).exists()):
        return str(run)
    record = runs.read_record(run)
    origin = record["from"] and _kind(Path(record["from"]), depth - 1)
    refined = bool(record.get("refinement"))  # The settings alone do not say if that stage ran.
    return [record.get(key) for key in _ALIKE], refined, origin, run.name == runs.LAST


def _pooled(played: Mapping[str, ScoredEpisodes], names: Sequence[str]) -> tuple[Any, Any]:
    """Return each episode's return and each time block's deviation, averaged over these runs.

    The deviations are None unless the task is live.
    """
    blocks = [each for name in names if (each := played[name].deviations) is not None]
    returns = np.mean([played[name].returns for name in names], axis=0)
    return returns, np.mean(blocks, axis=0) if blocks else None


def _means(played: Mapping[str, ScoredEpisodes], names: Sequence[str]) -> Any:
    return np.array([played[name].score.mean_return for name in names], np.float64)


def _mean(values: Any) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
