"""The target for a simduct task that runs on a model."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode

from simduct.core.model import Fusable, Model, Wired, runs_in_process
from simduct.core.problem import Problem
from simduct.core.task import Task, by_name
from simduct.core.values import PREVIOUS
from simduct.data.episode import DatasetSpaces
from simduct.draw.stage import Stage
from simduct.envs.agents.instances import Team
from simduct.envs.episodes import Play
from simduct.envs.make import make, make_vec
from simduct.envs.vector import VectorEnv
from simduct.faults.counting import name_target
from simduct.faults.incidents import Folder
from simduct.io.fingerprint import MODEL_KIND, fingerprint
from simduct.models.surrogate.model import with_surrogate
from simduct.policy.scripted import ScriptedPolicy
from simduct.policy.wiring import wiring_of
from simduct.spaces.nesting import Space, name_of
from simduct.spaces.signals import action_space, observation_space, resting_action
from simduct.targets.target import WIDEST_CHEAP, ObservedNumber, Target, Traits, narrowed
from simduct.workers.instances import Factory

_WIDEST_IN_THREADS = 100
_PROCESSES = 8  # Instances by default, if each simulator needs a process of its own.
_WIDEST_RECORDING = 256  # Instances. More would be no faster, and a kill would lose more.
_RECORDING_BYTES = 256 * 10**6  # The memory that a recording's running episodes should fit in.


@dataclass(frozen=True)
class SimulatedTarget(Target):
    """A problem's task on one of its models."""

    problem: Problem
    has_signals = True

    @property
    def task(self) -> Task:
        return self.problem.task

    @property
    def agent_task(self) -> Task:
        """The task as one agent sees it, which is the whole task unless there are several."""
        return Team(self.task).tasks[0] if self.task.agents else self.task

    @property
    def chosen(self) -> Model:
        """The model that `model` names, or the problem's default."""
        return self.problem.choose(self.model)

    @functools.cached_property
    def traits(self) -> Traits:
        preset, model = self.problem.preset, self.chosen
        if isinstance(model, Fusable) and self.problem.compile:
            return Traits(preset=preset, cheap=True, widest=WIDEST_CHEAP)
        peers, interface = model.peers if isinstance(model, Wired) else None, model.interface
        if not interface.shares_process:
            preset = narrowed(preset, peers or self.supervision.get("workers", _PROCESSES))
        widest = _WIDEST_IN_THREADS if runs_in_process(model) else preset.num_envs
        return Traits(preset=preset, widest=widest, peers=peers, wall_clock=interface.wall_clock)

    def env_factory(self) -> Factory:
        return functools.partial(make, self.task, self.chosen, compile=self.problem.compile)

    def horizon(self, envs: Any = None) -> int | None:
        return self.task.horizon

    def with_model(self, model: str | None) -> Self:
        problem, name = with_surrogate(self.problem, model)
        problem.choose(name)
        return dataclasses.replace(self, problem=problem, model=name)

    def make(self, num_envs: int, incidents: Folder = True, **options: Any) -> VectorEnv:
        """Return a batch. `options` are those of `simduct.make_vec`."""
        options |= {"incidents": incidents, **self.supervision}
        envs = make_vec(self.problem, self.model, num_envs, **options)
        name_target(envs, self.name, self.model)
        return envs

    def batch(
        self,
        num_envs: int,
        incidents: Folder = True,
        *,
        held_out: bool = False,
        details: bool = False,
    ) -> VectorEnv:
        return self.make(num_envs, incidents, details=details)

    def watched_batch(self, num_envs: int, incidents: Folder, *, drawn: bool) -> VectorEnv:
        return self.make(num_envs, incidents, details=True)

    def client_batch(
        self,
        num_envs: int,
        mode: AutoresetMode,
        render_mode: str | None,
        held_out: bool,
        compiling: AbstractContextManager[Any],
    ) -> VectorEnv:
        with compiling:
            return self.make(num_envs, autoreset_mode=mode, render_mode=render_mode)

    def recording_width(self, episodes: int, steps: int) -> int:
        step_bytes = DatasetSpaces(observation_space(self.task), action_space(self.task)).step_bytes
        fitting = _RECORDING_BYTES // (step_bytes * steps)
        wanted = math.ceil(episodes / (len(self.agent_names) or 1))
        return max(1, min(wanted, self.traits.widest, _WIDEST_RECORDING, fitting))

    @property
    def model_names(self) -> Sequence[str]:
        return list(self.problem.models)

    @property
    def agent_names(self) -> Sequence[str]:
        return self.task.names

    @property
    def reward_names(self) -> Sequence[str]:
        return list(by_name("rewards", self.task.rewards))

    @property
    def end_names(self) -> Sequence[str]:
        return list(by_name("ends", self.task.ends))

    def observed_numbers(self, space: Box) -> list[ObservedNumber]:
        numbers = [
            (name_of(name, index), signal.unit or "", middle, half)
            for name, signal in self.agent_task.observations.items()
            for index, middle, half in zip(np.ndindex(signal.shape), *signal.scaling, strict=True)
        ]
        return [ObservedNumber(*number, [place]) for place, number in enumerate(numbers)]

    def stage(self, *_: Any) -> Stage:
        return Stage.of(self.task, self.chosen)

    @property
    def has_scripted(self) -> bool:
        return bool(self.problem.scripted)

    def scripted_policy(self) -> Play:
        controller = self.problem.scripted
        return ScriptedPolicy(self.task, controller) if controller else super().scripted_policy()

    def scripted_policy_for(self, num_envs: int) -> Play:
        plain = self.scripted_policy()
        if not (self.traits.cheap and isinstance(plain, ScriptedPolicy) and plain.may_compile):
            return plain
        from simduct.policy.compiled_scripted import compiled_if_possible  # It needs Numba.

        return compiled_if_possible(plain, num_envs)

    def idle_action(self, space: Space) -> Any:
        return resting_action(self.task)

    def wiring(self) -> dict[str, Any]:
        return wiring_of(self.task)

    def fingerprints(self) -> dict[str, str]:
        task, model = fingerprint(self.task), self.chosen
        return {"task": task, "model": fingerprint(model), MODEL_KIND: type(model).__name__}

    def resume_fingerprints(self) -> dict[str, str]:
        """Return `fingerprints`, and one for each derived signal that the policy or model reads.

        The other derived signals feed only rewards and ends, which may change when a run resumes.
        """
        digests, derived = self.fingerprints(), dict(by_name("derived", self.task.derived))
        needed = [*self.task.observations, *self.chosen.interface.inputs]
        while needed:
            if function := derived.pop(name := needed.pop().removeprefix(PREVIOUS), None):
                digests[f'derived signal "{name}"'] = fingerprint(function)
                needed += self.task.reads_of(name)
        return digests


def require_simulated(target: Target) -> SimulatedTarget:
    """Return the target if it is a simulated task, and raise `InputError` otherwise."""
    if not isinstance(target, SimulatedTarget):
        raise target.not_simulated_error()
    return target
