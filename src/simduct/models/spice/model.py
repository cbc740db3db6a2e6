"""A netlist as a model."""

import copy
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from simduct.core.errors import InputError, suggest
from simduct.core.identity import Identity
from simduct.core.model import Interface, Simulator
from simduct.core.signal import Signal
from simduct.core.units.conversion import Conversion, conversion
from simduct.core.values import as_mapping, require_seconds, whole_steps
from simduct.models.spice.ngspice.defaults import read_defaults
from simduct.models.spice.ngspice.simulator import CircuitSimulator, CircuitWiring
from simduct.models.spice.ports import Ports, Pwm
from simduct.models.spice.reading.netlist import Netlist

Port = str | tuple[str, str]

_DIALECTS = ("ngspice", "ltspice", "pspice")
_MOST_CYCLES = 100_000  # Of a PWM input, in one period.
_MOST_STEPS = 10**7  # Of the solver, in one period.


class Spice:
    """A circuit, simulated by ngspice. The netlist is read here, and its commands never run.

    Where a voltage or a current stands for something else, or a parameter is not in SI, give its
    unit too, as in `("v(shaft)", "rad/s")`. That says what the netlist's numbers mean, and converts
    nothing: to see a voltage in mV, give that unit to the task's signal.

    Args:
        file: The netlist, as it was saved. Its includes are found relative to it.
        inputs: For each input, the name of a source whose level it sets, or a `Pwm`.
        outputs: For each output, "v(node)", "v(a, b)" or "i(part)" at the period's end; or the
            same within "mean()" or "peak()", over the period.
        parameters: For each parameter, the name of a `.param`, which is set at every reset.
        states: The outputs that an episode may start from a chosen value: voltages of capacitors
            to ground, and currents of inductors. The rest of the circuit starts at its operating
            point, unless a part has an `ic=` or the transient has `uic`.
        step: The solver's longest step in seconds. By default that of the netlist's transient,
            but at most a twentieth of the period and of a PWM cycle.
        dialect: The simulator that the netlist was written for. An export from LTspice is
            recognised without it.
    """

    __identity__ = Identity(revision=2)

    def __init__(
        self,
        file: str | os.PathLike[str],
        *,
        inputs: Mapping[str, Port | Pwm],
        outputs: Mapping[str, Port],
        parameters: Mapping[str, Port] | None = None,
        states: Collection[str] = (),
        step: float | None = None,
        dialect: Literal["ngspice", "ltspice", "pspice"] | None = None,
    ) -> None:
        if dialect is not None and dialect not in _DIALECTS:
            raise InputError(f'There is no dialect "{dialect}". {suggest(dialect, _DIALECTS)}')
        if step is not None:
            require_seconds("step", step)
        self._step = step
        self._netlist = Netlist(Path(file).expanduser().absolute(), dialect)
        self._ports = ports = Ports(self._netlist)
        units: dict[str, dict[str, Any]] = {"inputs": {}, "outputs": {}, "parameters": {}}

        self._sources: dict[str, tuple[bytes, Pwm | None]] = {}
        for name, port in as_mapping("inputs", inputs).items():
            what, pwm = f'input "{name}"', port if isinstance(port, Pwm) else None
            text, unit = _split(what, pwm.source if pwm else port)
            source = ports.drive(what, text)
            self._sources[name] = source.encode(), pwm
            natural = "V" if source[0] == "v" else "A"
            units["inputs"][name] = Signal("", 0, 1) if pwm else _unit(what, natural, unit)

        self._probes = {}
        for name, port in as_mapping("outputs", outputs).items():
            text, unit = _split(what := f'output "{name}"', port)
            self._probes[name] = ports.probe(what, text)
            units["outputs"][name] = _unit(what, self._probes[name].unit, unit)

        self._parameters: dict[str, str] = {}
        for name, port in as_mapping("parameters", parameters).items():
            text, unit = _split(what := f'parameter "{name}"', port)
            key = ports.parameter(what, text)
            if key in self._parameters.values():
                raise InputError(f'{what} sets "{text}", as another parameter does.')
            self._parameters[name] = key
            for natural in ports.natural_units(key):
                _unit(what, natural, unit)
            units["parameters"][name] = Signal(unit)

        ports.require_one_circuit(self._parameters.values())
        held = {name: source.decode() for name, (source, pwm) in self._sources.items() if not pwm}
        defaults, self._analysis = read_defaults(self._netlist, held, self._parameters)
        self.interface = Interface(
            inputs=units["inputs"],
            outputs=units["outputs"],
            parameters=units["parameters"],
            states=states,
            defaults={name: 0.0 for name in self._sources if name not in held} | defaults,
            replays=not self._netlist.is_random(ports.deck()),
        )
        self._states = {name: self._state(name) for name in states}

    def open(self, period: float) -> Simulator:
        signals = self._sources, self._parameters, self._probes, self._states
        wiring = CircuitWiring(self._netlist, self._ports, self._analysis, *signals)
        return CircuitSimulator(wiring, period, self._solver_step(period))

    def halved(self, period: float) -> tuple["Spice", float]:
        finer = copy.copy(self)
        finer._step = step = self._solver_step(period) / 2
        return finer, step

    def _solver_step(self, period: float) -> float:
        """Return the longest step that ngspice may take. It takes shorter ones where it must."""
        cycles = {name: 1 / pwm.frequency for name, (_, pwm) in self._sources.items() if pwm}
        for name, cycle in cycles.items():
            whole_steps("The task's period", period, f'cycles of "{name}"', cycle, _MOST_CYCLES)
        usual = min(self._analysis.step or period, min([period, *cycles.values()]) / 20)
        step = min(self._step or usual, period)
        if period / step > _MOST_STEPS:
            raise InputError(
                f"A period of {period:g} s is more than the limit of {_MOST_STEPS:,} solver steps "
                f"of {step:g} s. Give Spice a longer step=."
            )
        return step

    def _state(self, name: str) -> str:
        if (state := self._probes[name].state) is None:
            raise InputError(
                f'state "{name}" must be the voltage of one node, or the current of an inductor.'
            )
        return state


def _unit(what: str, natural: str, given: str | None) -> str:
    """Return a signal's unit: `given`, or else the `natural` unit of the circuit's quantity.

    A volt may stand for any other quantity, such as rad/s. Another unit of voltage is refused,
    because a conversion could be meant.
    """
    if given is None:
        return natural
    try:
        same = conversion(what, natural, given) == Conversion()
    except InputError:
        return given
    if not same:
        raise InputError(
            f'{what} is in {natural} in the circuit. Write "{natural}" here, and give '
            f'"{given}" to the task\'s signal, which converts it.'
        )
    return given


def _split(what: str, port: object) -> tuple[str, str | None]:
    match port:
        case str():
            return port, None
        case (str() as text, str() as unit):
            return text, unit
    raise InputError(f"{what} must be a name in the netlist, or that and a unit; not {port!r}.")
