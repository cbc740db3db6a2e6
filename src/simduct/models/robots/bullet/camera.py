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
from simduct.models.robots.framing import Box, Framing

_YAW, _PITCH = 20.0, -15.0  # Degrees. From -y, so that x runs to the right.
_TILE = 2.0  # m, after which the floor's pattern repeats.


class BulletCamera:
    """Draws a robot from its pose, in a Bullet world of its own."""

    def __init__(self, robot: Robot, size: tuple[int, int]) -> None:
        self._size = width, height = size
        self._world = world = World(robot, _with_visual_collisions(robot.urdf), flags=0)
        shapes = world.bullet.getCollisionShapeData
        self._seen = [link for link in world.links.values() if shapes(world.body, link)]
        self._floor = None
        if robot.floor:
            self._floor = world.bullet.loadURDF(
                str(Path(pybullet_data.getDataPath(), "plane.urdf"))
            )
        self._framing = framing = Framing(self._random_extent, size, floating=robot.floating)
        self._projection = pybullet.computeProjectionMatrixFOV(
            framing.upright_degrees, width / height, framing.distance / 50, framing.distance * 50
        )

    def __call__(self, pose: Floats) -> NDArray[np.uint8]:
        world, (width, height) = self._world, self._size
        if not (np.isfinite(pose).all() and pose[3:7].any()):
            return np.full((height, width, 3), 255, np.uint8)
        self._pose(pose[:3], pose[3:7], pose[7:])
        target = self._framing.target(self._extent(), pose[:3])
        if self._floor is not None:
            x, y = np.round(target[:2] / _TILE) * _TILE
            world.bullet.resetBasePositionAndOrientation(self._floor, (x, y, 0), (0, 0, 0, 1))
        view = pybullet.computeViewMatrixFromYawPitchRoll(
            target, self._framing.distance, _YAW, _PITCH, 0, 2
        )
        pixels = world.bullet.getCameraImage(
            width,
            height,
            view,
            self._projection,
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

    def _extent(self) -> Box:
        """Return a bounding box of all visible links."""
        if not self._seen:
            return np.zeros(3), np.zeros(3)
        boxes = np.array([self._world.bullet.getAABB(self._world.body, i) for i in self._seen])
        return boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)

    def _random_extent(self, random: np.random.Generator) -> Box:
        """Turn the hinges to random angles, and return the robot's bounding box."""
        world, ranges = self._world, []
        for joint in world.moving:
            info = world.bullet.getJointInfo(world.body, joint)
            turns = info[8:10] if info[8] <= info[9] else (-math.pi, math.pi)
            ranges.append((0, 0) if info[2] == pybullet.JOINT_PRISMATIC else turns)
        joints = np.array([random.uniform(*each) for each in ranges])
        self._pose(np.zeros(3), np.array([1.0, 0, 0, 0]), joints)
        return self._extent()


def _with_visual_collisions(urdf: str) -> str:
    """Return the URDF with its visual shapes as collision shapes, as Bullet measures only those."""
    root = ElementTree.fromstring(urdf)
    for link in root.findall("link"):
        if visuals := link.findall("visual"):
            for collision in link.findall("collision"):
                link.remove(collision)
            for visual in visuals:
                link.append(collision := copy.deepcopy(visual))
                collision.tag = "collision"
    return ElementTree.tostring(root, encoding="unicode")
