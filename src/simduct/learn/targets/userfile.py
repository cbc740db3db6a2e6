"""Takes a TARGET from a user's Python file."""

import functools
import importlib.util
import inspect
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
from simduct.engine.env import Env
from simduct.engine.make import supervise
from simduct.engine.workers.roster import Factory
from simduct.learn.targets.target import LiveTask

NO_MODEL = "none"

_FORMS = (
    "a Problem, a (task, model) pair, a live task, an environment class, or a function that "
    "returns one"
)


def from_file(path: Path, attribute: str, step_timeout: float | None) -> Problem | Factory:
    names = vars(_load(path))
    if not attribute:
        problems = [value for value in names.values() if isinstance(value, Problem)]
        made = [value for value in names.values() if not isinstance(value, type)]
        tasks = [value for value in made if isinstance(value, Task | LiveTask)]
        if len(problems or tasks) != 1:
            raise InputError(f"Say which name to take from the file, as in {path.name}:problem.")
        value: Any = (problems or tasks)[0]
    elif attribute in names:
        value = names[attribute]
    else:
        public = [name for name in names if not name.startswith("_")]
        raise InputError(f'{path} does not define "{attribute}". {suggest(attribute, public)}')
    if isinstance(value, Task):
        models = {
            id(m): m for m in names.values() if isinstance(m, Model) and not isinstance(m, type)
        }
        value = value, models.popitem()[1] if len(models) == 1 else _no_model(path, len(models))
    return _interpret(f"{path}:{attribute}", value, step_timeout)


def _no_model(path: Path, count: int) -> Mapping[str, Callable[[], Model]]:
    """A task alone is enough to fit a surrogate to a log, and then to run on that."""

    def refuse() -> Model:
        raise InputError(
            f"{path} defines {count} models, so it is not clear which runs the task. Add "
            "`problem = simduct.Problem(task, model)` and name that, or give --model a surrogate."
        )

    return {NO_MODEL: refuse}


def _interpret(name: str, value: Any, step_timeout: float | None) -> Problem | Factory:
    made = value
    if callable(value):
        try:
            inspect.signature(value).bind()
        except TypeError as error:
            raise InputError(f"{name} must be callable without arguments: {error}.") from None
        if _makes_foreign_env(value, step_timeout):
            return value  # type: ignore[no-any-return]
        made = value()
    if isinstance(made, Env):
        made.close()
        return Problem(made.task, made.model)
    if isinstance(made, tuple) and len(made) == 2:
        return Problem(*made)
    if isinstance(made, LiveTask):
        return made._scenario()
    if isinstance(made, Problem):
        return made
    raise InputError(f"{name} gives {made!r:.80}, but must be {_FORMS}.")


def _makes_foreign_env(function: Any, step_timeout: float | None) -> bool:
    """A function may open a simulator, so it is tried in a worker."""
    if isinstance(function, type):
        return issubclass(function, gymnasium.Env)
    trial = functools.partial(_Trial, function)
    with closing(supervise([trial], step_timeout=step_timeout, incidents=False)) as envs:
        return bool(envs.get_attr("foreign")[0])


class _Trial(gymnasium.Env[Any, Any]):
    def __init__(self, function: Any) -> None:
        self.observation_space = self.action_space = gymnasium.spaces.Discrete(1)
        made = function()
        self.foreign = isinstance(made, gymnasium.Env) and not isinstance(made, Env)
        if isinstance(made, gymnasium.Env):
            made.close()


def _load(path: Path) -> ModuleType:
    """Run a file as a module, able to import its neighbours as a script is."""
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
        raise InputError(f"{place}: {kind}{error}") from error
    return module
