"""Reads a URDF, and corrects what Bullet would interpret differently from other engines."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from simduct.core.errors import InputError, suggest
from simduct.core.identity import Identity
from simduct.io.fingerprint import xml_pieces
from simduct.models.robots.description import locate, read_description, read_urdf
from simduct.models.robots.inertias import MOMENTS
from simduct.models.robots.ports import IMMOVABLE, Port, body_ports, gravity_port, joint_ports
from simduct.models.robots.urdf_joints import (
    MOVING,
    UrdfJoint,
    constrained_ports,
    joint_chains,
    link_of,
    read_joints,
    read_number,
)

GRAVITY = (0.0, 0.0, -9.81)  # m/s^2

_FRICTION = 0.5  # Bullet's own default.
_TINY_MASS = 1e-12  # kg. It replaces a mass of 0, as Bullet fixes a base that weighs nothing.


@dataclass(frozen=True)
class Robot:
    """A URDF that has been read and prepared for Bullet's simulator and camera.

    Attributes:
        urdf: The text for Bullet, which can be loaded from any folder.
        joints: The dry friction of each joint that moves.
        limits: The effort, velocity and <mimic> of each joint that moves.
        home: Where a floating base starts: its position, and its roll, pitch and yaw.
    """

    file: Path
    urdf: str
    floating: bool
    floor: bool
    joints: dict[str, float]
    ports: dict[str, Port]
    limits: dict[str, UrdfJoint]
    home: tuple[float, ...]

    def _without_location(self) -> object:
        """Return the fields and the URDF in a form that does not depend on where the files are."""
        fields = {n: v for n, v in sorted(vars(self).items()) if n not in ("file", "urdf")}
        return fields, xml_pieces(self.urdf)

    __identity__ = Identity(summary=_without_location, name="")

    @property
    def pose_size(self) -> int:
        """The size of a pose: the base's position and orientation, and each joint's position."""
        return 7 + len(self.joints)


def read_robot(file: Path, *, floating: bool, floor: bool, named: Collection[str]) -> Robot:
    """Read a URDF file, and return the robot with a port for each of its addresses.

    A force on a link that cannot move is refused. On a link other than the base, it is allowed if
    `named`, the addresses that the user asked for, includes a joint's reaction.
    """
    root = read_urdf(file, read_description(file, "robot"), floating=floating)
    root.set("name", root.get("name") or "robot")
    base = _find_base(file, root)
    home = _origin(file, root.find("joint[@type='floating']"))
    if base.get("name") == "world":
        base, floating = _detach_from_world(file, root, base, floating)
    ports: dict[str, Port] = {}
    joints = {}
    for joint in root.findall("joint"):
        if _moves(file, joint):
            name, dynamics = joint.attrib["name"], joint.find("dynamics")
            damping = read_number(file, name, dynamics, "damping", signed=False)
            joints[name] = read_number(file, name, dynamics, "friction", signed=False)
            ports |= joint_ports(name, turns=joint.get("type") != "prismatic", damping=damping)
    limits = read_joints(file, root)
    ports = constrained_ports(ports, limits)
    chains = joint_chains(root)
    reactions = any(".reaction_" in at for at in named)
    for link, chain in chains.items():
        ports |= _link_ports(file, link, is_base=link is base, floating=floating)
        # A joint's reaction shows a force on any link but the base.
        if not (floating or chain) and (link is base or not reactions):
            force = f"body.{link.get('name')}.force"
            ports[force] = ports[force].refused(IMMOVABLE)
    _require_masses(file, root, chains)
    for joint in root.findall("joint"):
        for part, unit in (("reaction_force", "N"), ("reaction_torque", "N*m")):
            ports[f"joint.{joint.get('name')}.{part}"] = Port("output", unit, (3,), unasked=False)
    for texture in root.iter("texture"):
        with contextlib.suppress(InputError):  # A missing one only makes the picture plainer.
            (path,) = locate(file, [texture.get("filename", "")]).values()
            texture.set("filename", str(path))
    urdf = ElementTree.tostring(root, encoding="unicode")
    return Robot(file, urdf, floating, floor, joints, ports | gravity_port(GRAVITY), limits, home)


def _find_base(file: Path, root: Element) -> Element:
    """Return the base link, or raise unless the links form one tree.

    On any other structure, Bullet crashes or never returns.
    """
    for kind in ("link", "joint"):
        names = [each.get("name") for each in root.findall(kind)]
        if not all(names) or len(set(names)) < len(names):
            twice = next(name for name in names if not name or names.count(name) > 1)
            raise InputError(f'{file}: each {kind} needs a name of its own, not "{twice or ""}".')
    links = {link.attrib["name"]: link for link in root.findall("link")}
    parents: dict[str, str] = {}
    for joint in root.findall("joint"):
        parent, child = link_of(joint, "parent"), link_of(joint, "child")
        for name in (parent, child):
            if name not in links:
                raise InputError(
                    f'{file}: joint "{joint.get("name")}" joins the link "{name}", which is not '
                    f"there. {suggest(name, links)}"
                )
        if child in parents:
            raise InputError(f'{file}: link "{child}" has two parents, but a URDF is a tree.')
        parents[child] = parent
    bases = [name for name in links if name not in parents]
    reached = set(bases[:1])
    while more := {child for child, parent in parents.items() if parent in reached} - reached:
        reached |= more
    if not links:
        raise InputError(f"{file} has no <link>.")
    if loose := [name for name in links if name not in reached]:
        raise InputError(f'{file}: link "{loose[0]}" is not joined to the rest in one tree.')
    return links[bases[0]]


def _origin(file: Path, joint: Element | None) -> tuple[float, ...]:
    """Return the position and the roll, pitch and yaw of a joint's <origin>."""
    if joint is None or (origin := joint.find("origin")) is None:
        return (0.0,) * 6
    parts = [origin.get(key, "0 0 0").split() for key in ("xyz", "rpy")]
    with contextlib.suppress(ValueError):
        if all(len(part) == 3 for part in parts):
            return tuple(float(word) for part in parts for word in part)
    raise InputError(
        f'{file}: xyz and rpy of the joint "{joint.get("name")}" must be 3 numbers each.'
    )


