"""Reads an SDF file with all that it includes, and writes it out for Gazebo.

An included file may be of another version of SDF, in which the same words mean other things. So it
stays a document of its own: here an <sdf> within its <include>, and a file again when written.
"""

import contextlib
import copy
import math
import re
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from simduct.core.errors import InputError
from simduct.models.robots.description import locate, read_description

_MOST_INCLUDES = 1000
_SYSTEMS = "gz::sim::systems::"
_LIBRARIES = {
    "Physics": "gz-sim-physics-system",
    "UserCommands": "gz-sim-user-commands-system",
    "ForceTorque": "gz-sim-forcetorque-system",
}
# Systems that are removed. They only publish, which takes time, and some need a graphics card.
_PUBLISHERS = (
    "SceneBroadcaster",
    "Sensors",
    "Imu",
    "ForceTorque",
    "Contact",
    "JointStatePublisher",
)


def read_sdf(file: Path) -> Element:
    """Return an <sdf> element with one <world>. A lone model is put into an empty world."""
    root = _read(file, (), iter(range(_MOST_INCLUDES)))
    if len(worlds := root.findall("world")) > 1:
        raise InputError(f"{file} has {len(worlds)} worlds. Keep one.")
    if not worlds:
        if (model := root.find("model")) is None:
            raise InputError(f"{file} has neither a <world> nor a <model>.")
        root.remove(model)
        SubElement(root, "world", name="default").append(model)
    engine = root.findtext("world/plugin/engine/filename", "dartsim").strip()
    if "dartsim" not in engine:  # Gazebo crashes when a model is taken out of its Bullet.
        raise InputError(
            f'{file} asks for "{engine}", but only DART is supported. Remove <engine>.'
        )
    return root


def world_of(root: Element) -> Element:
    return root.findall("world")[0]


def physics_of(world: Element) -> Element:
    """Return the <physics> profile that a world uses."""
    profiles = world.findall("physics") or [Element("physics", type="ignored")]
    return next((each for each in profiles if is_true(each.get("default"))), profiles[0])


def gltf_parts(root: Element) -> tuple[Path, ...]:
    """Return the files in which a world's glTF meshes keep their vertices and textures."""
    meshes = [Path(uri.text or "") for uri in root.iterfind(".//geometry/mesh/uri")]
    return tuple(
        mesh.parent / unquote(name)
        for mesh in meshes
        if mesh.suffix.lower() == ".gltf"
        for name in re.findall(r'"uri"\s*:\s*"([^":]+)"', mesh.read_text("utf-8", "replace"))
    )


def runnable_copy(root: Element, step: float, systems: Collection[str]) -> Element:
    """Return a copy of the world that runs as fast as it can, with physics and `systems`."""
    world = world_of(root := copy.deepcopy(root))
    name = world.get("name") or "default"
    world.set("name", re.sub(r"(?a)[^\w-]", "_", name))  # The name becomes part of topic names.
    physics = physics_of(world)
    for child in list(world):
        if child.tag in ("physics", "gui", "gz:policies"):
            world.remove(child)
    world.append(physics)
    put(physics, "max_step_size", step)
    put(physics, "real_time_factor", 0)
    policies = SubElement(world, "gz:policies")
    SubElement(policies, "include_server_config_plugins").text = "false"
    for owner in list(root.iter()):
        for plugin in owner.findall("plugin"):
            if system_of(plugin) in (*_PUBLISHERS, "UserCommands"):
                owner.remove(plugin)
    present = {system_of(plugin) for plugin in world.findall("plugin")}
    for system, library in _LIBRARIES.items():
        if system not in present and system in ("Physics", *systems):
            SubElement(world, "plugin", filename=library, name=_SYSTEMS + system)
    return root


