"""Reads the limits and the <mimic> of a URDF's joints, which mean the same on every engine."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from simduct.core.errors import InputError, suggest
from simduct.models.robots.ports import Port

MOVING = ("revolute", "continuous", "prismatic")


@dataclass(frozen=True)
class Mimic:
    """A <mimic>: the joint's position is `multiplier` times that of `leader`, plus `offset`.

    A chain of <mimic> has been resolved, so `leader` mimics no other joint.
    """

    leader: str
    multiplier: float
    offset: float


@dataclass(frozen=True)
class UrdfJoint:
    """A joint with one axis. A limit that the file does not give is infinite.

    Attributes:
        effort: The greatest force or torque of its motor.
        velocity: The speed beyond which its motor does not drive it.
    """

    effort: float
    velocity: float
    mimic: Mimic | None


def read_joints(file: Path, root: Element) -> dict[str, UrdfJoint]:
    """Return the joints of `root` that have one axis, by name."""
    elements = {
        joint.get("name", ""): joint
        for joint in root.findall("joint")
        if joint.get("type") in MOVING
    }
    joints = {}
    for name, joint in elements.items():
        # CAD exporters write 0 for a limit that nobody has entered.
        effort, velocity = (
            abs(_number(file, name, joint.find("limit"), key, 0)) or math.inf
            for key in ("effort", "velocity")
        )
        joints[name] = UrdfJoint(effort, velocity, _mimic(file, name, elements))
    return joints


def link_of(joint: Element, end: str) -> str:
    """Return the name of a joint's "parent" or "child" link, or "" if it has none."""
    return "" if (found := joint.find(end)) is None else found.get("link", "")


def constrained_ports(
    ports: Mapping[str, Port], joints: Mapping[str, UrdfJoint]
) -> dict[str, Port]:
    """Return `ports` with each effort as the range of a force, and no start for a mimic joint."""
    ports = dict(ports)
    for name, joint in joints.items():
        if (force := f"joint.{name}.force") not in ports:
            continue
        ports[force] = dataclasses.replace(ports[force], low=-joint.effort, high=joint.effort)
        if joint.mimic:
            for address in (f"joint.{name}.position", f"joint.{name}.velocity"):
                ports[address] = dataclasses.replace(ports[address], role="output")
    return ports


def _mimic(file: Path, name: str, elements: Mapping[str, Element]) -> Mimic | None:
    chain, multiplier, offset = [name], 1.0, 0.0
    while (element := elements[follower := chain[-1]].find("mimic")) is not None:
        if (leader := element.get("joint", "")) not in elements:
            raise InputError(
                f'{file}: joint "{follower}" mimics "{leader}", which is no revolute, continuous '
                f"or prismatic joint. {suggest(leader, elements)}"
            )
        if leader in chain:
            circle = " mimics ".join(f'"{each}"' for each in (*chain, leader))
            raise InputError(f"{file}: joint {circle}. Remove one <mimic>.")
        offset += multiplier * _number(file, follower, element, "offset", 0)
        multiplier *= _number(file, follower, element, "multiplier", 1)
        chain.append(leader)
    return Mimic(chain[-1], multiplier, offset) if len(chain) > 1 else None


def _number(file: Path, joint: str, element: Element | None, key: str, absent: float) -> float:
    if element is None or (text := element.get(key)) is None:
        return float(absent)
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)) or (element.tag == "limit" and math.isinf(number)):
            return number
    raise InputError(f'{file}: <{element.tag} {key}="{text}"> of "{joint}" must be a number.')
