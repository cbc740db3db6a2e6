"""A batch, as a Gymnasium `VectorEnv`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from simduct.core.values import Array, Flags, Floats
from simduct.draw.stage import MODES, frame_rate
from simduct.envs.batch.batch import Batch
from simduct.envs.batch.setup import Setup
from simduct.envs.copying import PicklesFunctions
from simduct.envs.options import Seed, read_autoreset_mode, read_mask, reset_needed
from simduct.envs.rendering.batch import Footage
from simduct.faults.counting import ReportsFaults
from simduct.kernel import rows
from simduct.spaces.signals import action_space, observation_space

Infos = dict[str, Any]


class VectorEnv(PicklesFunctions, vector.VectorEnv[Array, Array, Array], ReportsFaults):
    """What `simduct.make_vec` returns. Its infos are those that `SyncVectorEnv` would build."""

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
        self.autoreset_mode = read_autoreset_mode(autoreset_mode)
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
        self._footage = Footage(self._batch, render_mode) if render_mode else None
        self._details = details
        self._informs = details or bool(self._batch.binding.outside_row)
        self._buffers = None if copy else self._batch.new_results()
        self._next_step = self.autoreset_mode is AutoresetMode.NEXT_STEP
        self._waiting = False

    def __getattr__(self, name: str) -> Any:
        """The batched spaces hold their bounds once for each instance, so they are made late."""
        if name not in ("observation_space", "action_space"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        setattr(self, name, batch_space(getattr(self, f"single_{name}"), self.num_envs))
        return getattr(self, name)

    def signals(self) -> dict[str, Floats]:
        """Every signal's true value now, in the task's units, with one row an instance."""
        return self._batch.signals()

    @property
    def settable(self) -> list[str]:
        """The signals that the options of `reset` can choose."""
        return self._batch.binding.settable

    def details_by_agent(self) -> dict[str, dict[str, Array]]:
        """The last step's "rewards", and the "ends" that have been met, with one row an agent."""
        return self._batch.details(by_agent=True)

    def earned(self) -> tuple[int, dict[str, float]]:
        return self._batch.earned()

    def snapshot(self) -> dict[str, Any] | None:
        return self._batch.snapshot()

    def restore(self, snapshot: Mapping[str, Any]) -> bool:
        return self._batch.restore(snapshot)

    def origins(self, indices: Sequence[int]) -> list[Infos]:
        """What the draws of these instances' episodes depend on: a seed, and the resets since."""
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
        self._waiting = self._waiting and bool(self._batch.table.row(rows.ENDED).any())
        if self._footage:
            self._footage.note()
        return observations, {}

    def step(self, actions: Array) -> tuple[Array, Floats, Flags, Flags, Infos]:
        if self._waiting:
            raise reset_needed()
        results = self._buffers or self._batch.new_results()
        faults = self._batch.step(actions, self._action_shape, results)
        observations, rewards, terminated, truncated = results
        infos = self._infos(faults or {}) if faults or self._informs else {}
        if not self._next_step and (ended := terminated | truncated).any():
            if self.autoreset_mode is AutoresetMode.DISABLED:
                self._waiting = True
            else:
                infos = with_finals(infos, observations, ended)
                observations[...] = self._batch.reset(None, ended)
        if self._footage:
            self._footage.note()
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Any:
        """A frame for each instance. A window shows the first 16."""
        return tuple(self._footage.frames()) if self._footage else None

    def close_extras(self, **kwargs: Any) -> None:
        if self._footage:
            self._footage.close()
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


def masked(infos: Mapping[str, Any], mask: Flags) -> Infos:
    """The entries of the masked instances, each with the mask that Gymnasium wants beside it."""
    kept: Infos = {}
    for key, value in infos.items():
        if key.startswith("_") and key[1:] in infos:
            continue
        if (present := mask & infos.get(f"_{key}", True)).any():
            if isinstance(value, dict):
                kept[key] = masked(value, present)
            else:
                kept[key] = np.where(present, value, None if value.dtype == object else False)
            kept[f"_{key}"] = present
    return kept


def with_finals(infos: Infos, observations: Array, ended: Flags) -> Infos:
    """Move what belongs to ended episodes under "final_info". A fault stays in sight as well."""
    final = np.full(len(ended), None, object)
    final[ended] = np.fromiter(observations[ended], object)
    faults: Infos = {key: infos[key] for key in ("fault", "_fault") if key in infos}
    return {
        **masked(infos, ~ended),
        **faults,
        "final_obs": final,
        "_final_obs": ended.copy(),
        "final_info": masked(infos, ended),
        "_final_info": ended.copy(),
    }
