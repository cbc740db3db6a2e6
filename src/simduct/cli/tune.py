"""The command `simduct tune`."""

from collections.abc import Mapping, Sequence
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
from simduct.targets.finding import find_target
from simduct.targets.simulated import require_simulated
from simduct.targets.target import Target

if TYPE_CHECKING:
    from simduct.learn.tuning.study import TrialResult

_SHOWN = 5  # The number of best trials in the table.
_TRIALS = 30
_FLAGS = {
    "algorithm": "--algo",
    "file": "--settings",
    "assignments": "--set",
    "budgets": "--budget",
}


def command(
    *,
    target: TargetName,
    out: Annotated[Path | None, option("The folder to write a search for settings to.")] = None,
    policy: Annotated[
        str | None,
        option(
            "Tune the scripted controller's keyword constants, and not the training settings.",
            metavar="scripted",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        option(
            f"The total number of trials, each with other settings; by default {_TRIALS}. "
            "With --policy scripted, the number of candidates; by default more on a faster model."
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        option(
            "With --policy scripted, the number of fresh episodes that test the result. "
            "The default is 1000 for a compiled task, and 100 otherwise."
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        option(
            "Search only the named settings, each over a range LOW..HIGH or a list [A,B,C]. "
            "With --policy scripted, only the named constants, as NAME or NAME=LOW..HIGH.",
            metavar="NAME=VALUES",
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        option(
            "The number of runs in each trial. Their mean return is its score.", show_default="1"
        ),
    ] = None,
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
    """Search for the settings that train best, or for the scripted controller's best constants."""
    with answering(as_json) as answer:
        if policy is not None:
            if policy != "scripted":
                raise InputError(f'Only --policy scripted can be tuned, and not "{policy}".')
            search_options = {"out": out, "seeds": seeds, "resume": resume, "overwrite": overwrite}
            _refuse_for_controller(
                vars(learning)
                | vars(history)
                | search_options
                | {"model": None, "cluster": workers.cluster, "parallel": parallel}
                | {"allow_changed_task": permissions.allow_changed_task}
            )
            found = permissions.apply_to(find_target(target, learning.model, **vars(workers)))
            _tune_controller(answer, found, vary or (), trials, episodes, seed)
            return
        if out is None:
            raise InputError(
                "Give --out, the folder for a search for training settings. To tune the scripted "
                "controller instead, give --policy scripted."
            )
        if episodes is not None:
            raise InputError("--episodes goes only with --policy scripted.")
        trials, seeds = _TRIALS if trials is None else trials, 1 if seeds is None else seeds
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


def _refuse_for_controller(options: Mapping[str, Any]) -> None:
    """Raise if any of these options, by the names of their parameters, was given."""
    given = [name for name, value in options.items() if value is not None and value is not False]
    if flags := [_FLAGS.get(name, f"--{name.replace('_', '-')}") for name in given]:
        raise InputError(
            "--policy scripted trains nothing and writes no files: it prints the controller's best "
            f"constants. Leave out {', '.join(flags)}."
        )


def _tune_controller(
    answer: Answer,
    target: Target,
    vary: Sequence[str],
    trials: int | None,
    episodes: int | None,
    seed: int,
) -> None:
    require_extra("cmaes", "tune", "Tuning a controller")
    if target.is_live:
        raise InputError(
            f"{target.name} is a live task. Only a simulated one's controller is tuned."
        )
    from simduct.cli.tuned_controller import add_tuning
    from simduct.learn.tuning.controller import tune_controller

    with progress_bar(100) as show:
        tuning = tune_controller(
            require_simulated(target),
            vary,
            trials=trials,
            episodes=episodes,
            seed=seed,
            watch=lambda share, text: show(round(100 * share), text),
        )
    answer.data = {"target": target.name, "seed": seed}
    add_tuning(answer, tuning)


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
