"""A live task with its data: as Gymnasium environments, and as a TARGET of the commands."""

import dataclasses
import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium
from gymnasium.vector import AutoresetMode

from simduct.core.catalogue import LIVE_TASKS
from simduct.core.errors import InputError, log, quietly
from simduct.core.preset import Preset
from simduct.draw.stage import MODES, Stage
from simduct.envs.episodes import Play
from simduct.learn.evaluation.blocks import ScoredPeriod
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.layout import signal_limits
from simduct.live.definition.task import Task, as_task, deciding_stream
from simduct.live.lookahead.search import find_look_ahead
from simduct.live.monitoring.reference import reference_of
from simduct.live.policies.calling import scripted
from simduct.live.replay.blocks import block_edges
from simduct.live.replay.envs import ReplayEnv, StreamEnv, stage_of
from simduct.live.replay.history import ReplayHistory
from simduct.live.replay.periods import HELD_OUT, SPLIT, TRAIN, Period
from simduct.live.replay.vector import ReplayVectorEnv
from simduct.live.sources.data import Data, kind_of_events, open_intake, sources_of, zone_of
from simduct.live.sources.source import Source, is_topic
from simduct.live.times import as_text
from simduct.policy.policy import Policy
from simduct.policy.runs import load_policy
from simduct.policy.seen import Seen, is_known, latest, new_from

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
    """One key at a time, as a Gymnasium `Env`. The arguments are those of `make_vec`.

    If the data is a topic that is being followed, this is no replay: each step waits for the next
    event, and is truncated with `info["fault"] = "timeout"` if none comes in `timeout` seconds.
    """
    logic = TaskLogic(task := as_task(task))
    if _is_running(task, data) and not unseen_by:
        return StreamEnv(logic, open_intake(task, data), timeout, render_mode, zone_of(task, data))
    options: dict[str, Any] = {"period": period, "split": split, "data_seed": data_seed}
    options["unseen_by"] = unseen_by
    env = ReplayEnv(logic, replay := make_vec(task, data, 1, **options), render_mode)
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
    """A batch of episodes from history. Each plays one key from a random moment on.

    Args:
        task: A live `Task`, or an ID from the catalogue.
        data: A path, an address or a `Source`; or one for each stream by name. Without it the
            task's generated events stand in, and `metadata["data"]` is "generated".
        period: "train", "held_out" or "all".
        split: Where the held-out period begins: after this share of the events, or at this time.
        data_seed: For generated events.
        unseen_by: Runs or loaded policies. The held-out period then begins after all that they and
            their ancestors have seen, if that is later than `split`.
    """
    logic = TaskLogic(task := as_task(task))
    history, chosen = _past(logic, data, data_seed, period, split)
    generated = not sources_of(task, data)
    if unseen_by:
        until = _seen_until(unseen_by, period, kind_of_events(generated, data_seed))
        if not (unseen := _unseen(task, history, chosen, until)):
            raise InputError(
                f"No unseen episode is left: unseen_by has seen events up to {as_text(until)}, and "
                f"the data ends at {as_text(history.times.max())}. Give later data."
            )
        chosen = unseen
    replay = ReplayVectorEnv(logic, history, chosen, num_envs, autoreset_mode)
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


def _unseen(task: Task, history: ReplayHistory, held_out: Period, until: float) -> Period | None:
    """Return the part of the `held_out` period from `until` on; None if it has no episode."""
    if until <= held_out.split:
        return held_out
    with suppress(InputError):
        return Period(history, HELD_OUT, _as_split(until), task.warmup, task.horizon)
    return None


def _as_split(time: float) -> float:
    """Return a time as a split, which would be taken for a share between 0 and 1."""
    return 1.0 if 0 < time < 1 else time


def _past(
    logic: TaskLogic, data: Data, seed: int, period: str, split: object
) -> tuple[ReplayHistory, Period]:
    if _is_running(task := logic.task, data):
        raise InputError(
            "A batch replays history, and this topic has no end. Give Source(address, "
            "follow=False) or --no-follow to replay what it holds now."
        )
    history = ReplayHistory(logic, data, seed)
    return history, Period(history, period, split, task.warmup, task.horizon)


def _is_running(task: Task, data: Data) -> bool:
    return any(is_topic(source) and source.follow for source in sources_of(task, data).values())


