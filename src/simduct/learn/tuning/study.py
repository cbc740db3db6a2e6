"""Searches for good settings with Optuna. The study is a file, so a search can go on later."""

import itertools
import json
import sqlite3
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import RDBStorage
from optuna.trial import TrialState
from sqlalchemy import URL
from sqlalchemy.exc import DatabaseError

from simduct.core.errors import FaultError, InputError, WriteError, require_count
from simduct.io import formats
from simduct.io.files import prepare_folder, write_atomically, writing_database
from simduct.io.fingerprint import changed_parts, incomparable_parts
from simduct.io.locks import holding
from simduct.io.ownership import STUDY_NAME, is_vacant, kind_of, remove_own, require_replaceable
from simduct.learn.algorithms.settings import SETTINGS, changed, write_settings
from simduct.learn.seeds import training_seed
from simduct.learn.training.plan import RunPlan
from simduct.learn.training.session import open_session
from simduct.learn.tuning.space import Space, Span, described
from simduct.learn.tuning.trials import MOST_AT_ONCE, TrialRunner, trial_runners
from simduct.policy import runs
from simduct.policy.seen import SEEN_UNTIL
from simduct.targets.changes import require_unedited
from simduct.workers.cluster import NodeError

STUDY = "study.db"

_FILES = {SETTINGS: "settings", STUDY: "search"}
_DIGESTS = "fingerprint"  # The name of an attribute of the study.
_UNPRUNED = 4  # Trials that run to their end, as the baseline for pruning the others.
_GRACE = 0.3  # The share of its steps before which no trial is pruned.
_RANDOM = 8  # Trials with random settings, before the sampler has enough to go by.


@dataclass(frozen=True)
class TrialResult:
    """A trial that is "complete", "pruned" or "failed", with its last validation's return."""

    number: int
    state: str
    mean_return: float | None
    settings: dict[str, Any]
    reason: str | None


@dataclass(frozen=True)
class Search:
    """What to search. The first trial has the plan's own settings, where they lie in the space.

    Attributes:
        seeds: How many runs each trial makes, from the plan's seed on. Their mean counts.
        parallel: On a cluster, the most trials at once.
    """

    plan: RunPlan
    space: Space
    seeds: int = 1
    parallel: int | None = None

    def __post_init__(self) -> None:
        require_count("The number of seeds", self.seeds, 100)
        require_count("The number of validations", self.plan.validations, 10_000)
        if not self.plan.target:
            raise InputError("A search needs a TARGET to judge its trials on.")
        on_cluster = "cluster" in self.plan.target.supervision
        if self.parallel is not None:
            require_count("--parallel", self.parallel, MOST_AT_ONCE)
            if not on_cluster:
                raise InputError("--parallel goes with --cluster.")
        if on_cluster and self.plan.dataset:
            raise InputError("A dataset is not shipped to a cluster. Leave out --cluster.")
        if not self.space:
            raise InputError("Every setting is fixed, so there is nothing to search. Add --vary.")


def tune(
    search: Search,
    folder: Path,
    count: int,
    *,
    resume: bool = False,
    overwrite: bool = False,
    watch: Callable[[list[TrialResult]], None] = lambda _: None,
) -> list[TrialResult]:
    """Run trials until the study has `count`. The best settings so far are always on disk."""
    require_count("The number of trials", count, 100_000)
    if (target := search.plan.target) and target.traits.peers and not search.plan.dataset:
        raise InputError(
            "A search validates while it trains, and a peer on a wire serves only one of those. "
            "Tune on another --model, such as a surrogate from `simduct fit`."
        )
    for name, kind in _FILES.items():
        require_replaceable(folder / name, kind, "choose another --out")
    if not (resume or overwrite or all(is_vacant(folder / name) for name in _FILES)):
        raise InputError(
            f"{folder} already holds a search. Choose another --out, or add --resume or "
            "--overwrite."
        )
    if kind_of(folder / runs.RECORD) == "run" and is_vacant(folder / STUDY):
        raise InputError(f"{folder} holds a run. Choose another --out.")
    prepare_folder(folder)
    with holding(folder), _writing_study(folder), ExitStack() as stack:
        free = trial_runners(search.plan, search.seeds, folder / runs.INCIDENTS, search.parallel)
        for runner in free:
            stack.callback(runner.close)
        if overwrite and _has_begun(folder / STUDY):
            _require_trainable(search.plan)
        if overwrite or not _has_begun(folder / STUDY):
            _create_study(search, folder)
            stack.enter_context(_removed_if_refused(folder))
        study = _resumed_study(search, folder, stack.enter_context(_storage(folder / STUDY)))
        seen = search.plan.seen
        running: deque[tuple[TrialRunner, optuna.Trial]] = deque()
        while True:
            watch(trials := _trials(study))
            if best := best_of(trials):
                found = changed(search.plan.settings, best.settings)
                notes = {"trial": best.number, "mean_return": best.mean_return, SEEN_UNTIL: seen}
                write_settings(folder / SETTINGS, search.plan.algorithm, found, **notes)
            if len(trials) >= count:
                return trials
            while free and len(trials) + len(running) < count:
                running.append((runner := free.pop(), _begin(search, study, runner)))
            # Trials report in a fixed turn, so that the search does not depend on who is quickest.
            while _advance_trial(search, study, *running[0]):
                running.rotate(-1)
            free.append(running.popleft()[0])


