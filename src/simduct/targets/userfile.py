"""Loads a user's Python file, and finds the task or environment in it that a TARGET names."""

import functools
import importlib.util
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from simduct.core.errors import InputError, suggest
from simduct.core.model import Model
from simduct.core.problem import Problem
from simduct.core.task import Task
from simduct.envs.make import supervise
from simduct.envs.single import Env

NO_MODEL = "none"

_ARGUMENTS = (
    "To give arguments, put `mine = functools.partial(MyEnv, size=3)` there, and name that."
)
_FORMS = (
    "a Problem, a (task, model) pair, a live task, an environment class, or a function that "
    "returns one of the first three or an environment"
)


def from_file(path: Path, attribute: str, step_timeout: float | None) -> Any:
    """Run a Python file, and return the `Problem`, live task or environment factory that it names.

    An empty `attribute` stands for the file's only candidate.
    """
    names = vars(_load(path))
    own = {n: v for n, v in names.items() if _is_candidate(v, names["__name__"])}
    if not attribute:
        value: Any = _only_target(path, own)
    elif attribute in names:
        value = names[attribute]
    elif attribute in gymnasium.registry:  # The file has registered it.
        return functools.partial(gymnasium.make, attribute)
    else:
        hint = _ARGUMENTS if "(" in attribute else suggest(attribute, own)
        raise InputError(f'{path} does not define "{attribute}". {hint}')
    if isinstance(value, Task):
        models = {
            id(m): m for m in names.values() if isinstance(m, Model) and not isinstance(m, type)
        }
        value = value, models.popitem()[1] if len(models) == 1 else _no_model(path, len(models))
    return _interpret(f"{path}:{attribute}", value, step_timeout)


def _live_task_class() -> Any:
    """Return `simduct.live.Task`, by name because the package `live` imports this one."""
    return pkgutil.resolve_name("simduct.live:Task")


def _is_candidate(value: object, module: str) -> bool:
    if isinstance(value, type):
        return issubclass(value, gymnasium.Env) and value.__module__ == module
    if inspect.isfunction(value):
        return value.__module__ == module and not inspect.signature(value).parameters
    return isinstance(value, Problem | Task | _live_task_class() | functools.partial)


def _only_target(path: Path, candidates: Mapping[str, Any]) -> Any:
    """Return the file's only problem, or else its only task, or else its only environment class."""
    for kind in (Problem, Task | _live_task_class(), type):
        if found := {id(v): v for v in candidates.values() if isinstance(v, kind)}:
            if len(found) == 1:
                return found.popitem()[1]
            break
    if not candidates:
        raise InputError(f"{path} defines no TARGET. That is {_FORMS}.")
    example = "problem" if "problem" in candidates else next(iter(candidates))
    raise InputError(
        f"Say which name to take from the file, as in {path.name}:{example}. "
        f"It has: {', '.join(candidates)}."
    )


def _no_model(path: Path, count: int) -> Mapping[str, Callable[[], Model]]:
    """Return a placeholder for a task's model, which raises only when it is chosen.

    A task without a model is enough to fit a surrogate to a log, and then to run on that.
    """

    def refuse() -> Model:
        raise InputError(
            f"{path} defines {count} models, so it is not clear which runs the task. Add "
            "`problem = simduct.Problem(task, model)` and name that, or give --model a surrogate."
        )

    return {NO_MODEL: refuse}


def _interpret(name: str, value: Any, step_timeout: float | None) -> Any:
    """Return the `Problem`, live task or environment factory that a file's value stands for."""
    made = value
    if callable(value):
        try:
            inspect.signature(value).bind()
        except TypeError as error:
            raise InputError(
                f"{name} must be callable without arguments: {error}. {_ARGUMENTS}"
            ) from None
        if _makes_foreign_env(value, step_timeout):
            return value
        made = value()
    if isinstance(made, Env):
        made.close()
        return Problem(made.task, made.model, compile=made.compiled)
    if isinstance(made, tuple) and len(made) == 2:
        return Problem(*made)
    if isinstance(made, Problem | _live_task_class()):
        return made
    raise InputError(f"{name} gives {made!r:.80}, but must be {_FORMS}.")


def _makes_foreign_env(function: Any, step_timeout: float | None) -> bool:
    """Return whether a class or function makes an environment that is not a simduct task.

    A function may open a simulator, so it is called in a worker.
    """
    if isinstance(function, type):
        return issubclass(function, gymnasium.Env)
    probe = functools.partial(_ProbeEnv, function)
    with closing(supervise([probe], step_timeout=step_timeout, incidents=False)) as envs:
        return bool(envs.get_attr("foreign")[0])


class _ProbeEnv(gymnasium.Env[Any, Any]):
    """An environment that only calls a function in a worker, and notes what kind it returned."""

    def __init__(self, function: Any) -> None:
        self.observation_space = self.action_space = gymnasium.spaces.Discrete(1)
        made = function()
        self.foreign = isinstance(made, gymnasium.Env) and not isinstance(made, Env)
        if isinstance(made, gymnasium.Env):
            made.close()


def _load(path: Path) -> ModuleType:
    """Run a file as a module, which can import the files beside it as a script can."""
    name = f"simduct_target_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None:
        raise InputError(f"There is no file {path}.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    try:
        # Not through the import system, whose cached bytecode misses an edit within one second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        elsewhere = path.parent != Path.cwd() and "No such file" in str(error)
        hint = "\nA relative path starts in the working folder. Write: Path(__file__).parent / NAME"
        raise InputError(f"{place}: {kind}{error}{hint * elsewhere}") from error
    return module
