"""Advances a circuit period by period, and reads its outputs."""

import contextlib
import heapq
from collections.abc import Mapping
from ctypes import c_double
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import Value
from simduct.models.spice.ngspice.defaults import Analysis
from simduct.models.spice.ngspice.session import LoadedCircuit
from simduct.models.spice.ngspice.start import (
    ChosenStart,
    OperatingPoint,
    has_own_start,
    initial_voltages,
)
from simduct.models.spice.ngspice.transient import SolverError
from simduct.models.spice.ports import Ports, Probe, Pwm
from simduct.models.spice.reading import sources
from simduct.models.spice.reading.cards import Card
from simduct.models.spice.reading.netlist import Netlist

_LONGEST_EPISODE = 1e9  # Periods.
_SAME_TIME = 1e-6  # Two breakpoints that are closer than this share of a solver step count as one.
# The same share, in a circuit with waveforms of its own. It is ngspice's default.
_SAME_CORNER = 1e-10
_START_TOLERANCE = 0.02  # How far a state may be from its start at the first time point.
_ZERO = c_double()


@dataclass(frozen=True)
class CircuitWiring:
    """The netlist, with the source, parameter, probe or state behind each of a model's signals."""

    netlist: Netlist
    ports: Ports
    analysis: Analysis
    sources: Mapping[str, tuple[bytes, Pwm | None]]
    parameters: Mapping[str, str]
    probes: Mapping[str, Probe]
    states: Mapping[str, str]


