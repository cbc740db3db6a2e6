"""Turns the TARGET on a command line, or the one that a run records, into a `Target`."""

import functools
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version, parse_env_id

from simduct.core.catalogue import LIVE_TASKS, PROBLEMS
from simduct.core.errors import InputError, suggest
from simduct.core.problem import Problem
from simduct.envs.remote.access import TokenRefusedError, is_url, read_token
from simduct.envs.remote.service import Service
from simduct.policy.runs import is_run, read_record
from simduct.targets.foreign import ForeignTarget
from simduct.targets.served import ServedTarget
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.target import Target
from simduct.targets.userfile import from_file
from simduct.workers.instances import Factory

# The package `live` imports this one, so its implementation of `Target` is found by name.
_LIVE_TARGET = "simduct.live.scenario:LiveTarget"


def find_target(name: str, model: str | None = None, **supervision: Any) -> Target:
    """Return the target for a Gymnasium ID, a service's URL, `file.py:name` or `file.py`.

    `model` chooses a simulated task's model. `supervision` holds the options for its workers, where
    None stands for the default.
    """
    return locate_target(name, **supervision).with_model(model)


def recorded_target(name: str, model: str | None, remedy: str, **supervision: Any) -> Target:
    """Return the target for a name that comes from a run's record, and not from the user.

    Anybody may have written the record, so a service that it names is not sent the user's token. If
    the service needs one, the error suggests a command line that ends with the options `remedy`.
    """
    if not is_url(name):
        return find_target(name, model, **supervision)
    try:
        target = _served(name, "", supervision)
    except TokenRefusedError:
        raise InputError(
            f"{name} asks for a token, which is sent only to a URL that you give, and not to one "
            f"that a run names. If you trust it, give it as the TARGET: {name} {remedy}"
        ) from None
    return target.with_model(model)


def target_or_run(name: str, model: str | None, **supervision: Any) -> tuple[Target, Path | None]:
    """Return the target that `name` stands for, and the run's path if it names a run.

    A run stands for the target that it was trained on, with the same data and workers' options.
    """
    if not is_run(run := Path(name)):
        return find_target(name, model, **supervision), None
    record = read_record(run)
    if record["target"] is None:
        raise InputError(
            f"{run} learned from a dataset that names no target. Give one: TARGET --policy {run}"
        )
    kept = record.get("supervision", {}) if model in (None, record["model"]) else {}
    kept.pop("cluster", None)  # The cluster may no longer exist.
    given = {key: value for key, value in supervision.items() if value is not None}
    remedy = f"--policy {run}"
    target = recorded_target(record["target"], model or record["model"], remedy, **kept | given)
    return target.with_data(record.get("data"), record.get("split")), run.resolve()


def locate_target(name: str, **supervision: Any) -> Target:
    """Return the target as `find_target` does, but choose no model, so the task needs none."""
    supervision = {key: value for key, value in supervision.items() if value is not None}
    if is_url(name):
        return _served(name, read_token() or "", supervision)
    file, _, attribute = name.rpartition(":") if not name.endswith(".py") else (name, "", "")
    if file.endswith(".py"):
        path = Path(file).expanduser().resolve()
        name = f"{path}:{attribute}".rstrip(":")
        source = from_file(path, attribute, supervision.get("step_timeout"))
    elif name in LIVE_TASKS:
        source = LIVE_TASKS[name]()
    else:
        source = PROBLEMS.get(name) or _from_registry(name)
    if isinstance(source, Problem):
        return SimulatedTarget(name, source, supervision=supervision)
    if callable(source):
        return ForeignTarget(name, source, supervision=supervision)
    live_target: Callable[..., Target] = pkgutil.resolve_name(_LIVE_TARGET)
    return live_target(name, source, supervision=supervision)


def _served(url: str, token: str, supervision: Mapping[str, Any]) -> Target:
    if supervision:
        raise InputError(f"The server has the workers. Leave out {', '.join(supervision)}.")
    _ = (service := Service(url, token)).offer  # An unreachable server fails now.
    return ServedTarget(url, service)


def import_from_here() -> None:
    """Let imports find modules in the working folder, as they do under `python -m`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _from_registry(name: str) -> Factory:
    """Return the factory for a Gymnasium ID. It makes no environment, as only workers do that."""
    package, _, short = name.rpartition(":")
    if short.rstrip("/").isdecimal():
        raise InputError(f'"{name}" is no TARGET. A service\'s is like ws://127.0.0.1:8000.')
    if Path(name).is_file():
        raise InputError(
            f"{name} is no Python file. A simulator's file needs a task too: write both in a "
            "file.py, as the simulator's page in the docs shows, and give that."
        )
    try:
        if package:
            import_from_here()
            importlib.import_module(package)
        namespace, bare, version = parse_env_id(short)
        if version is not None or find_highest_version(namespace, bare) is None:
            gymnasium.spec(short)
    except (gymnasium.error.Error, ImportError) as error:
        if Path(name).is_dir():
            raise InputError(
                f'{name} is a folder, not a TARGET. For a run, give the "target" in its run.json.'
            ) from None
        reason = f"{error}." if isinstance(error, ImportError) else error
        close = "" if isinstance(error, ImportError) else suggest(name, [*gymnasium.registry])
        hint = f" {close}" * ("Did you mean" in close and "Did you mean" not in str(error))
        raise InputError(
            f'"{name}" is no file or folder, and cannot be made as an ID: {reason}{hint}\n'
            "A TARGET is file.py:name, an ID of Gymnasium's or from `simduct list`, "
            "or file.py:ID for one that you register."
        ) from None
    return functools.partial(gymnasium.make, name)
