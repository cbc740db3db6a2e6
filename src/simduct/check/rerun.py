"""Plays an incident's start and actions into one instance, until they run out or it faults."""

import dataclasses
import math
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.core.errors import FaultError, InputError, SimductError
from simduct.core.model import Fusable, Model
from simduct.core.signal import Signal
from simduct.core.task import Task
from simduct.core.values import Floats
from simduct.engine.batch import Batch
from simduct.engine.evidence import RAISED, restore_snapshot
from simduct.engine.incidents import Incident
from simduct.engine.plain import find_unknown
from simduct.engine.setup import Setup
from simduct.engine.workers.board import name_of, numbers_in
from simduct.engine.workers.messages import Failure, Start, pickled
from simduct.engine.workers.pool import Pool
from simduct.engine.workers.roster import Factory
from simduct.engine.workers.supervision import Supervision


@dataclass(frozen=True)
class Moment:
    """One step, with each element of an array under its own name.

    Attributes:
        actions: For a task, the commands that were applied, in its units.
        limits: Which actions were at a limit: "low", "high" or "slew".
        signals: For a task, the model's outputs after the step.
    """

    step: int
    actions: dict[str, float]
    limits: dict[str, str]
    signals: dict[str, float] = field(default_factory=dict)


@dataclass
class Rerun:
    moments: list[Moment] = field(default_factory=list)
    fault: Incident | None = None


def rerun_task(task: Task, model: Model, incident: Incident, *, compiled: bool) -> Rerun:
    supervision = Supervision() if isinstance(model, Fusable) else _supervision(incident)
    endless = dataclasses.replace(task, horizon=None)
    rerun = Rerun()
    with closing(Batch(Setup(endless, model, compiled, 1, 1, None, supervision), 1)) as batch:
        try:
            _play(batch, incident, rerun.moments)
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


def rerun_env(factory: Factory, incident: Incident) -> Rerun:
    rerun = Rerun()

    def report(_: int, operation: str, failure: Failure) -> None:
        step = len(rerun.moments)
        rerun.fault = rerun.fault or Incident.of(
            failure, instance=0, step=step, operation=operation
        )
        if operation == "call":  # It would be made again.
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
        if failure := _play_env(pool, incident, rerun.moments):
            rerun.fault = Incident.of(failure, instance=0, step=len(rerun.moments))
        elif incident.operation == "close":
            pool.shut(0)
    return rerun


def _play_env(pool: Pool, incident: Incident, moments: list[Moment]) -> Failure | None:
    bounds = dict(_bounds("action", pool.descriptions[0].action_space))
    replies = pool.reset({0: Start(incident.seed, incident.options, incident.rng)})
    for step in range(len(incident.actions) + 1):
        if replies.failures:
            break
        for after, operation, argument in incident.events:
            if after == step and not find_unknown(argument):
                _repeat(pool, operation, argument)
        if step == len(incident.actions) or pool.board.terminated[0] or pool.board.truncated[0]:
            break
        elements = _elements({"action": incident.actions[step]})
        limits = {
            name: "low" if value <= bounds[name][0] else "high"
            for name, value in elements.items()
            if name in bounds and not bounds[name][0] < value < bounds[name][1]
        }
        moments.append(Moment(step + 1, elements, limits))
        replies = pool.step(None, [pickled("An action", incident.actions[step])])
    return replies.failures.get(0)


def _repeat(pool: Pool, operation: str, argument: Sequence[Any]) -> None:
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


def _play(batch: Batch, incident: Incident, moments: list[Moment]) -> None:
    binding, table, snapshot = batch.binding, batch.table, incident.snapshot
    batch.draws = incident.seed or 0, incident.episode or 0
    options = incident.options or {}
    if foreign := options.keys() - set(binding.settable):
        raise InputError(f"The incident starts from {sorted(foreign)}, which this task has not.")
    batch.restart(np.ones(1, np.bool_), {n: np.reshape(v, (1, -1)) for n, v in options.items()})
    if snapshot:
        restore_snapshot(binding, table, snapshot)
    results, actuators = batch.new_results(), binding.task.actions
    for step, action in enumerate(incident.actions, incident.step - len(incident.actions) + 1):
        before = {name: table.signal(name)[0].copy() for name in actuators}
        try:
            batch.step(action, (binding.action_size,), results)
        finally:
            commands = {name: table.signal(name)[0] for name in actuators}
            limits: dict[str, str] = {}
            for name, signal in actuators.items():
                limits |= _limits(name, signal, before[name], commands[name], binding.task.period)
            outputs = {name: table.signal(name)[0] for name in binding.interface.outputs}
            moments.append(Moment(step, _elements(commands), limits, _elements(outputs)))
        if results[2][0]:
            return


def _limits(
    name: str, signal: Signal, before: Floats, now: Floats, period: float
) -> dict[str, str]:
    low, high = signal.flat("low"), signal.flat("high")
    if signal.levels:
        low, high = np.array([min(signal.levels)]), np.array([max(signal.levels)])
    fastest = math.inf if signal.slew is None else signal.flat("slew") * period
    tests = {"slew": (np.abs(now - before), fastest), "low": (now, low), "high": (now, high)}
    return {
        element: limit
        for limit, (values, bound) in tests.items()
        for element in _named(name, np.isclose(np.ravel(values), bound, 1e-9, 0), signal.shape)
    }


def _bounds(name: str, space: spaces.Space[Any]) -> Iterator[tuple[str, tuple[float, float]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _bounds(name_of(name, [key]), part)
    elif isinstance(space, spaces.Box):
        for place in np.ndindex(space.shape):
            yield name_of(name, place), (float(space.low[place]), float(space.high[place]))


def _named(name: str, chosen: Any, shape: tuple[int, ...]) -> list[str]:
    return [name_of(name, place) for place in np.argwhere(np.reshape(chosen, shape)).tolist()]


def _elements(values: Mapping[str, Any]) -> dict[str, float]:
    return {
        name_of(name, place): float(number)
        for root, value in values.items()
        for name, array in numbers_in(root, value)
        for place, number in np.ndenumerate(array)
    }
