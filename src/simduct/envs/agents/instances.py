"""Presents each agent of a world, which is one instance of a task, as an instance of its own."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector.utils import batch_space

from simduct.core.signal import Signal
from simduct.core.task import Task
from simduct.core.values import Array, Flags
from simduct.envs.episodes import Play, Remembers
from simduct.envs.infos import Infos
from simduct.envs.vector import VectorEnv
from simduct.spaces.signals import action_space, observation_space


class Team:
    """Converts between arrays with a row for each world and arrays with a row for each agent."""

    def __init__(self, task: Task) -> None:
        self.size = len(task.names)
        self.tasks = [_task_of_agent(task, number) for number in range(self.size)]
        self.seen = _columns(task.observations, self.size)
        self._commanded = _columns(task.actions, self.size)
        self._shapes = action_space(task).shape or (), action_space(self.tasks[0]).shape or ()

    def split_observations(self, worlds: Array) -> Array:
        return worlds[:, self.seen].reshape(-1, self.seen.shape[1])

    def split_actions(self, worlds: Array) -> Array:
        return worlds.reshape(len(worlds), -1)[:, self._commanded].reshape(-1, *self._shapes[1])

    def join_observations(self, agents: Array) -> Array:
        return _joined(agents, self.seen)

    def join_actions(self, agents: Array) -> Array:
        return _joined(agents, self._commanded).reshape(-1, *self._shapes[0])

    def for_agents(self, policy: Play) -> Play:
        """Return a policy on agents' rows that does what `policy` does for whole worlds."""
        return lambda agents: self.split_actions(policy(self.join_observations(agents)))


@dataclasses.dataclass(frozen=True)
class Shared:
    """A policy for whole worlds, in which every agent follows the same single-agent `policy`."""

    team: Team
    policy: Play

    def forget(self, restarted: Flags) -> None:
        if isinstance(self.policy, Remembers):
            self.policy.forget(np.repeat(restarted, self.team.size))

    def __call__(self, worlds: Array) -> Array:
        return self.team.join_actions(self.policy(self.team.split_observations(worlds)))


class EachAgent(vector.VectorEnv[Array, Array, Array]):
    """A vector environment with an instance for each agent of each world.

    An agent that has finished stays terminated, with no reward, until its world is reset.
    """

    def __init__(self, worlds: vector.VectorEnv[Any, Any, Any]) -> None:
        inner = worlds.unwrapped
        assert isinstance(inner, VectorEnv)
        self.team, self.worlds, self._inner = Team(inner.task), worlds, inner
        self.metadata, self.num_envs = worlds.metadata, worlds.num_envs * self.team.size
        self.single_observation_space = observation_space(self.team.tasks[0])
        self.single_action_space = action_space(self.team.tasks[0])
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Array, Infos]:
        observations, _ = self.worlds.reset(seed=seed, options=options)
        return self.team.split_observations(observations), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Infos]:
        observations, _, _, truncated, infos = self.worlds.step(self.team.join_actions(actions))
        details = self._inner.details_by_agent()
        infos = {
            key: details[key] if key in details else value.repeat(self.team.size)
            for key, value in infos.items()
        }
        rewards, terminated = agents_outcome(details)
        seen = self.team.split_observations(observations)
        return seen, rewards, terminated, truncated.repeat(self.team.size), infos

    def close_extras(self, **kwargs: Any) -> None:
        self.worlds.close()


def agents_outcome(details: Mapping[str, Mapping[str, Array]]) -> tuple[Array, Array]:
    """Return each agent's reward and whether it has terminated, from `details_by_agent`."""
    rewards = np.sum([*details["rewards"].values()], axis=0)
    terminated = np.zeros(len(rewards), np.bool_)
    for ended in details["ends"].values():
        terminated |= ended
    return rewards, terminated


def for_learning(envs: vector.VectorEnv[Any, Any, Any]) -> vector.VectorEnv[Any, Any, Any]:
    """Return `envs` with an instance for each agent if the task has agents, and else unchanged."""
    inner = envs.unwrapped
    return EachAgent(envs) if isinstance(inner, VectorEnv) and inner.task.agents else envs


def _columns(signals: Mapping[str, Signal], count: int) -> Array:
    """Return each agent's indices into the world's vector. All agents share a scalar signal."""
    parts, first = [], 0
    for signal in signals.values():
        own = np.arange(first, first := first + signal.size)
        parts.append(own.reshape(count, -1) if signal.shape else np.tile(own, (count, 1)))
    return np.hstack(parts)


def _joined(agents: Array, columns: Array) -> Array:
    grouped = np.reshape(agents, (-1, *columns.shape))
    worlds = np.empty((len(grouped), columns.max() + 1), grouped.dtype)
    worlds[:, columns] = grouped
    return worlds


def _task_of_agent(task: Task, number: int) -> Task:
    """Return the task with only one agent's actions and observations, which give its spaces."""

    def part(signal: Signal) -> Signal:
        if not signal.shape:
            return signal
        fields = [
            f for f in ("low", "high", "noise", "slew", "safe") if getattr(signal, f) is not None
        ]
        own: Any = {f: signal.flat(f).reshape(signal.shape)[number] for f in fields}
        return dataclasses.replace(signal, shape=signal.shape[1:], **own)

    parts = {id(s): part(s) for s in (*task.actions.values(), *task.observations.values())}
    return dataclasses.replace(
        task,
        agents=(),
        actions={name: parts[id(signal)] for name, signal in task.actions.items()},
        observations={name: parts[id(signal)] for name, signal in task.observations.items()},
    )
