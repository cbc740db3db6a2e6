"""Steps a robot in Bullet."""

import math
from collections.abc import Mapping

import numpy as np
import pybullet

from simduct.core.errors import InputError
from simduct.core.values import POSE, Floats, Value
from simduct.models.robots.bullet.joints import constrain_joints, set_motors
from simduct.models.robots.bullet.loads import Reactions, contacts
from simduct.models.robots.bullet.robot import GRAVITY, Robot
from simduct.models.robots.bullet.world import BASE, World
from simduct.models.robots.guards import FASTEST, blown_up, require_physical, split
from simduct.models.robots.ports import RobotWiring

_UNCLAMPED = 1e3 * FASTEST  # Bullet would silently hold every speed to 100.
_LARGEST_TURN = math.pi / 4  # rad. Bullet silently turns a base by no more than this in a step.
_LARGEST_FRICTION = 10.0  # Bullet silently holds the friction of a contact to this.


class BulletSimulator:
    """One running simulation of a robot in Bullet."""

    def __init__(self, robot: Robot, wiring: RobotWiring, period: float, substeps: int) -> None:
        self._robot = robot
        self._wiring = wiring
        self._substeps = substeps
        self._step = period / substeps
        self._needs_reload = self._stepped = False
        x, y, z, w = pybullet.getQuaternionFromEuler(robot.home[3:])
        self._gravity: Value = GRAVITY
        self._home = {"position": robot.home[:3], "orientation": (w, x, y, z)}
        self._load()

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        if self._needs_reload:
            self.close()
            self._load()
        world, bullet = self._world, self._world.bullet
        bullet.restoreState(self._snapshot)
        self._needs_reload = self._stepped = False
        joints = {joint: {"position": 0.0, "velocity": 0.0} for joint in world.moving}
        base: dict[str, Value] = {}
        for address, given in self._wiring.scatter(values):
            kind, name, part = split(address)
            value = require_physical(address, given)
            if (role := self._robot.ports[address].role) == "parameter":
                self._set_parameter(address, value)
            elif role == "state":
                (base if kind == "body" else joints[world.joints[name]])[part] = value
        for name, limits in self._robot.limits.items():
            if mimic := limits.mimic:
                follower, leader = joints[world.joints[name]], joints[world.joints[mimic.leader]]
                follower["position"] = mimic.multiplier * leader["position"] + mimic.offset
                follower["velocity"] = mimic.multiplier * leader["velocity"]
        for joint, state in joints.items():
            bullet.resetJointState(world.body, joint, state["position"], state["velocity"])
        if self._robot.floating:
            world.place(**(self._home | base))
            if self._robot.floor and "position" not in base:
                touching = bullet.getClosestPoints(world.body, self._floor, 0)
                lift = max((-point[8] for point in touching), default=0)
                lifted = np.add(self._home["position"], (0, 0, lift))
                world.place(**(self._home | base | {"position": lifted}))
        return self._outputs()

    def advance(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        world, bullet, body = self._world, self._world.bullet, self._world.body
        asked, pushes = {}, {}
        for address, value in self._wiring.scatter(inputs):
            kind, name, _ = split(address)
            if kind == "joint":
                asked[name] = value
            elif np.any(value):
                pushes[world.links[name]] = value
        direct = set_motors(world, self._robot, asked)
        joints, forces = list(direct), list(direct.values())
        # Bullet's own substeps would keep the joints' damping force constant over the period.
        for remaining in range(self._substeps, 0, -1):
            if remaining == 1:
                self._reactions.before_last_step(pushes)
            if joints:
                bullet.setJointMotorControlArray(
                    body, joints, pybullet.TORQUE_CONTROL, forces=forces
                )
            for link, push in pushes.items():
                centre = world.centre(link)[0]
                bullet.applyExternalForce(body, link, push, centre, pybullet.WORLD_FRAME)
            bullet.stepSimulation()
        self._stepped = True
        return self._outputs()

    def close(self) -> None:
        self._world.bullet.close()

    def _load(self) -> None:
        robot = self._robot
        self._world = world = World(robot, robot.urdf, pybullet.URDF_IGNORE_VISUAL_SHAPES)
        bullet, body = world.bullet, world.body
        bullet.setPhysicsEngineParameter(fixedTimeStep=self._step, deterministicOverlappingPairs=1)
        bullet.setGravity(*GRAVITY)
        bullet.changeDynamics(
            body, BASE, linearDamping=0, angularDamping=0, maxJointVelocity=_UNCLAMPED
        )
        constrain_joints(world, robot)
        read = (at for name in self._wiring.interface.measured for at in self._wiring.of(name))
        measured = [name for _, name, part in map(split, read) if part.startswith("reaction_")]
        self._reactions = Reactions(world, measured, self._step)
        if robot.floor:
            plane = bullet.createCollisionShape(pybullet.GEOM_PLANE)
            self._floor = bullet.createMultiBody(0, plane)
            # Bullet multiplies the frictions of two bodies.
            bullet.changeDynamics(self._floor, BASE, lateralFriction=1)
        self._moments = {
            link: np.array(bullet.getDynamicsInfo(body, link)[2]) for link in world.links.values()
        }
        # A snapshot taken after a step would not replay exactly.
        self._snapshot = bullet.saveState()

    def _set_parameter(self, address: str, value: Value) -> None:
        world, change = self._world, self._world.bullet.changeDynamics
        (_, name, part), in_file = split(address), self._robot.ports[address].default
        if part == "gravity":
            world.bullet.setGravity(*value)
            self._gravity = np.array(value)
        elif part == "damping":
            change(world.body, world.joints[name], jointDamping=value)
        elif part == "friction":
            if value > _LARGEST_FRICTION and value != in_file:
                raise InputError(
                    f'"{address}" is {value:g}, but Bullet holds a friction to '
                    f"{_LARGEST_FRICTION:g}. Narrow its start."
                )
            change(world.body, world.links[name], lateralFriction=value)
        else:  # Given a mass alone, Bullet works out an inertia from the collision shape.
            link, scale = world.links[name], value / in_file
            change(world.body, link, mass=value, localInertiaDiagonal=self._moments[link] * scale)

    def _outputs(self) -> Mapping[str, Value]:
        world = self._world
        states = world.bullet.getJointStates(world.body, world.moving) or ()
        joints = dict(zip(self._robot.joints, states, strict=True))
        motions = {BASE: world.motion(BASE)}
        if reason := self._blow_up_reason(joints, motions[BASE]):
            self._needs_reload = True  # A snapshot does not clear all that a NaN has reached.
            interface = self._wiring.interface
            return interface.named(blown_up(interface, f"Bullet blew up: {reason}", self._step))

        def read(address: str) -> Value:
            if address == POSE:
                base = motions[BASE]
                return np.concatenate(
                    (base["position"], base["orientation"], [state[0] for state in states])
                )
            kind, name, part = split(address)
            if part in ("reaction_force", "reaction_torque", "contact_force"):
                return self._force(name, part) if self._stepped else np.zeros(3)
            if kind == "joint":
                return joints[name][part == "velocity"]
            if (link := world.links[name]) not in motions:
                motions[link] = world.motion(link)
            return motions[link][part]

        return self._wiring.gather(read)

    def _blow_up_reason(
        self, joints: Mapping[str, Value], base: Mapping[str, Floats]
    ) -> str | None:
        for name, state in joints.items():
            if not abs(state[1]) < FASTEST:
                return f'the velocity of the joint "{name}" is {state[1]:.3g}'
        if not (speed := math.hypot(*base["velocity"])) < FASTEST:
            return f"the base moves at {speed:.3g} m/s"
        if not (spin := math.hypot(*base["spin"])) * self._step < _LARGEST_TURN:
            return f"the base turns at {spin:.3g} rad/s, which is faster than a step can follow"
        return None

    def _force(self, name: str, part: str) -> Floats:
        """Return a contact force or a joint reaction of the last solver step, in world axes."""
        if part == "contact_force":
            touches = contacts(self._world, self._world.links[name])
            return sum((force for _, force in touches), np.zeros(3))
        return self._reactions.of(name, self._gravity)[part]