def _detach_from_world(
    file: Path, root: Element, world: Element, floating: bool
) -> tuple[Element, bool]:
    """Return the base, and whether it floats, for a URDF whose root is the link "world".

    A floating joint is removed together with that link, because Bullet would make it a fixed one.
    """
    joints = [joint for joint in root.findall("joint") if link_of(joint, "parent") == "world"]
    if len(joints) == 1 and joints[0].get("type") == "floating":
        root.remove(world)
        root.remove(joints[0])
        return _find_base(file, root), True
    if floating:
        raise InputError(
            f'{file} fastens the robot to its link "world", so it cannot float. Leave out '
            "floating, or remove that link and its joint."
        )
    return world, False


def _moves(file: Path, joint: Element) -> bool:
    """Return whether a joint is not a fixed one, or raise if Bullet cannot simulate it."""
    name, kind = joint.get("name"), joint.get("type")
    if kind not in (*MOVING, "fixed"):
        raise InputError(
            f'{file}: joint "{name}" is of the type "{kind}", but Bullet takes only '
            f"{', '.join(MOVING)} and fixed ones. Make it a chain of those."
        )
    if kind in ("revolute", "prismatic") and joint.find("limit") is None:
        raise InputError(f'{file}: joint "{name}" is {kind}, and so needs a <limit>.')
    return kind != "fixed"


def _link_ports(file: Path, link: Element, *, is_base: bool, floating: bool) -> dict[str, Port]:
    name = link.attrib["name"]
    if link.find("inertial") is None:  # Bullet would give it 1 kg and 1 kg*m^2.
        inertial = SubElement(link, "inertial")
        SubElement(inertial, "mass", value="0")
        SubElement(inertial, "inertia", dict.fromkeys(MOMENTS, "0"))
    if (weight := link.find("inertial/mass")) is None or link.find("inertial/inertia") is None:
        raise InputError(f'{file}: the <inertial> of "{name}" needs a <mass> and an <inertia>.')
    mass = read_number(file, name, weight, "value", signed=False)
    if is_base and floating and not mass:
        weight.set("value", repr(_TINY_MASS))
    contact = link.find("contact/lateral_friction")
    friction = read_number(file, name, contact, "value", _FRICTION, signed=False)
    collides = link.find("collision") is not None
    ports = body_ports(
        name,
        free=is_base and floating,
        mass=0 if is_base and not floating else mass,  # A mass would set a fixed base free.
        friction=friction if collides else None,
    )
    if collides:
        ports[f"body.{name}.contact_force"] = Port("output", "N", (3,), unasked=False)
    return ports


def _require_masses(file: Path, root: Element, chains: Mapping[Element, list[Element]]) -> None:
    """Raise if a joint moves no mass, because Bullet would silently hold that joint still."""
    loaded = set()
    for link, chain in chains.items():
        if read_number(file, link.attrib["name"], link.find("inertial/mass"), "value"):
            loaded.update(chain)
    for joint in root.findall("joint"):
        if joint.get("type") != "fixed" and joint not in loaded:
            child = link_of(joint, "child")
            raise InputError(
                f'{file}: joint "{joint.get("name")}" moves no mass. Give "{child}" an <inertial>, '
                "or make the joint fixed."
            )
