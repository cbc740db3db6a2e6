"""What a command works on, and how to make batches of it."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import gymnasium

from simduct.core.errors import InputError
from simduct.core.model import Fusable, Model, Wired, runs_in_process
from simduct.core.preset import LONGEST_ROLLOUT, Preset
from simduct.core.problem import Problem
from simduct.core.task import Task
from simduct.draw.stage import Stage
from simduct.envs.episodes import Play
from simduct.envs.make import make_vec, supervise
from simduct.envs.remote.service import Service
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.faults.counting import name_target
from simduct.faults.incidents import Folder
from simduct.learn.evaluation.blocks import ScoredPeriod
from simduct.models.surrogate.model import with_surrogate
from simduct.policy.policy import Policy
from simduct.policy.seen import Seen
from simduct.workers.instances import Factory

_WIDEST_CHEAP, _WIDEST_IN_THREADS = 1000, 100
_PROCESSES = 8  # For a model whose simulators each need their own.
_FOREIGN_PRESET = Preset(steps=200_000, num_envs=16, rollout=128, minibatch=256, epochs=10)


@runtime_checkable
class Scenario(Protocol):
    """A live task with its data. Called, it makes one environment, as a factory does."""

    @property
    def preset(self) -> Preset: ...

    @property
    def horizon(self) -> int: ...

    @property
    def is_running(self) -> bool:
        """Whether its data is a topic that is being followed, which has no periods."""

    def __call__(self) -> gymnasium.Env[Any, Any]:
        """It keeps quiet about what the data lacks, or every worker would say it anew."""

    def read(self) -> None:
        """Warn of what the data lacks, or raise."""

    def batch(self, num_envs: int, *, held_out: bool, credited: bool = False) -> Any:
        """A `VectorEnv` in this process. If `credited`, its infos have `backlog.Credits`."""

    def scripted(self) -> Play | None: ...

    def idle(self) -> Any:
        """The action that stands for its safe commands."""

    def tallies(self) -> list[str]:
        """The signals that its paper executor keeps count of, such as a profit."""

    def watched(self) -> gymnasium.Env[Any, Any]:
        """An environment on its held-out period, whose `signals()` has those of `stage`."""

    def stage(self) -> Stage: ...

    def observed(self) -> list[tuple[str, str, float, float, list[int]]]:
        """Each observed number as it is now: name, unit, middle, half its range, and its places."""

    def wiring(self) -> dict[str, Any]:
        """The units and limits of what its policy sees and commands, as JSON."""

    def on(self, data: Mapping[str, Mapping[str, Any]], split: str | None) -> "Scenario": ...

    def seen_until(self) -> dict[str, float]:
        """When its training period ends, under the kind of its events."""

    def scored(self, seen: Seen) -> tuple["Scenario", ScoredPeriod]:
        """Itself with its split moved past what was `seen`, and its period from there on.

        The split stays where it is if no episode would be left.
        """

    def look_ahead(self) -> tuple[dict[str, str], dict[str, str]]:
        """Search its events for look-ahead. Return findings, and reasons for skipping, by code."""

    def reference(self, policy: Policy) -> dict[str, Any]:
        """What is usual in that period, as JSON, for a loop to tell drift by."""


@runtime_checkable
class LiveTask(Protocol):
    def _scenario(self) -> Scenario: ...


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What the commands go by in sizing their batches. A service states them to its clients.

    Attributes:
        preset: How to train.
        cheap: Whether a thousand episodes take a moment.
        widest: How many instances it is cheap to have at once.
        peers: If its plants are on a wire, how many there are. One batch at a time can use them.
        wall_clock: Whether they may be real machines.
    """

    preset: Preset
    cheap: bool = False
    widest: int
    peers: int | None = None
    wall_clock: bool = False


