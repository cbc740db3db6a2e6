"""Finds the links, joints and sensors of a world, and the ports that they offer."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from simduct.core.errors import InputError
from simduct.core.identity import Identity
from simduct.models.robots.gazebo.joints import adapt_joint, controlled_joints, limited_force
from simduct.models.robots.gazebo.noise import Noise, noise_of
from simduct.models.robots.gazebo.sdf import is_true, numbers, physics_of, put, world_of
from simduct.models.robots.guards import default_friction, masked_friction, split
from simduct.models.robots.ports import IMMOVABLE, Port, body_ports, gravity_port, joint_ports

PROBE = "simduct_probe"

_KINDS = {"link": "body", "joint": "joint"}
_MOMENTS = {"ixx": 1, "iyy": 1, "izz": 1, "ixy": 0, "ixz": 0, "iyz": 0}  # With SDF's defaults.
_DAMPING = "axis/dynamics/damping"
_FRICTION = "surface/friction/ode/mu"
_FRAME = "force_torque/frame"
_DIRECTION = "force_torque/measure_direction"
_SENSORS = {  # The ports of each kind of sensor, by the tag of its owner and its type.
    ("link", "imu"): {
        "acceleration": Port("output", "m/s^2", (3,)),
        "spin": Port("output", "rad/s", (3,)),
        "orientation": Port("output", "", (4,)),
    },
    ("joint", "force_torque"): {
        "force": Port("output", "N", (3,)),
        "torque": Port("output", "N*m", (3,)),
    },
}


@dataclass(frozen=True)
class WorldPart:
    """A link or a joint.

    Attributes:
        scope: Its model, as in "truck::crane".
        controller: The plugin that commands it, if it is a joint.
    """

    scope: str
    element: Element
    static: bool
    controller: str | None = None

    @property
    def name(self) -> str:
        return f"{self.scope}::{self.element.get('name')}"

    @property
    def top(self) -> str:
        return self.scope.partition("::")[0]

    def end(self, which: str) -> str:
        """Return the scoped name of a joint's "parent" or "child"."""
        name = self.element.findtext(which, "").strip()
        return name if name == "world" else f"{self.scope}::{name}"


@dataclass(frozen=True)
class WorldPorts:
    """What can be read and set in a world.

    Attributes:
        ports: By address. A whole name has its scope, as "arm::elbow" does. A bare name, such as
            "elbow", is offered too if it is unique.
        whole: For each address, its form with the whole name.
        gauges: For each force-torque sensor, a topic, its frame, and its sign.
        noises: The noise of each sensor's quantity that has any, by its whole address.
        solids: The models that collide and can be made anew, with the static ones first.
        surfaces: For the friction of each link, its model, whether that is static, and the
            greatest friction of its collisions.
        replays: Whether the order of contacts, and so every bit, is the same in each process.
    """

    ports: dict[str, Port]
    whole: dict[str, str]
    gauges: dict[str, tuple[str, str, int]]
    noises: dict[str, Noise]
    solids: tuple[str, ...]
    surfaces: dict[str, tuple[str, bool, float]]
    replays: bool

    __identity__ = Identity(name="Offer")


