"""Checks that every name in a task means something on a model, and finds its unit and shape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from simduct.core.distributions import Distribution
from simduct.core.errors import InputError, suggest
from simduct.core.formula import Formula
from simduct.core.model import Interface
from simduct.core.signal import Signal
from simduct.core.task import Task
from simduct.core.units import Conversion, conversion, si_unit, split_quantity
from simduct.core.values import PREVIOUS, TIME, Floats, Shape
from simduct.engine.rows import LARGEST

_CLOCK = Signal("s")


@dataclass(frozen=True)
class Quantity:
    """A signal as both sides see it. It is stored in the model's unit, if the model knows it.

    Attributes:
        unit: The task's unit, or None for a plain number.
        to_task: From the stored value to the task's unit.
        sane: The stored values that do not count as diverged.
    """

    shape: Shape
    unit: str | None
    to_task: Conversion
    sane: tuple[float, float]

    def stored_from(self, what: str, unit: str | None) -> Conversion:
        """How to store a value that is given in `unit`; None means the task's."""
        given = Conversion() if unit is None else conversion(what, unit, self.unit or "")
        back = self.to_task.inverse()
        return Conversion(given.scale * back.scale, back(given.offset))


def provided_names(task: Task, interface: Interface) -> list[str]:
    """Every signal that has a value, apart from the `previous_` ones."""
    return list(
        dict.fromkeys([*interface.signals, *task.actions, *task.start, *task.derived, TIME])
    )


def check_names(task: Task, interface: Interface, formulas: Iterable[Formula]) -> set[str]:
    """Raise unless each name has one source and a use. Returns all that the task reads."""
    provided = provided_names(task, interface)
    readable = [*provided, *(PREVIOUS + name for name in provided)]
    read = set(task.observations)
    for formula in formulas:
        formula.require_reads(readable)
        read.update(formula.reads)
    for part, label in (("observations", "observation"), ("signals", "signal")):
        for name in getattr(task, part):
            if name not in readable:
                raise InputError(
                    f'{label} "{name}" is provided by neither the model nor the task. '
                    f"{suggest(name, provided)}"
                )
    used = {name.removeprefix(PREVIOUS) for name in read}
    _check_actions(task, interface, used)
    _check_start(task, interface, used)
    for name in task.derived:
        if name in interface.signals and name not in interface.inputs:
            raise InputError(f'derived signal "{name}" is named like one of the model. Rename it.')
    for name in (*interface.inputs, *interface.parameters):
        if name not in {*task.actions, *task.start, *task.derived, *interface.defaults}:
            raise InputError(
                f'The model needs "{name}", which the task does not provide. '
                "Make it an action or a derived signal, or give it a value in start."
            )
    return read


def _check_actions(task: Task, interface: Interface, used: set[str]) -> None:
    for name in task.actions:
        if name not in interface.inputs and (name in interface.signals or name not in used):
            raise InputError(
                f'action "{name}" is not an input of the model. {suggest(name, interface.inputs)}'
            )


def _check_start(task: Task, interface: Interface, used: set[str]) -> None:
    for name, start in task.start.items():
        if name in interface.signals and name not in interface.settable:
            raise InputError(
                f'start sets "{name}", but the model cannot start from a chosen value of it. '
                "Remove it from start, or use a model that can."
            )
        if name not in interface.signals and name not in used:
            raise InputError(
                f'start sets "{name}", which the model does not have and the task does not read. '
                f"{suggest(name, interface.settable)}"
            )
        changes = isinstance(start, Distribution) and start.every is not None
        free = name in interface.inputs or name not in interface.signals
        if changes and (not free or name in task.actions or name in task.derived):
            raise InputError(
                f'start changes "{name}" during the episode, which only works for a target or '
                "for an input of the model that nothing else drives. Remove every=."
            )


def quantity(name: str, task: Task, interface: Interface) -> Quantity:
    """Settle what the task and the model say about one signal."""
    what = f'signal "{name}"'
    parts: tuple[Mapping[str, Signal | str], ...] = (task.actions, task.observations, task.signals)
    found = (part.get(key) for part in parts for key in (name, PREVIOUS + name))
    declared = [signal for signal in found if isinstance(signal, Signal)]
    stored = _CLOCK if name == TIME else interface.signals.get(name)
    start_unit, start_shape = _described_by_start(name, task)

    shapes = {signal.shape for signal in [*declared, *([stored] if stored else [])]}
    if len(shapes) > 1:
        remedy = f"shape={stored.shape} in the task, as the model has" if stored else "one shape"
        raise InputError(
            f"{what} is declared with the shapes {' and '.join(map(str, sorted(shapes)))}. "
            f"Give it {remedy}."
        )

    units = [signal.unit for signal in declared if signal.unit is not None]
    for other in units:
        if conversion(what, other, units[0]) != Conversion():
            raise InputError(
                f'The task gives {what} the units "{units[0]}" and "{other}". Use one.'
            )
    unit = units[0] if units else start_unit
    to_task = Conversion()
    if stored and stored.unit is not None:
        unit = si_unit(what, stored.unit) if unit is None else unit
        to_task = conversion(what, stored.unit, unit)
    elif stored and unit is not None:
        to_task = conversion(what, si_unit(what, unit), unit)

    if stored and isinstance(action := task.actions.get(name), Signal):
        _require_within(what, action, to_task(stored.flat("low")), to_task(stored.flat("high")))

    ranges = [(-LARGEST, LARGEST), *([stored.sane_range] if stored else [])]
    back = to_task.inverse()
    ranges += [(back(s.sane_range[0]), back(s.sane_range[1])) for s in declared]
    sane = max(low for low, _ in ranges), min(high for _, high in ranges)
    return Quantity(shapes.pop() if shapes else start_shape, unit, to_task, sane)


def _require_within(what: str, action: Signal, low: Floats, high: Floats) -> None:
    """An action that has no limits of its own is left to the model."""
    own = np.array([action.flat("low"), action.flat("high")])
    beyond = ((own < low) & ~np.isclose(own, low)) | ((own > high) & ~np.isclose(own, high))
    if (beyond & np.isfinite(own)).any():
        raise InputError(
            f"{what} is actuated from {own[0].min():g} to {own[1].max():g}, but the model takes "
            f"only {low.min():g} to {high.max():g}. Narrow the action."
        )


def _described_by_start(name: str, task: Task) -> tuple[str | None, Shape]:
    start = task.start.get(name, 0.0)
    if isinstance(start, Distribution):
        return start.unit, start.shape
    if callable(start):
        return None, ()
    value, unit = split_quantity(f'The start of "{name}"', start)
    return unit, value.shape
