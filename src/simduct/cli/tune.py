"""The command `simduct tune`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from simduct.cli.data import HistoryOptions
from simduct.cli.learning import LearningOptions
from simduct.cli.options import Overwrite, Seed, TargetName, option
from simduct.cli.output import FAILED, Answer, Json, answering, progress_bar, table
from simduct.cli.permissions import Permissions
from simduct.cli.workers import ClusterOptions
from simduct.core.errors import InputError, require_extra
from simduct.learn.algorithms.settings import SETTINGS, read_assignments
from simduct.learn.training.request import new_plan
from simduct.learn.tuning.space import described, read_space, usual_space

if TYPE_CHECKING:
    from simduct.learn.tuning.study import TrialResult

_SHOWN = 5  # The number of best trials in the table.


def command(
    *,
    target: TargetName,
    out: Annotated[Path, option("The folder to write the search to.")],
    trials: Annotated[int, option("The total number of trials, each with other settings.")] = 30,
    vary: Annotated[
        list[str] | None,
        option(
            "Search only the named settings, each over a range LOW..HIGH or a list [A,B,C].",
            metavar="NAME=VALUES",
        ),
    ] = None,
    seeds: Annotated[
        int, option("The number of runs in each trial. Their mean return is its score.")
    ] = 1,
    seed: Seed = 0,
    learning: LearningOptions,
    resume: Annotated[
        bool, option("Continue the search, or start it if it does not exist.", "--resume")
    ] = False,
    overwrite: Overwrite = False,
    permissions: Permissions,
    history: HistoryOptions,
    workers: ClusterOptions,
    parallel: Annotated[
        int | None,
        option("With --cluster, the number of trials that run at once.", show_default="8"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Search for the settings that train best, and store them for `train --settings`."""
    with answering(as_json) as answer:
        require_extra("optuna", "tune", "Tuning")
        if resume and overwrite:
            raise InputError("--resume keeps the search and --overwrite replaces it. Give one.")
        request = replace(learning.request(target, history, workers, permissions), seed=seed)
        from simduct.learn.tuning import study as tuning

        usual = (plan := new_plan(request, tuning.begun_search(out) if resume else None)).settings
        fixed = read_assignments(usual, request.assignments)
        space = read_space(usual, vary) if vary else usual_space(usual, fixed)
        with progress_bar(max(trials, 1)) as show:

            def watch(done: list[tuning.TrialResult]) -> None:
                best = tuning.best_of(done)
                text = f", best return {best.mean_return:.5g}" if best else ""
                show(len(done), f"{len(done)} trials{text}")

            search = tuning.Search(plan, space, seeds, parallel)
            done = tuning.tune(search, out, trials, resume=resume, overwrite=overwrite, watch=watch)
        best = tuning.best_of(done)
        answer.data = {
            "best": best and asdict(best),
            "settings": best and str(out / SETTINGS),
            "space": described(space),
            "trials": [*map(asdict, done)],
        }
        _add_summary(answer, done)
        if plan.target and plan.target.is_live:
            answer.data["in_sample"] = True
            answer.shown.append(
                "These returns are in-sample: of the training period, and the best of many. "
                "`simduct train` scores the settings on events that the search has not seen."
            )
        if best:
            answer.shown.append(
                f"To train with the best, give `simduct train` the same target and --settings {out}"
            )
        answer.status = 0 if best else FAILED


def _add_summary(answer: Answer, trials: list["TrialResult"]) -> None:
    complete = [trial for trial in trials if trial.state == "complete"]
    shown = sorted(complete, key=lambda trial: -(trial.mean_return or 0))[:_SHOWN]
    shown += [trial for trial in complete[:1] if not trial.number and trial not in shown]
    if shown:
        columns = {"Trial": "left"} | {str(trial.number): "right" for trial in shown}
        rows = [[n, *(_short(t.settings[n]) for t in shown)] for n in shown[0].settings]
        returns = ["Mean return", *(f"{trial.mean_return:.2f}" for trial in shown)]
        answer.shown += [table(columns, [returns, *rows]), ""]
    counts = (f"{sum(t.state == s for t in trials)} {s}" for s in ("complete", "pruned", "failed"))
    answer.shown.append(f"Of {len(trials)} trials: {', '.join(counts)}.")
    answer.shown += [f"Trial {t.number} failed: {t.reason}" for t in trials if t.reason][:_SHOWN]


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
