"""Reads MJCF and URDF into MuJoCo."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import mujoco

from simduct.core.errors import InputError
from simduct.io.files import read_text
from simduct.models.robots.description import MOST_BYTES, read_description, read_urdf
from simduct.models.robots.urdf_joints import UrdfJoint, read_joints

_SKY = mujoco.mjtTexture.mjTEXTURE_SKYBOX
_URDF_STEP = 0.001  # s
_ONLY_SLIDES = 2  # In `body_simple`.
_HIGHEST = 1e3  # m
_MESHES = (".stl", ".obj", ".msh")
_URDF_COMPILER = {  # Keep every link, and its looks.
    "fusestatic": "false",
    "discardvisual": "false",
    "strippath": "false",
    "balanceinertia": "true",
    "boundmass": "1e-9",
    "boundinertia": "1e-12",
}


def read_spec(file: Path, *, floating: bool, floor: bool) -> tuple[Any, dict[str, UrdfJoint]]:
    """Return the file as an `MjSpec`, and the joints of a URDF with their limits."""
    root = read_description(file, "mujoco", "robot")
    joints = read_joints(file, root) if root.tag == "robot" else {}
    if floating and root.tag == "mujoco":
        raise InputError(f"floating is for URDF. In {file}, give the body a <freejoint/>.")
    with _as_input_error(file):
        if root.tag == "mujoco":
            spec = _read_mjcf(file)
        else:
            _require_open_ranges(file, root)
            spec = mujoco.MjSpec.from_string(_for_mujoco(file, root, floating))
            _mount(file, spec, floating)
            _take_frictions(spec, root)
        if floor:
            _add_floor(spec)
        if floor and floating:
            _rest_on_floor(spec)
    if all(texture.type != _SKY for texture in spec.textures):  # It would be drawn on black.
        shades = {"rgb1": [0.7, 0.8, 0.92], "rgb2": [1, 1, 1], "width": 32, "height": 32}
        spec.add_texture(type=_SKY, builtin=mujoco.mjtBuiltin.mjBUILTIN_GRADIENT, **shades)
    return spec, joints


def compiled(file: Path, spec: Any) -> Any:
    """Return `spec` compiled, or raise `InputError` with MuJoCo's reason."""
    with _as_input_error(file):
        return spec.compile()


def compiled_in_general_form(file: Path, spec: Any, model: Any) -> Any:
    """Compile `spec` again, without assuming that the inertias of `model` stay diagonal.

    A body that only slides is left simple, as MuJoCo would otherwise soften its constraints.
    """
    for body in spec.bodies:
        body.simple = int(model.body_simple[body.id] == _ONLY_SLIDES)
    return compiled(file, spec)


def enable_sensors(model: Any) -> None:
    """Undo <flag sensor="disable"/>, under which all sensors read 0. The motion stays the same."""
    model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)


@contextlib.contextmanager
def _as_input_error(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, mujoco.FatalError) as error:
        reason = " ".join(str(error).split())
        meshes = "\nIt reads meshes as binary STL, OBJ or MSH. MeshLab and Blender convert others."
        about_meshes = re.search(r"(?i)\b(stl|dae|decoder)\b", reason)
        raise InputError(
            f"MuJoCo cannot load {file}: {reason}{meshes * bool(about_meshes)}"
        ) from None


def _read_mjcf(file: Path) -> Any:
    """Return the `MjSpec` of an MJCF file with any ending and encoding.

    MuJoCo goes by the ending and reads only UTF-8, so it is given the text as a virtual file.
    """
    name = str(file.with_suffix(".xml"))
    with mujoco.MjVfs() as files:
        files[name] = read_text(file, MOST_BYTES).encode()
        return mujoco.MjSpec.from_file(name, vfs=files)


