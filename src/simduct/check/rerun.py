"""Plays an incident's start and actions into one instance, until they run out or it faults."""

import dataclasses
import math
import traceback
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simduct.core.errors import FaultError, InputError, SimductError
from simduct.core.model import Fusable, Model
from simduct.core.signal import Signal
from simduct.core.task import Task
from simduct.core.units.conversion import conversion
from simduct.core.values import PREVIOUS, TIME, Floats
from simduct.core.verification.prepared import END, PreparedTask
from simduct.draw.stage import HISTORY, Stage
from simduct.envs.batch.batch import Batch
from simduct.envs.batch.incidents import restore_snapshot
from simduct.envs.batch.setup import Setup
from simduct.faults.failure import Failure
from simduct.faults.incidents import Incident
from simduct.io.tagged_json import find_unknown
from simduct.kernel.binding import Binding
from simduct.kernel.stops import RAISED
from simduct.spaces.elements import bounds, elements
from simduct.spaces.nesting import name_of
from simduct.view.snapshots import REWARD, StepSnapshot, foreign_signals, foreign_stage
from simduct.workers.instances import Factory
from simduct.workers.messages import EpisodeStart
from simduct.workers.pickling import pickled
from simduct.workers.pool import Pool
from simduct.workers.supervision import Supervision

_MOST_FRAMES = 200


@dataclass(frozen=True)
class RerunStep:
    """One step of a rerun, with each element of an array under its own name.

    Attributes:
        actions: The action's elements. For a task, they are the applied commands in its units.
        limits: The limit that each action was at, if any: "low", "high" or "slew".
        signals: The model's outputs after the step, or the observation of a Gymnasium environment.
    """

    step: int
    actions: dict[str, float]
    limits: dict[str, str]
    signals: dict[str, float] = field(default_factory=dict)


@dataclass
class Rerun:
    """What happened when an incident's actions were played again.

    Attributes:
        stage, shots: The last steps, in the form that the player and the reports draw.
        moments: Every step that was taken.
        fault: The fault that ended the run, if any.
    """

    stage: Stage | None = None
    shots: deque[StepSnapshot] = field(default_factory=lambda: deque(maxlen=HISTORY + 1))
    moments: list[RerunStep] = field(default_factory=list)
    fault: Incident | None = None


def rerun_task(task: Task, model: Model, incident: Incident, *, compiled: bool) -> Rerun:
    """Play an incident into one instance of a task on a model, with the horizon lifted.

    If compiled code raises, the run is repeated as plain Python to get the traceback.
    """
    supervision = Supervision() if isinstance(model, Fusable) else _supervision(incident)
    endless = dataclasses.replace(task, horizon=None)
    if incident.schedule:
        endless = _with_schedule(endless, model, incident.schedule, incident.units or {})
    rerun = Rerun(Stage.of(task, model))
    with closing(Batch(Setup(endless, model, compiled, 1, 1, None, supervision), 1)) as batch:
        try:
            _play(batch, incident, rerun)
        except FaultError:
            if not (fault := batch.faults.last):
                raise
            rerun.fault = fault
        except SimductError:
            raise
        except Exception as error:  # As plain Python, the user's functions raise for themselves.
            step = rerun.moments[-1].step if rerun.moments else 0
            cause = "".join(traceback.format_exception(error, limit=-2)).rstrip()
            rerun.fault = Incident(kind="error", cause=cause, instance=0, step=step)
    if rerun.fault and rerun.fault.cause == RAISED:
        plain = rerun_task(task, model, incident, compiled=False).fault
        if plain and plain.kind == "error":
            rerun.fault.cause = plain.cause
    return rerun


def rerun_env(factory: Factory, incident: Incident, drawn: bool) -> Rerun:
    """Play an incident into one Gymnasium environment, in a worker.

    If `drawn` is true, the last steps are rendered too, although the original episode may not have
    been.
    """
    rerun = Rerun()

    def report(_: int, operation: str, failure: Failure) -> None:
        if not rerun.fault:
            step = len(rerun.moments)
            rerun.fault = Incident.of(failure, instance=0, step=step, operation=operation)
        if operation == "call":  # The pool would otherwise repeat the call.
            raise FaultError

    attributes = {
        name: (pickled("", (name, value)), depth)
        for name, (value, depth) in incident.attributes.items()
    }
    try:
        pool = Pool([factory], _supervision(incident), 1, report, attributes=attributes)
    except FaultError as error:
        raise InputError(f"{error}\nName the environment with --target file.py:name.") from None
    with closing(pool), suppress(FaultError):
        if failure := _play_env(pool, incident, rerun, drawn):
            rerun.fault = Incident.of(failure, instance=0, step=len(rerun.moments))
        elif incident.operation == "close":
            pool.close_instance(0)
    return rerun


def _play_env(pool: Pool, incident: Incident, rerun: Rerun, drawn: bool) -> Failure | None:
    """Take the incident's steps and events, fill in `rerun`, and return the failure, if any."""
    description, moments = pool.descriptions[0], rerun.moments
    kept = _MOST_FRAMES if (drawn := drawn and description.render_mode == "rgb_array") else HISTORY
    each = description.observation_space, description.action_space
    rerun.stage = foreign_stage(*each, description.metadata, min(max(incident.step, 1), kept))
    ranges = bounds("action", description.action_space)
    replies = pool.reset({0: EpisodeStart(incident.seed, incident.options, incident.rng)})
    for step in range(len(incident.actions) + 1):
        if replies.failures:
            break
        if step >= len(incident.actions) - kept:
            action = incident.actions[step - 1] if step else None
            signals = foreign_signals(observation := pool.results.observation(0), action)
            if step:
                moments[-1].signals.update(foreign_signals(observation, None))
            terms = {REWARD: float(pool.results.rewards[0])} if step else {}
            frame = pool.call([0], "render", (), {})[0] if drawn else None
            rerun.shots.append(StepSnapshot(step, signals, terms, frame=frame))
        for after, operation, argument in incident.events:
            if after == step and not find_unknown(argument):
                _repeat(pool, operation, argument)
        if step == len(incident.actions) or pool.results.terminated[0] or pool.results.truncated[0]:
            break
        taken = elements({"action": incident.actions[step]})
        limits = {
            name: "low" if value <= ranges[name][0] else "high"
            for name, value in taken.items()
            if name in ranges and not ranges[name][0] < value < ranges[name][1]
        }
        moments.append(RerunStep(step + 1, taken, limits))
        replies = pool.step(None, [pickled("An action", incident.actions[step])])
    return replies.failures.get(0)


