"""Reads what a URDF's joints mean on every engine: their limits, <mimic> and chains."""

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
            abs(read_number(file, name, joint.find("limit"), key)) or math.inf
            for key in ("effort", "velocity")
        )
        joints[name] = UrdfJoint(effort, velocity, _mimic(file, name, elements))
    return joints


def link_of(joint: Element, end: str) -> str:
    """Return the name of a joint's "parent" or "child" link, or "" if it has none."""
    return "" if (found := joint.find(end)) is None else found.get("link", "")


def joint_chains(root: Element) -> dict[Element, list[Element]]:
    """Return for each link the joints that move it, from the nearest one to that at the base."""
    above = {link_of(joint, "child"): joint for joint in root.findall("joint")}
    chains = {}
    for link in root.findall("link"):
        chain: dict[Element, None] = {}
        name = link.get("name", "")
        while (joint := above.get(name)) is not None and joint not in chain:
            chain[joint], name = None, link_of(joint, "parent")
        chains[link] = [joint for joint in chain if joint.get("type") != "fixed"]
    return chains


def read_number(
    file: Path,
    owner: str,
    element: Element | None,
    key: str,
    absent: float = 0,
    *,
    signed: bool = True,
) -> float:
    """Return the attribute `key` of an element in the link or joint `owner`, or else `absent`.

    It must be finite, except in a <limit>. It may be negative only if it is `signed`.
    """
    if element is None or (text := element.get(key)) is None:
        return float(absent)
    with contextlib.suppress(ValueError):
        number = float(text)
        possible = math.isfinite(number) or (element.tag == "limit" and math.isinf(number))
        if possible and (signed or number >= 0):
            return number
    expected = "a number" if signed else "a number, and not negative"
    raise InputError(f'{file}: <{element.tag} {key}="{text}"> of "{owner}" must be {expected}.')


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
        offset += multiplier * read_number(file, follower, element, "offset")
        multiplier *= read_number(file, follower, element, "multiplier", 1)
        chain.append(leader)
    return Mimic(chain[-1], multiplier, offset) if len(chain) > 1 else None
