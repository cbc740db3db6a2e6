import time
from contextlib import closing

import needs
import numpy as np
import pytest
from wired import Lossy, bound, example, example_result, trajectory

import simduct as sd
from simduct.core.errors import PeerError, SilentPeerError
from simduct.tasks import motor_speed

pytestmark = [needs.octave, pytest.mark.slow]
UDP = example("udp")
START = {"current": 1.0, "speed": 50.0}
SCRIPT = [{"duty": d, "load": n} for d, n in np.random.default_rng(0).uniform(-0.3, 0.3, (400, 2))]


def test_five_percent_of_each_mishap_leave_the_trajectory_as_it_is():
    port, host_port = UDP["free_ports"](2)
    with UDP["peer"](port, host_port):
        clean = trajectory(UDP["motor"](port, host_port), 1e-3, START, SCRIPT)
    with Lossy(0.05) as proxy, UDP["peer"](port, proxy.ports[1]):
        proxy.peer = "127.0.0.1", port
        troubled = trajectory(UDP["motor"](proxy.ports[0], host_port), 1e-3, START, SCRIPT)
    assert troubled.tobytes() == clean.tobytes()
    assert min(proxy.mishaps.values()) > 20
    equations = motor_speed.equations
    expected = trajectory(equations, 1e-3, {**equations.interface.defaults, **START}, SCRIPT)
    assert clean == pytest.approx(expected, abs=0.05)


def test_a_request_with_other_signals_is_never_taken():
    port, host_port = ports = UDP["free_ports"](2)
    usual = {"inputs": {"duty": "", "load": ""}, "outputs": {"current": "", "speed": ""}}
    usual |= {"listen": f"127.0.0.1:{host_port}", "wall_clock": False, "timeout": 0.3}
    with UDP["peer"](*ports), bound() as stranger:
        for changes in ({}, {"states": ["current", "speed"], "parameters": {"more": ""}}):
            with pytest.raises(SilentPeerError, match="same inputs, parameters and states"):
                sd.Udp(f"127.0.0.1:{port}", **usual, **changes).open(1e-3)
        stranger.sendto(b"hello", ("127.0.0.1", port))
        assert trajectory(UDP["motor"](*ports), 1e-3, START, SCRIPT[:1])[0].tolist() == [1, 50]


def test_on_the_wall_clock_it_goes_safe_when_the_host_falls_silent():
    ports, go = UDP["free_ports"](2), {"duty": 0.5, "load": 0.0}
    model = UDP["motor"](*ports, wall_clock=True, stall=30)
    with UDP["peer"](*ports, wall_clock=True), closing(model.open(0.1)) as motor:
        motor.reset(go, 0)
        speeds = [motor.advance(go)["speed"] for _ in range(4)]
        assert speeds[-1] == pytest.approx(0.5 * motor_speed.SUPPLY / motor_speed.FLUX, 0.01)
        time.sleep(1.8)
        with pytest.raises(PeerError, match="gone safe by itself"):
            motor.advance(go)
        *_, last = iter(lambda: motor._link.receive(0), None)
        assert abs(last.outputs[1]) < 1
        motor.reset(go, 0)
        assert max(motor.advance(go)["speed"] for _ in range(3)) > 100


def test_the_example():
    assert example_result("udp") == {
        "steps": 1200,
        "mean_return": pytest.approx(589, 0.01),
        "faults": 0,
    }