class CircuitSimulator:
    """One running circuit. Each episode is one transient analysis, paused after every period."""

    def __init__(self, wiring: CircuitWiring, period: float, step: float) -> None:
        self._wiring, self._period, self._step = wiring, period, step
        self._tolerance = _SAME_TIME * step
        self._circuit = LoadedCircuit(wiring.netlist, self._tolerance)
        self._spice = self._circuit.spice
        self._traced = {n: p for n, p in wiring.probes.items() if p.over != "last"}
        self._own_starts = bool(wiring.states) and any(map(has_own_start, wiring.netlist.cards))
        self._has_corners = any(map(sources.has_corners, wiring.ports.deck()))
        try:
            # A flaw in the netlist shows now. Whether it converges may depend on the task's values.
            with contextlib.suppress(SolverError):
                self._load(wiring.ports.deck(), {}, 0, uic=wiring.analysis.from_start)
                self._start()
        except InputError:
            self.close()
            raise

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        wiring = self._wiring
        chosen = {name: float(values[name]) for name in wiring.states if name in values}
        volts = {wiring.states[n]: v for n, v in chosen.items() if wiring.probes[n].unit == "V"}
        amps = {wiring.states[n]: v for n, v in chosen.items() if wiring.probes[n].unit == "A"}
        parameters = {key: float(values[name]) for name, key in wiring.parameters.items()}
        for name, (source, pwm) in wiring.sources.items():
            self._spice.levels[source] = pwm.low if pwm else float(values[name])
        self._load_start(wiring.ports.top(parameters), ChosenStart(volts, amps), seed)
        self._start()
        outputs = {name: plus.value - minus.value for name, plus, minus in self._cells}
        _require_chosen_start(chosen, outputs)
        return outputs | chosen

    def advance(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        transient, begin = self._transient, self._steps * self._period
        self._steps += 1
        events: list[tuple[float, dict[bytes, float]]] = []
        for name, (source, pwm) in self._wiring.sources.items():
            if not pwm:
                self._spice.levels[source] = float(inputs[name])
                continue
            cycles, duty = round(self._period * pwm.frequency), min(max(inputs[name], 0.0), 1.0)
            on, off, cycle = {source: pwm.high}, {source: pwm.low}, self._period / cycles
            for k in range(cycles):
                events.append((begin + k * cycle, on if duty > 0 else off))
                if 0 < duty < 1:
                    events.append((begin + (k + duty) * cycle, off))
        events.sort(key=lambda event: event[0])
        events.append((self._steps * self._period, {}))
        transient.trace[:] = [cell.value for cell in transient.traced]
        transient.run_through(events)
        outputs = {name: plus.value - minus.value for name, plus, minus in self._cells}
        return outputs | self._summarise(transient.trace, events) if self._traced else outputs

    def close(self) -> None:
        self._circuit.close()

    def _load_start(self, top: list[Card], chosen: ChosenStart, seed: int) -> None:
        """Load the circuit so that its transient begins with the chosen states."""
        definitions, analysis = self._wiring.netlist.definitions, self._wiring.analysis
        started = [*chosen.applied(top), *definitions]
        if not (chosen or self._own_starts):
            self._load(started, {}, seed, uic=analysis.from_start)
        elif analysis.from_start or chosen.covers_all_states(top):
            self._load(started, chosen.volts, seed, uic=True)
        else:
            volts, settings = self._operating_point(started, chosen, seed).moved_to(chosen)
            self._load(started, volts, seed, uic=True)
            for setting in settings:
                self._spice.alter(*setting)

    def _operating_point(self, cards: list[Card], chosen: ChosenStart, seed: int) -> OperatingPoint:
        """Return the operating point, with the chosen voltages held only if that is necessary.

        A circuit such as an integrator has no operating point without them.
        """

        def find(held: Mapping[str, float]) -> OperatingPoint:
            self._load(cards, held, seed, uic=False)
            parts = self._circuit.flat_parts()
            with contextlib.closing(self._circuit.run()) as transient:
                vectors = {name: cell.value for name, cell in transient.cells.items()}
            return OperatingPoint(self._spice, vectors, parts)

        with contextlib.suppress(SolverError):
            point = find({})
            if not any("singular matrix" in line for line in self._spice.log):
                return point
        return find(chosen.volts)

    def _load(self, cards: list[Card], volts: Mapping[str, float], seed: int, *, uic: bool) -> None:
        wiring, end = self._wiring, _LONGEST_EPISODE * self._period
        first = wiring.analysis.print_step or repr(self._step)
        # The two corners of a short edge must not be merged.
        closest = _SAME_CORNER * self._step if self._has_corners else self._tolerance
        analysis = [
            *initial_voltages(volts),
            f".options minbreak={closest!r}",
            ".save none",  # ngspice then keeps only the newest value of each vector.
            f".tran {first} {end!r} 0 {self._step!r}" + " uic" * uic,
        ]
        self._circuit.load(cards, analysis, seed)
        self._parts = self._circuit.flat_parts() if self._has_corners else []
        for change in wiring.netlist.alterations:
            if change.of_model or change.name not in wiring.ports.driven:
                self._circuit.alter(change)

    def _start(self) -> None:
        """Begin the loaded circuit's transient, and find the inputs and the outputs in it."""
        self._transient = transient = self._circuit.run()
        self._steps = 0
        if self._parts:
            transient.land_on(heapq.merge(*map(sources.corner_times, self._parts)))
        for name, (source, _) in self._wiring.sources.items():
            if source not in self._spice.asked:
                raise InputError(
                    f'input "{name}" would do nothing: an .if leaves "{source.decode()}" out of '
                    "the circuit. Define that source in every branch."
                )
        self._cells = [
            (name, self._cell(name, probe.plus), self._cell(name, probe.minus))
            for name, probe in self._wiring.probes.items()
        ]
        pairs = [cell for name, *pair in self._cells if name in self._traced for cell in pair]
        transient.traced = [transient.cells["time"], *pairs] if pairs else ()

    def _cell(self, output: str, vector: str | None) -> c_double:
        """Return the memory that holds a vector's present value. None stands for ground."""
        cells = self._transient.cells
        if vector is not None and vector not in cells:
            if vector.endswith("#branch"):
                raise InputError(f'output "{output}": an .if leaves its part out of the circuit.')
            nodes = [name for name in cells if "#" not in name and name != "time"]
            raise InputError(
                f'output "{output}": there is no node "{vector}". {suggest(vector, nodes)}'
            )
        return _ZERO if vector is None else cells[vector]

    def _summarise(
        self, trace: list[float], events: list[tuple[float, dict[bytes, float]]]
    ) -> dict[str, Value]:
        """Return the means and peaks of the traced outputs over the last period.

        Means use the trapezoid rule, except where a signal may jump. There the later value counts.
        """
        points = np.reshape(trace, (-1, 1 + 2 * len(self._traced)))
        times, values = points[:, 0], points[:, 1::2] - points[:, 2::2]
        jumps = np.searchsorted(times, [0.0, *(time - self._tolerance for time, _ in events[:-1])])
        earlier, later = values[:-1].copy(), values[1:]
        jumps = jumps[jumps < len(later)]
        earlier[jumps] = later[jumps]
        means = np.diff(times) @ (earlier + later) / (2 * (times[-1] - times[0]))
        results = {"mean": means, "peak": np.abs(later).max(axis=0)}
        return {n: float(results[p.over][k]) for k, (n, p) in enumerate(self._traced.items())}


def _require_chosen_start(chosen: Mapping[str, float], outputs: Mapping[str, float]) -> None:
    for name, value in chosen.items():
        if abs(outputs[name] - value) > _START_TOLERANCE * (1 + abs(value)):
            raise InputError(
                f'state "{name}" cannot start at {value:g}: the circuit makes it {outputs[name]:g} '
                "at once. A state must be an inductor's current, or the voltage of a capacitor to "
                "ground."
            )
