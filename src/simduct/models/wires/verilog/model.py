"""A Verilog design as a model."""

import math
import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from simduct.core.errors import InputError, require_count, suggest
from simduct.core.identity import Identity
from simduct.core.model import MOST_SUBSTEPS, Interface, Simulator
from simduct.core.signal import Signal
from simduct.core.values import Value, as_mapping, require_seconds
from simduct.models.naming import is_usable
from simduct.models.wires.lockstep import Lockstep
from simduct.models.wires.verilog.bench import Bench, Pin
from simduct.models.wires.verilog.design import Design, Port, read_design
from simduct.models.wires.verilog.link import VerilogLink

File = str | os.PathLike[str]
Ports = Mapping[str, str | tuple[str, str] | tuple[str, str, float]]

_WIDEST = 64  # Bits.
_SHORTEST_CLOCK = 1e-10  # s. The bench counts picoseconds.


class Verilog:
    """A design that Icarus Verilog simulates. Its ports are the signals.

    A port is given by its name; or with its unit and the value of its lowest bit, as in
    `("adc", "V", 2**-12)`. It is signed if it is declared so.

    Args:
        file: The source, or a list of them.
        inputs: The ports that are set at each step. Any other input is one too, by its own name.
        outputs: By default, all output ports.
        parameters: Input ports that are set once for an episode.
        states: For each output that can be given a start, the input port that the reset loads.
        defaults: The values of inputs, parameters and states that the task leaves alone.
        clocks: The clock's cycles in one period.
        top: The module, if there are several that none instantiates.
        clock: Its clock's port, or None if it has none.
        reset: The port that is held for 16 clocks as an episode begins; "!name" if active low.
        constants: Values for the module's own `parameter`s.
        timeout: The seconds that a step may take.
    """

    __identity__ = Identity(ignore=("_timeout",), name="")

    def __init__(
        self,
        file: File | Sequence[File],
        *,
        inputs: Ports | None = None,
        outputs: Ports | None = None,
        parameters: Ports | None = None,
        states: Mapping[str, str] | None = None,
        defaults: Mapping[str, Value] | None = None,
        clocks: int = 1,
        top: str | None = None,
        clock: str | None = "clk",
        reset: str | None = None,
        constants: Mapping[str, float] | None = None,
        timeout: float = 30.0,
    ) -> None:
        if platform.system() == "Windows":  # Windows cannot wait on a pipe with a timeout.
            raise InputError("Verilog runs on Linux and macOS. On Windows, use it inside WSL.")
        require_count("clocks", clocks, MOST_SUBSTEPS)
        require_seconds("timeout", timeout)
        if not (listed := [file] if isinstance(file, str | os.PathLike) else list(file)):
            raise InputError("file must name at least one Verilog file.")
        paths = [Path(each).expanduser().absolute() for each in listed]
        design = read_design(paths, top, as_mapping("constants", constants))
        assigner = _PortAssigner(design)
        active, reset = int(not (reset or "").startswith("!")), reset and reset.removeprefix("!")
        for what, name in (("clock", clock), ("reset", reset)):
            if name and name not in design.ports:
                raise InputError(
                    f'The module {design.top} has no port "{name}" for its {what}. Name another as '
                    f"{what}=, or None; or another module as top=. {suggest(name, design.ports)}"
                )
            if name and assigner.drive(f"The {what}", name).width != 1:
                raise InputError(f'The {what} must be a port of one bit, which "{name}" is not.')
        if outputs is None:
            outputs = assigner.rest("output")
        read = assigner.pins("outputs", outputs, driven=False)
        held = assigner.pins("parameters", parameters, driven=True)
        loaded = {}
        for name, port in as_mapping("states", states).items():
            if name not in read:
                raise InputError(f'state "{name}" is no output. {suggest(name, read)}')
            loaded[name] = Pin(name, assigner.drive(f'state "{name}"', port), read[name].lsb)
        stepped = assigner.pins("inputs", inputs, driven=True)
        stepped |= assigner.pins("inputs", assigner.rest("input"), driven=True, beside=stepped)
        if not read:
            raise InputError(f"The module {design.top} has no outputs.")
        self.interface = Interface(
            inputs=assigner.signals(stepped),
            outputs=assigner.signals(read),
            parameters=assigner.signals(held),
            states=tuple(loaded),
            defaults=defaults or {},
            replays=True,
            shares_process=True,
        )
        starts = [*held.values(), *(loaded[name] for name in read if name in loaded)]
        pins = [*stepped.values()], starts, [*read.values()]
        self._bench = Bench(design, clock, reset, active, clocks, *pins)
        self._timeout = timeout

    def open(self, period: float) -> Simulator:
        if period / self._bench.clocks < _SHORTEST_CLOCK:
            raise InputError("The clock would be faster than 10 GHz. Lower clocks.")
        return Lockstep(VerilogLink(self._bench, period), self.interface, period, self._timeout)


class _PortAssigner:
    """Assigns a design's ports to signals, and makes sure that no input is driven twice."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._driven: set[str] = set()
        self._units: dict[Pin, str] = {}

    def drive(self, what: str, name: str) -> Port:
        port = self._find(what, name, ("input",))
        if name in self._driven:
            raise InputError(f'{what} is the port "{name}", which is driven already.')
        self._driven.add(name)
        return port

    def rest(self, direction: str) -> dict[str, str]:
        """Return the ports of a direction that nothing drives yet, by their signals' names."""
        ports = (p for p in self._design.ports.values() if p.direction == direction)
        return {_identifier(p.name): p.name for p in ports if p.name not in self._driven}

    def pins(
        self, part: str, given: object, *, driven: bool, beside: Mapping[str, Pin] | None = None
    ) -> dict[str, Pin]:
        pins = {}
        for name, spec in as_mapping(part, given).items():
            what = f'{part[:-1]} "{name}"'
            if name in (beside or {}):
                raise InputError(f"{what} is named like another port, which is not driven.")
            text, unit, lsb = _split(what, spec)
            port = self.drive(what, text) if driven else self._find(what, text, ("output", "inout"))
            pins[name] = Pin(name, port, lsb)
            self._units[pins[name]] = unit
        return pins

    def signals(self, pins: Mapping[str, Pin]) -> dict[str, Signal]:
        return {name: Signal(self._units[pin], *pin.limits) for name, pin in pins.items()}

    def _find(self, what: str, name: str, directions: Sequence[str]) -> Port:
        known = {n: port for n, port in self._design.ports.items() if port.direction in directions}
        if name not in known:
            raise InputError(
                f'{what} is "{name}", which is no {directions[0]} of the module '
                f"{self._design.top}. {suggest(name, known)}"
            )
        if known[name].width > _WIDEST:
            raise InputError(
                f'The port "{name}" has {known[name].width} bits, and a signal at most {_WIDEST}. '
                "Split it in a wrapping module, or leave it out of outputs=."
            )
        return known[name]


def _identifier(port: str) -> str:
    name = re.sub(r"\W", "_", port)
    return name if is_usable(name) else f"port_{name}"


def _split(what: str, spec: object) -> tuple[str, str, float]:
    match spec:
        case str():
            return spec, "", 1.0
        case (str() as port, str() as unit):
            return port, unit, 1.0
        case (str() as port, str() as unit, (int() | float()) as lsb) if 0 < lsb < math.inf:
            return port, unit, float(lsb)
    raise InputError(
        f"{what} must be a port's name, or that with its unit and the worth of its lowest bit, "
        f'as in ("adc", "V", 2**-12); not {spec!r}.'
    )
