"""Searches for good settings with Optuna. The study is a file, so a search can go on later."""

import dataclasses
import json
import statistics
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState
from sqlalchemy import URL
from sqlalchemy.exc import DatabaseError

from simduct.core.errors import FaultError, InputError, require_count
from simduct.core.files import damaged, prepare_folder, require_format
from simduct.learn import runs
from simduct.learn.budgets import broken
from simduct.learn.interrupts import holding
from simduct.learn.plan import Plan
from simduct.learn.search import Space, Span, described
from simduct.learn.seeds import training_seed
from simduct.learn.settings import SETTINGS, changed, write_settings
from simduct.learn.trainee import open_trainee
from simduct.learn.validation import Validation, passes_mark

FORMAT = "simduct search"
FORMAT_VERSION = 1
STUDY = "study.db"

_NAME = "simduct"
_STAMP = {"format": FORMAT, "format_version": FORMAT_VERSION}
_UNPRUNED = 4  # Trials that run to their end, so that the others have something to fall behind.
_GRACE = 0.3  # Of its steps, before a trial may be pruned.
_RANDOM = 8  # Trials, before the sampler has enough to go by.


@dataclass(frozen=True)
class Trial:
    """`state` is "complete", "pruned" or "failed"; the return is its last validation's."""

    number: int
    state: str
    mean_return: float | None
    settings: dict[str, Any]
    reason: str | None


@dataclass(frozen=True)
class Search:
    """The first trial has the plan's own settings, as far as they lie in the space.

    Attributes:
        seeds: How many runs each trial makes, from the plan's seed on. Their mean counts.
    """

    plan: Plan
    space: Space
    seeds: int = 1

    def __post_init__(self) -> None:
        require_count("The number of seeds", self.seeds, 100)
        require_count("The number of validations", self.plan.validations, 10_000)
        if not self.plan.target:
            raise InputError("A search needs a TARGET to judge its trials on.")
        if not self.space:
            raise InputError("Every setting is fixed, so there is nothing to search. Add --vary.")


def tune(
    search: Search,
    folder: Path,
    count: int,
    *,
    resume: bool = False,
    overwrite: bool = False,
    watch: Callable[[list[Trial]], None] = lambda _: None,
) -> list[Trial]:
    """Run trials until the study has `count`. The best settings so far are always on disk."""
    require_count("The number of trials", count, 100_000)
    if (target := search.plan.target) and target.peers and not search.plan.dataset:
        raise InputError(
            "A search validates while it trains, and a peer on a wire serves only one of those. "
            "Tune on another --model, such as a surrogate from `simduct fit`."
        )
    if (folder / STUDY).exists() and not (resume or overwrite):
        raise InputError(
            f"{folder} already holds a search. Choose another --out, or add --resume or "
            "--overwrite."
        )
    if (folder / runs.RECORD).exists():
        raise InputError(f"{folder} holds a run. Choose another --out.")
    prepare_folder(folder / STUDY, "search", overwrite=True)
    with holding(folder), closing(Validation(search.plan, folder / runs.INCIDENTS)) as validation:
        for name in (STUDY, SETTINGS) if overwrite else ():
            (folder / name).unlink(missing_ok=True)
        study = _open_study(search, folder)
        while True:
            watch(trials := _trials(study))
            if best := best_of(trials):
                found = changed(search.plan.settings, best.settings)
                notes = {"trial": best.number, "mean_return": best.mean_return}
                write_settings(folder / SETTINGS, search.plan.algorithm, found, **notes)
            if len(trials) >= count:
                return trials
            # A sampler's generator is not stored, so each trial has its own.
            seed = training_seed(search.plan.seed, len(trials))
            study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM)
            _try(search, study, validation, folder)


def best_of(trials: list[Trial]) -> Trial | None:
    complete = (trial for trial in trials if trial.state == "complete")
    return max(complete, key=lambda trial: trial.mean_return or 0.0, default=None)


