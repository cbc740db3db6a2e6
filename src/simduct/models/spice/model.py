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
from simduct.core.values import as_mapping, require_seconds
from simduct.models.spice.ngspice.defaults import Analysis, read_defaults
from simduct.models.spice.ngspice.simulator import CircuitSimulator, CircuitWiring, solver_step
from simduct.models.spice.ports import Ports, Pwm
from simduct.models.spice.reading.netlist import Netlist

Port = str | tuple[str, str]

_DIALECTS = ("ngspice", "ltspice", "pspice")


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
            text, unit = _split(f'output "{name}"', port)
            self._probes[name] = ports.probe(f'output "{name}"', text)
            units["outputs"][name] = _unit(f'output "{name}"', self._probes[name].unit, unit)

        self._parameters: dict[str, str] = {}
        for name, port in as_mapping("parameters", parameters).items():
            text, unit = _split(f'parameter "{name}"', port)
            key = ports.parameter(f'parameter "{name}"', text)
            if key in self._parameters.values():
                raise InputError(f'parameter "{name}" sets "{text}", as another parameter does.')
            self._parameters[name] = key
            for natural in ports.natural_units(key):
                _unit(f'parameter "{name}"', natural, unit)
            units["parameters"][name] = Signal(unit)

        ports.require_one_circuit(self._parameters.values())
        replays = not self._netlist.is_random(ports.deck({}))
        defaults, self._analysis = self._read_defaults()
        self.interface = Interface(
            inputs=units["inputs"],
            outputs=units["outputs"],
            parameters=units["parameters"],
            states=states,
            defaults=defaults,
            replays=replays,
        )
        self._states = {name: self._state(name) for name in states}

    def open(self, period: float) -> Simulator:
        return CircuitSimulator(self._wiring, period, self._solver_step(period))

    def halved(self, period: float) -> tuple["Spice", float]:
        finer = copy.copy(self)
        finer._step = step = self._solver_step(period) / 2
        return finer, step

    @property
    def _wiring(self) -> CircuitWiring:
        parts = self._sources, self._parameters, self._probes, self._states
        return CircuitWiring(self._netlist, self._ports, self._analysis, *parts)

    def _read_defaults(self) -> tuple[dict[str, float], Analysis]:
        held = {name: source.decode() for name, (source, pwm) in self._sources.items() if not pwm}
        own = read_defaults(self._netlist, held.values(), self._parameters.values())
        defaults = {name: 0.0 for name in self._sources if name not in held}
        for keys, values in ((held, own.levels), (self._parameters, own.parameters)):
            defaults |= {name: values[key] for name, key in keys.items() if key in values}
        return defaults, own.analysis

    def _solver_step(self, period: float) -> float:
        return solver_step(self._wiring, period, self._step)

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