def _repeat(pool: Pool, operation: str, argument: Sequence[Any]) -> None:
    """Repeat a recorded assignment or call on the instance."""
    try:
        if operation == "assign":
            pool.assign(argument[0], {0: argument[1]})
        else:
            pool.call([0], *argument)
    except SimductError:
        raise
    except Exception as error:
        raise InputError(f'The episode used "{argument[0]}", which now raises {error!r}.') from None


def _supervision(incident: Incident) -> Supervision:
    return Supervision.of({f"{kind}_timeout": s for kind, s in incident.timeouts.items()})


def _in_present_units(
    values: Mapping[str, Any], units: Mapping[str, str], binding: Binding
) -> dict[str, Any]:
    """Convert recorded values from their `units` to those in which the model has them now."""
    converted = dict(values)
    for name in values.keys() & binding.slots.keys():
        then, now = units.get(name.removeprefix(PREVIOUS)), binding.slots[name].model_unit
        if then is not None and now is not None:
            change = conversion(f'The incident\'s "{name}"', then, now)
            converted[name] = change(np.asarray(values[name]))
    return converted


def _with_schedule(
    task: Task, model: Model, schedule: Mapping[str, Any], units: Mapping[str, str]
) -> PreparedTask:
    """Return the task with the changes that a test case made in an incident's episode."""
    binding = Binding(task, model)
    try:
        steps = np.append(np.array(schedule["steps"], np.float64), END)
        # Compiled code reads these tables unchecked, so they must all have one length.
        changes = {
            name: np.append(np.array(values, np.float64), math.nan).reshape(steps.shape)
            for name, values in schedule["changes"].items()
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f'The incident\'s "schedule" is damaged: {error}') from None
    if foreign := changes.keys() - {n for n in binding.settable if not binding.slots[n].shape}:
        raise InputError(f"The incident's case drives {sorted(foreign)}, which this task has not.")
    present = _in_present_units(changes, units, binding)
    changes = {name: binding.slots[name].to_task(values) for name, values in present.items()}
    return PreparedTask.of(task, steps=steps, changes=changes)


def _play(batch: Batch, incident: Incident, rerun: Rerun) -> None:
    """Restore the incident's start in a batch of one, take its actions, and fill in `rerun`."""
    binding, table, snapshot = batch.binding, batch.table, incident.snapshot
    batch.draws = incident.seed or 0, incident.episode or 0
    options = incident.options or {}
    if foreign := options.keys() - set(binding.settable):
        raise InputError(f"The incident starts from {sorted(foreign)}, which this task has not.")
    units = binding.interface.written_units if incident.units is None else incident.units
    options = _in_present_units(options, units, binding)
    batch.restart(np.ones(1, np.bool_), {n: np.reshape(v, (1, -1)) for n, v in options.items()})
    if snapshot:
        signals = _in_present_units(snapshot.get("signals", {}), units, binding)
        restore_snapshot(binding, table, {**snapshot, "signals": signals})
    results, actuators = batch.new_results(), binding.task.actions
    first = incident.step - len(incident.actions)
    rerun.shots.append(_shot(batch, first))
    for step, action in enumerate(incident.actions, first + 1):
        before = {name: table.signal(name)[0].copy() for name in actuators}
        try:
            batch.step(action, (binding.action_size,), results)
        finally:
            commands = {name: table.signal(name)[0] for name in actuators}
            limits: dict[str, str] = {}
            for name, signal in actuators.items():
                limits |= _limits(name, signal, before[name], commands[name], binding.task.period)
            outputs = {name: table.signal(name)[0] for name in binding.interface.measured}
            rerun.moments.append(RerunStep(step, elements(commands), limits, elements(outputs)))
            if step >= incident.step - HISTORY:
                rerun.shots.append(_shot(batch, step))
        if results[2][0]:
            return


def _shot(batch: Batch, step: int) -> StepSnapshot:
    signals = {name: batch.table.signal(name)[0] for name in batch.binding.slots}
    terms = {name: each.item() for name, each in batch.details()["rewards"].items() if step}
    return StepSnapshot(step, signals | {TIME: step * batch.binding.task.period}, terms)


def _limits(
    name: str, signal: Signal, before: Floats, now: Floats, period: float
) -> dict[str, str]:
    """Return the limit, "low", "high" or "slew", of each element of a command that is at one."""
    low, high = signal.flat("low"), signal.flat("high")
    if signal.levels:
        low, high = np.array([min(signal.levels)]), np.array([max(signal.levels)])
    fastest = math.inf if signal.slew is None else signal.flat("slew") * period
    tests = {"slew": (np.abs(now - before), fastest), "low": (now, low), "high": (now, high)}
    return {
        name_of(name, place): limit
        for limit, (values, bound) in tests.items()
        for place, at_limit in zip(
            np.ndindex(signal.shape), np.isclose(np.ravel(values), bound, 1e-9, 0), strict=True
        )
        if at_limit
    }
