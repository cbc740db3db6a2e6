"""What a dataset keeps of the target that made it, and how that compares with the target now."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

from simduct.core.catalogue import LIVE_TASKS, PROBLEMS
from simduct.core.errors import InputError
from simduct.data.audit import UnknownError
from simduct.data.store import Source
from simduct.io.fingerprint import MODEL_KIND, changed_parts, fingerprint, incomparable_parts
from simduct.policy.wiring import wiring_of
from simduct.targets.finding import locate_target
from simduct.targets.target import Target


def fingerprint_of(target: Target) -> dict[str, str]:
    """That of its "task" and its "model", or of a foreign "environment"."""
    if target.problem:
        task, model = fingerprint(target.task), target.chosen
        return {"task": task, "model": fingerprint(model), MODEL_KIND: type(model).__name__}
    if target.scenario or not (spec := _spec(target) or _registered_by_file(target)):
        return {"environment": fingerprint(target.source)}
    entry = spec.entry_point
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    settings = spec.id, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers
    return {"environment": fingerprint((creator, *settings))}


def require_unedited(parts: Sequence[str], subject: str, target: Target) -> None:
    """Raise if `parts` of the target may have been edited since `subject` was made.

    They are those of which an earlier release kept no fingerprint that can be compared. The
    catalogue's tasks are exempt, as no user edits them.
    """
    if parts and not (target.allow_changed_task or target.name in (*PROBLEMS, *LIVE_TASKS)):
        raise InputError(
            f"{subject} was made by an earlier release, so simduct cannot tell whether the "
            f"{' or the '.join(parts)} of {target.name} has changed since. If it has not, add "
            "--allow-changed-task this once."
        )


def wiring_of_target(target: Target) -> dict[str, Any] | None:
    """None for somebody's environment, which has no signals."""
    if target.problem:
        return wiring_of(target.task)
    return target.scenario.wiring() if target.scenario else None


def present_fingerprint(source: Source, given: Target | None, model: str | None) -> dict[str, str]:
    """That of `given`, or else of the source's own target; on `model`, or else on its own.

    Raises `UnknownError` rather than run a file or import a module that only the dataset names.
    """
    if not (given or source.target in PROBLEMS or source.target in gymnasium.registry):
        raise UnknownError(f"to run {source.target} and compare with it, give it as --target")
    target = given or locate_target(str(source.target))
    if model and model != source.model:
        return fingerprint_of(target.on(model))
    if not model and target.problem and source.model not in (None, *target.problem.models):
        raise UnknownError(f"to compare with the model {source.model}, give it as --model")
    try:
        now = fingerprint_of(target.on(source.model) if target.problem else target)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise UnknownError(str(error)) from None
    unknown = incomparable_parts(source.fingerprint, now)
    if unknown and not changed_parts(source.fingerprint, now):
        raise UnknownError(
            f"its {unknown[0]} has a fingerprint of an earlier kind, which cannot be compared"
        )
    return now


def spec_as_json(target: Target) -> str | None:
    """None where Gymnasium could not make an environment of the dataset's spaces from it."""
    if not (spec := _spec(target)) or target.data or (target.problem and target.task.agents):
        return None
    chosen = {"model": target.model} if target.model else {}
    try:
        return dataclasses.replace(spec, kwargs=spec.kwargs | chosen).to_json()
    except (TypeError, ValueError):  # It holds a function.
        return None


def _registered_by_file(target: Target) -> EnvSpec | None:
    match target.source:
        case functools.partial(func=gymnasium.make, args=(str(name),), keywords=own) if not own:
            return gymnasium.registry.get(name)
    return None


def _spec(target: Target) -> EnvSpec | None:
    """That of a Gymnasium ID, which may leave out its version."""
    is_file = target.name.rpartition(":")[0].endswith(".py") or target.name.endswith(".py")
    if is_file or target.service:
        return None
    namespace, name, version = parse_env_id(target.name.rpartition(":")[2])
    alike = [s for s in gymnasium.registry.values() if (s.namespace, s.name) == (namespace, name)]
    return max((s for s in alike if version in (None, s.version)), key=lambda s: s.version or 0)