def begun_search(folder: Path) -> dict[str, Any] | None:
    """Return the record of the plan with which the search in `folder` began, if there is one."""
    if kind_of(file := folder / STUDY) != _FILES[STUDY] or not _has_begun(file):
        return None
    with holding(folder), _storage(file) as storage:
        began = optuna.load_study(study_name=STUDY_NAME, storage=storage).user_attrs[STUDY_NAME]
    formats.SEARCH.require(file, began)
    return dict(began)


def best_of(trials: list[TrialResult]) -> TrialResult | None:
    """Return the complete trial with the highest return, if there is one."""
    complete = (trial for trial in trials if trial.state == "complete")
    return max(complete, key=lambda trial: trial.mean_return or 0.0, default=None)


def _require_trainable(plan: RunPlan) -> None:
    """Raise if the first trial would be refused, before the earlier search is overwritten."""
    if plan.target and "cluster" not in plan.target.supervision:  # Its simulator may be only there.
        with suppress(FaultError), open_session(plan, False):
            pass


@contextmanager
def _removed_if_refused(folder: Path) -> Iterator[None]:
    """Remove a new study that is refused before it has a result, so that it blocks no retry."""
    try:
        yield
    except InputError:
        if is_vacant(folder / SETTINGS):
            remove_own(folder / STUDY, _FILES[STUDY])
        raise


@contextmanager
def _writing_study(folder: Path) -> Iterator[None]:
    try:
        with writing_database(folder / STUDY):
            yield
    except WriteError as error:
        error.add_note("To go on, repeat the command with --resume.")
        raise


@contextmanager
def _storage(file: Path) -> Iterator[RDBStorage]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with formats.reading(file, "Add --overwrite.", DatabaseError), writing_database(file):
        storage = RDBStorage(URL.create("sqlite", database=str(file)).render_as_string())
    try:
        yield storage
    finally:
        storage.engine.dispose()


def _has_begun(file: Path) -> bool:
    """Return whether the study records what it searches. One that does not has no trials."""
    if is_vacant(file):
        return False
    with closing(sqlite3.connect(file)) as database:
        query = "SELECT 1 FROM sqlite_schema WHERE name = 'study_user_attributes'"
        return bool(
            database.execute(query).fetchone()
            and database.execute("SELECT 1 FROM study_user_attributes").fetchone()
        )


def _create_study(search: Search, folder: Path) -> None:
    """Build the study elsewhere and copy it in atomically, as Optuna takes many transactions."""
    with tempfile.TemporaryDirectory() as scratch:
        with _storage(draft := Path(scratch, STUDY)) as storage:
            study = optuna.create_study(
                storage=storage, study_name=STUDY_NAME, direction="maximize"
            )
            study.set_user_attr(STUDY_NAME, formats.SEARCH.stamp | _definition(search))
            study.set_user_attr(
                _DIGESTS, search.plan.target and search.plan.target.resume_fingerprints()
            )
        write_atomically(folder / STUDY, draft.read_bytes())
    remove_own(folder / SETTINGS, "settings")


def _definition(search: Search) -> dict[str, Any]:
    """Return what must stay the same when a search is resumed, in the form that JSON gives back."""
    definition = search.plan.as_record() | {"space": described(search.space), "seeds": search.seeds}
    del definition["supervision"], definition["device"]
    return dict(json.loads(json.dumps(definition)))


