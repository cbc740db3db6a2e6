"""A live task with its data, as Gymnasium environments and as a target for the commands."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import gymnasium
from gymnasium.vector import AutoresetMode

from simduct.core.catalogue import LIVE_TASKS
from simduct.core.errors import InputError, log, quietly
from simduct.draw.stage import MODES, Stage
from simduct.envs.episodes import Play
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.faults.incidents import Folder
from simduct.io.times.text import as_text
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.layout import signal_limits
from simduct.live.definition.task import Task, as_task, deciding_stream
from simduct.live.lookahead.search import find_look_ahead
from simduct.live.monitoring.reference import reference_of
from simduct.live.policies.calling import scripted
from simduct.live.replay.envs import ReplayEnv, StreamEnv, stage_of
from simduct.live.replay.history import ReplayHistory
from simduct.live.replay.periods import HELD_OUT, SPLIT, TRAIN, Period, as_split
from simduct.live.replay.vector import ReplayVectorEnv
from simduct.live.sources.opening import Data, kind_of_events, open_intake, sources_of, zone_of
from simduct.live.sources.source import Source, is_topic
from simduct.policy.policy import Policy
from simduct.policy.runs import load_policy
from simduct.policy.seen import Seen, is_known, latest, new_from
from simduct.spaces.nesting import Space
from simduct.targets.period import ScoredPeriod
from simduct.targets.target import (
    WIDEST_CHEAP,
    DataFields,
    LookAheadSearch,
    ObservedNumber,
    Target,
    Traits,
)

Trained: TypeAlias = Policy | str | os.PathLike[str]


def make(
    task: Task | str,
    data: Data = None,
    *,
    period: str = TRAIN,
    split: object = SPLIT,
    data_seed: int = 0,
    unseen_by: Trained | Sequence[Trained] = (),
    timeout: float = 60.0,
    render_mode: str | None = None,
) -> ReplayEnv | StreamEnv:
    """Return a Gymnasium `Env` that replays a live task's history, one key in each episode.

    `render_mode` is Gymnasium's, and the other arguments but `timeout` are those of `make_vec`.

    If the data is a topic that is being followed, nothing is replayed: each step waits for the next
    event, and is truncated with `info["fault"] = "timeout"` if none comes in `timeout` seconds.
    """
    logic = TaskLogic(task := as_task(task))
    if _follows_topic(task, data) and not unseen_by:
        return StreamEnv(logic, open_intake(task, data), timeout, render_mode, zone_of(task, data))
    replay = make_vec(
        task, data, period=period, split=split, data_seed=data_seed, unseen_by=unseen_by
    )
    env = ReplayEnv(logic, replay, render_mode)
    env.metadata["data"] = replay.metadata["data"]
    return env


def make_vec(
    task: Task | str,
    data: Data = None,
    num_envs: int = 1,
    *,
    period: str = TRAIN,
    split: object = SPLIT,
    data_seed: int = 0,
    unseen_by: Trained | Sequence[Trained] = (),
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
) -> ReplayVectorEnv:
    """Return a batch that replays a live task. Each episode plays one key from a random moment on.

    Args:
        task: A live `Task`, or an ID from the catalogue.
        data: A path, an address or a `Source`; or one for each stream by name. Without it the
            task's generated events stand in, and `metadata["data"]` is "generated".
        num_envs: The number of instances.
        period: "train", "held_out" or "all".
        split: Where the held-out period begins: after this share of the events, or at this time.
        data_seed: The seed of the generated events.
        unseen_by: Runs or loaded policies. The held-out period then begins after all that they and
            their ancestors have seen, if that is later than `split`.
        autoreset_mode: One of Gymnasium's three autoreset modes.
    """
    chosen = _read_period(task := as_task(task), data, data_seed, period, split)
    generated = not sources_of(task, data)
    if unseen_by:
        until = _seen_until(unseen_by, period, kind_of_events(generated, data_seed))
        if not (unseen := chosen.since(until)):
            raise InputError(
                f"No unseen episode is left: unseen_by has seen events up to {as_text(until)}, and "
                f"the data ends at {as_text(chosen.history.times.max())}. Give later data."
            )
        chosen = unseen
    replay = ReplayVectorEnv(chosen, num_envs, autoreset_mode)
    replay.metadata["data"] = "generated" if generated else "recorded"
    return replay


def _seen_until(trained: Trained | Sequence[Trained], period: str, events: str) -> float:
    """Return the time from which events of this kind are new to all of these policies."""
    if period != HELD_OUT:
        raise InputError(f'unseen_by goes with period="{HELD_OUT}".')
    seen = []
    for each in trained if isinstance(trained, list | tuple) else [trained]:
        if not isinstance(each, Policy | str | os.PathLike):
            raise InputError(f"unseen_by takes runs and loaded policies, not {each!r:.80}.")
        seen.append((each if isinstance(each, Policy) else load_policy(each)).seen_until)
    if not all(map(is_known, seen)):
        log.warning(
            "simduct: unseen_by does not say all that it has seen, so this may be in-sample."
        )
    return new_from(latest(*seen), events)


def _read_period(task: Task, data: Data, seed: int, name: str, split: object) -> Period:
    """Read all of the data, and return its period of this name."""
    logic = TaskLogic(task)
    if _follows_topic(task, data):
        raise InputError(
            "A batch replays history, and this topic has no end. Give Source(address, "
            "follow=False) or --no-follow to replay what it holds now."
        )
    return Period(ReplayHistory(logic, data, seed), name, split)


def _follows_topic(task: Task, data: Data) -> bool:
    return any(is_topic(source) and source.follow for source in sources_of(task, data).values())


@dataclass(frozen=True)
class Scenario:
    """The factory that makes one environment of a live task in a worker.

    Stored fingerprints hash this class's name and its three fields, so those must not change.
    """

    task: Task
    data: Mapping[str, Source] = field(default_factory=dict)
    split: float | str = SPLIT

    def __call__(
        self, render_mode: str | None = None, period: str = TRAIN
    ) -> gymnasium.Env[Any, Any]:
        with quietly():  # Otherwise every worker would repeat the warnings about the data.
            return make(
                self.task, self.data, period=period, split=self.split, render_mode=render_mode
            )


@dataclass(frozen=True)
class LiveTarget(Target):
    """A live task with its data. Training gets the training period, and scoring the held-out one.

    `targets.finding` finds this class by its dotted name.

    Attributes:
        sources: Each stream's source, made from `data`. Without any, events are generated.
        held_out_from: The split in effect: `split` as read, or later if a policy has seen more.
    """

    task: Task
    sources: Mapping[str, Source] = field(default_factory=dict)
    held_out_from: float | str = SPLIT
    has_signals = True

    @property
    def traits(self) -> Traits:
        return Traits(preset=self.task.preset, cheap=True, widest=WIDEST_CHEAP)

    def env_factory(self) -> Scenario:
        return Scenario(self.task, self.sources, self.held_out_from)

    def horizon(self, envs: Any = None) -> int:
        return self.task.horizon

    def with_data(self, data: DataFields | None, split: str | None = None) -> Self:
        if not (data or split):
            return self
        data, split = data or self.data, split or self.split
        start: float | str = split or SPLIT
        with suppress(ValueError):  # It is a date.
            start = float(start)
        sources = self.sources_from(data)
        return dataclasses.replace(
            self, data=data, split=split, sources=sources, held_out_from=start, scored=None
        )

    def sources_from(self, data: DataFields) -> Mapping[str, Source]:
        """Return the source of each stream, made from the fields that a command line gave."""
        named = {name or deciding_stream(self.task): Source(**own) for name, own in data.items()}
        return sources_of(self.task, named)

    def make(self, num_envs: int, incidents: Folder = True) -> VectorEnv | SupervisedEnv:
        self.check_data()
        return super().make(num_envs, incidents)

    def batch(
        self,
        num_envs: int,
        incidents: Folder = True,
        *,
        held_out: bool = False,
        details: bool = False,
    ) -> Any:
        if "cluster" in self.supervision and not held_out:  # Workers replay only that period.
            return self.make(num_envs, incidents)
        return self.replay(num_envs, HELD_OUT if held_out else TRAIN)

    def replay(
        self, num_envs: int, period: str = TRAIN, *, credited: bool = False
    ) -> ReplayVectorEnv:
        """Return a batch in this process. If `credited`, its infos have `backlog.Credits`."""
        return ReplayVectorEnv(self._period(period), num_envs, credited=credited)

    def _period(self, name: str) -> Period:
        return _read_period(self.task, self.sources, 0, name, self.held_out_from)

    def training_batch(
        self, num_envs: int, incidents: Folder, *, credited: bool, recorded: bool
    ) -> Any:
        if not credited:
            return super().training_batch(num_envs, incidents, credited=False, recorded=recorded)
        if "cluster" in self.supervision:
            raise InputError(
                "A replay that gives credit runs in this process. Leave out --cluster."
            )
        if recorded:
            raise InputError(
                "--record keeps a live task's rewards as they arrive. Add --set credit=false."
            )
        return self.replay(num_envs, credited=True)

    def watched_batch(self, num_envs: int, incidents: Folder, *, drawn: bool) -> SupervisedEnv:
        factory = functools.partial(self.env_factory(), period=HELD_OUT)
        return self._in_workers(factory, num_envs, incidents=incidents)

    def client_batch(
        self,
        num_envs: int,
        mode: AutoresetMode,
        render_mode: str | None,
        held_out: bool,
        compiling: AbstractContextManager[Any],
    ) -> Any:
        if mode is AutoresetMode.NEXT_STEP and not render_mode:
            with compiling:
                return self.batch(num_envs, held_out=held_out)
        if held_out:
            raise InputError("The held-out period is served only with NextStep, and undrawn.")
        return super().client_batch(num_envs, mode, render_mode, held_out, compiling)

    @property
    def tally_names(self) -> Sequence[str]:
        memory = self.task.paper.memory if self.task.paper else {}
        return [name for name in self.task.signals if name in memory]

    def observed_numbers(self, space: gymnasium.spaces.Box) -> list[ObservedNumber]:
        return [ObservedNumber(*each) for each in TaskLogic(self.task).observer.present()]

    def stage(self, *_: Any) -> Stage:
        return stage_of(self.task)

    @property
    def has_scripted(self) -> bool:
        return bool(self.task.scripted)

    def scripted_policy(self) -> Play:
        return scripted(TaskLogic(self.task)) if self.has_scripted else super().scripted_policy()

    def idle_action(self, space: Space) -> Any:
        controls = TaskLogic(self.task).controls
        return controls.actions(controls.safe).astype(controls.space.dtype)[0]

    @property
    def is_live(self) -> bool:
        return True

    @property
    def follows_topic(self) -> bool:
        return bool(self.sources) and _follows_topic(self.task, self.sources)

    @property
    def watches_held_out(self) -> bool:
        return not self.follows_topic

    def check_data(self) -> None:
        if self.sources and not self.follows_topic:
            self._period(TRAIN)

    def seen_until(self) -> Seen:
        return {kind_of_events(not self.sources, 0): self._period(TRAIN).split}

    def held_out_period(self, seen: Seen) -> tuple[Self, ScoredPeriod]:
        period, events = self._period(HELD_OUT), kind_of_events(not self.sources, 0)
        period, times = period.since(new_from(seen, events)) or period, period.history.times
        return dataclasses.replace(self, held_out_from=as_split(period.split)), ScoredPeriod(
            events=events,
            generated=not self.sources,
            start=float(times[times >= period.split].min()),
            end=float(times.max()),
            edges=period.block_edges(),
        )

    def look_ahead_search(self) -> LookAheadSearch:
        return lambda: find_look_ahead(TaskLogic(self.task), self.sources)

    def drift_reference(self, policy: Policy) -> dict[str, Any]:
        return reference_of(self._period(TRAIN), policy)

    def wiring(self) -> dict[str, Any]:
        return {"live": signal_limits(self.task)}

    def equation_parts(self, parts: Sequence[str]) -> list[str]:
        """Return no part, because the only fingerprint covers the data too, which may change."""
        return []


def registered_env(task: str, **options: Any) -> gymnasium.Env[Any, Any]:
    """Make the environment of a catalogue ID, as Gymnasium's entry point.

    `options` are those of `make`, of the task's `build` and of a `Source`, and `horizon`.
    """
    return make(*_build_from_catalogue(task, options), **options)


registered_env.metadata = {"render_modes": list(MODES)}  # type: ignore[attr-defined]


def registered_vector(task: str, **options: Any) -> ReplayVectorEnv:
    """Make the batch of a catalogue ID, as Gymnasium's vector entry point."""
    options.pop("threads", None)  # A replay runs in one thread.
    return make_vec(*_build_from_catalogue(task, options), **options)


def _build_from_catalogue(name: str, options: dict[str, Any]) -> tuple[Task, Data]:
    """Return a catalogue task and its data, and remove from `options` what they have used."""

    def taken(names: Any) -> dict[str, Any]:
        return {key: options.pop(key) for key in [*options] if key in names}

    task = LIVE_TASKS[name](**taken(inspect.signature(LIVE_TASKS[name]).parameters))
    task = dataclasses.replace(task, **taken(["horizon"]))
    data, reading = options.pop("data", None), taken([f.name for f in dataclasses.fields(Source)])
    if reading and data is None:
        raise InputError(f"{', '.join(reading)} goes with data=.")
    return task, Source(data, **reading) if reading else data
