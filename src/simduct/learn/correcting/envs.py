"""Presents the correction of a scripted controller as a task that any learner can play."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from simduct.core.values import Array
from simduct.envs.infos import Infos
from simduct.envs.steps import CompiledPolicy, Earned, Steps, play_compiled
from simduct.learn.correcting.batch import BatchController, CompiledCorrectedPolicy
from simduct.learn.correcting.routines import forget_ended
from simduct.policy.embedded import EmbeddedController


class CorrectionEnvs(VectorWrapper[Any, Any, Any, Any, Any]):
    """A batch whose actions are corrections, and whose observations are a correcting network's.

    The wrapped batch has a row for each agent, and the autoreset mode NEXT_STEP. Wrappers that cut
    episodes, or that should see the task's own observations and actions, belong inside this one.

    Args:
        compiled: Whether the controller runs as machine code, where it can.
    """

    def __init__(
        self, envs: VectorEnv[Any, Any, Any], controller: EmbeddedController, *, compiled: bool
    ) -> None:
        super().__init__(envs)
        self.single_observation_space = controller.input_space
        self.single_action_space = controller.correction_space
        self.observation_space = batch_space(controller.input_space, envs.num_envs)
        self.action_space = batch_space(controller.correction_space, envs.num_envs)
        self.batch = BatchController(controller, envs, compiled)
        self._ended = np.zeros(len(self.batch.memory), np.bool_)  # The next step resets these.

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Array, Infos]:
        observations, infos = self.env.reset(seed=seed, options=options)
        restarted = (options or {}).get("reset_mask", slice(None))
        self.batch.memory[restarted], self._ended[restarted] = 0.0, False
        return self._inputs(observations), infos

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Infos]:
        batch = self.batch
        corrected = batch.controller.corrected(batch.proposed, actions)
        observations, rewards, terminated, truncated, infos = self.env.step(corrected)
        batch.memory[...] = np.where(self._ended[:, None], 0.0, batch.next_memory)
        self._ended[...] = batch.whole_teams(terminated | truncated)
        return self._inputs(observations), rewards, terminated, truncated, infos

    def play_compiled(self, policy: CompiledPolicy, steps: Steps, last: int) -> Earned:
        """Take the steps that the wrapped batch can take in its loop, with the controller in it."""
        if not hasattr(self.env, "play_compiled"):
            return 0, {}
        batch, first, flags = self.batch, steps.taken, (steps.terminated, steps.truncated)
        forget = forget_ended.bind(first, self._ended, *flags, batch.memory)
        inputs, steps.observations = steps.observations, batch.observations
        earned = play_compiled(
            self.env, CompiledCorrectedPolicy(batch, policy, [forget]), steps, last
        )
        if steps.taken > first:
            self._ended[...] = steps.terminated[steps.taken - 1] | steps.truncated[steps.taken - 1]
            inputs = self._inputs(steps.observations)
        steps.observations = inputs
        return earned

    def state(self) -> tuple[Array, ...]:
        return self.batch.observations, self.batch.memory, self._ended

    def restore(self, state: tuple[Array, ...]) -> None:
        observations, self.batch.memory[...], self._ended[...] = state
        self.batch.propose(observations)

    def _inputs(self, observations: Array) -> Array:
        batch = self.batch
        batch.propose(observations)
        return batch.controller.inputs(observations, batch.proposed, batch.next_memory)
