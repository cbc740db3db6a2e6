"""Run by test_ros2.py, in a network namespace that has only loopback."""

import os
import socket
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from plants import slider_task
from wired import eventually, example, example_result, trajectory

import simduct as sd
from simduct.core.errors import SilentPeerError
from simduct.models.wires.ros2 import messages
from simduct.models.wires.ros2.node import Node, taken
from simduct.tasks import cartpole_continuous
from simduct.testing.isolation import is_isolated

assert is_isolated()
CART = example("ros2")
TOPICS = {"cmd_vel": "Twist", "arm": "JointState", "gains": "Float64MultiArray", "seen": "Twist"}
TOPICS |= {"odom": "Odometry", "scan": "LaserScan", "joints": "JointState", "battery": "Float64"}
TOPICS |= {"gains_seen": "Float64MultiArray"}
WANTED = [6, 7, 2, 12.5, 5]
PAIR = sd.Signal("", shape=(2,))


def rover(space, *arguments):
    file = Path(__file__).with_name("ros2_rover.py")
    return CART["shared"]["running"](sys.executable, file, space, *arguments)


def speeds(**options):
    signals = {"inputs": {"speed": "cmd_vel.linear.x"}, "outputs": {"position": "odom.linear.x"}}
    return sd.Ros2(TOPICS, wall_clock=True, **signals | {"stall": 10} | options)


def reach(connection):
    with socket.socket(fileno=os.dup(connection.fd)) as own:
        device = own.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
    return device.rstrip(b"\0").decode() or connection.laddr.ip


def test_the_example():
    expected = {"steps": 1000, "mean_return": pytest.approx(498.5, 0.01), "faults": 0}
    assert example_result("ros2") == expected


def test_in_lockstep_the_cart_follows_the_equations_in_every_episode():
    script = [{"force": each} for each in np.random.default_rng(0).uniform(-5, 5, 20)]
    start, equations = {"position": 1.0, "angle": 0.02}, cartpole_continuous.equations
    expected = trajectory(equations, 0.02, {**equations.interface.defaults, **start}, script)
    with CART["peer"]():
        sd.check_model(CART["cart"](), 0.02)
        paths = [trajectory(CART["cart"](), 0.02, start, script) for _ in range(2)]
    assert np.array_equal(*paths)
    assert paths[0] == pytest.approx(expected, abs=5e-3)


def test_in_lockstep_first_samples_that_are_lost_to_discovery_are_asked_for_again():
    script = f"""
from runpy import run_path
globals().update(run_path({str(CART["HERE"] / "cart.py")!r}))
domain = Domain(0, LOOPBACK)
cart = Cart(DomainParticipant(0), wall_clock=False)
cart.publish = lambda: delattr(cart, "publish")
print("ready", flush=True)
while True:
    cart.spin()
"""
    peer = CART["shared"]["running"](sys.executable, "-c", script)
    with peer, closing(CART["cart"]().open(0.02)) as cart:
        assert cart.reset({"force": 0.0, "position": 1.0, "velocity": 2.0}, 0)["position"] == 1
        assert cart.advance({"force": 0.0})["position"] == pytest.approx(1.04)


def test_on_the_wall_clock_a_reset_hides_the_last_episode_and_silence_makes_the_cart_safe():
    model = CART["cart"](wall_clock=True, stall=30)
    with CART["peer"](True), closing(Node(0)) as node, closing(model.open(0.02)) as cart:
        states = node.reader("/joint_states", messages.JointState, reliable=False)
        for place in range(10):
            start = {"force": 0.0, "position": 10.0 * place}
            assert cart.reset(start, 0)["position"] == pytest.approx(10 * place, abs=2)
            cart.advance({"force": 1.0})
        cart.advance({"force": 2.0})
        eventually(lambda: 2 in [each.effort[0] for each in taken(states)])
        eventually(lambda: 0 in [each.effort[0] for each in taken(states)])


@pytest.mark.parametrize("sim_time", [False, True])
def test_a_lagging_sensor_never_gives_what_it_measured_before_the_action(sim_time):
    model = speeds(
        namespace="rover",
        sim_time=sim_time,
        outputs={
            "seen": "odom.linear.x",
            "tick": "joints.wheel.position",
            "scan": ("scan", PAIR),
            "place": "odom.position.x",
        },
    )
    with rover("/rover", *["sim_time"] * sim_time), closing(model.open(0.02)) as own:
        own.reset({"speed": 0.0}, 0)
        fresh = 0
        for speed in range(1, 11):
            asked = time.time_ns() // 10**6 % 10**6
            outputs = own.advance({"speed": float(speed)})
            assert (outputs["place"] - asked) % 10**6 < 20_000
            assert abs(outputs["tick"] - outputs["place"]) < 30  # The newest is 60 ms ahead.
            fresh += outputs["seen"] == outputs["scan"][0] == speed
    assert fresh >= 5  # The others measured while the command was under way.
    assert outputs["overruns"] == 10
    assert outputs["sample_age"] >= 0.06 * (not sim_time)


