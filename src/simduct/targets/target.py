"""The protocol that every kind of target implements, and the records that it returns."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, parse_env_id
from gymnasium.vector import AutoresetMode

from simduct.core.catalogue import LIVE_TASKS, PROBLEMS
from simduct.core.errors import InputError
from simduct.core.preset import LONGEST_ROLLOUT, Preset
from simduct.draw.stage import Stage
from simduct.envs.episodes import Play
from simduct.envs.make import supervise
from simduct.envs.rendering.foreign import open_rendering
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.faults.counting import name_target
from simduct.faults.incidents import Folder
from simduct.io.fingerprint import fingerprint
from simduct.policy.policy import Policy
from simduct.policy.seen import Seen
from simduct.spaces.elements import extremes
from simduct.spaces.nesting import Space, leaves, name_of, nested
from simduct.targets.period import ScoredPeriod
from simduct.view.snapshots import foreign_stage
from simduct.workers.instances import Factory

WIDEST_CHEAP = 1000  # Instances in a batch of a compiled task or of a replay.

DataFields = Mapping[str, Mapping[str, Any]]
"""The fields of each stream's `live.Source`. The name "" stands for the deciding stream."""
LookAheadSearch = Callable[[], tuple[dict[str, str], dict[str, str]]]
"""A function that returns its findings and its reasons for skipping a check, both by code."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The facts by which commands size their batches. A server sends them to its clients.

    Attributes:
        preset: The default training settings.
        cheap: Whether a thousand episodes take only a moment.
        widest: The largest number of instances that it is cheap to have at once.
        peers: The number of plants, if they are on a wire. One batch at a time can use them.
        wall_clock: Whether it follows the wall clock, and so may be a real machine.
    """

    preset: Preset
    cheap: bool = False
    widest: int
    peers: int | None = None
    wall_clock: bool = False


class ObservedNumber(NamedTuple):
    """One number that a policy observes. Its physical value is `middle + half_range * observed`.

    `places` are its indices in the flat observation: several if a window of steps repeats it.
    """

    name: str
    unit: str
    middle: float
    half_range: float
    places: list[int]


