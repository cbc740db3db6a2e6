"""The real sketch, in simavr."""

import contextlib
import random
import select
import socket
import time
from types import SimpleNamespace

import needs
import numpy as np
import pytest
import serial
import serial.rfc2217
from wired import Serving, bound, example, example_result, trajectory

import simduct as sd
from simduct.core.errors import PeerError, SilentPeerError
from simduct.tasks import pendulum

UNO = example("serial")
powered = UNO["shared"]["running"]  # A chip is ready with the name of its port.
START, GO = {"angle": 2.0, "spin": -1.0}, {"torque": 1.0}
SCRIPT = [{"torque": each} for each in np.random.default_rng(0).uniform(-2, 2, 30)]


@pytest.fixture(scope="module")
def sketch(tmp_path_factory):
    return UNO["build"](tmp_path_factory.mktemp("uno"))


@pytest.fixture
def chip(sketch):
    with powered(*sketch) as running:
        yield running


@pytest.fixture(scope="module")
def clean(sketch):
    with powered(*sketch) as chip:
        return trajectory(UNO["board"](chip.ready), 0.05, START, SCRIPT)


class Bridge(Serving):
    """A TCP server in front of a port, as a simulator of boards has. It may be a bad one."""

    def __init__(self, port, scheme="socket", damage=0.0):
        self.line, self.scheme, self.damage = serial.Serial(port, timeout=0), scheme, damage
        self.server, self.client, self.telnet = bound(socket.SOCK_STREAM), None, None
        self.server.listen()
        self.url = f"{scheme}://127.0.0.1:{self.server.getsockname()[1]}"
        self.random, self.damaged, self.connections, self.hang_up = random.Random(0), 0, 0, False

    def turn(self):
        if self.hang_up and self.client:
            self.client.close()
            self.client, self.hang_up = None, False
        ready = select.select([self.client or self.server, self.line], [], [], 0.01)[0]
        try:
            if self.line in ready and (content := self.line.read(1024)) and self.client:
                escaped = b"".join(self.telnet.escape(content)) if self.telnet else content
                self.client.sendall(self.spoilt(escaped))
            if self.server in ready:
                self.accept()
            elif self.client in ready:
                content = self.client.recv(1024)
                self.hang_up |= not content
                content = b"".join(self.telnet.filter(content)) if self.telnet else content
                self.line.write(self.spoilt(content))
        except ConnectionError:
            self.hang_up = True

    def accept(self):
        self.client, self.connections = self.server.accept()[0], self.connections + 1
        self.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.scheme == "rfc2217":  # A pseudo-terminal has no modem lines to set.
            settings, reply = serial.serial_for_url("loop://"), self.client.sendall
            self.telnet = serial.rfc2217.PortManager(settings, SimpleNamespace(write=reply))

    def spoilt(self, content):
        content = bytearray(content)
        for at in reversed(range(len(content))):
            if self.random.random() < self.damage:
                content[at : at + 1] = self.random.randbytes(self.random.choice([0, 1, 9]))
                self.damaged += 1
        return content


@needs.arduino
def test_the_board_computes_what_the_equations_do(clean):
    equations = pendulum.equations
    expected = trajectory(equations, 0.05, {**equations.interface.defaults, **START}, SCRIPT)
    assert clean == pytest.approx(expected, abs=1e-4)


@needs.arduino
@pytest.mark.slow
def test_it_conforms(chip):
    sd.check_model(UNO["board"](chip.ready), 0.05, steps=4)


@needs.arduino
@pytest.mark.parametrize("scheme", ["socket", "rfc2217"])
@pytest.mark.slow
def test_urls_give_the_same(chip, clean, scheme):
    with Bridge(chip.ready, scheme) as bridge:
        assert np.array_equal(trajectory(UNO["board"](bridge.url), 0.05, START, SCRIPT), clean)


@needs.arduino
@pytest.mark.slow
def test_garbage_both_ways_changes_nothing(chip, clean):
    with Bridge(chip.ready, damage=0.005) as bridge:
        model = UNO["board"](bridge.url, timeout=10)
        assert np.array_equal(trajectory(model, 0.05, START, SCRIPT), clean)
    assert bridge.damaged > 5


@needs.arduino
@pytest.mark.slow
def test_an_episode_goes_on_after_a_reconnection(chip, clean):
    with (
        Bridge(chip.ready) as bridge,
        contextlib.closing(UNO["board"](bridge.url).open(0.05)) as own,
    ):
        own.reset(SCRIPT[0] | START, 0)
        for step, inputs in enumerate(SCRIPT, 1):
            if step == 10:
                bridge.client.shutdown(socket.SHUT_RDWR)
            assert [*own.advance(inputs).values()] == clean[step].tolist()
    assert bridge.connections == 2


@needs.arduino
@pytest.mark.slow
def test_a_board_that_is_plugged_in_again_is_noticed(sketch, tmp_path):
    with powered(*sketch) as first:
        (port := tmp_path / "ttyACM0").symlink_to(first.ready)
        own = UNO["board"](str(port)).open(0.05)
        own.reset(GO, 0)
    port.unlink()
    with powered(*sketch) as second, contextlib.closing(own):
        port.symlink_to(second.ready)
        with pytest.raises(PeerError, match="it has restarted"):
            own.advance(GO)


@needs.arduino
def test_a_port_is_not_shared(chip):
    model = UNO["board"](chip.ready, timeout=2)
    with contextlib.closing(model.open(0.05)), pytest.raises(PeerError, match="exclusively"):
        UNO["board"](chip.ready, timeout=0.2).open(0.05)


@needs.arduino
@pytest.mark.slow
def test_on_the_wall_clock_it_goes_safe_when_the_host_falls_silent(tmp_path):
    with powered(*UNO["build"](tmp_path, wall_clock=True)) as chip:
        model = UNO["board"](chip.ready, wall_clock=True, stall=60)
        with contextlib.closing(model.open(0.1)) as own:
            own.reset(GO, 0)
            assert max(own.advance(GO)["spin"] for _ in range(4)) > 0.1
            assert [chip.printed.readline() for _ in range(2)] == ["LED on\n", "LED off\n"]
            time.sleep(0.5)
            with pytest.raises(PeerError, match="gone safe by itself"):
                own.advance(GO)


@needs.arduino
@pytest.mark.slow
def test_the_example():
    expected = {"steps": 400, "mean_return": pytest.approx(-181.5, 0.01), "faults": 0}
    assert example_result("serial") == expected


def test_a_port_that_is_absent_or_no_board_is_described(tmp_path):
    with pytest.raises(SilentPeerError, match=r"ttyUSB9 did not answer.*115200 baud.*No such file"):
        UNO["board"](str(tmp_path / "ttyUSB9"), timeout=0.1).open(0.05)
    with pytest.raises(SilentPeerError, match="echoes"):
        UNO["board"]("loop://", timeout=0.1).open(0.05)
    with pytest.raises(sd.InputError, match="no port that pyserial knows"):
        UNO["board"]("wokwi://board").open(0.05)
