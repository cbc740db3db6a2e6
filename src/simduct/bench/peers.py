"""The quickest peers that `wires` can have: each gives back its one input.

Run as a program with a peer's name, it prints the peer's address and serves until it is stopped.
"""

import os
import socket
import struct
import sys

from simduct.models.wires import slip
from simduct.models.wires.link import HELLO, RESET, RUNNING


def udp() -> None:
    """Print an address, and then echo every UDP request to it as a plant would answer."""
    with socket.socket(type=socket.SOCK_DGRAM) as line:
        line.bind(("127.0.0.1", 0))
        print(f"127.0.0.1:{line.getsockname()[1]}", flush=True)
        while True:
            frame, host = line.recvfrom(1024)
            _, session, sequence, time, _, _, given, _ = struct.unpack("<8d", frame)
            line.sendto(struct.pack("<6d", RUNNING, session, sequence, time, 0, given), host)


def serial() -> None:
    """Print a pseudo-terminal's name, and then echo every request on it as a board would."""
    if sys.platform == "win32":
        sys.exit("Windows has no pseudo-terminals.")
    import tty

    line, other_end = os.openpty()
    tty.setraw(other_end)
    print(os.ttyname(other_end), flush=True)
    while True:
        for piece in filter(None, os.read(line, 1024).split(b"\xc0")):
            _, session, sequence, time, _, given = struct.unpack_from("<BIIfff", slip.opened(piece))
            packet = struct.pack("<BIIfIf", RUNNING, session, sequence, time, 0, given)
            os.write(line, slip.enclose(packet))


def ros2() -> None:
    """Print a namespace, and then echo every message on its topics as a ROS 2 node would."""
    from simduct.models.wires.ros2.messages import Float64, Float64MultiArray
    from simduct.models.wires.ros2.node import Node, taken

    node, space = Node(0), f"/peer{os.getpid()}"
    given = node.reader(f"{space}/given", Float64, reliable=True)
    echo = node.writer(f"{space}/echo", Float64)
    resets = node.reader(f"{space}/reset", Float64MultiArray, reliable=True)
    done = node.writer(f"{space}/reset_done", Float64MultiArray)
    print(space, flush=True)
    while True:
        node.wait(1)
        for message in taken(given):
            echo.write(message)
        for message in taken(resets):
            kind, session, sequence, *_ = message.data
            if kind in (HELLO, RESET):
                done.write(Float64MultiArray(data=[session, sequence, 0.0]))
            if kind == RESET:
                echo.write(Float64())


if __name__ == "__main__":
    {"udp": udp, "serial": serial, "ros2": ros2}[sys.argv[1]]()
