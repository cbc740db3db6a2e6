"""The test bench around a design, and the lines of hexadecimal by which it is driven."""

import functools
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from simduct.core.errors import PeerError
from simduct.models.wires.verilog.design import Design, Port

MODULE = "simduct_bench"
# This marks the outputs, as what the design itself prints comes through the same pipe.
MARK = b"@simduct"
RESET_CLOCKS = 16


@dataclass(frozen=True)
class Pin:
    """A port that is used as a signal. `lsb` is the signal's value for one count of the port."""

    signal: str
    port: Port
    lsb: float

    @functools.cached_property
    def counts(self) -> tuple[int, int]:
        lowest = -(1 << self.port.width - 1) if self.port.signed else 0
        return lowest, lowest + (1 << self.port.width) - 1

    @property
    def limits(self) -> tuple[float, float]:
        """The signal's range. If `lsb` is not 1, it ends a count higher, so a duty reaches 1."""
        low, high = (-math.inf, math.inf) if self.port.real else self.counts
        return low * self.lsb, (high + (self.lsb != 1)) * self.lsb

    def write(self, value: float) -> bytes:
        """Return a value as the port's hexadecimal digits, or raise if it does not fit."""
        value = 0.0 if math.isnan(value) else value  # A state that was not chosen.
        if self.port.real:
            return struct.pack(">d", value / self.lsb).hex().encode()
        lowest, highest = self.counts
        if not lowest - 0.5 <= (count := value / self.lsb) <= highest + 0.5 + (self.lsb != 1):
            raise PeerError(
                f'"{self.signal}" is {value:g}, but the port {self.port.name} holds only '
                f"{lowest * self.lsb:g} to {highest * self.lsb:g}."
            )
        return b"%x" % (min(max(round(count), lowest), highest) % (1 << self.port.width))

    def read(self, digits: bytes) -> float:
        """Return the value of hexadecimal digits, or raise `ValueError` if they hold an X or Z.

        X is checked first, because Python would take "0x1" for a number.
        """
        if b"x" in digits or b"X" in digits:
            raise ValueError(digits)
        count, width = int(digits, 16), self.port.width
        if self.port.real:
            return float(struct.unpack(">d", count.to_bytes(8))[0] * self.lsb)
        return (count - (count >> width - 1 << width) * self.port.signed) * self.lsb


@dataclass(frozen=True)
class Bench:
    """A test bench around a design.

    Attributes:
        active: The level, 0 or 1, at which the reset port resets.
        clocks: The clock's cycles in one period.
        starts: The ports that are set only at a reset.
    """

    design: Design
    clock: str | None
    reset: str | None
    active: int
    clocks: int
    inputs: Sequence[Pin]
    starts: Sequence[Pin]
    outputs: Sequence[Pin]

    def source(self, period: float) -> str:
        """Return the Verilog text of the test bench.

        Inputs change, and outputs are read, a quarter of a clock cycle away from either edge.
        """
        quarter = 1e9 * period / self.clocks / 4
        driven = {f"in{k}": pin.port for k, pin in enumerate([*self.inputs, *self.starts])}
        ports = dict.fromkeys(pin.port for pin in self.outputs)
        read = {port: f"out{k}" for k, port in enumerate(ports)}
        wired = {port.name: f"$bitstoreal({n})" if port.real else n for n, port in driven.items()}
        wired |= {port.name: name for port, name in read.items()}
        wired |= {port: own for port, own in ((self.clock, "clock"), (self.reset, "reset")) if port}
        shown = [
            f"$realtobits({read[pin.port]})" if pin.port.real else read[pin.port]
            for pin in self.outputs
        ]
        constants = f"#({_by_name(self.design.constants)})" if self.design.constants else ""
        lines = [
            "`timescale 1ns/1ps",
            f"module {MODULE};",
            "reg level, held, go;",  # A register's first value would be an edge, from X.
            f"wire clock = level === 1, reset = (held === 1) == {self.active};",
            *(f"reg [{port.width - 1}:0] {name};" for name, port in driven.items()),
            *(
                f"wire {'real' if port.real else f'[{port.width - 1}:0]'} {name};"
                for port, name in read.items()
            ),
            f"\\{self.design.top} {constants} plant({_by_name(wired)});",
            "task tick; begin",
            f"#{quarter:f} level = 1; #{2 * quarter:f} level = 0; #{quarter:f};",
            "end endtask",
            "task show; begin",
            f'$display("{MARK.decode()}{" %h" * len(shown)}", {", ".join(shown)}); $fflush;',
            "end endtask",
            "initial begin",
            _scan([*driven]),
            f"#{quarter:f} held = 1; repeat ({RESET_CLOCKS}) tick; held = 0;" * bool(self.reset),
            f"#{quarter:f} show;",
            "forever begin",
            _scan([*driven][: len(self.inputs)]),
            f"repeat ({self.clocks}) tick;",
            "show;",
            "end end endmodule",
        ]
        return "\n".join(lines) + "\n"


def _by_name(connections: Mapping[str, object]) -> str:
    """Return named connections in Verilog, as escaped identifiers, which can hold any name."""
    return ", ".join(f".\\{name} ({value})" for name, value in connections.items())


def _scan(names: Sequence[str]) -> str:
    """Return the Verilog statement that reads one line of values into `names`.

    A line begins with a 1, so that there is something to wait for even without inputs.
    """
    targets = ["go", *names]
    call = f'$fscanf(32\'h8000_0000, "{" %h" * len(targets)}", {", ".join(targets)})'
    return f"if ({call} != {len(targets)}) $finish;"
