"""Turns the options of a command into the plan of a training run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError
from simduct.core.preset import Preset
from simduct.learn.algorithms.listing import PPO, STABLE, Settings, default_settings
from simduct.learn.algorithms.settings import (
    SEARCHED,
    changed,
    for_correcting,
    for_fine_tuning,
    read_assignments,
    read_budgets,
    read_settings,
    seen_by_search,
)
from simduct.learn.training.plan import RunPlan
from simduct.policy import runs
from simduct.policy.seen import Seen, latest
from simduct.targets.finding import find_target, recorded_target
from simduct.targets.target import Target

_PLAIN = ("seed", "dataset", "recording", "device", "validations", "episodes")
_FIXED = ("num_envs", "hidden", "unseen", "buffer", "log_std", "attention", "forecast", "signals")


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The options of a training command, with None for what was not given.

    The fields that are not listed here are those of a `RunPlan`.

    Attributes:
        permissions: What the user allows, as fields of a `Target`.
        file: A file of settings, which override the algorithm's defaults.
        assignments: NAME=VALUE pairs, which override the file. `steps` overrides both.
        budgets: SIGNAL=NUMBER, besides those of the settings.
    """

    target: str | None
    model: str | None = None
    supervision: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    split: str | None = None
    permissions: Mapping[str, Any] = field(default_factory=dict)
    algorithm: str | None = None
    file: Path | None = None
    assignments: Sequence[str] = ()
    budgets: Sequence[str] = ()
    steps: int | None = None
    origin: Path | None = None
    from_scripted: bool = False
    seed: int | None = None
    dataset: str | None = None
    recording: str | None = None
    device: str | None = None
    validations: int | None = None
    episodes: int | None = None


def new_plan(request: TrainingRequest, search: Mapping[str, Any] | None = None) -> RunPlan:
    """Return the plan of a new run, with defaults for whatever the request leaves out.

    A `search` that is resumed keeps its own defaults, as the preset may have changed since.
    """
    if not request.target and not request.dataset:
        raise InputError("Give a TARGET to train on, or a --dataset to learn from.")
    if not request.target and (request.model or request.data or request.split):
        raise InputError("--model, --data and --split go with a TARGET.")
    target = _found(request, request.model, request.supervision)
    target = target and target.with_data(request.data, request.split)
    earlier = runs.read_record(request.origin) if request.origin else None
    algorithm, stored = _algorithm(request)
    if not algorithm:  # PPO can take over any policy, but the others' critics are their own.
        algorithm = earlier["algorithm"] if earlier and earlier["algorithm"] in STABLE else PPO
    settings = default_settings(algorithm, target)
    corrects = request.from_scripted or (earlier and earlier.get("controller"))
    if corrects and isinstance(settings, Preset):
        settings = for_correcting(settings)
    if search and search["algorithm"] == algorithm:
        settings = changed(settings, search["settings"])
    if earlier:
        settings = for_fine_tuning(settings, algorithm, earlier)
    return RunPlan(
        target=target,
        algorithm=algorithm,
        settings=_settings(request, changed(settings, stored)),
        origin=request.origin,
        from_scripted=request.from_scripted,
        searched=_searched(request),
        **_given({name: getattr(request, name) for name in _PLAIN}),
    )


def resumed_plan(request: TrainingRequest, folder: Path) -> RunPlan:
    """Return the plan in a run's record, with the request's changes. Raise for a fixed option."""
    record = runs.read_record(folder)
    supervision = record["supervision"] | _given(request.supervision)
    target = _found(request, model := request.model or record["model"], supervision)
    if not target and record["uses_target"]:
        found = recorded_target(record["target"], model, f"--out {folder} --resume", **supervision)
        target = replace(found, **request.permissions)
    target = target and target.with_data(
        request.data or record["data"], request.split or record["split"]
    )
    algorithm, stored = _algorithm(request)
    usual = changed(default_settings(record["algorithm"], target), record["settings"])
    _require_same(folder, "algorithm", record["algorithm"], algorithm)
    origin, from_scripted = request.origin, request.from_scripted
    if not (origin or from_scripted):
        from_scripted = record["from"] == runs.FROM_SCRIPTED
        origin = Path(record["from"]) if record["from"] and not from_scripted else None
    plan = RunPlan(
        target=target,
        algorithm=record["algorithm"],
        settings=_settings(request, changed(usual, stored)),
        origin=origin,
        from_scripted=from_scripted,
        searched=_searched(request, record.get(SEARCHED)),
        **{n: record[n] for n in _PLAIN} | _given({n: getattr(request, n) for n in _PLAIN}),
    )
    now = plan.as_record()
    if target and record["uses_target"]:  # A file may have moved, with the run.
        _require_same(folder, "target", Path(record["target"]).name, Path(target.name).name)
        _require_same(folder, "model", record["model"], target.model)
    for key in ("seed", "from", "dataset"):
        _require_same(folder, key, record[key], now[key])
    for key in (key for key in _FIXED if hasattr(usual, key)):
        _require_same(folder, key, getattr(usual, key), getattr(plan.settings, key))
    return plan


def _found(
    request: TrainingRequest, model: str | None, supervision: Mapping[str, Any]
) -> Target | None:
    if not request.target:
        return None
    return replace(find_target(request.target, model, **supervision), **request.permissions)


def _algorithm(request: TrainingRequest) -> tuple[str | None, dict[str, Any]]:
    """Return the algorithm that the request or its file names, and the settings in that file."""
    named, stored = read_settings(request.file) if request.file else (None, {})
    asked = request.algorithm and request.algorithm.lower()
    if named and asked and named != asked:
        raise InputError(f"{request.file} has settings for {named}, not for {asked}.")
    return asked or named, stored


def _searched(request: TrainingRequest, earlier: Seen | None = None) -> Seen | None:
    given = seen_by_search(request.file) if request.file else None
    searches = [seen for seen in (earlier, given) if seen is not None]
    return latest(*searches) if searches else None


def _settings(request: TrainingRequest, usual: Settings) -> Settings:
    changes = read_assignments(usual, request.assignments) | _given({"steps": request.steps})
    settings = changed(usual, changes)
    if not request.budgets:
        return settings
    if not isinstance(settings, Preset):
        raise InputError("Only ppo keeps to a --budget.")
    return changed(settings, {"budgets": {**settings.budgets, **read_budgets(request.budgets)}})


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _require_same(folder: Path, what: str, recorded: object, asked: object) -> None:
    if asked is not None and asked != recorded:
        raise InputError(
            f"{folder} began with {what} {recorded}, and cannot go on with {asked}. "
            "Leave that out, or choose another --out."
        )
