"""Finds what a command's TARGET names, and makes batches of it."""

import dataclasses
import functools
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, runtime_checkable

import gymnasium
from gymnasium.envs.registration import find_highest_version, parse_env_id

from simduct.core.errors import InputError, suggest
from simduct.core.model import Fusable, Model, Wired, runs_in_process
from simduct.core.preset import LONGEST_ROLLOUT, Preset
from simduct.core.problem import Problem
from simduct.core.task import Task
from simduct.engine.env import Env
from simduct.engine.episodes import Play
from simduct.engine.faults import name_target
from simduct.engine.incidents import Folder
from simduct.engine.make import make_vec, supervise
from simduct.engine.naming import PROBLEMS
from simduct.engine.remote.access import is_url
from simduct.engine.remote.service import Service
from simduct.engine.supervised import SupervisedEnv
from simduct.engine.vector import VectorEnv
from simduct.engine.workers.roster import Factory
from simduct.learn.policy import Policy
from simduct.learn.runs import is_run, read_record
from simduct.models.surrogate.model import with_surrogate

NO_MODEL = "none"

_PROCESSES = 8  # For a model whose simulators each need their own.
_FOREIGN_PRESET = Preset(steps=200_000, num_envs=16, rollout=128, minibatch=256, epochs=10)
_FORMS = (
    "a Problem, a (task, model) pair, a live task, an environment class, or a function that "
    "returns one"
)


@runtime_checkable
class Scenario(Protocol):
    """A live task with its data. Called, it makes one environment, as a factory does."""

    @property
    def preset(self) -> Preset: ...

    @property
    def horizon(self) -> int: ...

    def __call__(self) -> gymnasium.Env[Any, Any]: ...

    def batch(self, num_envs: int, *, held_out: bool, credited: bool = False) -> Any:
        """A `VectorEnv` in this process. If `credited`, its infos have `backlog.Credits`."""

    def scripted(self) -> Play | None: ...

    def wiring(self) -> dict[str, Any]:
        """The units and limits of what its policy sees and commands, as JSON."""

    def on(self, data: Mapping[str, Mapping[str, Any]], split: str | None) -> "Scenario": ...

    def seen_until(self) -> dict[str, float]:
        """When its training period ends, under the kind of its events."""

    def reference(self, policy: Policy) -> dict[str, Any]:
        """What is usual in that period, as JSON, for a loop to tell drift by."""


@runtime_checkable
class LiveTask(Protocol):
    def scenario(self) -> Scenario: ...


SCENARIOS: dict[str, Scenario] = {}
"""The registered ones, by their Gymnasium ID."""


