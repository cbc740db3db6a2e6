"""Runs a compiled bench, and talks to it over pipes."""

import contextlib
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path

from simduct.core.errors import PeerError
from simduct.models.wires.link import RESET, STEP, PeerRequest, Reply, reply_to
from simduct.models.wires.verilog.bench import MARK, MODULE, Bench, Pin
from simduct.models.wires.verilog.design import compile_to

_LONGEST_LINE = 1 << 20  # Bytes.


class VerilogLink:
    """A link to a simulation of the test bench in a child process.

    Each episode gets a new simulation, as a reset port need not clear every register.
    """

    def __init__(self, bench: Bench, period: float) -> None:
        self.address = f"the module {bench.design.top} of {bench.design.files[0]}"
        self._bench = bench
        self._folder = tempfile.TemporaryDirectory(prefix="simduct-verilog-")
        self._program, source = (Path(self._folder.name, name) for name in ("bench.vvp", "bench.v"))
        source.write_text(bench.source(period))
        compile_to(self._program, [source, *bench.design.files], ["-s", MODULE])
        self._process: subprocess.Popen[bytes] | None = None
        self._request: PeerRequest | None = None
        self._rest = b""

    def send(self, request: PeerRequest) -> None:
        if request is self._request:  # A pipe loses nothing.
            return
        self._request, bench = request, self._bench
        if request.kind == STEP:
            line = map(Pin.write, bench.inputs, request.inputs)
        elif request.kind == RESET:
            seed, *start = request.start
            line = map(Pin.write, [*bench.inputs, *bench.starts], [*request.inputs, *start])
            self._restart(int(seed))
        else:
            return
        assert self._process
        assert self._process.stdin
        # `receive` reports that the simulation has ended.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(b"1 %b\n" % b" ".join(line))

    def receive(self, seconds: float) -> Reply | None:
        request = self._request
        assert request
        if request.kind not in (RESET, STEP):
            return reply_to(request)
        assert self._process
        assert self._process.stdout
        if not select.select([pipe := self._process.stdout.fileno()], [], [], seconds)[0]:
            return None
        if not (content := os.read(pipe, 1 << 16)):
            raise PeerError(
                f"The simulation of {self.address} has ended before {request.time:g} s, by "
                "$finish, $stop or an error. What it printed may say why."
            )
        *lines, rest = (self._rest + content).split(b"\n")
        self._rest, reply = rest[-_LONGEST_LINE:], None
        for line in lines:
            printed, marked, digits = line.partition(MARK)
            if printed or not marked:
                print(printed.decode(errors="replace"), file=sys.stderr)
            if marked:
                reply = reply_to(request, self._outputs(request, digits.split()))
        return reply

    def expected(self) -> str:
        return (
            f"its outputs after {self._bench.clocks} clocks. It may have a combinational loop, or "
            "a loop without a delay; if it is only slow, raise timeout=."
        )

    def close(self) -> None:
        self._end()
        self._folder.cleanup()

    def _restart(self, seed: int) -> None:
        self._end()
        self._rest = b""
        self._process = subprocess.Popen(
            ["vvp", "-n", self._program, f"+seed={seed}"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._bench.design.files[0].parent,
        )

    def _end(self) -> None:
        if self._process:
            with self._process as process:
                process.kill()
            self._process = None

    def _outputs(self, request: PeerRequest, words: list[bytes]) -> list[float]:
        outputs = []
        for pin, digits in zip(self._bench.outputs, words, strict=True):
            try:
                outputs.append(pin.read(digits))
            except ValueError:
                unknown = "an X" if b"x" in digits.lower() else "a Z"
                clock = round(request.time / request.period) * self._bench.clocks
                raise PeerError(
                    f"The port {pin.port.name} of {self.address} has {unknown} at "
                    f"{request.time:.9g} s, {clock} clocks after the reset: it is "
                    f"{pin.port.width}'h{digits.decode()}. Reset every register that it depends "
                    "on, and drive every wire."
                ) from None
        return outputs
