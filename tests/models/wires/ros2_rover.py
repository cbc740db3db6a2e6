"""A node with every type of message, whose sensors lag:  python ros2_rover.py NAMESPACE [sim_time]

Each sensor tells the command that held when it measured, and is published 60 ms later.
"""

import sys
import time
from collections import deque

from simduct.models.wires.ros2 import messages as ros
from simduct.models.wires.ros2.node import Node, taken
from simduct.testing.isolation import is_isolated

assert is_isolated()
space, sim_time = sys.argv[1], len(sys.argv) > 2
node, began = Node(0), time.time_ns()
commands = {"cmd_vel": ros.Twist, "arm": ros.JointState, "gains": ros.Float64MultiArray}
readers = {n: node.reader(f"{space}/{n}", kind, reliable=True) for n, kind in commands.items()}
sensors = {"odom": ros.Odometry, "scan": ros.LaserScan, "joints": ros.JointState}
sensors |= {"battery": ros.Float64, "gains_seen": ros.Float64MultiArray, "seen": ros.Twist}
writers = {name: node.writer(f"{space}/{name}", kind) for name, kind in sensors.items()}
clock = sim_time and node.writer("/clock", ros.Clock)
held, lagging = {name: kind() for name, kind in commands.items()}, deque()
print("ready", flush=True)

while True:
    time.sleep(0.01)
    now = time.time_ns()  # Before the commands are read, so that a stamp is never too late.
    for name, reader in readers.items():
        held[name] = (taken(reader) or [held[name]])[-1]
    stamp = ros.Time(*divmod((now - began) // 3 if sim_time else now, 10**9))
    header, speed, arm = ros.Header(stamp), held["cmd_vel"].linear.x, held["arm"]
    odometry = ros.Odometry(header, twist=ros.TwistWithCovariance(held["cmd_vel"]))
    odometry.pose.pose.position.x = tick = now // 10**6 % 10**6
    lagging.append((now + 6e7, "odom", odometry))
    lagging.append((now + 6e7, "scan", ros.LaserScan(header, range_max=1e6, ranges=[speed, tick])))
    writers["joints"].write(ros.JointState(header, ["wheel"], [tick]))
    writers["joints"].write(ros.JointState(header, arm.name[::-1], effort=arm.effort[::-1]))
    writers["battery"].write(ros.Float64(12.5))
    writers["gains_seen"].write(ros.Float64MultiArray(data=held["gains"].data or [0.0, 0.0]))
    writers["seen"].write(held["cmd_vel"])
    if clock and tick // 10 % 4 == 0:  # A coarse one.
        clock.write(ros.Clock(stamp))
    while lagging[0][0] < now:
        _, name, message = lagging.popleft()
        writers[name].write(message)
