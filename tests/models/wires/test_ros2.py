"""What needs no DDS participant, and one test that runs the rest where it can reach no network."""

import dataclasses
import math
from pathlib import Path

import needs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plants import pytest_in_isolation
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

import simduct as sd
from simduct.core.errors import PeerError
from simduct.models.wires.ros2 import messages
from simduct.models.wires.ros2.fields import TYPES, fill, layout_of_command, read_field
from simduct.models.wires.ros2.matching import Floors, Matcher, Sample

ROS = get_typestore(Stores.ROS2_JAZZY)


@pytest.mark.slow
@needs.namespace
def test_against_other_dds_processes():
    cases = Path(__file__).with_name("ros2_cases.py")
    done = pytest_in_isolation(cases, ("ROS_", "CYCLONEDDS"), 600)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-8000:]


def filled(node, random):
    """Any value of a type, as rosbags describes ROS's."""
    match node:
        case Nodetype.BASE, ("string", _):
            return "joint"[: random.integers(6)]
        case Nodetype.BASE, _:
            return int(random.integers(99))
        case Nodetype.NAME, name:
            return ROS.types[name](**{k: filled(n, random) for k, n in ROS.fielddefs[name][1]})
        case _, (inner, count):
            items = [filled(inner, random) for _ in range(count or random.integers(4))]
            numeric = inner[0] == Nodetype.BASE and inner[1][0] != "string"
            return np.array(items, inner[1][0]) if numeric else items


def plain(value):
    if dataclasses.is_dataclass(value):
        return {k: plain(each) for k, each in vars(value).items() if not k.startswith("_")}
    return [*map(plain, value)] if isinstance(value, list | np.ndarray) else value


@pytest.mark.parametrize("kind", [*TYPES, "Clock"])
def test_messages_have_the_names_and_bytes_that_rosbags_gives_them(kind):
    ours = getattr(messages, kind)
    package, _, _, short = ours.__idl_typename__.replace("::", ".").split(".")
    name = f"{package}/msg/{kind}"
    assert short == f"{kind}_"
    for seed in range(10):
        theirs = filled((Nodetype.NAME, name), np.random.default_rng(seed))
        content = bytes(ROS.serialize_cdr(theirs, name))
        message = ours.deserialize(content)
        assert plain(message) == plain(theirs)
        assert message.serialize() == content


def read(kind, spec, message):
    return list(read_field("x", spec, {"/t": kind}).read(message))


def test_fields_are_read_by_their_address():
    odometry = messages.Odometry()
    odometry.pose.pose.orientation = messages.Quaternion(0, 0, math.sin(1.25), math.cos(1.25))
    odometry.twist.twist.linear = messages.Vector3(1, 2, 3)
    assert read("Odometry", "/t.yaw", odometry) == pytest.approx([2.5])
    assert read("Odometry", "/t.linear", odometry) == [1, 2, 3]
    joints = messages.JointState(name=["a", "b.c"], position=[1, 2])
    assert read("JointState", "/t.b.c.position", joints) == [2]
    with pytest.raises(PeerError, match="effort of each joint, but a message on /t has 0 for 2"):
        read("JointState", "/t.a.effort", joints)
    array = messages.Float64MultiArray(messages.MultiArrayLayout([], 1), [9, 4, 5])
    assert read("Float64MultiArray", "/t.1", array) == [5]
    with pytest.raises(PeerError, match="holds 2 numbers"):
        read("Float64MultiArray", "/t", array)
    odometry.pose.pose.orientation = messages.Quaternion(0, 0, 0, 0)
    with pytest.raises(PeerError, match="all zeros"):
        read("Odometry", "/t.yaw", odometry)


def test_a_matrix_is_read_only_in_the_shape_that_its_layout_gives():
    rows = [messages.MultiArrayDimension("rows", 2, 6), messages.MultiArrayDimension("", 3, 3)]
    matrix = messages.Float64MultiArray(messages.MultiArrayLayout(rows), [*range(6)])
    for shape in [(2, 3), (6,)]:
        assert (
            read("Float64MultiArray", ("/t", sd.Signal("mm", shape=shape)), matrix) == matrix.data
        )
    with pytest.raises(PeerError, match=r"laid out as \(2, 3\)"):
        read("Float64MultiArray", ("/t", sd.Signal(shape=(3, 2))), matrix)


def test_only_ranges_within_a_scans_limits_are_distances():
    meanings = {2: 2, 0.12: 0.12, 3.3: 3.3, -math.inf: 0.12}
    meanings |= dict.fromkeys([math.inf, math.nan, 0, 0.1, -1, 4.3, 65.5], 3.3)
    name = "sensor_msgs/msg/LaserScan"
    theirs = filled((Nodetype.NAME, name), np.random.default_rng(0))
    theirs.range_min, theirs.range_max, theirs.ranges = 0.12, 3.3, np.float32([*meanings])
    scan = messages.LaserScan.deserialize(bytes(ROS.serialize_cdr(theirs, name)))
    whole = read("LaserScan", ("/t.ranges", sd.Signal("m", shape=(len(meanings),))), scan)
    assert whole == pytest.approx([*meanings.values()])
    assert [read("LaserScan", f"/t.{k}", scan)[0] for k in range(len(meanings))] == whole
    with pytest.raises(PeerError, match="range_max 0"):
        read("LaserScan", "/t.0", messages.LaserScan(ranges=[2]))


