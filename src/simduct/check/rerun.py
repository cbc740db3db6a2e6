"""Plays an incident's start and actions into one instance, until they run out or it faults."""

import dataclasses
import math
import traceback
from collections.abc import Iterator, Mapping
from contextlib import closing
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
from simduct.engine.setup import Setup
from simduct.engine.workers.board import name_of, numbers_in
from simduct.engine.workers.messages import Start, pickled
from simduct.engine.workers.pool import Factory, Pool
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
    with closing(Pool([factory], _supervision(incident), 1)) as pool:
        for name, value in incident.attributes.items():
            pool.assign(name, {0: value})
        replies = pool.reset({0: Start(incident.seed, incident.options, incident.rng)})
        for step, action in enumerate(incident.actions, 1):
            if replies.failures or pool.board.terminated[0] or pool.board.truncated[0]:
                break
            for _, operation, argument in (e for e in incident.events if e[0] == step - 1):
                if operation == "assign":
                    pool.assign(argument[0], {0: argument[1]})
                else:
                    pool.call([0], *argument)
            limits = dict(_box_limits("action", pool.descriptions[0].action_space, action))
            rerun.moments.append(Moment(step, _elements({"action": action}), limits))
            replies = pool.step(None, [pickled("An action", action)])
    if failure := replies.failures.get(0):
        told = {part: getattr(failure, part) for part in ("kind", "cause", "signal", "log")}
        rerun.fault = Incident(instance=0, step=len(rerun.moments), **told)
    return rerun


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


def _box_limits(name: str, space: spaces.Space[Any], action: Any) -> Iterator[tuple[str, str]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _box_limits(name_of(name, [key]), part, action[key])
    elif isinstance(space, spaces.Box) and np.shape(action) == space.shape:
        for limit, reached in (("low", action <= space.low), ("high", action >= space.high)):
            yield from ((element, limit) for element in _named(name, reached, space.shape))


def _named(name: str, chosen: Any, shape: tuple[int, ...]) -> list[str]:
    return [name_of(name, place) for place in np.argwhere(np.reshape(chosen, shape)).tolist()]


def _elements(values: Mapping[str, Any]) -> dict[str, float]:
    return {
        name_of(name, place): float(number)
        for root, value in values.items()
        for name, array in numbers_in(root, value)
        for place, number in np.ndenumerate(array)
    }