def _for_mujoco(file: Path, root: Element, floating: bool) -> str:
    """Return a URDF's text, prepared for MuJoCo. Its own <mujoco> settings take precedence."""
    own = _child(root, "mujoco")
    compiler = _child(own, "compiler")
    if folder := compiler.attrib.pop("meshdir", None):
        for mesh in root.iter("mesh"):
            if (path := file.parent / folder / Path(mesh.get("filename", "")).name).is_file():
                mesh.set("filename", str(path))
    for link in read_urdf(file, root, floating=floating).findall("link"):
        for visual in link.findall("visual"):
            names = (mesh.get("filename", "").lower() for mesh in visual.iter("mesh"))
            if not all(name.endswith(_MESHES) for name in names):
                link.remove(visual)  # Such as COLLADA. Only the picture lacks it.
    compiler.attrib = _URDF_COMPILER | compiler.attrib | {"strippath": "false"}
    _child(own, "option").attrib.setdefault("timestep", str(_URDF_STEP))
    return ElementTree.tostring(root, "unicode")


def _require_open_ranges(file: Path, root: Element) -> None:
    """Raise for a joint whose limits allow no motion, which MuJoCo would leave without limits."""
    for joint in root.findall("joint"):
        limit = joint.find("limit[@lower][@upper]")
        if limit is None or joint.get("type") not in ("revolute", "prismatic"):
            continue
        if float(limit.attrib["lower"]) == float(limit.attrib["upper"]):
            raise InputError(
                f'{file}: joint "{joint.get("name")}" has the same lower and upper limit, which '
                'MuJoCo would ignore. Make it "fixed" or "continuous", or give it a range.'
            )


def _child(parent: Element, tag: str) -> Element:
    return SubElement(parent, tag) if (found := parent.find(tag)) is None else found


def _mount(file: Path, spec: Any, floating: bool) -> None:
    bases = spec.worldbody.bodies
    if floating:
        if len(bases) != 1 or bases[0].joints:
            raise InputError(f"{file} joins its robot to the world, so it cannot be floating.")
        bases[0].add_freejoint()
        return
    # MuJoCo lets a link collide with its parent if that is fixed, and the two usually overlap.
    fixed, first = list[Any](), list[Any]()
    for body in (waiting := list(bases)):
        (first if body.joints else fixed).append(body)
        waiting.extend([] if body.joints else body.bodies)
    for moving in first:
        for still in fixed:
            spec.add_exclude(bodyname1=moving.name, bodyname2=still.name)


def _take_frictions(spec: Any, root: Element) -> None:
    """Copy each <lateral_friction>, which PyBullet adds to URDF and MuJoCo ignores, to `spec`."""
    for link in root.findall("link"):
        for friction in link.findall("contact/lateral_friction[@value]"):
            for geom in spec.body(link.get("name")).geoms:
                geom.friction[0] = float(friction.attrib["value"])


def _rest_on_floor(spec: Any) -> None:
    """Move a floating base so that the robot rests on the floor.

    A base at z = 0 usually has legs below the floor, which would throw it into the air.
    """
    data = mujoco.MjData(model := spec.compile())
    mujoco.mj_kinematics(model, data)
    floor = model.geom("simduct_floor").id
    solid = (g for g in range(model.ngeom) if g != floor and model.geom_contype[g])
    gaps = (mujoco.mj_geomDistance(model, data, floor, geom, _HIGHEST, None) for geom in solid)
    spec.worldbody.bodies[0].pos[2] -= min(gaps, default=0)


def _add_floor(spec: Any) -> None:
    spec.add_texture(
        name="simduct_floor",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=[0.85, 0.87, 0.9],
        rgb2=[0.72, 0.75, 0.8],
        width=64,
        height=64,
    )
    material = spec.add_material(name="simduct_floor", texuniform=True, texrepeat=[2, 2])
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "simduct_floor"
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    floor = spec.worldbody.add_geom(
        name="simduct_floor", type=plane, size=[0, 0, 1], material="simduct_floor"
    )
    floor.friction[0] = 0  # The greater of two frictions counts, so the body's own then decides.
