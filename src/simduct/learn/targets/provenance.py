"""What a dataset keeps of the target that made it, and how that compares with the target now."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

from simduct.core.catalogue import PROBLEMS
from simduct.core.errors import log
from simduct.data.audit import UnknownError
from simduct.data.store import Source
from simduct.engine.fingerprint import fingerprint
from simduct.learn import runs
from simduct.learn.targets.finding import locate_target
from simduct.learn.targets.target import Target
from simduct.learn.wiring import wiring_of


def fingerprint_of(target: Target) -> dict[str, str]:
    """That of its "task" and its "model", or of a foreign "environment"."""
    if target.problem:
        return {"task": fingerprint(target.task), "model": fingerprint(target.chosen)}
    if target.scenario or not (spec := _spec(target) or _registered_by_file(target)):
        return {"environment": fingerprint(target.source)}
    entry = spec.entry_point
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    settings = spec.id, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers
    return {"environment": fingerprint((creator, *settings))}


def wiring_of_target(target: Target) -> dict[str, Any] | None:
    """None for somebody's environment, which has no signals."""
    if target.problem:
        return wiring_of(target.task)
    return target.scenario.wiring() if target.scenario else None


def warn_if_rewired(run: Path, target: Target) -> None:
    """A policy's spaces are scaled, so they do not show that a limit has changed."""
    if (runs.folder_of(run) / runs.RECORD).exists():
        then, now = runs.read_record(run).get("wiring"), wiring_of_target(target)
        if then and now and then != now:
            log.warning(
                "simduct: %s was trained with other signals or limits than %s has now. Its "
                "numbers are scaled by the new ones here, but by the old ones in an export.",
                *(run, target.name),
            )


def present_fingerprint(source: Source, given: Target | None, model: str | None) -> dict[str, str]:
    """That of `given`, or else of the source's own target; on `model`, or else on its own.

    Raises `UnknownError` rather than run a file or import a module that only the dataset names.
    """
    if not (given or source.target in PROBLEMS or source.target in gymnasium.registry):
        raise UnknownError(f"to run {source.target} and compare with it, give it as --target")
    target = given or locate_target(str(source.target))
    if model:
        return fingerprint_of(target.on(model))
    if target.problem and source.model not in (None, *target.problem.models):
        raise UnknownError(f"to compare with the model {source.model}, give it as --model")
    try:
        return fingerprint_of(target.on(source.model) if target.problem else target)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise UnknownError(str(error)) from None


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