def prepare_world(file: Path, root: Element) -> WorldPorts:
    """Return what can be read and set in a world, and add to `root` what the driver reads.

    Each link gets a probe, which is an empty visual from which its motion is read. Each
    force-torque sensor gets a gauge, which is a plain sensor at the origin of its joint.
    """
    world = world_of(root)
    parts = [part for holder in _holders(world) for part in _parts(file, holder)]
    names = Counter(f"{part.element.tag} {part.name}" for part in parts)
    if twice := [name for name, count in names.items() if count > 1]:
        raise InputError(f"{file} has the {twice[0]} twice. Give each model a name of its own.")
    links = {part.name: part for part in parts if part.element.tag == "link"}
    joints = [part for part in parts if part.element.tag == "joint" and not part.static]
    tied = world.find("joint") is not None  # Remaking a model would break a joint of the world.
    for element in world.findall("joint"):
        adapt_joint(file, element)
    children = {joint.end("child") for joint in joints}
    bases = [link for link in links.values() if link.name not in children]
    free = set() if tied else _free_links(bases, links.values(), joints)
    ports: dict[str, Port] = {}
    for joint in joints:
        adapt_joint(file, joint.element)
        if (kind := joint.element.get("type")) in ("revolute", "prismatic"):
            (damping,) = numbers(file, joint.element, _DAMPING, 0)
            ports |= joint_ports(joint.name, turns=kind != "prismatic", damping=damping)
            force = f"joint.{joint.name}.force"
            ports[force] = limited_force(file, joint.element, ports[force], joint.controller)
    for link in links.values():
        ports |= _link_ports(file, link, free=link.name in free)
        SubElement(SubElement(SubElement(link.element, "visual", name=PROBE), "geometry"), "empty")
    gauges: dict[str, tuple[str, str, int]] = {}
    noises: dict[str, Noise] = {}
    for owner in (*links.values(), *joints):
        for sensor in owner.element.findall("sensor"):
            name, kind = f"{owner.name}::{sensor.get('name')}", sensor.get("type", "")
            offered = _SENSORS.get((owner.element.tag, kind), {})
            ports |= {f"sensor.{name}.{part}": port for part, port in offered.items()}
            for quantity in offered:
                if noise := noise_of(file, sensor, quantity):
                    noises[f"sensor.{name}.{quantity}"] = noise
            if "torque" in offered:
                gauges[name] = _gauge(owner.element, sensor, len(gauges))
    if not gauges:  # A force-torque sensor would measure even a force on a fixed body.
        for name in _welded_to_world(joints) & links.keys():
            if (force := f"body.{name}.force") in ports:
                ports[force] = ports[force].refused(IMMOVABLE)
    if tied:
        ports = {address: port for address, port in ports.items() if port.role != "parameter"}
    older = numbers(file, physics_of(world), "gravity", 0, 0, -9.8)  # Where SDF 1.5 had it.
    ports |= gravity_port(numbers(file, world, "gravity", *older))
    solid = [link for link in links.values() if link.element.find("collision") is not None]
    solids = dict.fromkeys(link.top for link in sorted(solid, key=lambda link: not link.static))
    surfaces = {
        f"body.{link.name}.friction": (link.top, link.static, max(_frictions(file, link.element)))
        for link in solid
    }
    # The driver cannot order the contacts of nested models that no joint ties together.
    pieces = Counter(top for top, _ in {(b.top, b.scope) for b in bases if not b.static})
    replays = not ((tied and len(solids) > 1) or any(pieces[top] > 1 for top in solids))
    remade = () if tied else tuple(solids)
    return WorldPorts(*_with_bare_names(ports), gauges, noises, remade, surfaces, replays)


def require_frictions_count(offer: WorldPorts, changes: Mapping[str, float]) -> None:
    """Raise if a link's friction can be above that of every link that it can touch.

    That is allowed if the user also sets the friction of one of those links.
    `changes` has the highest value of each parameter that the user sets.
    """
    for address in sorted(changes.keys() & offer.surfaces.keys()):
        model, static, _ = offer.surfaces[address]
        rivals = {
            at: friction
            for at, (other, still, friction) in offer.surfaces.items()
            if other != model and not (static and still)
        }
        if rivals and changes.keys().isdisjoint(rivals) and changes[address] > max(rivals.values()):
            rival = max(rivals, key=rivals.__getitem__)
            name, friction = split(rival)[1], rivals[rival]
            rule = f'Gazebo takes the lower of two frictions, and "{name}" has {friction:g}'
            raise masked_friction(address, changes[address], rule, rival)


def altered(file: Path, root: Element, model: str, changes: Mapping[str, float]) -> Element:
    """Return an <sdf> of one of the world's models, with changed parameters and no pose."""
    original = next(each for each in _holders(world_of(root)) if _name(each) == model)
    holder = copy.deepcopy(original)
    holder.attrib.pop("placement_frame", None)
    holder[:] = [child for child in holder if child.tag not in ("pose", "placement_frame")]
    parts = {(_KINDS[part.element.tag], part.name): part.element for part in _parts(file, holder)}
    for address, value in changes.items():
        kind, name, parameter = split(address)
        if (element := parts.get((kind, name))) is None:
            continue
        if parameter == "damping":
            put(element, _DAMPING, value)
        elif parameter == "friction":
            for collision in element.findall("collision"):
                put(collision, _FRICTION, value)
                put(collision, f"{_FRICTION}2", value)
        else:
            scale = value / numbers(file, element, "inertial/mass", 1)[0]
            put(element, "inertial/mass", value)
            for moment, absent in _MOMENTS.items():
                path = f"inertial/inertia/{moment}"
                put(element, path, scale * numbers(file, element, path, absent)[0])
    document = Element("sdf", root.attrib)
    document.append(holder)
    return document


def _holders(owner: Element) -> list[Element]:
    """Return the <model> children of an element, and its <include> children that hold a model."""
    return [each for each in owner if each.tag == "model" or each.find("sdf/model") is not None]


