"""A cart-pole as a ROS 2 node:  python cart.py [wall_clock]

It takes /cart/force, gives /joint_states, and begins an episode when /cart/reset says so. To run
without ROS it borrows simduct's private DDS helpers. Write your own node in rclpy or rclcpp.
"""

import math
import sys
import time

from simduct.models.wires.ros2.messages import Float64, Float64MultiArray, Header, JointState, Time
from simduct.models.wires.ros2.node import Node, taken
from simduct.tasks.cartpole import cartpole

HELLO, RESET = 1, 2
SUBSTEP = 1e-3  # s


class Cart:
    def __init__(self, wall_clock):
        self.node, self.wall_clock = Node(0), wall_clock
        self.forces = self.node.reader("/cart/force", Float64, reliable=True)
        self.joints = self.node.writer("/joint_states", JointState)
        # These come last, so whoever has found them has found the others.
        self.resets = self.node.reader("/cart/reset", Float64MultiArray, reliable=True)
        self.done = self.node.writer("/cart/reset_done", Float64MultiArray)
        self.state, self.force, self.safe, self.period = [0.0] * 4, 0.0, 0.0, 0.02
        self.time = self.heard = time.time() if wall_clock else 0.0

    def spin(self):
        self.node.wait(self.period / 4)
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

    def obey(self, kind, session, sequence, _, period, force, seed, *start):
        """The confirmation goes first: what was published before it belongs to the last episode."""
        self.period, self.force = period, force
        if kind == HELLO:
            self.safe = force
        if kind == RESET:
            self.state = [0.0 if math.isnan(value) else value for value in start]
        self.done.write(Float64MultiArray(data=[session, sequence, self.time]))
        if kind == RESET:
            self.publish()

    def advance(self, seconds):
        count = max(math.ceil(seconds / SUBSTEP), 1)
        position, velocity, angle, spin = self.state
        for _ in range(count):
            _, push, _, tipping = cartpole(velocity, angle, spin, self.force, 9.8, 1, 0.1, 0.5)
            velocity, spin = velocity + push * seconds / count, spin + tipping * seconds / count
            position, angle = position + velocity * seconds / count, angle + spin * seconds / count
        self.state, self.time = [position, velocity, angle, spin], self.time + seconds
        self.publish()

    def publish(self):
        header, state = Header(Time(*divmod(round(self.time * 1e9), 10**9))), self.state
        names, efforts = ["slider", "hinge"], [self.force, 0.0]
        self.joints.write(JointState(header, names, state[::2], state[1::2], efforts))


if __name__ == "__main__":
    cart = Cart(wall_clock=len(sys.argv) > 1)
    print("The cart is ready", flush=True)
    while True:
        cart.spin()