@dataclass(frozen=True)
class Scenario:
    """What `learn.targets` takes. Training gets the training period, and evaluation the other."""

    task: Task
    data: Mapping[str, Source] = field(default_factory=dict)
    split: float | str = SPLIT

    @property
    def preset(self) -> Preset:
        return self.task.preset

    @property
    def horizon(self) -> int:
        return self.task.horizon

    @property
    def is_running(self) -> bool:
        # On Python 3.11, `isinstance` reads this before the data has been given.
        return bool(self.data) and _is_running(self.task, self.data)

    def __call__(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        with quietly():
            return make(self.task, self.data, split=self.split, render_mode=render_mode)

    def read(self) -> None:
        if self.data and not self.is_running:
            _past(TaskLogic(self.task), self.data, 0, TRAIN, self.split)

    def batch(self, num_envs: int, *, held_out: bool, credited: bool = False) -> ReplayVectorEnv:
        logic = TaskLogic(self.task)
        past = _past(logic, self.data, 0, HELD_OUT if held_out else TRAIN, self.split)
        return ReplayVectorEnv(logic, *past, num_envs, AutoresetMode.NEXT_STEP, credited=credited)

    def seen_until(self) -> dict[str, float]:
        return {kind_of_events(not self.data, 0): self.batch(1, held_out=False).split}

    def scored(self, seen: Seen) -> tuple["Scenario", ScoredPeriod]:
        history, period = _past(TaskLogic(self.task), self.data, 0, HELD_OUT, self.split)
        events = kind_of_events(not self.data, 0)
        period = _unseen(self.task, history, period, new_from(seen, events)) or period
        return dataclasses.replace(self, split=_as_split(period.split)), ScoredPeriod(
            events=events,
            generated=not self.data,
            start=float(history.times[history.times >= period.split].min()),
            end=float(history.times.max()),
            edges=block_edges(history, period, self.task.horizon),
        )

    def look_ahead(self) -> tuple[dict[str, str], dict[str, str]]:
        return find_look_ahead(TaskLogic(self.task), self.data)

    def reference(self, policy: Policy) -> dict[str, Any]:
        logic = TaskLogic(self.task)
        return reference_of(logic, *_past(logic, self.data, 0, TRAIN, self.split), policy)

    def scripted(self) -> Play | None:
        return scripted(TaskLogic(self.task)) if self.task.scripted else None

    def idle(self) -> Any:
        controls = TaskLogic(self.task).controls
        return controls.actions(controls.safe).astype(controls.space.dtype)[0]

    def tallies(self) -> list[str]:
        memory = self.task.paper.memory if self.task.paper else {}
        return [name for name in self.task.signals if name in memory]

    def watched(self) -> gymnasium.Env[Any, Any]:
        with quietly():  # Or each film's worker would warn anew of what the data lacks.
            return make(self.task, self.data, period=HELD_OUT, split=self.split)

    def stage(self) -> Stage:
        return stage_of(self.task)

    def observed(self) -> list[tuple[str, str, float, float, list[int]]]:
        return TaskLogic(self.task).observer.present()

    def wiring(self) -> dict[str, Any]:
        return {"live": signal_limits(self.task)}

    def on(self, data: Mapping[str, Mapping[str, Any]], split: str | None = None) -> "Scenario":
        """Each source is its fields. The name "" stands for the stream that is decided on."""
        named = {
            name or deciding_stream(self.task): Source(**fields) for name, fields in data.items()
        }
        chosen: float | str = split or SPLIT
        with suppress(ValueError):  # It is a date.
            chosen = float(chosen)
        return Scenario(self.task, sources_of(self.task, named), chosen)


def registered_env(task: str, **options: Any) -> gymnasium.Env[Any, Any]:
    """It takes the options of the task's `build`, besides those of `make`."""
    return make(*_built(task, options), **options)


registered_env.metadata = {"render_modes": list(MODES)}  # type: ignore[attr-defined]


def registered_vector(task: str, **options: Any) -> ReplayVectorEnv:
    options.pop("threads", None)  # It has only one.
    return make_vec(*_built(task, options), **options)


def _built(name: str, options: dict[str, Any]) -> tuple[Task, Data]:
    """Takes from `options` those that are the task's, and those that say how to read a file."""

    def taken(names: Any) -> dict[str, Any]:
        return {key: options.pop(key) for key in [*options] if key in names}

    task = LIVE_TASKS[name](**taken(inspect.signature(LIVE_TASKS[name]).parameters))
    task = dataclasses.replace(task, **taken(["horizon"]))
    data, reading = options.pop("data", None), taken([f.name for f in dataclasses.fields(Source)])
    if reading and data is None:
        raise InputError(f"{', '.join(reading)} goes with data=.")
    return task, Source(data, **reading) if reading else data