def _model(holder: Element) -> Element:
    return holder if holder.tag == "model" else holder.findall("sdf/model")[0]


def _name(holder: Element) -> str:
    return (holder.findtext("name") or "").strip() or _model(holder).get("name", "")


def _parts(
    file: Path,
    holder: Element,
    scope: str = "",
    static: bool = False,
    controlled: Mapping[str, str] | None = None,
) -> Iterator[WorldPart]:
    """Yield the links and joints of a model and of its nested models.

    `controlled` has the joints that plugins of the enclosing models command, by scoped name.
    """
    model = _model(holder)
    if not is_true(holder.get("merge")):
        scope = f"{scope}::{_name(holder)}".removeprefix("::")
    if not scope:
        raise InputError(f"{file}: each model of the world needs a name, and may not be merged.")
    static = static or is_true(holder.findtext("static") or model.findtext("static"))
    own = controlled_joints(model) | controlled_joints(holder)  # An <include> can add plugins.
    controlled = {**(controlled or {}), **{f"{scope}::{name}": by for name, by in own.items()}}
    for each in model:
        if each.tag in _KINDS:
            yield WorldPart(scope, each, static, controlled.get(f"{scope}::{each.get('name')}"))
    for inner in _holders(model):
        yield from _parts(file, inner, scope, static, controlled)


def _free_links(
    bases: list[WorldPart], links: Iterable[WorldPart], joints: list[WorldPart]
) -> set[str]:
    """Return the base of each model that is all one piece, and not fastened to the world."""
    held = {joint.top for joint in joints if joint.end("parent") == "world"}
    held |= {link.top for link in links if link.static}
    pieces = Counter(link.top for link in bases)
    return {link.name for link in bases if link.top not in held and pieces[link.top] == 1}


def _welded_to_world(joints: list[WorldPart]) -> set[str]:
    """Return the links that are attached to the world by fixed joints alone."""
    welds = [joint for joint in joints if joint.element.get("type") == "fixed"]
    held = {"world"}
    while more := {weld.end("child") for weld in welds if weld.end("parent") in held} - held:
        held |= more
    return held


def _frictions(file: Path, link: Element) -> list[float]:
    """Return the frictions of a link's collisions, in both directions."""
    return [
        numbers(file, collision, path, 1)[0]
        for collision in link.findall("collision")
        for path in (_FRICTION, f"{_FRICTION}2")
    ]


def _link_ports(file: Path, link: WorldPart, *, free: bool) -> dict[str, Port]:
    element, frictions = link.element, _frictions(file, link.element)
    computed = any(is_true(each.get("auto")) for each in element.findall("inertial"))
    ports = body_ports(
        link.name,
        free=free,
        mass=0 if link.static or computed else numbers(file, element, "inertial/mass", 1)[0],
        friction=default_friction(frictions) if frictions else None,
    )
    if link.static:  # Its pose is seldom of interest, but its friction is.
        for part in ("force", "velocity", "spin"):
            del ports[f"body.{link.name}.{part}"]
        return {at: dataclasses.replace(p, unasked=p.role != "output") for at, p in ports.items()}
    return ports


def _gauge(joint: Element, sensor: Element, number: int) -> tuple[str, str, int]:
    """Add a plain sensor at the joint's origin, from which the driver computes the user's.

    Gazebo gets the torque wrong for one that is both moved and turned.
    """
    gauge = SubElement(joint, "sensor", name=f"{PROBE}_{number}", type="force_torque")
    put(gauge, "topic", topic := f"/simduct/{number}")
    put(gauge, _FRAME, "sensor")
    put(gauge, _DIRECTION, "parent_to_child")
    sign = 1 if sensor.findtext(_DIRECTION, "").strip() == "parent_to_child" else -1
    return topic, sensor.findtext(_FRAME, "child").strip(), sign


def _with_bare_names(ports: Mapping[str, Port]) -> tuple[dict[str, Port], dict[str, str]]:
    """Return the ports with a second address, without the scope, for each unique bare name.

    Also return the scoped address for each address. A signal that the user does not name is called
    after the bare name.
    """
    owners = {split(address)[:2] for address in ports}
    uses = Counter((kind, name.rpartition("::")[2]) for kind, name in owners)
    offered, whole = {}, {}
    for address, port in ports.items():
        kind, name, part = split(address)
        offered[address], whole[address] = port, address
        if name and uses[kind, bare := name.rpartition("::")[2]] == 1:
            offered[address] = dataclasses.replace(port, unasked=False)
            offered[f"{kind}.{bare}.{part}"], whole[f"{kind}.{bare}.{part}"] = port, address
    return offered, whole
