"""A circuit that advances period by period."""

import contextlib
from collections.abc import Mapping
from ctypes import c_double
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import Value, whole_steps
from simduct.models.spice.cards import Card
from simduct.models.spice.complaints import MISCONNECTED, MISREAD, require_understood
from simduct.models.spice.library import library
from simduct.models.spice.netlist import Netlist
from simduct.models.spice.ports import Ports, Probe, Pwm
from simduct.models.spice.transient import SolverError, Transient

MOST_CYCLES = 100_000  # Of a PWM input, in a period.
MOST_POINTS = 10**7  # Solver steps in a period.

_LONGEST_EPISODE = 1e9  # Periods.
_SAME_TIME = 1e-6  # Of a solver step. Two breakpoints any closer are one.
_OFF_START = 0.02  # How far a state may be from its start at the first time point.
_MODES = {"ngspice": "", "ltspice": "ltpsa", "pspice": "psa"}
_ZERO = c_double()


@dataclass(frozen=True)
class Wiring:
    """What each of a model's signals is in the netlist."""

    netlist: Netlist
    ports: Ports
    sources: Mapping[str, tuple[bytes, Pwm | None]]
    parameters: Mapping[str, str]
    probes: Mapping[str, Probe]
    states: Mapping[str, str]


def solver_step(wiring: Wiring, period: float, chosen: float | None) -> float:
    """The longest step that ngspice may take. It takes shorter ones where it must."""
    spans = [period]
    for name, (_, pwm) in wiring.sources.items():
        if pwm:
            spans.append(1 / pwm.frequency)
            whole_steps("The task's period", period, f'cycles of "{name}"', spans[-1], MOST_CYCLES)
    step = min(chosen, period) if chosen else min(wiring.netlist.step or period, min(spans) / 20)
    if period / step > MOST_POINTS:
        raise InputError(
            f"A period of {period:g} s is more than the limit of {MOST_POINTS:,} solver steps of "
            f"{step:g} s. Give Spice a longer step=."
        )
    return step


class CircuitSimulator:
    def __init__(self, wiring: Wiring, period: float, step: float) -> None:
        self._spice = spice = library()
        if spice.ruined or spice.taken:
            raise RuntimeError("ngspice has given up, or already runs a circuit, in this process.")
        spice.taken = self._open = True
        self._wiring, self._period, self._step = wiring, period, step
        self._transient: Transient | None = None
        self._loaded: list[Card] = []
        self._steps = 0
        self._cells: list[tuple[str, c_double, c_double]] = []
        self._traced = {n: p for n, p in wiring.probes.items() if p.over != "last"}
        mode = _MODES[wiring.netlist.dialect]
        spice.command(f"set ngbehavior={mode}" if mode else "unset ngbehavior")
        try:
            # A flaw in the netlist shows now. Whether it converges may depend on the task's values.
            with contextlib.suppress(SolverError):
                self._start(wiring.ports.deck({}, {}, {}))
        except InputError:
            self.close()
            raise

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        wiring = self._wiring
        self._unload()
        chosen = {name: float(values[name]) for name in wiring.states if name in values}
        volts = {wiring.states[n]: v for n, v in chosen.items() if wiring.probes[n].unit == "V"}
        amps = {wiring.states[n]: v for n, v in chosen.items() if wiring.probes[n].unit == "A"}
        parameters = {key: float(values[name]) for name, key in wiring.parameters.items()}
        for name, (source, pwm) in wiring.sources.items():
            self._spice.levels[source] = pwm.low if pwm else float(values[name])
        self._start(wiring.ports.deck(parameters, volts, amps))
        outputs = {name: plus.value - minus.value for name, plus, minus in self._cells}
        _require_started(chosen, outputs)
        return outputs | chosen

    def advance(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        assert self._transient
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
        if self._open:
            self._unload()
            self._spice.taken = self._open = False

    def _start(self, cards: list[Card]) -> None:
        spice, wiring, self._loaded = self._spice, self._wiring, cards
        spice.log.clear()
        spice.load(["simduct", *(card.text for card in cards), *self._analysis(), ".end"])
        require_understood(spice, cards, MISREAD)
        try:
            self._transient = transient = Transient(spice, _SAME_TIME * self._step)
        finally:
            require_understood(spice, cards, MISCONNECTED)
        self._steps = 0
        self._cells = [
            (name, self._cell(name, probe.plus), self._cell(name, probe.minus))
            for name, probe in wiring.probes.items()
        ]
        pairs = [cell for name, *pair in self._cells if name in self._traced for cell in pair]
        transient.traced = [transient.cells["time"], *pairs] if pairs else ()

    def _analysis(self) -> list[str]:
        netlist = self._wiring.netlist
        end, uic = _LONGEST_EPISODE * self._period, netlist.from_start or self._wiring.states
        first = netlist.print_step or self._step
        return [
            f".options minbreak={_SAME_TIME * self._step!r}",
            ".save none",  # It then keeps only the newest value of each vector.
            f".tran {first!r} {end!r} 0 {self._step!r}" + " uic" * bool(uic),
        ]

    def _unload(self) -> None:
        if self._transient:
            self._transient.close()
            self._transient = None
        if self._loaded and not self._spice.ruined:
            for command in ("delete all", "destroy all", "remcirc"):
                self._spice.command(command)
        self._loaded = []

    def _cell(self, output: str, vector: str | None) -> c_double:
        assert self._transient
        cells = self._transient.cells
        if vector is not None and vector not in cells:
            nodes = [name for name in cells if "#" not in name and name != "time"]
            raise InputError(
                f'output "{output}": there is no node "{vector}". {suggest(vector, nodes)}'
            )
        return _ZERO if vector is None else cells[vector]

    def _summarise(
        self, trace: list[float], events: list[tuple[float, dict[bytes, float]]]
    ) -> dict[str, Value]:
        """Means by trapezoids, except where a signal may jump: there the later value counts."""
        points = np.reshape(trace, (-1, 1 + 2 * len(self._traced)))
        times, values = points[:, 0], points[:, 1::2] - points[:, 2::2]
        jumps = np.searchsorted(
            times, [0.0, *(time - _SAME_TIME * self._step for time, _ in events[:-1])]
        )
        earlier, later = values[:-1].copy(), values[1:]
        jumps = jumps[jumps < len(later)]
        earlier[jumps] = later[jumps]
        means = np.diff(times) @ (earlier + later) / (2 * (times[-1] - times[0]))
        results = {"mean": means, "peak": np.abs(later).max(axis=0)}
        return {n: float(results[p.over][k]) for k, (n, p) in enumerate(self._traced.items())}


def _require_started(chosen: Mapping[str, float], outputs: Mapping[str, float]) -> None:
    for name, value in chosen.items():
        if abs(outputs[name] - value) > _OFF_START * (1 + abs(value)):
            raise InputError(
                f'state "{name}" cannot start at {value:g}: the circuit makes it {outputs[name]:g} '
                "at once. A state must be an inductor's current, or the voltage of a capacitor to "
                "ground that has no ic= of its own."
            )
