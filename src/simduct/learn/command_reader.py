"""Reads the commands of a batch after each step, so that their chatter can be counted."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from simduct.core.values import Floats
from simduct.envs import vector
from simduct.envs.agents.instances import EachAgent
from simduct.spaces.elements import OPEN_END, extremes
from simduct.spaces.nesting import leaves, name_of, part_at

MOST_ELEMENTS = 128  # In one instance's action. The chatter of a larger one is not counted.


class CommandReader:
    """Reads each step's commands from a batch, as numbers over (instance, element).

    A task that is simulated here gives the applied commands, after the delay and the slew limit.
    Of any other environment only the requested actions are known.

    Attributes:
        names: The name of each element. It is empty if the actions cannot be counted.
        ranges: The width of each element's range, over (instance, element). It may be infinite.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self._count, self._space = envs.num_envs, envs.single_action_space
        self._team = envs.team if isinstance(envs, EachAgent) else None
        batch = (envs.worlds if isinstance(envs, EachAgent) else envs).unwrapped
        self._simulated = batch if isinstance(batch, vector.VectorEnv) else None
        self.names: list[str] = []
        self.ranges = np.zeros((self._count, 0))
        parts = dict(leaves(self._space))
        if not (parts and all(map(extremes, parts.values()))):
            return
        if sum(np.prod(leaf.shape or ()) for leaf in parts.values()) > MOST_ELEMENTS:
            return
        if self._simulated:
            task = self._simulated.task
            own = (self._team.tasks[0] if self._team else task).actions
            self.names = [name_of(n, at) for n, s in own.items() for at in np.ndindex(s.shape)]
            widths = np.hstack([s.flat("high") - s.flat("low") for s in task.actions.values()])
            self.ranges = self._by_instance(np.tile(widths, (batch.num_envs, 1)))
        else:
            self.names = [
                name_of("action", keys + at)
                for keys, leaf in parts.items()
                for at in np.ndindex(leaf.shape or ())
            ]
            self.ranges = np.tile(np.hstack([*map(_widths, parts.values())]), (self._count, 1))

    def __call__(self, actions: Any) -> Floats:
        """Return the commands of the step that has just been taken with these `actions`."""
        if batch := self._simulated:
            signals = batch.signals()
            applied = [signals[name].reshape(batch.num_envs, -1) for name in batch.task.actions]
            return self._by_instance(np.hstack(applied))
        requested = (part_at(actions, keys) for keys, _ in leaves(self._space))
        return np.hstack([np.reshape(each, (self._count, -1)) for each in requested], dtype=float)

    def _by_instance(self, worlds: Floats) -> Floats:
        return self._team.split_actions(worlds).reshape(self._count, -1) if self._team else worlds


def _widths(space: spaces.Space[Any]) -> Floats:
    """Return the width of each element's range. An element with only one value gets 1."""
    ends = (space.low, space.high) if isinstance(space, spaces.Box) else extremes(space)
    low, high = np.array(ends, np.float64).reshape(2, -1)
    widths = np.where(high > low, high - low, 1.0)
    return np.where(widths < OPEN_END, widths, np.inf)
