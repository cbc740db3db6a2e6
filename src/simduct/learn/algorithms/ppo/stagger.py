"""Spreads a batch's instances over the phases of an episode."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from simduct.envs.steps import CompiledPolicy, Earned, Steps, play_compiled


class Staggered(VectorWrapper):
    """Truncates each instance's first episode, at steps that are spread evenly over the horizon.

    Instances that start together stay in step. A short rollout then holds only starts, or only
    steady states, and each update undoes the last. The cut episodes are marked in `info["cut"]`.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any], horizon: int) -> None:
        super().__init__(envs)
        self._horizon = horizon
        self._cuts = np.arange(envs.num_envs) * horizon // envs.num_envs  # 0 is never.
        self._steps = 0

    def state(self) -> tuple[Any, int]:
        return self._cuts, self._steps

    def restore(self, state: tuple[Any, int]) -> None:
        self._cuts, self._steps = state

    def play_compiled(self, policy: CompiledPolicy, steps: Steps, last: int) -> Earned:
        """Take compiled steps, up to the next one that cuts an episode or follows a cut."""
        first, pending = steps.taken, self._cuts[self._cuts >= max(self._steps, 1)]
        if len(pending):
            last = min(last, first + int(pending.min()) - 1 - self._steps)
        earned = play_compiled(self.env, policy, steps, last)
        taken = slice(first, steps.taken)
        if len(pending):
            self._cuts[(steps.terminated[taken] | steps.truncated[taken]).any(axis=0)] = 0
        self._steps += steps.taken - first
        return earned

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._steps += 1
        if self._steps > self._horizon:
            return observations, rewards, terminated, truncated, infos
        if (restart := (self._cuts == self._steps - 1) & (self._cuts > 0)).any():
            observations, _ = self.env.reset(options={"reset_mask": restart})
            rewards[restart] = terminated[restart] = truncated[restart] = 0
        self._cuts[terminated | truncated] = 0
        cut = self._cuts == self._steps
        infos = {**infos, "cut": cut, "_cut": cut}
        return observations, rewards, terminated, truncated | cut, infos