@dataclass(frozen=True)
class Target(ABC):
    """What a command works on: a simulated, a live or a served task, or any other environment.

    An implementation gives `traits`, `env_factory` and `horizon`. Every other method has a default
    that suits an environment of which only Gymnasium's interface is known.

    Attributes:
        name: The text that finds it again, from any working directory.
        model: The name of a simulated task's model, if one was chosen.
        supervision: The options for its workers.
        data: The sources that were given to a live task.
        split: Where a live task's held-out period begins, if the user chose that.
        allow_exploration: Whether random or untried actions may be played on the wall clock.
        allow_changed_task: Whether runs and datasets of an earlier version of it may be used.
        scored: The period of a live task that `held_out.on_unseen_events` has chosen.
        has_signals: Whether it is a simduct task whose named signals can be read on this machine.
        is_served: Whether its instances run on a server.
    """

    name: str
    _: KW_ONLY
    model: str | None = None
    supervision: Mapping[str, Any] = field(default_factory=dict)
    data: DataFields = field(default_factory=dict)
    split: str | None = None
    allow_exploration: bool = False
    allow_changed_task: bool = False
    scored: ScoredPeriod | None = None
    has_signals: ClassVar[bool] = False
    is_served: ClassVar[bool] = False

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def env_factory(self) -> Factory:
        """Return a function that makes one environment, and can be sent to a worker."""

    @abstractmethod
    def horizon(self, envs: Any = None) -> int | None:
        """Return the number of steps after which an episode is truncated, if that is known.

        A foreign environment's horizon is known only from `envs`, a batch that `make` returned.
        """

    # Choosing a model or data.

    def with_model(self, model: str | None) -> Self:
        """Return the same task on the model of that name, or on the surrogate in that folder."""
        if model is not None:
            raise self.not_simulated_error()
        return self

    def not_simulated_error(self) -> InputError:
        """Return the error for a command or an option that needs a simulated task."""
        return InputError(f"{self.name} is not a simduct task, so it has no signals or models.")

    def with_data(self, data: DataFields | None, split: str | None = None) -> Self:
        """Return the same live task on this data and split. What is not given stays as it is."""
        if data or split:
            raise InputError(f"{self.name} is no live task, so it takes no --data or --split.")
        return self

    # Making batches.

    def make(self, num_envs: int, incidents: Folder = True) -> VectorEnv | SupervisedEnv:
        """Return a batch that has simduct's whole interface, as recording and watching need."""
        return self._in_workers(self.env_factory(), num_envs, incidents=incidents)

    def batch(
        self,
        num_envs: int,
        incidents: Folder = True,
        *,
        held_out: bool = False,
        details: bool = False,
    ) -> Any:
        """Return the cheapest batch that can be reset and stepped.

        `held_out` chooses a live task's period. `details` adds a simulated task's reward terms and
        end conditions to the infos.
        """
        return self.make(num_envs, incidents)

    def training_batch(
        self, num_envs: int, incidents: Folder, *, credited: bool, recorded: bool
    ) -> Any:
        """Return the batch for a learner, which can be `recorded` into a dataset if that is set.

        With `credited`, a live task's infos say which decision each late reward belongs to.
        """
        return self.make(num_envs, incidents) if recorded else self.batch(num_envs, incidents)

    def watched_batch(
        self, num_envs: int, incidents: Folder, *, drawn: bool
    ) -> VectorEnv | SupervisedEnv:
        """Return the batch for a window or a film. If `drawn`, a foreign one renders itself."""
        factory = self.env_factory()
        factory = functools.partial(open_rendering, factory) if drawn else factory
        return self._in_workers(factory, num_envs, incidents=incidents)

    def client_batch(
        self,
        num_envs: int,
        mode: AutoresetMode,
        render_mode: str | None,
        held_out: bool,
        compiling: AbstractContextManager[Any],
    ) -> Any:
        """Return the batch for a server's client. Hold the lock `compiling` to compile here."""
        factory = self.env_factory()
        if render_mode:
            factory = functools.partial(open_rendering, factory, (render_mode,))
        return self._in_workers(factory, num_envs, autoreset_mode=mode)

    def recording_width(self, episodes: int, steps: int) -> int:
        """Return how many instances should record that many episodes of at most `steps` steps."""
        return min(episodes, self.traits.widest)

    def _in_workers(self, factory: Factory, num_envs: int, **options: Any) -> SupervisedEnv:
        envs = supervise([factory] * num_envs, **options, **self.supervision)
        name_target(envs, self.name, self.model)
        return envs

    # Describing the task.

    @property
    def preset(self) -> Preset:
        return self.traits.preset

    @property
    def model_names(self) -> Sequence[str]:
        """The names of a simulated task's models, with the default first."""
        return ()

    @property
    def agent_names(self) -> Sequence[str]:
        """The names of a simulated task's agents, if it has several."""
        return ()

    @property
    def reward_names(self) -> Sequence[str]:
        """The names of a simulated task's reward terms."""
        return ()

    @property
    def end_names(self) -> Sequence[str]:
        """The names of a simulated task's end conditions."""
        return ()

    @property
    def tally_names(self) -> Sequence[str]:
        """The names of the signals that a live task's paper executor keeps, such as a profit."""
        return ()

    def observed_numbers(self, space: gymnasium.spaces.Box) -> list[ObservedNumber]:
        """Return the present values in one agent's observation, whose space is `space`."""
        return [
            ObservedNumber(name_of("observation", index), "", 0.0, 1.0, [place])
            for place, index in enumerate(np.ndindex(space.shape))
        ]

    def stage(
        self,
        observations: Space,
        actions: Space,
        metadata: Mapping[str, Any],
        horizon: int | None,
        /,
    ) -> Stage:
        """Return what to draw and plot. The arguments describe an environment without signals."""
        return foreign_stage(observations, actions, metadata, horizon)

    # Playing it without a learned policy.

    @property
    def has_scripted(self) -> bool:
        """Whether it comes with a scripted controller."""
        return False

    def scripted_policy(self) -> Play:
        """Return the scripted controller as a new policy for a batch, with its memory cleared."""
        raise InputError(f"{self.name} has no scripted controller. Give a run's folder.")

    def scripted_policy_for(self, num_envs: int) -> Play:
        """Return `scripted_policy` for a batch of this size, compiled if the model is too."""
        return self.scripted_policy()

    def has_idle_action(self, space: Space) -> bool:
        """Return whether `idle_action` means doing nothing: a task's does, and a continuous 0."""
        return self.has_signals or self.is_live or all(_has_zero(leaf) for _, leaf in leaves(space))

    def idle_action(self, space: Space) -> Any:
        """Return the action of a task's safe commands, or else the action closest to zero."""
        return nested(space, _nearest_zero)

    def follows_wall_clock(self, envs: Any = None) -> bool:
        """Return whether it may be a real machine. A foreign one says so in `envs.metadata`."""
        return self.traits.wall_clock or bool(envs is not None and envs.metadata.get("wall_clock"))

    def require_exploration(self, activity: str, remedy: str, envs: Any = None) -> None:
        """Raise if `activity`, which plays random or untried actions, could harm a real machine."""
        if not self.allow_exploration and self.follows_wall_clock(envs):
            raise InputError(
                f"{self.name} follows the wall clock, so it may be a real machine, and {activity} "
                f"would send it random or untried actions. {remedy}; or, if the machine is safe "
                "under any action within the task's limits, add --allow-exploration."
            )

    # A live task's events.

    @property
    def is_live(self) -> bool:
        """Whether it is a live task, here or on a server."""
        return False

    @property
    def follows_topic(self) -> bool:
        """Whether its data is a topic that is being followed, which has no periods."""
        return False

    @property
    def watches_held_out(self) -> bool:
        """Whether `watched_batch` plays a held-out period."""
        return False

    def check_data(self) -> None:
        """Read a live task's data, and warn of what it lacks or raise."""
        return

    def seen_until(self) -> Seen:
        """Return the time at which a live task's training period ends, under its kind of events."""
        return {}

    def held_out_period(self, seen: Seen) -> tuple[Self, ScoredPeriod] | None:
        """Return a live task with its split moved past what was `seen`, and the period after it.

        The split stays where it is if no episode would be left, or if a server has chosen it.
        """
        return None

    def how_to_get_later_events(self, period: ScoredPeriod, until: float) -> str:
        """Return the remedy for a `period` whose events have been seen `until` that time."""
        return "Give --data with later events"

    def look_ahead_search(self) -> LookAheadSearch | None:
        """Return the function that searches a live task's events for look-ahead."""
        return None

    def drift_reference(self, policy: Policy) -> dict[str, Any] | None:
        """Return as JSON what is usual in a live task's training period, to detect drift later."""
        return None

    # What runs and datasets store, to notice later that the task has changed.

    def wiring(self) -> dict[str, Any] | None:
        """Return as JSON the units and limits of the signals that a policy sees and commands."""
        return None

    def local_wiring(self) -> dict[str, Any] | None:
        """Return the `wiring` of a task that is defined on this machine, and otherwise None."""
        return None if self.is_served else self.wiring()

    def fingerprints(self) -> dict[str, str]:
        """Return the digests that a dataset stores: of "task" and "model", or of "environment"."""
        return {"environment": fingerprint(self.env_factory())}

    def resume_fingerprints(self) -> dict[str, str] | None:
        """Return the digests that a run or a search stores, and compares when it is resumed."""
        return self.fingerprints()

    def equation_parts(self, parts: Sequence[str]) -> list[str]:
        """Return those parts of `resume_fingerprints` whose change makes it a different plant."""
        return [part for part in parts if part != "task"]

    @property
    def is_editable(self) -> bool:
        """Whether the user may have edited it, which excludes the catalogue and served tasks."""
        return not (self.is_served or self.name in PROBLEMS or self.name in LIVE_TASKS)

    def spec_as_json(self) -> str | None:
        """Return the `EnvSpec` for a dataset, or None if Gymnasium could not remake it from one."""
        if self.is_served or self.data or self.agent_names or not (spec := self._spec_of_id()):
            return None
        chosen = {"model": self.model} if self.model else {}
        try:
            return dataclasses.replace(spec, kwargs=spec.kwargs | chosen).to_json()
        except (TypeError, ValueError):  # The spec holds a function.
            return None

    def _spec_of_id(self) -> EnvSpec | None:
        """Return the spec of the Gymnasium ID in `name`, which may leave out its version."""
        before, _, last = self.name.rpartition(":")
        if before.endswith(".py") or last.endswith(".py"):
            return None
        namespace, name, version = parse_env_id(last)
        named = [
            s for s in gymnasium.registry.values() if (s.namespace, s.name) == (namespace, name)
        ]
        return max((s for s in named if version in (None, s.version)), key=lambda s: s.version or 0)


def narrowed(preset: Preset, most: int) -> Preset:
    """Return the preset with at most `most` instances, and rollouts lengthened to make up."""
    count = min(preset.num_envs, most)
    rollout = min(preset.rollout * preset.num_envs // count, LONGEST_ROLLOUT)
    return dataclasses.replace(preset, num_envs=count, rollout=rollout)


def _has_zero(space: Space) -> bool:
    is_continuous = isinstance(space, gymnasium.spaces.Box) and np.dtype(space.dtype).kind == "f"
    return is_continuous and space.contains(np.zeros(space.shape or (), space.dtype))


def _nearest_zero(_: object, space: Space) -> Any:
    if not (ends := extremes(space)):
        raise InputError(f"There is no idle action in {space}.")
    return np.clip(np.zeros_like(ends[0]), *ends)
