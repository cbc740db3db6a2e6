"""Who plays a target when a command is given `--policy`."""

from pathlib import Path

from simduct.core.errors import InputError
from simduct.engine.episodes import Play
from simduct.learn.evaluation import Envs, require_fit
from simduct.learn.runs import load_policy
from simduct.learn.scripted import ScriptedPolicy
from simduct.learn.targets import Target


def choose_player(target: Target, name: str, envs: Envs, seed: int) -> Play:
    """`name` is "random", "scripted", or a run's folder."""
    if name == "random":
        envs.action_space.seed(seed)
        return lambda _: envs.action_space.sample()
    if name == "scripted":
        if not (target.problem and target.problem.scripted):
            raise InputError(f"{target.name} has no scripted controller. Give a run's folder.")
        return ScriptedPolicy(target.task, target.problem.scripted)
    policy = load_policy(Path(name).expanduser())
    require_fit(policy, envs, target.name)
    return policy


def default_player(target: Target) -> str:
    return "scripted" if target.problem and target.problem.scripted else "random"


def choose_guide(target: Target, name: str | None, envs: Envs) -> Play | None:
    """Whom an excitation follows: by default the scripted controller, if there is one."""
    name = name or default_player(target)
    return None if name == "random" else choose_player(target, name, envs, 0)
