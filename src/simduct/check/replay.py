"""Runs an incident again, and says whether the fault comes back."""

import functools
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from simduct.check.rerun import Moment, Rerun, rerun_env, rerun_task
from simduct.check.solver import Refinement, refine
from simduct.core.errors import InputError
from simduct.core.problem import Problem
from simduct.core.version import versions
from simduct.engine.incidents import Incident
from simduct.engine.make import make
from simduct.engine.plain import find_unknown
from simduct.engine.workers.roster import Factory
from simduct.learn.targets import find_target, import_from_here

SHOWN_STEPS = 10


@dataclass(frozen=True)
class Replay:
    """What came of it.

    Attributes:
        fault: The one that was met this time, if any.
        reproduced: It is of the recorded kind, and at the recorded step.
        moments: The last steps that were taken.
        refinement: What a smaller solver step does, if there is one to make smaller.
        changed: The packages whose version is not the recorded one: then, and now.
    """

    recorded: Incident
    fault: Incident | None
    reproduced: bool
    steps: int
    moments: list[Moment]
    refinement: Refinement | None = None
    changed: dict[str, tuple[str, str]] = field(default_factory=dict)


def replay(incident: Incident, target: str | None = None, model: str | None = None) -> Replay:
    """`target` and `model` take the place of those that the incident names."""
    _require_complete(incident)
    if model is None and target in (None, incident.target):
        model = incident.model
    source, refinement = _source(incident, target, model), None
    if incident.episode is None:
        factory = functools.partial(make, source, model) if isinstance(source, Problem) else source
        rerun = rerun_env(factory, incident)
    elif isinstance(source, Problem):
        task, chosen = source.task, source.choose(model)
        if chosen.interface.wall_clock:
            raise _refusal(incident, "its model follows the wall clock, and may be a real device")
        rerun = rerun_task(task, chosen, incident, compiled=incident.compiled)
        if rerun.fault and rerun.fault.kind == "diverged" and rerun.fault.step:
            refinement = refine(task, chosen, incident)
    else:
        raise InputError("This incident is of a simduct task, but the target is none.")
    return _conclude(incident, rerun, refinement)


def _conclude(incident: Incident, rerun: Rerun, refinement: Refinement | None) -> Replay:
    fault, now = rerun.fault, versions()
    same = fault is not None and (fault.kind, fault.moment) == (incident.kind, incident.moment)
    changed = {n: (old, now[n]) for n, old in incident.versions.items() if now.get(n, old) != old}
    steps = rerun.moments[-1].step if rerun.moments else 0
    return Replay(incident, fault, same, steps, rerun.moments[-SHOWN_STEPS:], refinement, changed)


def _source(incident: Incident, target: str | None, model: str | None) -> Problem | Factory:
    if target:
        return find_target(target, model).source
    if incident.target:
        try:
            return find_target(incident.target, model).source
        except InputError as error:
            raise InputError(f"{error}\nSay where it is now, with --target file.py:name.") from None
    if incident.spec and "__main__:" not in incident.spec:
        import_from_here()
        try:
            return functools.partial(gymnasium.make, EnvSpec.from_json(incident.spec))
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f'The incident\'s "spec" is damaged: {error}') from None
    raise InputError(
        "This incident's environment has no name by which it can be imported. "
        "Give it one, with --target file.py:name or a Gymnasium ID."
    )


def _require_complete(incident: Incident) -> None:
    if incident.seed is None and incident.rng is None:
        raise _refusal(incident, "it does not belong to any one episode")
    if not incident.whole:
        kept = len(incident.actions)
        raise _refusal(incident, f"only the last {kept:,} of its actions could be kept")
    parts: list[Any] = [incident.options, incident.attributes, incident.actions]
    if unknown := find_unknown(parts):
        raise _refusal(incident, f"it needs a value that a file cannot hold: {unknown.description}")


def _refusal(incident: Incident, reason: str) -> InputError:
    return InputError(f"This incident cannot be replayed: {reason}. It was {incident.account}")
