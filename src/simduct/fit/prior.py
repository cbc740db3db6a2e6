"""Computes what known equations predict for each step, so that a residual learns only the rest."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.core.model import Interface
from simduct.core.signal import Signal
from simduct.core.task import Task
from simduct.core.units.conversion import Conversion, conversion, si_unit
from simduct.core.values import Floats
from simduct.envs.batch.batch import Batch
from simduct.envs.batch.setup import Setup
from simduct.fit.recordings import Recordings, Stretch, Unfitted
from simduct.kernel import rows
from simduct.kernel.binding import Binding
from simduct.models.equations import Equations
from simduct.workers.supervision import Supervision

Prior = Callable[[Recordings], tuple[Floats, Floats]]  # `predict`, for given equations.

_PERTURBATION = 1e-6  # Of a state's range, for a finite difference.
_MOST_PLAIN_WORK = 50_000  # Solver steps. With fewer, plain Python beats a compilation.
_PROBES = 5


def in_terms_of(base: Equations, recordings: Recordings) -> Recordings:
    """Return the recordings in the units of the equations, with only those equations' outputs."""
    known, recorded = base.interface.signals, recordings.signals
    for name in base.interface.settable:
        needed = name in base.states or name not in base.interface.defaults
        if needed and name not in (recordings.outputs if name in base.states else recorded):
            raise InputError(
                f'A residual needs every state and input of its equations, but "{name}" '
                "was not recorded. Record it, or fit without --residual."
            )
    measured = [name for name in base.outputs if name in recordings.outputs]
    outputs, inputs, parameters = (
        {n: Signal(known.get(n, recorded[n]).unit, shape=recorded[n].shape) for n in part}
        for part in ([*base.states, *measured], recordings.inputs, recordings.parameters)
    )
    signals = outputs | inputs | parameters
    to_base = {name: _conversion(name, recorded[name].unit, s.unit) for name, s in signals.items()}
    stretches = [
        Stretch({name: to_base[name](stretch.signals[name]) for name in signals})
        for stretch in recordings.stretches
    ]
    return Recordings(recordings.period, outputs, inputs, parameters, list(base.states), stretches)


def require_runs(task: Task, base: Equations, layout: Recordings) -> None:
    """Raise unless the task could run on a residual of `base` that is fitted to these signals."""
    layout, under = in_terms_of(base, layout), base.interface
    interface = Interface(
        inputs={**layout.inputs, **under.inputs},
        outputs=under.outputs,
        parameters={n: s for n, s in layout.parameters.items() if n not in under.inputs},
        states=under.states,
        defaults={**dict.fromkeys([*layout.inputs, *layout.parameters], 0.0), **under.defaults},
        step=under.step,
    )
    try:
        Binding(task, Unfitted(interface))
    except InputError as error:
        raise InputError(
            f"The task could not run on this residual, which has only the outputs of its "
            f"equations: {error}"
        ) from None


def predict(base: Equations, recordings: Recordings, *, compile: bool) -> tuple[Floats, Floats]:
    """Return the states after each recorded step, and their Jacobian by the states before it."""
    stretches, count = recordings.stretches, recordings.steps
    choices = {
        name: np.vstack(
            [s.table([name])[s.first + (name not in base.states) :][: len(s)] for s in stretches]
        )
        for name in recordings.signals
        if name in base.interface.settable
    }
    steps = np.concatenate([np.arange(s.first, s.first + len(s)) for s in stretches])
    states = sum(signal.size for signal in recordings.outputs.values())
    work = count * (states + 1) * base.interface.substeps(recordings.period)
    compiled = compile and work > _MOST_PLAIN_WORK
    task = _passive_task(base, recordings.period)
    setup = Setup(task, base, compiled, None, 1, None, Supervision())
    with closing(Batch(setup, count)) as batch:
        everyone, where = np.arange(count), batch.binding.rows_of(base.states)

        def advance(values: Mapping[str, Floats]) -> Floats:
            batch.reset(0)
            for name, value in values.items():
                batch.table.set(everyone, batch.binding.slots[name].rows, value)
            batch.table.set(everyone, rows.STEP, steps.astype(np.float64))
            batch.step(np.zeros(count), (count,), batch.new_results())
            states = np.column_stack([batch.table.row(row) for row in where.tolist()])
            return np.where(batch.table.row(rows.FAULT)[:, None] == 0, states, np.nan)

        after, slopes = advance(choices), []
        for name in base.states:
            for perturbation in np.diag(_PERTURBATION * (np.ptp(choices[name], axis=0) + 1e-9)):
                moved = advance(choices | {name: choices[name] + perturbation})
                slopes.append((moved - after) / perturbation.sum())
    return after, np.stack(slopes, axis=2)


def probes(base: Equations, recordings: Recordings) -> tuple[Any, ...]:
    """Return a few inputs and results of the equations, to detect later that they have changed."""
    simulator, found = base.open(recordings.period), []
    recorded = {n: recordings.values(n) for n in recordings.signals if n in base.interface.settable}
    for row in np.linspace(0, recordings.steps - 1, _PROBES, dtype=int):
        values = {name: each[row] for name, each in recorded.items()}
        simulator.reset({**base.interface.defaults, **values}, 0)
        after = simulator.advance({})
        found.append((values, {name: after[name] for name in base.states}))
    return tuple(found)


def _passive_task(base: Equations, period: float) -> Task:
    """Return a task that runs the equations without acting on them."""
    free = [name for name in base.interface.inputs if name not in base.interface.defaults]
    idle = {"simduct_idle": Signal("", -1, 1)}
    units = {name: base.interface.signals[name].unit for name in free}
    start = {name: 0.0 if unit is None else (0.0, unit) for name, unit in units.items()}
    return Task(
        period=period,
        horizon=None,
        actions=idle,
        observations=idle,
        start=start,
        rewards=[_no_reward],
    )


def _no_reward() -> float:
    return 0.0


def _conversion(name: str, recorded: str | None, wanted: str | None) -> Conversion:
    """Return the conversion from the recorded unit to the wanted one. No unit means SI."""
    what = f'signal "{name}"'
    if recorded is None:
        return Conversion() if wanted is None else conversion(what, si_unit(what, wanted), wanted)
    return conversion(what, recorded, si_unit(what, recorded) if wanted is None else wanted)
