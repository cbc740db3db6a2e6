"""What each link adds to a bare round trip with the same peer."""

import os
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

import simduct as sd
from simduct.bench.isolation import measured_in_isolation
from simduct.bench.timing import ROUNDS, Figure, seconds_of
from simduct.core.errors import MissingExtraError, SimductError, require_extra
from simduct.core.model import Flat, Model
from simduct.models.wires import slip
from simduct.models.wires.link import STEP, PeerRequest
from simduct.models.wires.verilog.bench import MODULE
from simduct.models.wires.verilog.design import compile_to

Trip = Callable[[], object]

_TRIPS = 500  # In a turn.
_ALLOWED, _ALLOWED_SHARE = 100.0, 0.2  # Microseconds; or of the bare trip, if that is more.
_PERIOD = 1e-3
_TASK = sd.Task(
    period=_PERIOD,
    horizon=None,
    actions={"given": sd.Signal("", 0, 1)},
    observations={"echo": sd.Signal("", 0, 1)},
    rewards=[lambda echo: echo],
)
_DESIGN = """module echo(input clk, input [7:0] given, output reg [7:0] echo = 0);
always @(posedge clk) echo <= given;
endmodule"""


def udp() -> Iterator[Figure]:
    """Measure the time that simduct adds to a round trip over UDP."""
    with _peer("udp") as address, socket.socket(type=socket.SOCK_DGRAM) as line:
        line.bind(("127.0.0.1", 0))
        line.connect(("127.0.0.1", int(address.rpartition(":")[2])))

        def bare() -> object:
            line.send(struct.pack("<8d", STEP, 1, 1, 0, _PERIOD, 2, 1, 0))
            return struct.unpack("<6d", line.recv(1024))

        model = sd.Udp(address, inputs={"given": ""}, outputs={"echo": ""}, wall_clock=False)
        yield from _added("UDP", bare, model, model)


def serial() -> Iterator[Figure]:
    """Measure the time that simduct adds to a round trip over a serial port."""
    require_extra("serial", "serial", "This benchmark")
    if not hasattr(os, "openpty"):
        raise MissingExtraError("It needs pseudo-terminals: Linux or macOS.")
    from serial import Serial

    with ExitStack() as stack:
        first, *ports = (stack.enter_context(_peer("serial")) for _ in range(3))
        line = stack.enter_context(Serial(first))
        frame = slip.pack(PeerRequest(STEP, 1, 1, 0, _PERIOD, [1], []))
        line.write(frame)
        size = len(line.read(1) + line.read_until(b"\xc0"))

        def bare() -> object:
            line.write(frame)
            return line.read(size)

        models = [
            sd.Serial(port, inputs={"given": ""}, outputs={"echo": ""}, wall_clock=False)
            for port in ports
        ]
        yield from _added("Serial", bare, *models)


def verilog() -> Iterator[Figure]:
    """Measure the time that simduct adds to a step of Icarus."""
    with tempfile.TemporaryDirectory() as folder:
        design, bench, program = (Path(folder, name) for name in ("echo.v", "bench.v", "bench.vvp"))
        design.write_text(_DESIGN)
        model = sd.Verilog(design)
        bench.write_text(model._bench.source(_PERIOD))
        compile_to(program, [bench, design], ["-s", MODULE])
        pipe = subprocess.PIPE
        with subprocess.Popen(["vvp", program], bufsize=0, stdin=pipe, stdout=pipe) as process:
            assert process.stdin
            assert process.stdout
            write, read = process.stdin.write, process.stdout.read

            def bare() -> object:
                write(b"1 1\n")
                return int(read(1024).split()[1], 16)

            yield from _added("Verilog", bare, model, model)


def ros2() -> Iterator[Figure]:
    """Measure the time that simduct adds to a round trip over ROS 2."""
    require_extra("cyclonedds", "ros2", "This benchmark")
    yield from measured_in_isolation(_ros2)


def _ros2() -> Iterator[Figure]:
    from simduct.models.wires.ros2.messages import Float64
    from simduct.models.wires.ros2.node import Node

    with ExitStack() as stack:
        first, *spaces = (stack.enter_context(_peer("ros2")) for _ in range(3))
        node = stack.enter_context(closing(Node(0)))
        reader = node.reader(f"{first}/echo", Float64, reliable=True)
        writer = node.writer(f"{first}/given", Float64)
        while not node.wait(0.1):
            writer.write(Float64(1.0))
        while node.wait(0.1):  # Or each trip would end with the echo of the one before.
            reader.take()

        def bare() -> object:
            writer.write(Float64(1.0))
            node.wait(1)
            return reader.take()

        models = [
            sd.Ros2(
                {"given": "Float64", "echo": "Float64"},
                inputs={"given": "given"},
                outputs={"echo": "echo"},
                wall_clock=False,
                reset="reset",
                namespace=space,
                domain=0,
            )
            for space in spaces
        ]
        yield from _added("ROS 2", bare, *models)


@contextmanager
def _peer(name: str) -> Iterator[str]:
    command = [sys.executable, "-m", "simduct.bench.peers", name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def _added(name: str, bare: Trip, linked: Model, whole: Model) -> Iterator[Figure]:
    """Yield the time added to a bare round trip by the link alone, and by a whole step.

    The link alone is the model's simulator in this process. A step adds a worker and the task.
    """
    inputs = np.ones(1)
    with closing(linked.open(_PERIOD)) as simulator, closing(sd.make(_TASK, whole)) as env:
        assert isinstance(simulator, Flat)
        simulator.reset({"given": 0.0}, 0)
        env.reset(seed=0)
        trips = bare, lambda: simulator.advance_flat(inputs), lambda: env.step(inputs)
        turns = [[1e6 * seconds_of(trip, _TRIPS) for trip in trips] for _ in range(ROUNDS)]
        if env.faults:
            raise SimductError(f"{name} faulted: {env.faults}.")
    usual = statistics.median(turn[0] for turn in turns)
    added, in_all = (statistics.median(turn[k] - turn[0] for turn in turns) for k in (1, 2))
    detail = f"that takes {usual:.0f} us; with a worker and the task, {in_all:.0f} us more"
    allowed = max(_ALLOWED, round(_ALLOWED_SHARE * usual))
    yield Figure(f"What {name} adds to a bare round trip", added, "us", allowed, True, detail)