def _open_study(search: Search, folder: Path) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    grace = int(_GRACE * search.plan.validations * search.seeds)
    try:
        study = optuna.create_study(
            storage=URL.create("sqlite", database=str(folder / STUDY)).render_as_string(),
            pruner=optuna.pruners.MedianPruner(_UNPRUNED, n_warmup_steps=grace),
            study_name=_NAME,
            direction="maximize",
            load_if_exists=True,
        )
    except DatabaseError as error:
        raise damaged(folder / STUDY, error, "Add --overwrite.") from None
    asked = search.plan.as_record() | {"space": described(search.space), "seeds": search.seeds}
    asked = {key: each for key, each in asked.items() if key not in ("supervision", "device")}
    if not (began := study.user_attrs.get(_NAME)):
        study.set_user_attr(_NAME, began := json.loads(json.dumps(_STAMP | asked)))
    require_format(folder / STUDY, began, FORMAT, FORMAT_VERSION)
    for key, value in json.loads(json.dumps(asked)).items():
        if began[key] != value:
            raise InputError(
                f"The search in {folder} began with {key} {began[key]}, and cannot go on with "
                f"{value}. Repeat its command, or choose another --out."
            )
    for cut in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(cut.number, state=TrialState.FAIL)
    return study


def _try(search: Search, study: optuna.Study, validation: Validation, folder: Path) -> None:
    if not _trials(study) and not study.get_trials(states=[TrialState.WAITING]):
        own = {name: getattr(search.plan.settings, name) for name in search.space}
        study.enqueue_trial(
            {
                name: own[name] if isinstance(values, Span) else json.dumps(own[name])
                for name, values in search.space.items()
                if own[name] in values
            }
        )
    trial = study.ask()
    chosen = {name: _suggest(trial, name, values) for name, values in search.space.items()}
    trial.set_user_attr("settings", chosen)
    plan = dataclasses.replace(search.plan, settings=changed(search.plan.settings, chosen))
    ends: list[float] = []
    try:
        for run in range(search.seeds):
            seeded = dataclasses.replace(plan, seed=plan.seed + run)
            with closing(_validations(seeded, validation, folder)) as results:
                for mark, mean in results:
                    trial.report(statistics.fmean([*ends, mean]), run * plan.validations + mark)
                    if (run + 1, mark) != (search.seeds, plan.validations) and trial.should_prune():
                        study.tell(trial, state=TrialState.PRUNED)
                        return
            ends.append(mean)
    except FaultError as error:
        trial.set_user_attr("reason", str(error).splitlines()[0])
        study.tell(trial, state=TrialState.FAIL)
    else:
        study.tell(trial, statistics.fmean(ends))


def _suggest(trial: optuna.Trial, name: str, values: Span | list[Any]) -> Any:
    if isinstance(values, list):  # Optuna stores only plain choices, and `hidden` is a list.
        return json.loads(trial.suggest_categorical(name, [*map(json.dumps, values)]))
    if isinstance(values.low, int):
        return trial.suggest_int(name, values.low, int(values.high), log=values.by_ratio)
    return trial.suggest_float(name, values.low, values.high, log=values.by_ratio)


def _validations(plan: Plan, validation: Validation, folder: Path) -> Generator[tuple[int, float]]:
    """Train, and give the number of each validation with its return."""
    before, total = 0, plan.settings.steps
    with open_trainee(plan, folder / runs.INCIDENTS) as trainee:
        for progress in trainee.learner.learn():
            if passes_mark(before, progress.steps, plan, plan.validations):
                score = validation.played(trainee.learner.policy()).score
                if (mean := score.mean_return) is None:
                    raise FaultError("Too many episodes of a validation ended in a fault.")
                if progress.steps >= total and (over := broken(plan.budgets, score.costs)):
                    raise FaultError(f'It ended over the budget of "{over[0]}".')
                yield min(progress.steps, total) * plan.validations // total, mean
            before = progress.steps


def _trials(study: optuna.Study) -> list[Trial]:
    """Without those that were interrupted, which are tried again."""
    states = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned"}
    ended = [t for t in study.trials if t.state in states or "reason" in t.user_attrs]
    return [
        Trial(
            number,
            states.get(trial.state, "failed"),
            trial.value,
            trial.user_attrs["settings"],
            trial.user_attrs.get("reason"),
        )
        for number, trial in enumerate(ended)
    ]
