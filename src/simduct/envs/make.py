"""The public functions that make environments."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.vector import AutoresetMode

from simduct.core.catalogue import PROBLEMS
from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.model import Fusable, Model
from simduct.core.problem import Problem
from simduct.core.task import Task
from simduct.envs.batch.setup import Setup
from simduct.envs.single import Env
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.faults.counting import FAULT_LIMIT, FaultLog
from simduct.faults.incidents import Folder, read_folder
from simduct.models.surrogate.model import Surrogate, with_surrogate
from simduct.workers.instances import Factory
from simduct.workers.supervision import Supervision

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

    from simduct.envs.agents.parallel import ParallelEnv


def make(
    task: Task | Problem | str,
    model: Model | str | None = None,
    *,
    render_mode: str | None = None,
    compile: bool = True,
    details: bool = False,
    fault_limit: int = FAULT_LIMIT,
    incidents: Folder = True,
    **supervision: Any,
) -> Env:
    """Return a Gymnasium `Env` of a task on a model. The arguments are those of `make_vec`."""
    setup = _set_up(task, model, supervision, compile, 1, fault_limit, read_folder(incidents))
    return Env(setup, details=details, render_mode=render_mode)


def make_vec(
    task: Task | Problem | str,
    model: Model | str | None = None,
    num_envs: int = 1,
    *,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    render_mode: str | None = None,
    threads: int | None = None,
    copy: bool = True,
    compile: bool = True,
    details: bool = False,
    fault_limit: int = FAULT_LIMIT,
    incidents: Folder = True,
    **supervision: Any,
) -> VectorEnv:
    """Return a Gymnasium `VectorEnv` with `num_envs` instances of a task on a model.

    Args:
        task: A `Task`, a `Problem`, or an ID from the catalogue.
        model: What the task runs on. For a problem or an ID it may be a name or a
            surrogate's folder, or be left out.
        num_envs: The number of instances.
        autoreset_mode: When an ended episode is reset: one of Gymnasium's `AutoresetMode`s.
        render_mode: "human", "rgb_array" or "ansi".
        threads: The threads that step the batch. By default, more for a larger batch.
        copy: If false, each step overwrites the arrays that the last one returned.
        compile: If false, the same loop runs as plain Python, where a debugger can follow it.
        details: Report each reward term in `info["rewards"]`, and each end condition in
            `info["ends"]`.
        fault_limit: Raise `FaultError` once this many episodes of one instance fault in a row.
        incidents: The folder for the files that faults leave, or False for none.
        supervision: For a model that runs in workers: `workers`, `step_timeout` and the other
            options of `supervise`. `replay` is on if the model declares that it replays. With any
            of them, a model that could run in threads runs in workers too.
    """
    setup = _set_up(task, model, supervision, compile, threads, fault_limit, read_folder(incidents))
    return VectorEnv(
        setup,
        num_envs,
        autoreset_mode=autoreset_mode,
        details=details,
        copy=copy,
        render_mode=render_mode,
    )


def make_parallel(
    task: Task | Problem | str, model: Model | str | None = None, **options: Any
) -> "ParallelEnv":
    """Return a task with agents as a PettingZoo `ParallelEnv`. The options are those of `make`."""
    require_extra("pettingzoo", "agents", "make_parallel")
    from simduct.envs.agents.parallel import ParallelEnv

    if not as_problem(task, model).task.agents:
        raise InputError("This task has no agents. Give it agents=[...], or use simduct.make.")
    return ParallelEnv(make_vec(task, model, 1, autoreset_mode=AutoresetMode.DISABLED, **options))


def supervise(
    env_fns: Iterable[Factory],
    *,
    workers: int | None = None,
    step_timeout: float | None = None,
    replay: bool | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    fault_limit: int = FAULT_LIMIT,
    incidents: Folder = True,
    **supervision: Any,
) -> SupervisedEnv:
    """Return a batch of any Gymnasium environments, in worker processes that may crash or hang.

    Args:
        env_fns: A function for each instance that makes it, as `AsyncVectorEnv` takes.
        workers: The processes that share the instances. By default, one for each core.
        step_timeout: The seconds that one instance may take for a step; 60 by default.
        replay: Restore the instances that shared a dead worker by running their episodes again.
            Turn it on only if the environment depends on nothing but its seed, `np_random` and
            actions, and if repeating its steps does no harm.
        autoreset_mode: When an ended episode is reset: one of Gymnasium's `AutoresetMode`s.
        fault_limit: Raise `FaultError` once this many episodes of one instance fault in a row.
        incidents: The folder for the files that faults leave, or False for none.
        supervision: `start_timeout`, `reset_timeout` and `close_timeout` in seconds;
            `replay_steps`, the longest episode that is replayed; `recycle_episodes` or
            `recycle_megabytes`, after which a worker is replaced between episodes; and
            `cluster`, the address of a Ray cluster to put the workers on, or "auto".
    """
    named = {"workers": workers, "step_timeout": step_timeout, "replay": replay}
    log = FaultLog(fault_limit, read_folder(incidents))
    return SupervisedEnv(env_fns, Supervision.of(named | supervision), autoreset_mode, log)


def to_sb3(envs: gymnasium.vector.VectorEnv[Any, Any, Any]) -> "VecEnv":
    """Return a Gymnasium vector environment as a `VecEnv` for Stable-Baselines3."""
    require_extra("stable_baselines3", "sb3", "to_sb3")
    if not isinstance(envs, gymnasium.vector.VectorEnv):
        raise InputError(
            f"to_sb3 takes a vector environment, as make_vec returns, not {envs}. "
            "Stable-Baselines3 takes a single environment as it is."
        )
    from simduct.envs.sb3 import Sb3Env

    return Sb3Env(envs)


def as_problem(task: Task | Problem | str, model: Any) -> Problem:
    """Return the `Problem` that a task with its model, a problem or a catalogue ID stands for."""
    if isinstance(task, str):
        if task not in PROBLEMS:
            known = "Use gymnasium.make for it, or simduct.supervise for a batch."
            hint = known if task in gymnasium.registry else suggest(task, PROBLEMS)
            raise InputError(f'The catalogue has no simulated task "{task}". {hint}')
        return PROBLEMS[task]
    if isinstance(task, Problem):
        return task
    return Problem(task, Surrogate(model) if isinstance(model, str | Path) else model)


def _set_up(
    task: Task | Problem | str,
    model: Model | str | None,
    supervision: Mapping[str, Any],
    compile: bool,
    threads: int | None,
    fault_limit: int,
    incidents: Path | None,
) -> Setup:
    problem = as_problem(task, model)
    problem, model = (problem, None) if isinstance(task, Task) else with_surrogate(problem, model)
    chosen, options = problem.choose(model), Supervision.of(supervision)
    if isinstance(chosen, Fusable) and options != Supervision():
        given = ", ".join(name for name, value in supervision.items() if value is not None)
        raise InputError(
            f"This model runs inside the compiled loop, and not in workers. Leave out {given}."
        )
    compile = compile and problem.compile
    return Setup(problem.task, chosen, compile, threads, fault_limit, incidents, options)
