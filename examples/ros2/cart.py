"""A cart-pole as a ROS 2 node:  python cart.py [wall_clock]

It takes /cart/force, gives /joint_states, and begins an episode when /cart/reset says so. To run
without ROS it is written straight on Cyclone DDS. Write your own node in rclpy or rclcpp.
"""

import math
import sys
import time
from dataclasses import dataclass, field

from cyclonedds.core import Policy, Qos, ReadCondition, SampleState, WaitSet
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import IdlStruct
from cyclonedds.idl.types import float64, int32, sequence, uint32
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

HELLO, RESET = 1, 2
SUBSTEP = 1e-3  # s
GRAVITY, CART, POLE, HALF = 9.8, 1.0, 0.1, 0.5  # m/s^2; two masses in kg; half the pole in m
DEPTH = 64  # Messages that a topic keeps.
QOS = Qos(Policy.Reliability.Reliable(max_blocking_time=10**8), Policy.History.KeepLast(DEPTH))
LOOPBACK = """
<General>
  <Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>
  <AllowMulticast>false</AllowMulticast>
</General>
<Discovery>
  <ParticipantIndex>auto</ParticipantIndex>
  <Peers><Peer Address="127.0.0.1"/></Peers>
</Discovery>
"""


@dataclass
class Time(IdlStruct, typename="builtin_interfaces::msg::dds_::Time_"):
    sec: int32
    nanosec: uint32


@dataclass
class Header(IdlStruct, typename="std_msgs::msg::dds_::Header_"):
    stamp: Time
    frame_id: str = ""


@dataclass
class JointState(IdlStruct, typename="sensor_msgs::msg::dds_::JointState_"):
    header: Header
    name: sequence[str]
    position: sequence[float64]
    velocity: sequence[float64]
    effort: sequence[float64]


@dataclass
class Float64(IdlStruct, typename="std_msgs::msg::dds_::Float64_"):
    data: float64


@dataclass
class Dimension(IdlStruct, typename="std_msgs::msg::dds_::MultiArrayDimension_"):
    label: str
    size: uint32
    stride: uint32


@dataclass
class Layout(IdlStruct, typename="std_msgs::msg::dds_::MultiArrayLayout_"):
    dim: sequence[Dimension] = field(default_factory=list)
    data_offset: uint32 = 0


@dataclass
class Float64MultiArray(IdlStruct, typename="std_msgs::msg::dds_::Float64MultiArray_"):
    layout: Layout
    data: sequence[float64]


def taken(reader):
    """Without the notices that a publisher has left."""
    return [message for message in reader.take(DEPTH) if message.sample_info.valid_data]


def accelerations(angle, spin, force):
    """Those of the cart and of the pole."""
    sin, cos, mass = math.sin(angle), math.cos(angle), CART + POLE
    push = (force + POLE * HALF * spin**2 * sin) / mass
    tipping = (GRAVITY * sin - cos * push) / (HALF * (4 / 3 - POLE * cos**2 / mass))
    return push - POLE * HALF * tipping * cos / mass, tipping


class Cart:
    def __init__(self, node, wall_clock):
        def end(role, name, kind):
            return role(node, Topic(node, f"rt{name}", kind), QOS)

        self.forces = end(DataReader, "/cart/force", Float64)
        self.joints = end(DataWriter, "/joint_states", JointState)
        # These come last, so whoever has found them has found the others.
        self.resets = end(DataReader, "/cart/reset", Float64MultiArray)
        self.done = end(DataWriter, "/cart/reset_done", Float64MultiArray)
        self.news, self.wall_clock = WaitSet(node), wall_clock
        for reader in (self.forces, self.resets):
            self.news.attach(ReadCondition(reader, SampleState.Any))
        self.state, self.force, self.safe, self.period = [0.0] * 4, 0.0, 0.0, 0.02
        self.time = self.heard = time.time() if wall_clock else 0.0

    def spin(self):
        self.news.wait(round(1e9 * self.period / 4))
        if self.wall_clock:
            self.advance(time.time() - self.time)
            if self.time - self.heard > max(0.5, 10 * self.period):  # The host has fallen silent.
                self.force = self.safe
        for message in taken(self.forces):
            self.force, self.heard = message.data, self.time
            if not self.wall_clock:
                self.advance(self.period)
        for message in taken(self.resets):
            self.obey(*message.data)

    def obey(self, kind, session, number, _, period, force, seed, *start):
        """The confirmation goes first: what was published before it belongs to the last episode."""
        self.period, self.force = period, force
        if kind == HELLO:
            self.safe = force
        if kind == RESET:
            self.state = [0.0 if math.isnan(value) else value for value in start]
        self.done.write(Float64MultiArray(Layout(), [session, number, self.time]))
        if kind == RESET:
            self.publish()

    def advance(self, seconds):
        count = max(math.ceil(seconds / SUBSTEP), 1)
        position, velocity, angle, spin = self.state
        for _ in range(count):
            push, tipping = accelerations(angle, spin, self.force)
            velocity, spin = velocity + push * seconds / count, spin + tipping * seconds / count
            position, angle = position + velocity * seconds / count, angle + spin * seconds / count
        self.state, self.time = [position, velocity, angle, spin], self.time + seconds
        self.publish()

    def publish(self):
        header, state = Header(Time(*divmod(round(self.time * 1e9), 10**9))), self.state
        names, efforts = ["slider", "hinge"], [self.force, 0.0]
        self.joints.write(JointState(header, names, state[::2], state[1::2], efforts))


if __name__ == "__main__":
    domain = Domain(0, LOOPBACK)  # Its settings hold for as long as it is kept.
    cart = Cart(DomainParticipant(0), wall_clock=len(sys.argv) > 1)
    print("The cart is ready", flush=True)
    while True:
        cart.spin()