def write(root: Element, folder: Path) -> Path:
    """Write `root` to a new file in `folder`, and return that file.

    Each included document is taken out of `root`, and written to a file of its own.
    """
    for include in list(root.iter("include")):
        if (document := include.find("sdf")) is not None:
            include.remove(document)
            put(include, "uri", write(document, folder))
    file = folder / f"{uuid.uuid4().hex}.sdf"
    ElementTree.ElementTree(root).write(file, encoding="utf-8")
    return file


def put(element: Element, path: str, value: object) -> None:
    """Set the text at `path`, and make the elements on the way that are missing."""
    for tag in path.split("/"):
        element = SubElement(element, tag) if (child := element.find(tag)) is None else child
    element.text = str(value)


def numbers(file: Path, element: Element, path: str, *absent: float) -> list[float]:
    """Return the numbers at `path`. `absent` gives their defaults, and how many there must be."""
    if not (text := (element.findtext(path) or "").strip()):
        return [float(each) for each in absent]
    with contextlib.suppress(ValueError):
        found = [float(word) for word in text.split()]
        if len(found) == len(absent) and all(map(math.isfinite, found)):
            return found
    wanted = "a number" if len(absent) == 1 else f"{len(absent)} numbers"
    owner = f'{element.tag} "{element.get("name", "")}"'
    raise InputError(f'{file}: <{path}> of the {owner} must be {wanted}, not "{text}".')


def is_true(text: str | None) -> bool:
    return (text or "").strip().lower() in ("true", "1")


def system_of(plugin: Element) -> str:
    """Return the name of one of Gazebo's own systems, or "" for any other plugin."""
    space, _, name = plugin.get("name", "").rpartition("::")
    return name if space in ("gz::sim::systems", "ignition::gazebo::systems") else ""


def _read(file: Path, within: tuple[Path, ...], budget: Iterator[int]) -> Element:
    if file.resolve() in within:
        raise InputError(f"{file} includes itself.")
    if file.suffix == ".urdf":
        raise InputError(
            f"{file} is a URDF. Run `gz sdf -p {file.name} > robot.sdf`, and use that."
        )
    if next(budget, None) is None:
        raise InputError(f"{within[0]} includes more than the limit of {_MOST_INCLUDES:,} files.")
    root = read_description(file, "sdf")
    if not root.get("version"):
        raise InputError(f'{file} needs a version, as in <sdf version="1.9">.')
    owners = [each for each in root.iter() if each.tag in ("sdf", "world", "model")]
    includes = [include for owner in owners for include in owner.findall("include")]
    for include in includes:
        if include.find("uri") is None:
            raise InputError(f"{file} has an <include> without a <uri>.")
        if any(child.tag == "experimental:params" for child in include):
            raise InputError(f"{file} has <experimental:params>. Change the included file instead.")
    uris = [
        *(uri for include in includes for uri in include.findall("uri")),
        *root.iterfind(".//geometry/*/uri"),
        *root.iterfind(".//actor/*/filename"),
    ]
    references = [(uri.text or "").strip() for uri in uris]
    for reference in references:
        if reference.startswith(("http://", "https://")):
            raise InputError(
                f"{file} refers to {reference}, and simduct fetches nothing. Download it, as with "
                "`gz fuel download -u URL`, and refer to the copy."
            )
    paths = locate(file, references)
    for uri, reference in zip(uris, references, strict=True):
        uri.text = str(paths[reference])
    for include in includes:
        included = _model_file(Path(include.findtext("uri", "")))
        include.append(_read(included, (*within, file.resolve()), budget))
    return root


def _model_file(path: Path) -> Path:
    """Return a model's SDF file. Of a folder, that is the newest one that `model.config` lists."""
    if not path.is_dir():
        return path
    if not (config := path / "model.config").exists():
        return path / "model.sdf"
    listed = read_description(config, "model").findall("sdf")
    listed.sort(key=lambda each: [part.zfill(4) for part in each.get("version", "").split(".")])
    return path / ((listed[-1].text or "").strip() if listed else "model.sdf")
