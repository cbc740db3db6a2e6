"""Writes fitted dynamics as plain functions, which the compiled loop fuses with a task."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import islice

import numpy as np

from simduct.core.formula import Formula
from simduct.core.model import Stepper
from simduct.core.signal import Signal
from simduct.core.source_writer import SourceWriter
from simduct.core.values import TIME, Shape
from simduct.models.surrogate.dynamics import MEMORY, Dynamics, Network


def write_stepper(
    dynamics: Dynamics, signals: Mapping[str, Signal], base: Stepper | None, substeps: int
) -> Stepper:
    """Return the stepper of a surrogate.

    For a residual, `base` is the stepper of the equations, which takes `substeps` steps in the
    period of `dynamics`.
    """
    return Stepper(
        _Function(signals).step(dynamics, base, substeps),
        base.measure if base else None,
        base.formulas if base else (),
        _Function(signals).start(dynamics),
    )


class _Function(SourceWriter):
    """Writes one function, whose arguments are the signals, named `s0`, `s1` and so on."""

    def __init__(self, signals: Mapping[str, Signal]) -> None:
        super().__init__(asarray=np.asarray, sqrt=math.sqrt)
        self._shapes = {name: signal.shape for name, signal in signals.items()} | {TIME: ()}
        self._reads: dict[str, str] = {}

    def step(self, dynamics: Dynamics, base: Stepper | None, substeps: int) -> Formula:
        moving = [*dynamics.outputs, *dynamics.inputs]
        kept = [MEMORY] * bool(dynamics.memory)
        more = [*base.substep.reads, *base.substep.returns] if base else []
        with self._header([*moving, *dynamics.parameters, *kept, *more]):
            past = [*self._elements(moving), *self._elements(kept)]
            apart = len(past) // (dynamics.memory + 1)
            changes = [f"{new} - {old}" for new, old in zip(past, past[apart:], strict=False)]
            self._network(
                dynamics.step, [*past[:apart], *self._elements(dynamics.parameters), *changes]
            )
            before = self._base(base, substeps, dynamics.period) if base else self._reads
            starts = self._elements(dynamics.outputs, before)
            results = [f"{start} + y{k}" for k, start in enumerate(starts)]
            return self._finish([*dynamics.outputs, *kept], [*results, *past[:-apart]])

    def start(self, dynamics: Dynamics) -> Formula | None:
        others = [name for name in dynamics.outputs if name not in dynamics.states]
        if not (others or dynamics.memory):
            return None
        given = [*dynamics.states, *dynamics.inputs, *dynamics.parameters]
        with self._header(given):
            self._network(dynamics.start, self._elements(given))
            results = [f"y{k}" for k in range(len(dynamics.start.linear))]
            found = iter(results)
            now: list[str] = []  # The memory starts as if the signals had always had these values.
            for name, signal in {**dynamics.outputs, **dynamics.inputs}.items():
                now += islice(found, signal.size) if name in others else self._elements([name])
            kept = [MEMORY] * bool(dynamics.memory)
            return self._finish([*others, *kept], results + now * dynamics.memory)

    def _header(self, reads: Iterable[str]) -> AbstractContextManager[None]:
        self._reads = {name: f"s{k}" for k, name in enumerate(dict.fromkeys(reads))}
        return self.block(f"def surrogate({', '.join(self._reads.values())}):")

    def _elements(self, names: Iterable[str], held: Mapping[str, str] | None = None) -> list[str]:
        """Return the code for each number of these signals, from `held` or else the arguments."""
        return [
            (held or self._reads)[name] + "".join(f"[{k}]" for k in place)
            for name in names
            for place in np.ndindex(self._shapes[name])
        ]

    def _network(self, network: Network, features: list[str]) -> None:
        """Write the code of a network, which leaves its results in `y0`, `y1` and so on."""
        used = np.flatnonzero(network.gain).tolist()
        centre, gain = network.centre.tolist(), network.gain.tolist()
        scaled = "".join(f"({features[k]} - {centre[k]!r}) * {gain[k]!r}, " for k in used)
        linear, hidden = (
            self.refer("weights", np.ascontiguousarray(weights[:, [*used, -1]]))
            for weights in (network.linear, network.hidden)
        )
        results = [f"y{k}" for k in range(len(network.linear))]
        self.line(f"z = ({scaled}1.0,)")
        self.line(" = ".join([*results, "0.0"]))
        with self.block(f"for k in range({len(used) + 1}):"):
            for row, result in enumerate(results):
                self.line(f"{result} += {linear}[{row}, k] * z[k]")
        with self.block(f"for unit in range({len(network.hidden)}):"):
            self.line("a = 0.0")
            with self.block(f"for k in range({len(used) + 1}):"):
                self.line(f"a += {hidden}[unit, k] * z[k]")
            self.line("a /= sqrt(1.0 + a * a)")
            for row, result in enumerate(results):
                self.line(f"{result} += {self.refer('weights', network.output)}[{row}, unit] * a")

    def _base(self, base: Stepper, substeps: int, period: float) -> dict[str, str]:
        """Write code that runs the equations for a period. Return the variables of their states."""
        states = {name: f"b{k}" for k, name in enumerate(base.substep.returns)}
        values = self._reads | states
        if TIME in values:
            values[TIME] += f" + n * {period / substeps!r}"
        for name, variable in states.items():
            self.line(f"{variable} = {self._reads[name]}")
        with self.block(f"for n in range({substeps}):"):
            arguments = ", ".join(values[name] for name in base.substep.reads)
            results = ", ".join(f"{variable}_next" for variable in states.values())
            self.line(f"{results} = {self.refer('f', base.substep)}({arguments})")
            for name, variable in states.items():
                kind = "asarray" if self._shapes[name] else ""
                self.line(f"{variable} = 1.0 * {kind}({variable}_next)")
        return states

    def _finish(self, names: list[str], elements: list[str]) -> Formula:
        returns = {name: self._shapes[name] for name in names}
        left = iter(elements)
        self.line(f"return {', '.join(_nested(shape, left) for shape in returns.values())}")
        return Formula("the surrogate", self.run()["surrogate"], tuple(self._reads), {}, returns)


def _nested(shape: Shape, elements: Iterator[str]) -> str:
    if not shape:
        return next(elements)
    return f"({''.join(_nested(shape[1:], elements) + ', ' for _ in range(shape[0]))})"
