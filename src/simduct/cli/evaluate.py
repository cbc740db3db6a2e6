"""The command `simduct eval`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from simduct.cli.data import HistoryOptions
from simduct.cli.guard import GuardOptions
from simduct.cli.logged import estimate_from
from simduct.cli.options import (
    TARGET,
    Budgets,
    Episodes,
    Model,
    Seed,
    option,
)
from simduct.cli.output import FAILED, Answer, Json, answering, table
from simduct.cli.permissions import PANEL, Permissions
from simduct.cli.scores import budget_notes, returns_of, score_parts
from simduct.cli.verdicts import with_margin
from simduct.cli.workers import WorkerOptions
from simduct.core.errors import InputError
from simduct.learn.algorithms.settings import read_budgets
from simduct.learn.evaluation import comparison
from simduct.learn.evaluation.held_out import on_unseen_events
from simduct.learn.evaluation.leads import UNDECIDED, verdict_of
from simduct.learn.evaluation.scoring import Evaluator, ScoredEpisodes, default_episodes, scores_of
from simduct.learn.seeds import evaluation_seed
from simduct.policy import runs
from simduct.policy.guard.guard import Guard, require_same_spaces
from simduct.policy.policy import Policy
from simduct.policy.seen import seen_by_dataset
from simduct.targets.finding import target_or_run


def command(
    *,
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help=f"The runs to evaluate, or a target in their place. {TARGET}"
        ),
    ],
    policy: Annotated[
        list[Path] | None, option("A run to evaluate on the target. Repeat for more.")
    ] = None,
    ledger: Annotated[
        Path | None,
        option(
            "Estimate a live policy's reward from this ledger's decisions, and play no episodes."
        ),
    ] = None,
    guard_options: GuardOptions,
    budgets: Budgets = None,
    seed: Seed = 0,
    model: Model = None,
    episodes: Episodes = None,
    history: HistoryOptions,
    permissions: Permissions,
    allow_seen: Annotated[
        bool,
        option(
            "Score a live task in-sample, also on events that a policy has learned from.",
            "--allow-seen",
            panel=PANEL,
        ),
    ] = False,
    workers: WorkerOptions,
    as_json: Json = False,
) -> None:
    """Compare runs with the scripted controller and with each other, on unseen episodes."""
    with answering(as_json) as answer:
        named, new_guard = _runs(targets, policy or []), guard_options.factory()
        found, _ = target_or_run(targets[0], model, **vars(workers))
        if ledger:
            estimate_from(answer, found, named, ledger, allow_seen=allow_seen)
            return
        found = permissions.apply_to(history.apply_to(found))
        policies = {str(run): runs.load_policy(run) for run in named}
        seen = [each.seen_until for each in policies.values()]
        if guard_options.guard and found.is_live:
            seen.append(seen_by_dataset(guard_options.guard))
        found = on_unseen_events(found, seen, allow_seen=allow_seen)
        episodes = default_episodes(found) if episodes is None else episodes
        limits = _budgets(named, budgets or ())
        with closing(
            Evaluator(found, episodes, evaluation_seed(seed), True, costs=limits, chatter=True)
        ) as evaluator:
            for run in named:
                evaluator.require_fit(policies[str(run)], run)
            if not found.allow_changed_task:
                guard_options.require_wiring(found.wiring(), found.name)
            fitted = _guard(new_guard, policies) if new_guard else None
            played = evaluator.rivals()
            learned = {name: evaluator.learned(each) for name, each in policies.items()}
            labels = {name: "learned" if len(learned) == 1 else name for name in learned}
            played |= {labels[name]: each for name, each in learned.items()}
            changed = {}
            for name, each in policies.items():
                if fitted:
                    label = "guarded" if len(learned) == 1 else f"{name}+guard"
                    played[label], changed[label] = evaluator.guarded(each, fitted)
        if not played:
            raise InputError(
                f"{found.name} follows the wall clock, so it gets no random play, and it has no "
                "scripted controller. Give a run as --policy, or add --allow-exploration."
            )
        scores = {name: asdict(score) for name, score in scores_of(played).items()}
        period = found.scored.as_json() if found.scored else None
        answer.data = {**returns_of(scores), "target": found.name, "seed": seed, "period": period}
        answer.shown = [*score_parts(scores, period), *budget_notes(scores, limits)]
        for label, share in changed.items():
            answer.data["scores"][label]["changed"] = share
            answer.shown.append(
                f"Under {label} play, the guard changed {share:.2%} of the actions."
            )
        if len(learned) > 1:
            _compare(answer, learned)
        decisive = list(learned.values()) or list(played.values())[-1:]
        answer.status = 0 if all(each.score.episodes for each in decisive) else FAILED


def _runs(targets: Sequence[str], policies: Sequence[Path]) -> list[Path]:
    """Return the runs to evaluate, from the arguments and `--policy`."""
    first, *others = map(Path, targets)
    if not runs.is_run(first):
        return [*others, *policies]
    if policies:
        raise InputError(f"{first} is a run and so is --policy. Give a target, or only runs.")
    comparison.require_one_target([first, *others])
    return [first, *others]


def _budgets(named: Sequence[Path], given: Sequence[str]) -> dict[str, float]:
    """Return the budgets that the runs were trained with, overridden by the given ones."""
    records = [
        runs.read_record(run) for run in named if (runs.folder_of(run) / runs.RECORD).exists()
    ]
    kept = {n: b for each in records for n, b in each["settings"].get("budgets", {}).items()}
    return kept | read_budgets(given)


def _guard(new_guard: Callable[[], Guard], policies: Mapping[str, Policy]) -> Guard:
    if not policies:
        raise InputError("--guard needs a run to guard. Add --policy RUN.")
    guard = new_guard()
    for name, policy in policies.items():
        require_same_spaces(guard, policy.observation_space, policy.action_space, name)
    return guard


def _compare(answer: Answer, learned: Mapping[str, ScoredEpisodes]) -> None:
    groups = comparison.group_runs(learned)
    differences = comparison.differences(learned, groups)
    answer.data |= {"groups": [*map(asdict, groups)], "differences": [*map(asdict, differences)]}
    if rows := [
        [", ".join(g.runs), str(len(g.runs)), with_margin(g.mean_return, g.interval)]
        for g in groups
        if len(g.runs) > 1
    ]:
        columns = {"Trained alike": "left", "Seeds": "right", "Mean return": "right"}
        over = "the seeds and the blocks of time" if answer.data["period"] else "the seeds"
        answer.shown += ["", table(columns, rows), "", f"± is the 95% interval over {over}."]
    for each in differences:
        faults = [np.mean([learned[r].score.faults for r in s]) for s in (each.of, each.against)]
        margin = with_margin(each.mean, each.interval, "+")
        verdict = verdict_of(each.interval, float(faults[0] - faults[1]))
        if verdict == UNDECIDED and each.interval:
            verdict += ", because one of them faulted more often"
        answer.shown.append(
            f"{_named(each.of)} against {_named(each.against)}: {margin} over {each.over}; "
            f"{verdict}."
        )


def _named(group: Sequence[str]) -> str:
    return group[0] + f" (mean of {len(group)} seeds)" * (len(group) > 1)
