"""A batch, as a Gymnasium `VectorEnv`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from simduct.core.values import Array, Flags, Floats
from simduct.draw.stage import MODES, frame_rate
from simduct.envs.autoreset import Autoreset
from simduct.envs.batch.batch import Batch
from simduct.envs.batch.setup import Setup
from simduct.envs.copying import PicklesFunctions
from simduct.envs.infos import Infos, masked, with_finals
from simduct.envs.options import Seed, read_mask
from simduct.envs.rendering.batch import BatchRenderer
from simduct.envs.steps import CompiledPolicy, Earned, Steps
from simduct.faults.counting import ReportsFaults
from simduct.kernel import rows
from simduct.kernel.binding import Binding
from simduct.spaces.signals import action_space, observation_space


class VectorEnv(PicklesFunctions, vector.VectorEnv[Array, Array, Array], ReportsFaults):
    """A batch of a task on a model, as a Gymnasium `VectorEnv`. `simduct.make_vec` makes it.

    Its infos are those that `SyncVectorEnv` would build.
    """

    def __init__(
        self,
        setup: Setup,
        num_envs: int,
        *,
        autoreset_mode: AutoresetMode | str,
        details: bool,
        copy: bool,
        render_mode: str | None,
    ) -> None:
        self.task = setup.task
        self.model = setup.model
        self._autoreset = Autoreset(autoreset_mode)
        self.autoreset_mode = self._autoreset.mode
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": list(MODES),
            "render_fps": frame_rate(setup.task),
        }
        self.render_mode = render_mode
        self._batch = Batch(setup, num_envs)
        self.metadata |= self._batch.metadata
        self._fault_log = self._batch.faults
        self.num_envs = self._batch.count
        self.single_observation_space = observation_space(setup.task)
        self.single_action_space = action_space(setup.task)
        self._action_shape = (self.num_envs, *(self.single_action_space.shape or ()))
        self._renderer = BatchRenderer(self._batch, render_mode) if render_mode else None
        self._details = details
        self._has_infos = details or bool(self._batch.binding.outside_row)
        self._buffers = None if copy else self._batch.new_results()
        self._loop_resets = self.autoreset_mode is AutoresetMode.NEXT_STEP  # It needs no tracking.

    def __getattr__(self, name: str) -> Any:
        """Make a batched space on first use, since it repeats its bounds for each instance."""
        if name not in ("observation_space", "action_space"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        setattr(self, name, batch_space(getattr(self, f"single_{name}"), self.num_envs))
        return getattr(self, name)

    def signals(self) -> dict[str, Floats]:
        """Return every signal's value without noise, in task units, with one row an instance."""
        return self._batch.signals()

    @property
    def settable(self) -> list[str]:
        """The signals that the options of `reset` can choose."""
        return self._batch.binding.settable

    def details_by_agent(self) -> dict[str, dict[str, Array]]:
        """Return the last step's "rewards", and the "ends" met so far, with one row an agent."""
        return self._batch.details(by_agent=True)

    def earned(self) -> Earned:
        """Return how many instances made a transition in the last step, and each term's sum."""
        return self._batch.earned()

    def play_compiled(self, policy: CompiledPolicy, steps: Steps, last: int) -> Earned:
        """Take as many of the `steps` before `last` as can be taken in one compiled loop."""
        if self._renderer or not self._loop_resets:
            return 0, {}
        return self._batch.play_compiled(policy, steps, last)

    def snapshot(self) -> dict[str, Any] | None:
        """Return views of the running episodes' state, or None if a simulator holds part of it."""
        return self._batch.snapshot()

    def restore(self, snapshot: Mapping[str, Any]) -> bool:
        """Go on from a `snapshot`, after a reset. Return False if it does not fit this batch."""
        return self._batch.restore(snapshot)

    @property
    def binding(self) -> Binding:
        """The layout of the state that `snapshot` gives."""
        return self._batch.binding

    def step_copies(self, states: Floats, actions: Floats) -> None:
        """Step copies of blocks of a `snapshot`'s table in place, with continuous actions."""
        self._batch.step_copies(states, actions)

    def origins(self, indices: Sequence[int]) -> list[Infos]:
        """Return the seed and the episode number, which decide the draws, of these instances."""
        table = self._batch.table
        return [
            {"seed": table.seed_of(i), "episode": int(table.get(i, rows.EPISODE))} for i in indices
        ]

    def reset(self, *, seed: Seed = None, options: Infos | None = None) -> tuple[Array, Infos]:
        """Start episodes: of all instances, or of those in `options["reset_mask"]`.

        Other options map signals to start values, one for all instances or one for each.
        """
        choices = dict(options or {})
        mask = choices.pop("reset_mask", None)
        mask = None if mask is None else read_mask(mask, self.num_envs)
        observations = self._batch.reset(seed, mask, choices)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        self._autoreset.after_reset(mask)
        if self._renderer:
            self._renderer.record()
        return observations, {}

    def step(self, actions: Array) -> tuple[Array, Floats, Flags, Flags, Infos]:
        if not self._loop_resets:
            self._autoreset.before_step()
        results = self._buffers or self._batch.new_results()
        faults = self._batch.step(actions, self._action_shape, results)
        observations, rewards, terminated, truncated = results
        infos = self._infos(faults or {}) if faults or self._has_infos else {}
        if not self._loop_resets and self._autoreset.after_step(ended := terminated | truncated):
            infos = with_finals(infos, observations, ended)
            observations[...] = self._batch.reset(None, ended)
        if self._renderer:
            self._renderer.record()
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Any:
        """Return a frame for each instance. A window shows the first 16."""
        return tuple(self._renderer.frames()) if self._renderer else None

    def close_extras(self, **kwargs: Any) -> None:
        if self._renderer:
            self._renderer.close()
        self._batch.close()

    def _infos(self, faults: Mapping[int, str]) -> Infos:
        infos: Infos = {}
        if faults:
            kinds = np.full(self.num_envs, None, object)
            kinds[list(faults)] = list(faults.values())
            infos = masked({"fault": kinds}, kinds.astype(np.bool_))
        if (outside := self._batch.outside()) is not None:
            infos |= {"outside": outside, "_outside": outside.copy()}
        if self._details:
            infos |= masked(self._batch.details(), self._batch.table.row(rows.STEP) != 0)
        return infos
