"""Draws a robot with Bullet's software renderer, which needs no display."""

import copy
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pybullet
import pybullet_data
from numpy.typing import NDArray

from simduct.core.values import Floats
from simduct.models.robots.bullet.robot import Robot
from simduct.models.robots.bullet.world import World

_OPENING = 35.0  # Degrees, across the picture's shorter side.
_YAW, _PITCH = 20.0, -15.0  # Degrees. From -y, so that x runs to the right.
_TILE = 2.0  # m, after which the floor's pattern repeats.
_TRIALS = 64


class Camera:
    """It frames all that the robot's hinges can reach, and follows a robot that leaves that."""

    def __init__(self, robot: Robot, size: tuple[int, int]) -> None:
        self._size = width, height = size
        self._world = world = World(robot, _solid(robot.urdf), flags=0)
        shapes = world.bullet.getCollisionShapeData
        self._seen = [link for link in world.links.values() if shapes(world.body, link)]
        self._floor = None
        if robot.floor:
            self._floor = world.bullet.loadURDF(
                str(Path(pybullet_data.getDataPath(), "plane.urdf"))
            )
        low, high = self._reach()
        self._centre = (low + high) / 2
        self._half = max((high - low).max() / 2, 1e-3) * (1.4 if robot.floating else 1.05)
        slope = math.tan(math.radians(_OPENING / 2))
        self._distance = 1.25 * self._half / slope
        upright = 2 * math.degrees(math.atan(slope * max(height / width, 1)))
        self._lens = pybullet.computeProjectionMatrixFOV(
            upright, width / height, self._distance / 50, self._distance * 50
        )

    def __call__(self, pose: Floats) -> NDArray[np.uint8]:
        world, (width, height) = self._world, self._size
        if not (np.isfinite(pose).all() and pose[3:7].any()):
            return np.full((height, width, 3), 255, np.uint8)
        self._pose(pose[:3], pose[3:7], pose[7:])
        (low, high), target = self._extent(), self._centre + pose[:3]
        target = np.minimum(np.maximum(target, high - self._half), low + self._half)
        if self._floor is not None:
            x, y = np.round(target[:2] / _TILE) * _TILE
            world.bullet.resetBasePositionAndOrientation(self._floor, (x, y, 0), (0, 0, 0, 1))
        view = pybullet.computeViewMatrixFromYawPitchRoll(
            target, self._distance, _YAW, _PITCH, 0, 2
        )
        pixels = world.bullet.getCameraImage(
            width,
            height,
            view,
            self._lens,
            lightDirection=(1, -2, 3),
            renderer=pybullet.ER_TINY_RENDERER,
            flags=pybullet.ER_NO_SEGMENTATION_MASK,
        )[2]
        return np.asarray(pixels, np.uint8).reshape(height, width, 4)[..., :3].copy()

    def _pose(self, position: Floats, orientation: Floats, joints: Floats) -> None:
        world = self._world
        world.place(position, orientation)
        for joint, value in zip(world.moving, joints, strict=True):
            world.bullet.resetJointState(world.body, joint, value)

    def _extent(self) -> tuple[Floats, Floats]:
        """The corners of a box about all that can be seen."""
        if not self._seen:
            return np.zeros(3), np.zeros(3)
        boxes = np.array([self._world.bullet.getAABB(self._world.body, i) for i in self._seen])
        return boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)

    def _reach(self) -> tuple[Floats, Floats]:
        """Slides are left out, as one may be a rail that is far longer than the robot."""
        world, ranges = self._world, []
        for joint in world.moving:
            info = world.bullet.getJointInfo(world.body, joint)
            turns = info[8:10] if info[8] <= info[9] else (-math.pi, math.pi)
            ranges.append((0, 0) if info[2] == pybullet.JOINT_PRISMATIC else turns)
        random = np.random.default_rng(0)
        corners: list[Floats] = []
        for _ in range(_TRIALS):
            joints = np.array([random.uniform(*each) for each in ranges])
            self._pose(np.zeros(3), np.array([1.0, 0, 0, 0]), joints)
            corners += self._extent()
        return np.min(corners, axis=0), np.max(corners, axis=0)


def _solid(urdf: str) -> str:
    """With what is seen as what collides, as Bullet measures only that."""
    root = ElementTree.fromstring(urdf)
    for link in root.findall("link"):
        if visuals := link.findall("visual"):
            for collision in link.findall("collision"):
                link.remove(collision)
            for visual in visuals:
                link.append(collision := copy.deepcopy(visual))
                collision.tag = "collision"
    return ElementTree.tostring(root, encoding="unicode")
