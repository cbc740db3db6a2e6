"""MotorSpeed on a motor that GNU Octave simulates, over UDP.

apt install octave octave-instrument-control
python examples/udp/run.py
"""

import contextlib
import runpy
import socket
from pathlib import Path

import simduct as sd
from simduct.tasks import motor_speed

HERE = Path(__file__).parent
shared = runpy.run_path(str(HERE.parent / "play.py"))


def motor(port, host_port, wall_clock=False, **options):
    return sd.Udp(
        f"127.0.0.1:{port}",
        listen=f"127.0.0.1:{host_port}",
        inputs={"duty": "", "load": "N*m"},
        outputs={"current": "A", "speed": "rad/s"},
        states=["current", "speed"],
        wall_clock=wall_clock,
        **options,
    )


def peer(port, host_port, wall_clock=False):
    arguments = str(port), str(host_port), *["wall_clock"] * wall_clock
    return shared["running"]("octave-cli", "--quiet", "--no-history", HERE / "motor.m", *arguments)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        taken = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
        for each in taken:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in taken]


if __name__ == "__main__":
    ports = free_ports(2)
    with peer(*ports):
        shared["play"](motor_speed.problem, motor(*ports))
