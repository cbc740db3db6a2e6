"""Notices that a task is no longer the one that a policy, a dataset or a checkpoint was made for.

A policy's spaces are scaled, so they do not show that a limit, a unit or an order has changed.
Each check here raises `InputError`, unless the user has allowed the change.
"""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.core.task import by_name
from simduct.core.units.conversion import Conversion, conversion, parse_unit
from simduct.core.units.earlier import migrated_unit
from simduct.core.values import PREVIOUS
from simduct.io.fingerprint import fingerprint
from simduct.policy import runs
from simduct.policy.wiring import SAFE_COMMANDS
from simduct.targets.provenance import fingerprint_of, wiring_of_target
from simduct.targets.target import Target

Json = Mapping[str, Any]

_MOST_DIFFERENCES = 3  # In a message.
_SERVED_WIRING = "served wiring"


def require_same_wiring(run: Path, target: Target) -> None:
    """Raise unless the signals of `target` mean what they did when `run` was trained."""
    if not target.allow_changed_task:
        subject = f"{run} was trained with other signals or limits than {target.name} has now"
        require_alike(runs.trained_wiring(run), present_wiring(target), subject, "Train it again")


def require_alike(then: Json | None, now: Json | None, subject: str, remedy: str) -> None:
    """Raise if both wirings are known and differ. `subject` begins the message."""
    if then and now and (found := differences(then, now)):
        raise InputError(
            f"{subject}: {found}. Its numbers would mean something else. {remedy}, or add "
            "--allow-changed-task."
        )


def present_wiring(target: Target) -> Json | None:
    """Return the wiring of a task, served or not. Somebody's environment has none."""
    return target.service.offer.get("wiring") if target.service else wiring_of_target(target)


def differences(then: Json | None, now: Json | None) -> str:
    """Return in words how two wirings differ; an empty string if they mean the same."""
    found = list(_differences("", then, now))
    more = len(found) - _MOST_DIFFERENCES
    return "; ".join(found[:_MOST_DIFFERENCES] + [f"and {more} more"] * (more > 0))


def digests_of(target: Target) -> dict[str, str] | None:
    """Return the fingerprints that a run or a search keeps, to notice changes when it is resumed.

    An environment from Gymnasium's own registry has none: it is only imported in the workers.
    """
    if target.service:
        if (now := present_wiring(target)) and "live" in now:  # Its safe commands may change.
            now = {"live": {key: own for key, own in now["live"].items() if key != SAFE_COMMANDS}}
        return {_SERVED_WIRING: fingerprint(now)} if now else None
    if target.problem:
        return fingerprint_of(target) | _derived_digests(target)
    is_users = ":" in target.name or target.name.endswith(".py")
    return fingerprint_of(target) if target.scenario or is_users else None


def require_same_equations(folder: Path, changed: list[str], target: Target) -> None:
    """Raise if more than a task's rewards, starts and ends, or a live task's data, has changed."""
    parts = [part for part in changed if part != "task" and not target.scenario]
    if parts and not target.allow_changed_task:
        raise InputError(
            f"The {' and the '.join(parts)} of {target.name} has changed since {folder} began, so "
            "going on would mix what was learned on two different plants. Undo the change, start a "
            f"new run with --from {folder}, or add --allow-changed-task."
        )


def _derived_digests(target: Target) -> dict[str, str]:
    """Those of the derived signals that reach the policy or the model, as rewards may change."""
    task, digests = target.task, {}
    derived = dict(by_name("derived", task.derived))
    needed = [*task.observations, *target.chosen.interface.inputs]
    while needed:
        if function := derived.pop(name := needed.pop().removeprefix(PREVIOUS), None):
            digests[label := f'derived signal "{name}"'] = fingerprint(function)
            needed += Formula.of(label, function, {}).reads
    return digests


def _differences(what: str, then: Any, now: Any) -> Iterator[str]:
    if then == now:
        return
    if isinstance(then, Mapping) and isinstance(now, Mapping):
        for key in {**then, **now}:
            old, new = then.get(key), now.get(key)
            # A live task's safe commands belong to its sandbox, which may change under a policy.
            if key == SAFE_COMMANDS or (key == "unit" and _is_same_unit(old, new)):
                continue
            # A derived signal that comes or goes shows among the observations.
            if what != "derived" or (old and new and {*old} != {*new}):
                yield from _differences(f"{key} of {what}" if what else key, old, new)
    elif _is_signals(then) and _is_signals(now):
        names = [[signal["name"] for signal in side] for side in (then, now)]
        if names[0] != names[1]:
            yield f"the {what} were ({', '.join(names[0])}) and are ({', '.join(names[1])})"
            return
        for old, new in zip(then, now, strict=True):
            yield from _differences(f'"{old["name"]}"', old, new)
    else:
        yield f"{what or 'the wiring'} was {then!r:.60} and is {now!r:.60}"


def _is_signals(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, Mapping) for each in value)


def _is_same_unit(then: str | None, now: str | None) -> bool:
    """Another spelling of a unit changes nothing. Nor does stating SI, which is the default."""
    known, change = migrated_unit(then or "")
    try:
        if then is None or now is None:
            return parse_unit("A signal", now or known).is_si and change == Conversion()
        back = conversion("A signal", now, known)
    except InputError:
        return False
    return math.isclose(change.scale, back.scale) and math.isclose(change.offset, back.offset)