def test_every_kind_of_command_arrives_and_closing_sends_the_safe_one():
    model = speeds(
        namespace="/rover",
        inputs={
            "elbow": "arm.elbow.effort",
            "second": "gains.1",
            "spin": ("cmd_vel.angular", sd.Signal("rad/s", shape=(3,), safe=-1)),
            "wrist": "arm.wrist.effort",
            "first": "gains.0",
        },
        outputs={
            "hand": "joints.wrist.effort",
            "gains": ("gains_seen", PAIR),
            "volts": ("battery", "V"),
            "turning": "seen.angular.z",
        },
    )
    inputs = {
        "elbow": 1.0,
        "second": 2.0,
        "spin": np.array([3.0, 4, 5]),
        "wrist": 6.0,
        "first": 7.0,
    }
    with rover("/rover"), closing(Node(0)) as node:
        with closing(model.open(0.02)) as own:
            own.reset(inputs, 0)
            eventually(lambda: np.hstack([*own.advance(inputs).values()])[:5].tolist() == WANTED)
        seen = node.reader("/rover/seen", messages.Twist, reliable=False)
        eventually(lambda: -1 in [each.angular.z for each in taken(seen)])


@pytest.mark.parametrize("sim_time", [False, True])
def test_a_stamped_twist_arrives_with_the_robots_time_and_so_does_the_safe_one(sim_time):
    topics = {"drive": "TwistStamped", "odom": "Odometry"}
    signals = {"inputs": {"speed": "drive.linear.x"}, "outputs": {"place": "odom.position.x"}}
    model = sd.Ros2(
        topics, **signals, wall_clock=True, namespace="rover", sim_time=sim_time, stall=10
    )
    with rover("/rover", *["sim_time"] * sim_time), closing(Node(0)) as node:
        drive = node.reader("/rover/drive", messages.TwistStamped, reliable=True)
        odometry = node.reader("/rover/odom", messages.Odometry, reliable=False)
        with closing(model.open(0.02)) as own:
            own.reset({"speed": 0.0}, 0)
            own.advance({"speed": 2.0})
        commands = taken(drive)
        eventually(lambda: odometry.read())
        now = taken(odometry)[-1].header.stamp
    assert [each.twist.linear.x for each in commands[-2:]] == [2, 0]
    assert all(abs(each.header.stamp.sec - now.sec) < 20 for each in commands[-2:])
    assert commands[-2].header.stamp != messages.Time()


def test_a_twist_is_not_taken_for_a_stamped_one():
    signals = {"inputs": {"speed": "cmd_vel.linear.x"}, "outputs": {"place": "odom.position.x"}}
    topics = TOPICS | {"cmd_vel": "TwistStamped"}
    model = sd.Ros2(topics, **signals, wall_clock=True, namespace="rover", timeout=1.5)
    with rover("/rover"), pytest.raises(SilentPeerError, match=r"/rover/cmd_vel.* TwistStamped"):
        model.open(0.02)


def test_a_malformed_sample_does_not_hold_the_safe_action_back():
    inputs = {"speed": "cmd_vel.linear.x", "gains": ("gains", PAIR)}
    model = speeds(namespace="/rover", inputs=inputs, outputs={"gains_seen": ("gains_seen", PAIR)})
    with rover("/rover"), closing(Node(0)) as node, closing(model.open(0.02)) as own:
        seen = node.reader("/rover/seen", messages.Twist, reliable=False)
        own.reset({}, 0)
        own.advance({"speed": 2.0, "gains": 1.0})
        eventually(lambda: 2 in [each.linear.x for each in taken(seen)])
        other = node.writer("/rover/gains_seen", messages.Float64MultiArray)
        other.write(messages.Float64MultiArray(data=[1.0]))
        own.halt()
        eventually(lambda: 0 in [each.linear.x for each in taken(seen)])


def test_namespaces_give_each_instance_its_robot():
    task = slider_task(period=0.1, horizon=50, observations={"position": sd.Signal()})
    model = speeds(namespace=["a", "b"])
    with rover("/a"), rover("/b"), closing(sd.make_vec(task, model, 2, compile=False)) as envs:
        envs.reset(seed=0)
        eventually(lambda: envs.step(np.array([[1.0], [-0.5]]))[0].tolist() == [[2], [-1]])
        assert not envs.faults


def test_what_is_missing_is_named_and_all_sockets_are_on_loopback():
    words = (
        "ROS domain 0, namespace /rover .*a publisher on /rover/odom, and a subscriber on /rover/"
    )
    with pytest.raises(SilentPeerError, match=words):
        speeds(namespace="rover", timeout=0.3).open(0.02)
    with rover("/rover", "sim_time"), closing(speeds(namespace="rover", timeout=3).open(1)) as own:
        assert set(map(reach, psutil.Process().net_connections())) == {"127.0.0.1", "lo"}
        with pytest.raises(SilentPeerError, match=r"newer sample on /rover/odom than .* sim_time="):
            own.reset({"speed": 0.0}, 0)
