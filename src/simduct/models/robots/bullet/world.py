"""Loads a robot into a private Bullet engine, and converts motion to simduct's frames.

Bullet places a link by its centre of mass and principal axes, and writes a quaternion's w last. It
does give the link's own frame too, but only in single precision.
"""

import functools
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import pybullet

from simduct.core.errors import InputError
from simduct.core.values import Floats, Value
from simduct.models.robots.bullet.robot import Robot

BASE = -1


class Client:
    """PyBullet's functions, bound to one engine without a window."""

    def __init__(self) -> None:
        self._id = pybullet.connect(pybullet.DIRECT)
        self.close = weakref.finalize(self, pybullet.disconnect, self._id)

    def __getattr__(self, name: str) -> Any:
        bound = functools.partial(getattr(pybullet, name), physicsClientId=self._id)
        setattr(self, name, bound)
        return bound


class World:
    """A robot in a private Bullet engine.

    `links` and `joints` map names to Bullet's indices. A joint has the index of its child link.
    """

    def __init__(self, robot: Robot, urdf: str, flags: int) -> None:
        self.bullet = bullet = Client()
        flags |= pybullet.URDF_USE_INERTIA_FROM_FILE | pybullet.URDF_USE_IMPLICIT_CYLINDER
        with tempfile.TemporaryDirectory(prefix="simduct-") as folder:
            (file := Path(folder, "robot.urdf")).write_text(urdf, encoding="utf-8")
            try:
                self.body = bullet.loadURDF(str(file), useFixedBase=not robot.floating, flags=flags)
            except pybullet.error:
                raise InputError(f"Bullet cannot load {robot.file}, and has printed why.") from None
        self.joints: dict[str, int] = {}
        self.links = {bullet.getBodyInfo(self.body)[0].decode(): BASE}
        for index in range(bullet.getNumJoints(self.body)):
            joint = bullet.getJointInfo(self.body, index)
            self.joints[joint[1].decode()] = self.links[joint[12].decode()] = index
        self.moving = [self.joints[name] for name in robot.joints]
        self.inertial = {}  # Each link's centre and principal axes, in its own frame.
        for index in self.links.values():
            centre, axes = bullet.getDynamicsInfo(self.body, index)[3:5]
            self.inertial[index] = centre, _from_bullet(axes)

    def centre(self, link: int) -> tuple[Value, Value, Value, Value]:
        """Return the position, principal axes, velocity and spin of a link's centre of mass."""
        if link == BASE:
            position, axes = self.bullet.getBasePositionAndOrientation(self.body)
            velocity, spin = self.bullet.getBaseVelocity(self.body)
        else:
            position, axes, *_, velocity, spin = self.bullet.getLinkState(self.body, link, 1, 1)
        return position, _from_bullet(axes), velocity, spin

    def motion(self, link: int) -> dict[str, Floats]:
        """Return the position, orientation, velocity and spin of a link's own frame."""
        position, axes, velocity, spin = self.centre(link)
        offset, (w, x, y, z) = self.inertial[link]
        orientation = _product(axes, (w, -x, -y, -z))
        arm = turned(orientation, offset)
        return {
            "position": position - arm,
            "orientation": orientation if orientation[0] >= 0 else -orientation,
            "velocity": velocity - cross(spin, arm),
            "spin": np.array(spin),
        }

    def place(
        self,
        position: Value,
        orientation: Value,
        velocity: Value = (0, 0, 0),
        spin: Value = (0, 0, 0),
    ) -> None:
        """Set the motion of the base's own frame."""
        offset, axes = self.inertial[BASE]
        arm = turned(orientation, offset)
        w, x, y, z = _product(orientation, axes)
        self.bullet.resetBasePositionAndOrientation(self.body, position + arm, (x, y, z, w))
        self.bullet.resetBaseVelocity(self.body, velocity + cross(spin, arm), spin)


def cross(a: Value, b: Value) -> Floats:
    """Return the cross product of two vectors. NumPy's takes twenty times as long for one pair."""
    (ax, ay, az), (bx, by, bz) = a, b
    return np.array((ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx))


def turned(orientation: Value, vector: Value) -> Floats:
    """Return a vector rotated by a quaternion, which is given as (w, x, y, z)."""
    w, x, y, z = orientation
    matrix: Floats = np.array(pybullet.getMatrixFromQuaternion((x, y, z, w))).reshape(3, 3)
    return matrix @ np.asarray(vector, np.float64)


def _product(a: Value, b: Value) -> Floats:
    (aw, ax, ay, az), (bw, bx, by, bz) = a, b
    return np.array(
        (
            aw * bw - ax * bx - ay * by - az * bz,
            aw * bx + ax * bw + ay * bz - az * by,
            aw * by - ax * bz + ay * bw + az * bx,
            aw * bz + ax * by - ay * bx + az * bw,
        )
    )


def _from_bullet(quaternion: Value) -> tuple[float, float, float, float]:
    x, y, z, w = quaternion
    return w, x, y, z
