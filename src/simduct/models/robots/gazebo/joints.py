"""Adapts or refuses the joints that Gazebo's physics would not simulate as the SDF says."""

import dataclasses
import math
from pathlib import Path
from xml.etree.ElementTree import Element

from simduct.core.errors import InputError
from simduct.models.robots.gazebo.sdf import numbers, system_of
from simduct.models.robots.ports import Port

_MADE_FIXED = {
    "gearbox": "Model the gear in MJCF, and use Mujoco.",
    "revolute2": "Make it two revolute joints, with a light link between them.",
}
_CONTROLLERS = (
    "JointController",
    "JointPositionController",
    "JointTrajectoryController",
    "DiffDrive",
    "AckermannSteering",
    "MecanumDrive",
)


def adapt_joint(file: Path, joint: Element) -> None:
    """Rewrite a joint so that DART makes it as the file means it, or raise if DART cannot.

    Gazebo only prints a line, and goes on with a fixed joint or without the <mimic>.
    """
    name, kind = joint.get("name"), joint.get("type", "")
    if kind in _MADE_FIXED:
        raise InputError(
            f'{file}: joint "{name}" is of the type "{kind}", which DART would make a fixed joint. '
            f"{_MADE_FIXED[kind]}"
        )
    if joint.find("*/mimic") is not None:
        raise InputError(
            f'{file}: joint "{name}" has a <mimic>, which DART would ignore. Remove it and drive '
            "both joints, or load the robot as a URDF with Mujoco or Bullet."
        )
    if kind == "continuous":  # DART would make this one fixed too.
        joint.set("type", "revolute")
        for limit in joint.findall("axis/limit"):
            limit[:] = [child for child in limit if child.tag not in ("lower", "upper")]


def controlled_joints(model: Element) -> dict[str, str]:
    """Return the joints that a plugin of `model` commands, each with the name of that plugin."""
    return {
        (child.text or "").strip(): system
        for plugin in model.findall("plugin")
        if (system := system_of(plugin)) in _CONTROLLERS
        for child in plugin
        if child.tag == "joint_name" or child.tag.endswith("_joint")
    }


def limited_force(file: Path, joint: Element, force: Port, controller: str | None) -> Port:
    """Return the port `force` of a joint with the file's effort as its range, or refused."""
    if controller:
        return force.refused(
            f"the file's {controller} plugin commands that joint too, and one command would "
            "replace the other. Remove the plugin."
        )
    effort, velocity = (_limit(file, joint, tag) for tag in ("effort", "velocity"))
    if not (effort and velocity):
        return force.refused(
            f"the joint's <{'velocity' if effort else 'effort'}> limit is 0, so that no force "
            "moves it. Give it a limit above 0, or remove the limit."
        )
    return dataclasses.replace(force, low=-effort, high=effort)


def _limit(file: Path, joint: Element, tag: str) -> float:
    """Return a limit of a joint. SDF writes "inf" or a negative number for none."""
    path = f"axis/limit/{tag}"
    if joint.findtext(path, "").strip().lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    (limit,) = numbers(file, joint, path, -1)
    return math.inf if limit < 0 else limit
