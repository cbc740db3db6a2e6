"""The target for a foreign environment: a Gymnasium environment that is not a simduct task."""

import functools
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from simduct.core.preset import Preset
from simduct.io.fingerprint import fingerprint
from simduct.targets.target import Target, Traits
from simduct.workers.instances import Factory

_PRESET = Preset(steps=200_000, num_envs=16, rollout=128, minibatch=256, epochs=10)


@dataclass(frozen=True)
class ForeignTarget(Target):
    """Any Gymnasium environment. `factory` makes one instance, and is called only in workers."""

    factory: Factory

    @property
    def traits(self) -> Traits:
        return Traits(preset=_PRESET, widest=_PRESET.num_envs)

    def env_factory(self) -> Factory:
        return self.factory

    def horizon(self, envs: Any = None) -> int | None:
        spec = None if envs is None else envs.get_attr("spec")[0]
        return spec.max_episode_steps if spec else None

    def fingerprints(self) -> dict[str, str]:
        if not (spec := self._spec_of_id() or self._spec_registered_by_file()):
            return super().fingerprints()
        entry = spec.entry_point
        creator = load_env_creator(entry) if isinstance(entry, str) else entry
        settings = spec.id, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers
        return {"environment": fingerprint((creator, *settings))}

    def resume_fingerprints(self) -> dict[str, str] | None:
        """Return None for one of Gymnasium's own IDs, which is imported only in the workers."""
        return self.fingerprints() if ":" in self.name or self.name.endswith(".py") else None

    def _spec_registered_by_file(self) -> EnvSpec | None:
        match self.factory:
            case functools.partial(func=gymnasium.make, args=(str(name),), keywords=own) if not own:
                return gymnasium.registry.get(name)
        return None
