"""Reads, places and pushes the links and joints of a world."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from gz import math, sim
from gz.msgs.wrench_pb2 import Wrench

from .pipe import GazeboError

_TIMEOUT = 30.0  # s


class WrenchSubscriber:
    """Keeps the last wrench that each force-torque sensor has published.

    They are received by subscription, because Gazebo's Python bindings cannot return a wrench.
    """

    def __init__(self, node: Any, mounts: dict[str, Any]) -> None:
        self.mounts = mounts
        self.last: dict[str, Any] = {}
        self._arrival = threading.Condition()
        for name, (topic, _, _) in mounts.items():
            node.subscribe(Wrench, topic, functools.partial(self._on_message, name))

    def collect(self, nanoseconds: int) -> None:
        """Wait for the messages of this time, which other threads deliver."""

        def late() -> list[str]:
            stamps = {name: wrench.header.stamp for name, wrench in self.last.items()}
            received = {
                name for name, at in stamps.items() if at.sec * 10**9 + at.nsec == nanoseconds
            }
            return [name for name in self.mounts if name not in received]

        with self._arrival:
            if self.mounts and not self._arrival.wait_for(lambda: not late(), _TIMEOUT):
                raise GazeboError(f"Gazebo tells nothing of {late()}. What it printed may say why.")

    def clear(self) -> None:
        with self._arrival:
            self.last.clear()

    def _on_message(self, name: str, wrench: Any) -> None:
        with self._arrival:
            self.last[name] = wrench
            self._arrival.notify()


class Bodies:
    """The links, joints and sensors of one episode. `moved` says if it has had a step."""

    def __init__(self, ecm: Any, gauges: WrenchSubscriber, probe: str) -> None:
        self._ecm = ecm
        self._world = sim.World(sim.world_entity(ecm))
        self._gauges = gauges
        self._probe_name = probe
        self.moved = False

    def set_joint(self, name: str, part: str, value: float) -> None:
        getattr(self._joint(name), f"reset_{part}")(self._ecm, [value])

    def set_velocity(self, name: str, state: dict[str, Any]) -> None:
        """Set the velocity and the spin of a base link, which `state` gives in the world's frame.

        Gazebo takes a velocity in the frame that the link had before this iteration.
        """
        link = self._link(name)
        inward = link.world_pose(self._ecm).rot().rotate_vector_reverse
        velocity, spin = (state.get(part, (0, 0, 0)) for part in ("velocity", "spin"))
        link.set_linear_velocity(self._ecm, inward(math.Vector3d(*velocity)))
        link.set_angular_velocity(self._ecm, inward(math.Vector3d(*spin)))

    def place(self, name: str, state: dict[str, Any], home: Any) -> None:
        """Move a base, and with it its model, which is now at `home`."""
        if {"position", "orientation"} & set(state):
            top = name.partition("::")[0]
            now = self._link(name).world_pose(self._ecm)
            wanted = math.Pose3d(
                math.Vector3d(*state["position"]) if "position" in state else now.pos(),
                math.Quaterniond(*state["orientation"]) if "orientation" in state else now.rot(),
            )
            pose = wanted * now.inverse() * home
            self._model(top).set_world_pose_cmd(self._ecm, pose)

    def pusher(self, kind: str, name: str) -> Callable[[Any], object]:
        """Return a function that applies a force to a joint or a link for one iteration."""
        if kind == "joint":
            joint = self._joint(name)
            return lambda force: joint.set_force(self._ecm, [force])
        link, probe = self._link(name), self._probe(name)
        centre = (link.world_pose(self._ecm).inverse() * link.world_inertial_pose(self._ecm)).pos()

        def push(force: Any) -> None:
            arm = probe.world_pose(self._ecm).rot().rotate_vector(centre)
            link.add_world_wrench(self._ecm, force, arm.cross(force))

        return push

    def reader(self, kind: str, name: str, part: str) -> Callable[[], Any]:
        """Return a function that reads one quantity.

        A reset switches off Gazebo's tracking of such quantities, so this switches it on again.
        """
        if kind == "joint" and part in ("position", "velocity"):
            joint = self._joint(name)
            getattr(joint, f"enable_{part}_check")(self._ecm, True)
            read = getattr(joint, part)
            return lambda: _first(name, read(self._ecm))
        if kind == "sensor":
            reader = self._gauge_reader if name in self._gauges.mounts else self._imu_reader
            return reader(name, part)
        link = self._probe(name)
        return {
            "position": lambda: as_list(link.world_pose(self._ecm).pos()),
            "orientation": lambda: _quaternion(link.world_pose(self._ecm).rot()),
            "velocity": lambda: as_list(link.world_linear_velocity(self._ecm)),
            "spin": lambda: as_list(link.world_angular_velocity(self._ecm)),
        }[part]

    def _imu_reader(self, name: str, part: str) -> Callable[[], Any]:
        """Return a function that computes an IMU's reading from its motion.

        Gazebo's own IMU publishes nothing until the world has moved.
        """
        link, _, own = name.rpartition("::")
        imu = sim.Link(_found(name, self._link(link).sensor_by_name(self._ecm, own)))
        imu.enable_velocity_checks(self._ecm, True)
        imu.enable_acceleration_checks(self._ecm, True)

        def read() -> list[float]:
            axes = imu.world_pose(self._ecm).rot()
            if part == "orientation":
                return _quaternion(axes)
            if part == "spin":
                return as_list(axes.rotate_vector_reverse(imu.world_angular_velocity(self._ecm)))
            measured = -self._world.gravity(self._ecm)
            if self.moved:  # Until then, the acceleration is the last episode's.
                measured += imu.world_linear_acceleration(self._ecm)
            return as_list(axes.rotate_vector_reverse(measured))

        return read

    def _gauge_reader(self, name: str, part: str) -> Callable[[], Any]:
        _, frame, sign = self._gauges.mounts[name]
        ecm, (owner, _, own) = self._ecm, name.rpartition("::")
        joint, scope = self._joint(owner), owner.rpartition("::")[0]
        mounting = sim.Sensor(_found(name, joint.sensor_by_name(ecm, own))).pose(ecm)
        turn = mounting.rot().inverse() if frame == "sensor" else joint.pose(ecm).rot()
        child, parent = (
            None if end == "world" else self._probe(f"{scope}::{end}")
            for end in (joint.child_link_name(ecm), joint.parent_link_name(ecm))
        )

        def read() -> list[float]:
            if not self.moved:
                return [0.0, 0.0, 0.0]
            wrench = self._gauges.last[name]
            force, torque = (math.Vector3d(v.x, v.y, v.z) for v in (wrench.force, wrench.torque))
            vector = force if part == "force" else torque - mounting.pos().cross(force)
            vector = turn.rotate_vector(vector) * sign
            if frame == "parent" and child:
                vector = child.world_pose(self._ecm).rot().rotate_vector(vector)
            if frame == "parent" and parent:
                vector = parent.world_pose(self._ecm).rot().rotate_vector_reverse(vector)
            return as_list(vector)

        return read

    def _probe(self, link: str) -> Any:
        """Return the entity, attached to a link, from which the link's motion is read.

        Gazebo updates a link's pose and velocity only once it has moved by a micrometre, counted
        even across a reset. Those of what is fastened to it are updated in every iteration.
        """
        entity = self._link(link).visual_by_name(self._ecm, self._probe_name)
        probe = sim.Link(_found(link, entity))
        probe.enable_velocity_checks(self._ecm, True)
        return probe

    def _model(self, name: str) -> Any:
        scope, _, own = name.rpartition("::")
        inner = map(sim.Model, (self._model(scope) if scope else self._world).models(self._ecm))
        return _found(name, next((each for each in inner if each.name(self._ecm) == own), None))

    def _link(self, name: str) -> Any:
        scope, _, own = name.rpartition("::")
        return sim.Link(_found(name, self._model(scope).link_by_name(self._ecm, own)))

    def _joint(self, name: str) -> Any:
        scope, _, own = name.rpartition("::")
        return sim.Joint(_found(name, self._model(scope).joint_by_name(self._ecm, own)))


def _found(name: str, entity: Any) -> Any:
    if not entity:
        raise GazeboError(f'Gazebo has no "{name}". What it printed may say why.')
    return entity


def _first(joint: str, values: list[float] | None) -> float:
    if not values:
        raise GazeboError(f'The physics has not made "{joint}". What Gazebo printed may say why.')
    return values[0]


def as_list(vector: Any) -> list[float]:
    """Return a Gazebo vector as a list."""
    return [vector.x(), vector.y(), vector.z()]


def _quaternion(turn: Any) -> list[float]:
    sign = -1 if turn.w() < 0 else 1
    return [sign * each for each in (turn.w(), turn.x(), turn.y(), turn.z())]