def test_a_stamped_twist_is_commanded_and_read_as_a_twist_is():
    topics, message = {"/t": "TwistStamped"}, messages.TwistStamped()
    fields = [read_field("v", "/t.linear.x", topics), read_field("w", "/t.angular", topics)]
    fill(message, layout_of_command([*zip(fields, (0, 1), strict=True)]), [1, 2, 3, 4])
    twist = ROS.deserialize_cdr(message.serialize(), "geometry_msgs/msg/TwistStamped").twist
    assert plain(twist) == {"linear": {"x": 1, "y": 0, "z": 0}, "angular": {"x": 2, "y": 3, "z": 4}}
    assert read("TwistStamped", "/t.angular.z", message) == [4]


def test_a_commanded_position_takes_the_safe_value_that_it_declares():
    inputs = {"elbow": ("/arm.elbow.position", sd.Signal("rad", safe=0.5))}
    topics = {"/arm": "JointState", "/load": "Float64"}
    model = sd.Ros2(topics, inputs=inputs, outputs={"load": ("/load", "mA")}, wall_clock=True)
    assert model.interface.signals["elbow"].rest == 0.5


TIMES = st.integers(0, 20)


@given(st.lists(st.tuples(st.integers(0, 2), TIMES, TIMES)), st.booleans())
def test_no_sample_from_before_the_floors_is_chosen_and_stamps_are_matched(samples, settled_late):
    matcher, floors = Matcher(3), Floors(sent=4, stamp=8, unstamped=6)
    matcher.begin(None if settled_late else floors)
    for feed, sent, stamp in samples:
        matcher.add(feed, Sample(sent, stamp if feed else None, {}))
    if settled_late:
        assert matcher.newest() is None
        matcher.settle(floors)
    bare = [sent for feed, sent, _ in samples if feed == 0 and sent >= 6]
    good = [[t for feed, sent, t in samples if feed == k and sent >= 4 and t >= 8] for k in (1, 2)]
    if not (bare and all(good)):
        assert matcher.newest() is None
        return
    first, *stamped = matcher.newest()
    moment = min(stamps[-1] for stamps in good)
    assert first.sent == bare[-1]
    for sample, stamps in zip(stamped, good, strict=True):
        assert abs(sample.stamp - moment) == min(abs(each - moment) for each in stamps)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"topics": {"/a b": "Twist"}}, "must be a ROS name"),
        ({"topics": {"/cmd": "Imu"}}, "cannot have the type"),
        ({"inputs": {"v": "/cmd.linear.w"}}, 'Did you mean "/cmd.linear'),
        ({"inputs": {"v": "/cmd_vel.linear.x"}}, "not in topics"),
        ({"inputs": {"v": "/cmd.linear", "w": "/cmd.linear.x"}}, "what another input"),
        ({"inputs": {"v": ("/cmd.linear", sd.Signal("m/s"))}}, "holds 3 numbers"),
        ({"inputs": {"v": "/array.1"}}, "No input gives the number 0"),
        ({"inputs": {"v": "/joints.a.effort", "w": "/joints.b.position"}}, "Every joint"),
        ({"inputs": {"v": "/scan.0"}}, "no command"),
        ({"inputs": {"v": "/joints.a.position"}}, "Say which position is safe"),
        ({"inputs": {"v": ("/cmd.linear.x", "km/h")}}, "a Twist holds SI values"),
        ({"outputs": {"x": ("/odom.yaw", sd.Signal("deg"))}}, "holds SI values"),
        ({"inputs": {"v": 3}}, "must be an address"),
        ({"outputs": {"x": "/joints.a"}}, "JOINT.position"),
        ({"outputs": {"x": "/cmd.angular.z"}}, "answer itself"),
        ({"wall_clock": False}, "need a topic as reset"),
        ({"namespace": ["a", "b"]}, "would share /cmd"),
        ({"namespace": ["a", "/a/"]}, "listed twice"),
        ({"domain": 233}, "0 to 232"),
    ],
)
def test_mistakes_are_named(options, words):
    topics = {"/cmd": "geometry_msgs/msg/Twist", "/odom": "nav_msgs/Odometry", "/scan": "LaserScan"}
    topics |= {"/joints": "JointState", "/array": "Float64MultiArray"}
    usual = {"inputs": {"v": "/cmd.linear.x"}, "outputs": {"x": "/odom.yaw"}, "wall_clock": True}
    with pytest.raises(sd.InputError, match=words):
        sd.Ros2(**{"topics": topics} | usual | options)
