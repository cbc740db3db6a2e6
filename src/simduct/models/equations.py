"""A model written as Python equations."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.formula import Formula, Function, name_of
from simduct.core.model import Interface, Simulator, Stepper
from simduct.core.signal import Signal, as_signals
from simduct.core.tracing.checks import require_result_in, trace
from simduct.core.tracing.values import Known, Traced, traced_signal
from simduct.core.units.conversion import Conversion, conversion, split_quantity
from simduct.core.values import TIME, Floats, Value
from simduct.models.integrators import METHODS, solver_step
from simduct.models.parameters import expected_units, require_single_conversion
from simduct.models.stepped import Stepped


@dataclass(frozen=True, eq=False)
class Equations:
    """Differential or difference equations, which run inside the compiled loop.

    The functions name the states, inputs and parameters that they read as arguments. They see
    states and inputs in the units declared here, and may also read `time`, in seconds.

    Args:
        function: Returns each state's derivative, in its unit per second and in the order of
            `states`. For the method "discrete" it returns each state's next value.
        states: Each state's unit or `Signal`. A state starts at 0 unless the task says otherwise.
        inputs: The unit or `Signal` of what the task must provide.
        parameters: Values such as "0.4 ohm" or `([1, 2], "kg")`, which the task may override.
            If the states and inputs are in SI or degrees Celsius, the functions see a parameter in
            SI, and a temperature in the scale of the states.
        units: The unit in which the functions expect a parameter, by its name. It is needed where
            that would be a guess, as beside a state in millimetres.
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
    units: Mapping[str, str] = field(default_factory=dict, compare=False)
    outputs: Mapping[str, Signal | str] = field(default_factory=dict)
    measure: Function | None = None
    method: Literal["euler", "semi_implicit_euler", "rk4", "discrete"] = "rk4"
    step: float | None = None
    positions: Collection[str] = ()
    # The unit of each parameter that the functions do not see as it is written. This counts in a
    # fingerprint, in place of `units`, so that the fingerprint changes only with the meaning.
    converted: dict[str, str] = field(default_factory=dict, init=False, repr=False)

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
        _ = self.interface  # Building the interface checks the declarations.

    @cached_property
    def interface(self) -> Interface:
        states, outputs = as_signals("states", self.states), as_signals("outputs", self.outputs)
        inputs = as_signals("inputs", self.inputs)
        if not isinstance(self.parameters, Mapping):
            raise InputError('parameters must map names to values, as in {"mass": "2 kg"}.')
        names = [*states, *outputs, *inputs, *self.parameters]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f'The equations declare "{twice}" twice. Rename one.')
        self._check_units()
        defaults: dict[str, Value] = dict.fromkeys(states, 0.0)
        for name, value, unit in self._received_parameters(states, dict(inputs)):
            # As an input with a default, a parameter may also change during an episode.
            defaults[name], inputs[name] = value, Signal(unit, shape=value.shape)
        written = {name: split_quantity(name, self.parameters[name])[1] for name in self.converted}
        return Interface(
            inputs=inputs,
            outputs=states | outputs,
            states=tuple(states),
            defaults=defaults,
            step=self.step,
            replays=True,
            shares_process=True,
            written_units={name: unit for name, unit in written.items() if unit is not None},
        )

    def stepper(self, period: float) -> Stepper:
        per = "" if self.method == "discrete" else "/s"
        function = self._formula(self.function, self.states, per)
        measure = self._formula(self.measure, self.outputs, "") if self.measure else None
        step = float(period) / self.interface.substeps(period)
        substep = solver_step(function, self.method, step, self.positions)
        return Stepper(substep, measure, (function, measure) if measure else (function,))

    def open(self, period: float) -> Simulator:
        return Stepped(self.stepper(period), period, self.interface.substeps(period))

    def halved(self, period: float) -> tuple["Equations", float] | None:
        step = (self.step or period) / 2
        return None if self.method == "discrete" else (dataclasses.replace(self, step=step), step)

    def _check_units(self) -> None:
        given = self.units
        if not isinstance(given, Mapping) or not all(isinstance(u, str) for u in given.values()):
            raise InputError('units must map parameters to units, as in {"gap": "mm"}.')
        for name in given:
            if name not in self.parameters:
                raise InputError(
                    f'units names "{name}", which is no parameter. {suggest(name, self.parameters)}'
                )

    def _received_parameters(
        self, states: Mapping[str, Signal], inputs: Mapping[str, Signal]
    ) -> Iterator[tuple[str, Floats, str | None]]:
        """Yield each parameter's name, and its value and unit as the functions receive it."""
        given = {n: split_quantity(f'parameter "{n}"', each) for n, each in self.parameters.items()}
        unsettled = {
            name: (value, written)
            for name, (value, written) in given.items()
            if written is not None and name not in self.units
        }
        units = {**expected_units(unsettled, _units_of(states), _units_of(inputs)), **self.units}
        for name, (value, written) in given.items():
            unit = units.get(name)
            change = Conversion()
            if written is not None:
                change = conversion(f'parameter "{name}"', written, units[name])
            if unit is not None and (written is None or change != Conversion()):
                self.converted[name] = unit
            yield name, np.asarray(change(value)), unit

    def _formula(self, function: Function, results: Collection[str], per: str) -> Formula:
        """Return a checked formula, whose results are in their signals' units followed by `per`."""
        signals, defaults = self.interface.signals, self.interface.defaults
        returns = {name: signals[name].shape for name in results}
        formula = Formula.of(f'equation "{name_of(function)}"', function, returns)
        formula.require_reads([*self.interface.settable, TIME], "is no state, input or parameter")
        seen: dict[str, Traced] = {TIME: traced_signal(TIME, "s")}
        for name, signal in signals.items():
            seen[name] = traced_signal(name, signal.unit, is_array=bool(signal.shape))
            is_factor = name in self.parameters and not (signal.unit or signal.shape)
            if is_factor and name not in self.converted:
                seen[name] = Known(float(defaults[name]))
        traced = trace(formula, seen)
        written = {
            n: unit for n, unit in self.interface.written_units.items() if n not in self.units
        }
        due = _units_of({name: signals[name] for name in results})
        require_single_conversion(formula, traced.notes, written, self.converted, due)
        traced.require_no_mistake()
        for name, result in traced.results.items():
            if unit := signals[name].unit:
                what = f'the derivative of "{name}"' if per else f'"{name}"'
                unit = f"({unit}){per}" if per and not unit.isalpha() else unit + per
                require_result_in(unit, formula, what, result)
        return formula


def _units_of(signals: Mapping[str, Signal]) -> dict[str, str]:
    return {name: signal.unit for name, signal in signals.items() if signal.unit is not None}
