"""Gives Bullet's joints the dry friction, <mimic> and limits of the URDF, which it ignores."""

import math
from collections.abc import Mapping

import pybullet

from simduct.models.robots.bullet.robot import Robot
from simduct.models.robots.bullet.world import World

_UNLIMITED_FORCE = 1e30  # N or N m
_NO_RATIO = 1e-30  # PyBullet takes a ratio of exactly 0 as none given, and keeps the ratio 1.


def constrain_joints(world: World, robot: Robot) -> None:
    """Add a gear for each <mimic> and each dry friction, and switch off Bullet's own motors."""
    for name, friction in robot.joints.items():
        joint = world.joints[name]
        # Each joint comes with a motor that holds it still.
        world.bullet.setJointMotorControl2(world.body, joint, pybullet.VELOCITY_CONTROL, force=0)
        if friction:  # A gear with the ratio 0 holds the joint still, as far as its force allows.
            _add_gear(world, joint, joint, gearRatio=_NO_RATIO, maxForce=friction)
        if mimic := robot.limits[name].mimic:
            _add_gear(
                world,
                joint,
                world.joints[mimic.leader],
                gearRatio=-mimic.multiplier or _NO_RATIO,
                relativePositionTarget=mimic.offset,
                erp=1,  # Without it, Bullet ties only the velocities, and the positions drift.
                maxForce=_UNLIMITED_FORCE,
            )


def set_motors(world: World, robot: Robot, asked: Mapping[str, float]) -> dict[int, float]:
    """Set the motors for one period, and return the further forces to apply in each solver step.

    A joint with a velocity limit gets half of its force directly. A motor that aims for the limit
    adds the other half below it, and takes up to as much away at it. So the whole force acts below
    the limit, and at the limit only as much as holds that velocity.
    """
    direct, motors = {}, []
    for name, value in asked.items():
        joint, limits = world.joints[name], robot.limits[name]
        force = math.copysign(min(abs(value), limits.effort), value)
        if math.isfinite(limits.velocity):
            force /= 2
            motors.append((joint, math.copysign(limits.velocity, force), abs(force)))
        if force:
            direct[joint] = force
    if motors:
        joints, velocities, forces = zip(*motors, strict=True)
        world.bullet.setJointMotorControlArray(
            world.body,
            joints,
            pybullet.VELOCITY_CONTROL,
            targetVelocities=velocities,
            forces=forces,
        )
    return direct


def _add_gear(world: World, joint: int, other: int, **settings: float) -> None:
    """Hold `joint` plus `gearRatio` times `other` at `relativePositionTarget`."""
    origin = (0, 0, 0)
    gear = world.bullet.createConstraint(
        world.body, joint, world.body, other, pybullet.JOINT_GEAR, (1, 0, 0), origin, origin
    )
    world.bullet.changeConstraint(gear, **settings)