@dataclass(frozen=True)
class Target:
    """A problem of ours, or the factory of somebody's Gymnasium environment.

    Attributes:
        name: What finds it again, from any working directory.
        model: The name of the problem's model, if one was chosen.
        supervision: The options for its workers.
        data: For a live task, the fields of each stream's source.
        split: Where its held-out period begins, if that was chosen.
    """

    name: str
    source: Problem | Factory
    model: str | None = None
    supervision: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    split: str | None = None

    @property
    def scenario(self) -> Scenario | None:
        return self.source if isinstance(self.source, Scenario) else None

    @property
    def service(self) -> Service | None:
        return self.source if isinstance(self.source, Service) else None

    @property
    def problem(self) -> Problem | None:
        return self.source if isinstance(self.source, Problem) else None

    @property
    def task(self) -> Task:
        return self.own_problem.task

    @property
    def chosen(self) -> Model:
        return self.own_problem.choose(self.model)

    @property
    def own_problem(self) -> Problem:
        if self.service:
            raise InputError(f"{self.name} is served, so only its server has signals and models.")
        if not self.problem:
            raise InputError(f"{self.name} is not a simduct task, so it has no signals or models.")
        return self.problem

    @property
    def preset(self) -> Preset:
        """With fewer instances if each needs a process, and rollouts that are longer for it."""
        if self.service:
            preset, most = Preset(**self.service.offer["preset"]), self.service.offer["instances"]
        elif not self.problem:
            return self.scenario.preset if self.scenario else _FOREIGN_PRESET
        elif self.chosen.interface.shares_process:
            return self.problem.preset
        else:
            preset = self.problem.preset
            most = self.peers or self.supervision.get("workers", _PROCESSES)
        count = min(preset.num_envs, most)
        rollout = min(preset.rollout * preset.num_envs // count, LONGEST_ROLLOUT)
        return dataclasses.replace(preset, num_envs=count, rollout=rollout)

    @property
    def peers(self) -> int | None:
        """If its plants are on a wire, how many there are. One batch at a time can use them."""
        if self.service:
            return self.service.offer["peers"]  # type: ignore[no-any-return]
        return model.peers if self.problem and isinstance(model := self.chosen, Wired) else None

    @property
    def cheap(self) -> bool:
        """Whether a thousand episodes take a moment."""
        if self.service:
            return bool(self.service.offer["cheap"])
        return isinstance(self.chosen, Fusable) if self.problem else bool(self.scenario)

    @property
    def widest(self) -> int:
        """How many instances it is cheap to have at once."""
        if self.service:
            return int(self.service.offer["widest"])
        if self.cheap:
            return 1000
        return 100 if self.problem and runs_in_process(self.chosen) else self.preset.num_envs

    def horizon(self, envs: Any) -> int | None:
        """The steps after which `envs`, which `make` gave, truncates an episode."""
        if self.problem:
            return self.problem.task.horizon
        if self.scenario:
            return self.scenario.horizon
        if self.service:
            return self.service.offer["horizon"]  # type: ignore[no-any-return]
        spec = envs.get_attr("spec")[0]
        return spec.max_episode_steps if spec else None

    def make(self, num_envs: int, incidents: Folder = True) -> VectorEnv | SupervisedEnv:
        if isinstance(self.source, Problem):
            return self.make_task(num_envs, incidents)
        envs = supervise([self.source] * num_envs, incidents=incidents, **self.supervision)
        name_target(envs, self.name, self.model)
        return envs

    def batch(self, num_envs: int, incidents: Folder = True, *, held_out: bool = False) -> Any:
        """As `make`, for those who only step it. A replay or a service then needs no workers."""
        if self.service:
            return self.service.batch(num_envs, held_out=held_out)
        if self.scenario and "cluster" not in self.supervision:
            return self.scenario.batch(num_envs, held_out=held_out)
        return self.make(num_envs, incidents)

    def with_data(
        self, data: Mapping[str, Mapping[str, Any]] | None, split: str | None = None
    ) -> "Target":
        if not (data or split):
            return self
        if not self.scenario:
            raise InputError(f"{self.name} is no live task, so it takes no --data or --split.")
        data, split = data or self.data, split or self.split
        return dataclasses.replace(
            self, source=self.scenario.on(data, split), data=data, split=split
        )

    def make_task(self, num_envs: int, incidents: Folder = True, **options: Any) -> VectorEnv:
        options |= {"incidents": incidents, **self.supervision}
        envs = make_vec(self.own_problem, self.model, num_envs, **options)
        name_target(envs, self.name, self.model)
        return envs

    def on(self, model: str | None) -> "Target":
        """The same task on the model of that name, or on the surrogate in that folder."""
        problem, name = with_surrogate(self.own_problem, model)
        problem.choose(name)
        return dataclasses.replace(self, source=problem, model=name)


def find_target(name: str, model: str | None = None, **supervision: Any) -> Target:
    """Resolve a Gymnasium ID, a service's URL, `file.py:name`, or a `file.py` with one task."""
    target = locate_target(name, **supervision)
    return target.on(model) if target.problem or model is not None else target


def target_or_run(name: str, model: str | None, **supervision: Any) -> tuple[Target, Path | None]:
    """A run stands for the target that it was trained on, and is returned too."""
    if not is_run(run := Path(name)):
        return find_target(name, model, **supervision), None
    record = read_record(run)
    if record["target"] is None:
        raise InputError(
            f"{run} learned from a dataset that names no target. Give one: TARGET --policy {run}"
        )
    kept = record.get("supervision", {}) if model in (None, record["model"]) else {}
    kept.pop("cluster", None)  # It may be long gone.
    given = {key: value for key, value in supervision.items() if value is not None}
    target = find_target(record["target"], model or record["model"], **kept | given)
    return target.with_data(record.get("data"), record.get("split")), run.resolve()


def locate_target(name: str, **supervision: Any) -> Target:
    """`find_target` without choosing a model, so that the task need not have one."""
    supervision = {key: value for key, value in supervision.items() if value is not None}
    if is_url(name):
        if supervision:
            raise InputError(f"The server has the workers. Leave out {', '.join(supervision)}.")
        _ = (service := Service(name)).offer
        return Target(name, service)
    file, _, attribute = name.rpartition(":") if not name.endswith(".py") else (name, "", "")
    if file.endswith(".py"):
        path = Path(file).expanduser().resolve()
        name = f"{path}:{attribute}".rstrip(":")
        source = _from_file(path, attribute, supervision.get("step_timeout"))
    else:
        source = PROBLEMS.get(name) or SCENARIOS.get(name) or _from_registry(name)
    return Target(name, source, None, supervision)


def import_from_here() -> None:
    """Find modules in the working folder too, as `python -m` does and a command does not."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _from_registry(name: str) -> Factory:
    """Only looks the ID up: making the environment is for the workers."""
    package, _, short = name.rpartition(":")
    if short.rstrip("/").isdecimal():
        raise InputError(f'"{name}" is no TARGET. A service\'s is like ws://127.0.0.1:8000.')
    try:
        if package:
            import_from_here()
            importlib.import_module(package)
        namespace, bare, version = parse_env_id(short)
        if version is not None or find_highest_version(namespace, bare) is None:
            gymnasium.spec(short)
    except (gymnasium.error.Error, ImportError) as error:
        hint = "" if isinstance(error, ImportError) else f" {suggest(name, [*gymnasium.registry])}"
        hint = hint if "Did you mean" in hint and "Did you mean" not in str(error) else ""
        raise InputError(
            f'"{name}" cannot be made: {error}{hint} A TARGET is a Gymnasium ID or '
            "file.py:name, and `simduct list` shows the catalogue."
        ) from None
    return functools.partial(gymnasium.make, name)


def _from_file(path: Path, attribute: str, step_timeout: float | None) -> Problem | Factory:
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
        return made.scenario()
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