def _resumed_study(search: Search, folder: Path, storage: RDBStorage) -> optuna.Study:
    grace = int(_GRACE * search.plan.validations * search.seeds)
    pruner = optuna.pruners.MedianPruner(_UNPRUNED, n_warmup_steps=grace)
    study = optuna.load_study(study_name=STUDY_NAME, storage=storage, pruner=pruner)
    formats.SEARCH.require(folder / STUDY, began := study.user_attrs[STUDY_NAME])
    definition = _definition(search)
    # A setting that was added to simduct since the search began is no change.
    began = began | {"settings": definition["settings"] | began["settings"]}
    for key, value in definition.items():
        if began[key] != value:
            raise InputError(
                f"The search in {folder} began with {key} {began[key]}, and cannot go on with "
                f"{value}. Repeat its command, or choose another --out."
            )
    _require_same_task(search, folder, study)
    for cut in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(cut.number, state=TrialState.FAIL)
    return study


def _require_same_task(search: Search, folder: Path, study: optuna.Study) -> None:
    """Raise if the task or model has changed, and otherwise store its fingerprints in the study.

    Rewards count too, as trials are ranked by return. --allow-changed-task accepts a change.
    """
    target = search.plan.target
    assert target
    then, now = study.user_attrs.get(_DIGESTS), target.resume_fingerprints()
    if (parts := changed_parts(then, now)) and not target.allow_changed_task:
        raise InputError(
            f"The {' and the '.join(parts)} of {target.name} has changed since the search in "
            f"{folder} began, so its trials cannot be compared with new ones. Undo the change, "
            "choose another --out, or add --allow-changed-task."
        )
    # Release 0.1.0 kept no fingerprints with a search.
    unknown = incomparable_parts(then, now) if then else ["code"] * bool(now)
    require_unedited(unknown, f"The search in {folder}", target)
    if then != now:
        study.set_user_attr(_DIGESTS, now)


def _begin(search: Search, study: optuna.Study, runner: TrialRunner) -> optuna.Trial:
    """Sample the settings of a new trial, and start it on `runner`.

    Optuna does not store a sampler's generator, so each trial gets its own seed. That of an
    interrupted trial is used again.
    """
    lasting = (t for t in study.trials if t.state != TrialState.FAIL or "reason" in t.user_attrs)
    taken = {each.user_attrs.get("sampler") for each in lasting}
    number = next(each for each in itertools.count() if each not in taken)
    seed = training_seed(search.plan.seed, number)
    study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM)
    if not number and not study.get_trials(states=[TrialState.WAITING]):
        own = {name: getattr(search.plan.settings, name) for name in search.space}
        study.enqueue_trial(
            {
                name: own[name] if isinstance(values, Span) else json.dumps(own[name])
                for name, values in search.space.items()
                if own[name] in values
            }
        )
    trial = study.ask()
    trial.set_user_attr("sampler", number)
    chosen = {name: _suggest(trial, name, values) for name, values in search.space.items()}
    trial.set_user_attr("settings", chosen)
    runner.begin(changed(search.plan.settings, chosen))
    return trial


def _advance_trial(
    search: Search, study: optuna.Study, runner: TrialRunner, trial: optuna.Trial
) -> bool:
    """Report a trial's next validation, end the trial if due, and return whether it goes on."""
    try:
        result = runner.next_result()
    except NodeError:
        raise
    except FaultError as error:
        trial.set_user_attr("reason", str(error).splitlines()[0])
        study.tell(trial, state=TrialState.FAIL)
        return False
    trial.report(result.mean_return, result.number)
    if result.number == search.seeds * search.plan.validations:
        study.tell(trial, result.mean_return)
    elif trial.should_prune():
        study.tell(trial, state=TrialState.PRUNED)
    else:
        runner.request_next()
        return True
    return False


def _suggest(trial: optuna.Trial, name: str, values: Span | list[Any]) -> Any:
    if isinstance(values, list):  # Optuna stores only plain choices, and `hidden` is a list.
        return json.loads(trial.suggest_categorical(name, [*map(json.dumps, values)]))
    if isinstance(values.low, int):
        return trial.suggest_int(name, values.low, int(values.high), log=values.by_ratio)
    return trial.suggest_float(name, values.low, values.high, log=values.by_ratio)


def _trials(study: optuna.Study) -> list[TrialResult]:
    """Return the ended trials, without the interrupted ones, which are tried again."""
    states = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned"}
    ended = [t for t in study.trials if t.state in states or "reason" in t.user_attrs]
    return [
        TrialResult(
            number,
            states.get(trial.state, "failed"),
            trial.value,
            trial.user_attrs["settings"],
            trial.user_attrs.get("reason"),
        )
        for number, trial in enumerate(ended)
    ]