@dataclass(frozen=True)
class Target:
    """A problem of ours, or the factory of somebody's Gymnasium environment.

    Attributes:
        name: What finds it again, from any working directory.
        model: The name of the problem's model, if one was chosen.
        supervision: The options for its workers.
        data: For a live task, the fields of each stream's source.
        split: Where its held-out period begins, if that was chosen.
        allow_exploration: Whether random or untried actions may be played on the wall clock.
        allow_changed_task: Whether runs and datasets of an earlier version of it may be used.
        scored: For a live task, the period that `held_out.on_unseen_events` has chosen.
    """

    name: str
    source: Problem | Factory
    model: str | None = None
    supervision: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    split: str | None = None
    allow_exploration: bool = False
    allow_changed_task: bool = False
    scored: ScoredPeriod | None = None

    @property
    def scenario(self) -> Scenario | None:
        return self.source if isinstance(self.source, Scenario) else None

    @property
    def service(self) -> Service | None:
        return self.source if isinstance(self.source, Service) else None

    @property
    def problem(self) -> Problem | None:
        return self.source if isinstance(self.source, Problem) else None

    @property
    def task(self) -> Task:
        return self.own_problem.task

    @property
    def chosen(self) -> Model:
        return self.own_problem.choose(self.model)

    @property
    def own_problem(self) -> Problem:
        if self.service:
            raise InputError(f"{self.name} is served, so only its server has signals and models.")
        if not self.problem:
            raise InputError(f"{self.name} is not a simduct task, so it has no signals or models.")
        return self.problem

    @functools.cached_property
    def traits(self) -> Traits:
        if self.problem:
            return _traits_of_model(self.problem, self.chosen, self.supervision)
        if self.scenario:
            return Traits(preset=self.scenario.preset, cheap=True, widest=_WIDEST_CHEAP)
        if self.service:
            offer = self.service.offer
            preset = _narrowed(Preset(**offer["preset"]), offer["instances"])
            return Traits(
                preset=preset,
                **{key: offer[key] for key in ("cheap", "widest", "peers", "wall_clock")},
            )
        return Traits(preset=_FOREIGN_PRESET, widest=_FOREIGN_PRESET.num_envs)

    @property
    def preset(self) -> Preset:
        return self.traits.preset

    @property
    def idle(self) -> Any:
        """The safe action of a live task, served or not. Others have None."""
        if self.service:
            return self.service.offer["idle"]
        return self.scenario.idle() if self.scenario else None

    def seen_until(self) -> Seen:
        """Return when the training period of a live task ends, served or not."""
        if self.service:
            return dict(self.service.offer.get("seen_until") or {})
        return self.scenario.seen_until() if self.scenario else {}

    def follows_wall_clock(self, envs: Any = None) -> bool:
        """Somebody's environment says so in its metadata, which takes the `envs` made of it."""
        return self.traits.wall_clock or bool(envs is not None and envs.metadata.get("wall_clock"))

    def require_exploration(self, activity: str, remedy: str, envs: Any = None) -> None:
        """Raise if `activity`, which plays random or untried actions, could harm a real machine."""
        if not self.allow_exploration and self.follows_wall_clock(envs):
            raise InputError(
                f"{self.name} follows the wall clock, so it may be a real machine, and {activity} "
                f"would send it random or untried actions. {remedy}; or, if the machine is safe "
                "under any action within the task's limits, add --allow-exploration."
            )

    def horizon(self, envs: Any) -> int | None:
        """The steps after which `envs`, which `make` gave, truncates an episode."""
        if self.problem:
            return self.problem.task.horizon
        if self.scenario:
            return self.scenario.horizon
        if self.service:
            return self.service.offer["horizon"]  # type: ignore[no-any-return]
        spec = envs.get_attr("spec")[0]
        return spec.max_episode_steps if spec else None

    def make(self, num_envs: int, incidents: Folder = True) -> VectorEnv | SupervisedEnv:
        if isinstance(self.source, Problem):
            return self.make_task(num_envs, incidents)
        if self.scenario:
            self.scenario.read()
        envs = supervise([self.source] * num_envs, incidents=incidents, **self.supervision)
        name_target(envs, self.name, self.model)
        return envs

    def batch(self, num_envs: int, incidents: Folder = True, *, held_out: bool = False) -> Any:
        """As `make`, for those who only step it. A replay or a service then needs no workers."""
        if self.service:
            return self.service.batch(num_envs, held_out=held_out)
        # Workers replay only the training period.
        if self.scenario and (held_out or "cluster" not in self.supervision):
            return self.scenario.batch(num_envs, held_out=held_out)
        return self.make(num_envs, incidents)

    def with_data(
        self, data: Mapping[str, Mapping[str, Any]] | None, split: str | None = None
    ) -> "Target":
        if not (data or split):
            return self
        if not self.scenario:
            raise InputError(f"{self.name} is no live task, so it takes no --data or --split.")
        data, split = data or self.data, split or self.split
        return dataclasses.replace(
            self, source=self.scenario.on(data, split), data=data, split=split, scored=None
        )

    def make_task(self, num_envs: int, incidents: Folder = True, **options: Any) -> VectorEnv:
        options |= {"incidents": incidents, **self.supervision}
        envs = make_vec(self.own_problem, self.model, num_envs, **options)
        name_target(envs, self.name, self.model)
        return envs

    def on(self, model: str | None) -> "Target":
        """The same task on the model of that name, or on the surrogate in that folder."""
        problem, name = with_surrogate(self.own_problem, model)
        problem.choose(name)
        return dataclasses.replace(self, source=problem, model=name)


def _traits_of_model(problem: Problem, model: Model, supervision: Mapping[str, Any]) -> Traits:
    preset = problem.preset
    if isinstance(model, Fusable) and problem.compile:
        return Traits(preset=preset, cheap=True, widest=_WIDEST_CHEAP)
    peers = model.peers if isinstance(model, Wired) else None
    if not model.interface.shares_process:
        preset = _narrowed(preset, peers or supervision.get("workers", _PROCESSES))
    widest = _WIDEST_IN_THREADS if runs_in_process(model) else preset.num_envs
    return Traits(preset=preset, widest=widest, peers=peers, wall_clock=model.interface.wall_clock)


def _narrowed(preset: Preset, most: int) -> Preset:
    """With fewer instances, and rollouts that are longer for it."""
    count = min(preset.num_envs, most)
    rollout = min(preset.rollout * preset.num_envs // count, LONGEST_ROLLOUT)
    return dataclasses.replace(preset, num_envs=count, rollout=rollout)
