"""One instance, as a Gymnasium `Env`."""

from typing import Any

import gymnasium
from gymnasium.error import ResetNeeded

from simduct.core.values import Array, Value
from simduct.draw.stage import MODES, frame_rate
from simduct.envs.batch.batch import Batch
from simduct.envs.batch.setup import Setup
from simduct.envs.copying import PicklesFunctions
from simduct.envs.rendering.batch import BatchRenderer
from simduct.faults.counting import ReportsFaults
from simduct.spaces.signals import action_space, observation_space


class Env(PicklesFunctions, gymnasium.Env[Array, Any], ReportsFaults):
    """One instance of a task on a model, as a Gymnasium `Env`. `simduct.make` makes it."""

    def __init__(self, setup: Setup, *, details: bool, render_mode: str | None) -> None:
        self.task = setup.task
        self.model = setup.model
        self.compiled = setup.compile
        self.metadata = {"render_modes": list(MODES), "render_fps": frame_rate(setup.task)}
        self.render_mode = render_mode
        self.observation_space = observation_space(setup.task)
        self.action_space = action_space(setup.task)
        self._batch = Batch(setup, 1)
        self.metadata |= self._batch.metadata
        self._fault_log = self._batch.faults
        self._renderer = BatchRenderer(self._batch, render_mode) if render_mode else None
        self._details = details
        self._has_region = bool(self._batch.binding.outside_row)
        self._action_shape = self.action_space.shape or ()
        self._outcome = self._batch.new_results()[1:]
        self._ended = False

    @property
    def draws(self) -> tuple[int, int]:
        """The seed and the number of the next episode: all that its random draws depend on."""
        return self._batch.draws

    @draws.setter
    def draws(self, position: tuple[int, int]) -> None:
        self._batch.draws = position

    def signals(self) -> dict[str, Value]:
        """Return every signal's present value without noise, in the task's units."""
        return {name: values[0] for name, values in self._batch.signals().items()}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode. `options` maps signals to the start values that replace their draws."""
        observation = self._batch.reset(seed, None, options)[0]
        if seed is not None:
            super().reset(seed=int(seed))
        self._ended = False
        if self._renderer:
            self._renderer.record()
        return observation, {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._ended:
            raise ResetNeeded("The episode has ended. Call reset() before the next step.")
        observations = self._batch.new_observations()
        rewards, terminated, truncated = self._outcome
        results = observations, rewards, terminated, truncated
        faults = self._batch.step(action, self._action_shape, results)
        info: dict[str, Any] = {"fault": faults[0]} if faults else {}
        if self._has_region and self._batch.outside() is not None:
            info["outside"] = True
        if self._details:
            for part, named in self._batch.details().items():
                info[part] = {name: values.item() for name, values in named.items()}
        ends, cut = terminated.item(), truncated.item()
        self._ended = ends or cut
        if self._renderer:
            self._renderer.record()
        return observations[0], rewards.item(), ends, cut, info

    def render(self) -> Any:
        return self._renderer.frames()[0] if self._renderer else None

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._batch.close()


def batch_of(env: Env) -> Batch:
    """Return the batch of one instance behind an environment, for simduct's own checks."""
    return env._batch
