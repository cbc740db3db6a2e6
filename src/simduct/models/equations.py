"""A model written as Python equations."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from simduct.core.angles import require_radians
from simduct.core.errors import InputError, log, suggest
from simduct.core.formula import Formula, Function, name_of
from simduct.core.model import Interface, Simulator, Stepper
from simduct.core.signal import Signal, as_signals
from simduct.core.units import conversion, si_unit, split_quantity
from simduct.core.values import TIME, Value
from simduct.models.integrators import METHODS, solver_step
from simduct.models.stepped import Stepped


@dataclass(frozen=True, eq=False)
class Equations:
    """Differential or difference equations, which run inside the compiled loop.

    The functions name the states, inputs and parameters that they read as arguments, and see
    them in the units declared here. They may also read `time`, in seconds.

    Args:
        function: Returns each state's derivative, in its unit per second and in the order of
            `states`. For the method "discrete" it returns each state's next value.
        states: Each state's unit or `Signal`. A state starts at 0 unless the task says otherwise.
        inputs: The unit or `Signal` of what the task must provide.
        parameters: Values such as "0.4 ohm" or `([1, 2], "kg")`, which the task may override.
        outputs: The unit or `Signal` of what `measure` computes.
        measure: Returns `outputs`, in their order, at the end of each period.
        method: "euler", "semi_implicit_euler", "rk4" or "discrete".
        step: The solver step in seconds; by default the task's period.
        positions: The states that "semi_implicit_euler" moves last, with the others' new values.
    """

    function: Function
    _: KW_ONLY
    states: Mapping[str, Signal | str]
    inputs: Mapping[str, Signal | str] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Signal | str] = field(default_factory=dict)
    measure: Function | None = None
    method: Literal["euler", "semi_implicit_euler", "rk4", "discrete"] = "rk4"
    step: float | None = None
    positions: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f'There is no method "{self.method}". {suggest(self.method, METHODS)}')
        if not self.states:
            raise InputError("Equations need at least one state.")
        if bool(self.outputs) != (self.measure is not None):
            raise InputError("outputs and measure go together: measure returns the outputs.")
        if bool(self.positions) != (self.method == "semi_implicit_euler"):
            raise InputError(
                'positions and method="semi_implicit_euler" go together: it moves the states in '
                'positions, such as ["angle"], with the new values of the others.'
            )
        for name in self.positions:
            if name not in self.states:
                raise InputError(f'position "{name}" is no state. {suggest(name, self.states)}')
        _ = self.interface  # Making it checks the declarations.

    @cached_property
    def interface(self) -> Interface:
        states, outputs = as_signals("states", self.states), as_signals("outputs", self.outputs)
        inputs = as_signals("inputs", self.inputs)
        if not isinstance(self.parameters, Mapping):
            raise InputError('parameters must map names to values, as in {"mass": "2 kg"}.')
        names = [*states, *outputs, *inputs, *self.parameters]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f'The equations declare "{twice}" twice. Rename one.')
        defaults: dict[str, Value] = dict.fromkeys(states, 0.0)
        for name, quantity in self.parameters.items():
            # As an input with a default, a parameter may also change during an episode.
            defaults[name], unit = split_quantity(f'parameter "{name}"', quantity)
            inputs[name] = Signal(unit, shape=defaults[name].shape)
        return Interface(
            inputs=inputs,
            outputs=states | outputs,
            states=tuple(states),
            defaults=defaults,
            step=self.step,
            replays=True,
            shares_process=True,
        )

    def stepper(self, period: float) -> Stepper:
        _ = self._odd_units
        function = self._formula(self.function, self.states)
        measure = self._formula(self.measure, self.outputs) if self.measure else None
        step = float(period) / self.interface.substeps(period)
        substep = solver_step(function, self.method, step, self.positions)
        return Stepper(substep, measure, (function, measure) if measure else (function,))

    def open(self, period: float) -> Simulator:
        return Stepped(self.stepper(period), period, self.interface.substeps(period))

    def halved(self, period: float) -> tuple["Equations", float] | None:
        step = (self.step or period) / 2
        return None if self.method == "discrete" else (dataclasses.replace(self, step=step), step)

    @cached_property
    def _odd_units(self) -> list[str]:
        """Warns, once, of a datasheet's "0.16 mH" among equations that are otherwise in SI."""
        units = {n: s.unit for n, s in self.interface.signals.items() if s.unit is not None}
        si = {name: si_unit(f'signal "{name}"', unit) for name, unit in units.items()}
        odd = [name for name in units if si[name] != units[name]]
        if all(name in self.parameters for name in odd):
            for name in odd:
                value = self.interface.defaults[name]
                log.warning(
                    'simduct: the equations see "%s" as it is written, %s %s, though their states '
                    "and inputs are in SI. If they expect SI, write it as %s %s.",
                    *(name, value, units[name]),
                    *(np.round(conversion(name, units[name], si[name])(value), 15), si[name]),
                )
        return odd

    def _formula(self, function: Function, results: Collection[str]) -> Formula:
        returns = {name: self.interface.signals[name].shape for name in results}
        formula = Formula.of(f'equation "{name_of(function)}"', function, returns)
        formula.require_reads([*self.interface.settable, TIME], "is no state, input or parameter")
        require_radians(formula, {name: s.unit for name, s in self.interface.signals.items()})
        return formula
