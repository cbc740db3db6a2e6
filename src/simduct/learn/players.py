"""Turns a command's `--policy` into a function that chooses actions."""

from pathlib import Path
from typing import Any

from gymnasium.vector.utils import concatenate, create_empty_array

from simduct.envs.agents.instances import EachAgent, Shared, for_learning
from simduct.envs.episodes import Play
from simduct.learn.evaluation.scoring import Envs, require_fit
from simduct.policy.runs import load_policy
from simduct.policy.seen import Seen
from simduct.targets.target import Target

IDLE = "idle"
BUILT_IN = "random", IDLE, "scripted"


def choose_player(target: Target, name: str, envs: Envs, seed: int) -> Play:
    """Return a new player of what `name` means: "random", "idle", "scripted", or a run's folder."""
    if name == "random":
        remedy = 'Give --policy a run, "scripted" or "idle"'
        target.require_exploration("random play", remedy, envs)
        envs.action_space.seed(seed)
        return lambda _: envs.action_space.sample()
    if name == IDLE:
        space, count = envs.single_action_space, envs.num_envs
        action = target.idle_action(space)
        batch: Any = create_empty_array(space, count)
        return lambda _: concatenate(space, [action] * count, batch)
    if name == "scripted":
        return target.scripted_policy()
    policy = load_policy(Path(name).expanduser())
    require_fit(policy, each := for_learning(envs), target, Path(name).expanduser())
    player = policy.start()
    return Shared(each.team, player) if isinstance(each, EachAgent) else player


def seen_by_player(name: str) -> list[Seen]:
    """Return the events that the run of this name has seen; nothing for a built-in policy."""
    return [] if name in BUILT_IN else [load_policy(Path(name).expanduser()).seen_until]


def default_player(target: Target) -> str:
    return "scripted" if target.has_scripted else "random"


def choose_guide(target: Target, name: str | None, envs: Envs) -> Play | None:
    """Return the policy that an `Excitation` follows: by default the scripted one, if any."""
    name = name or default_player(target)
    return None if name == "random" else choose_player(target, name, envs, 0)
