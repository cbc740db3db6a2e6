"""Reads the XML that describes a robot, and finds the files that it refers to."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from simduct.core.errors import InputError, log
from simduct.io.files import read_text
from simduct.models.robots.inertias import correct_inertias

MOST_BYTES = 50 * 10**6
DEEPEST = 500  # The limit of nested elements.

_XACRO = re.compile(r"</?xacro:\w+|\$\{[^}\n]*\}|\$\((?:find|arg|env|optenv|eval) [^)\n]*\)")
_UNREAD = re.compile(r"<!--.*?-->|<\?xml\s[^>]*>", re.DOTALL)
_IGNORED = re.compile(r"<!--.*?-->|<plugin\b[^>]*(?<!/)>.*?</plugin>", re.DOTALL)
_SEARCHED = ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH", "GZ_SIM_RESOURCE_PATH")


def read_description(file: Path, *roots: str) -> Element:
    """Return the root element of an XML file, or raise unless its tag is one of `roots`."""
    text = read_text(file, MOST_BYTES)
    bare = _IGNORED.sub(lambda found: "\n" * found[0].count("\n"), text)
    if found := _XACRO.search(bare):
        line = bare.count("\n", 0, found.start()) + 1
        raise InputError(
            f'{file}, line {line}: "{found[0]}" is xacro that has not been expanded. '
            f"Run `xacro {file.name} > robot.urdf`, and load that."
        )
    try:
        root = _parse(text)
    except expat.ExpatError as error:
        raise InputError(f"{file} is not well-formed XML: {error}.") from None
    if root.tag not in roots:
        expected = " or ".join(f"<{each}>" for each in roots)
        raise InputError(f"{file} begins with <{root.tag}>, but this engine reads {expected}.")
    level = [root]
    for _ in range(DEEPEST):
        level = [child for element in level for child in element]
    if level:
        raise InputError(f"{file} nests its elements more than the limit of {DEEPEST} deep.")
    return root


def locate(file: Path, references: Iterable[str]) -> dict[str, Path]:
    """Return the path of each mesh or model that `file` refers to, or raise naming all missing."""
    by_name = {
        reference: next((path for path in _places(file, reference) if path.exists()), None)
        for reference in references
    }
    found = {at: path or _in_renamed_folder(file, at, by_name) for at, path in by_name.items()}
    if missing := [reference for reference, path in found.items() if path is None]:
        more = f" and {len(missing) - 10} more" * (len(missing) > 10)
        raise InputError(
            f"{file} refers to files that are missing: {', '.join(missing[:10])}{more}. A package "
            f"or model is looked for in the folders above it, and in {', '.join(_SEARCHED)}. "
            "Add the folder that holds it to one of those, or correct its name in the file."
        )
    return {reference: path for reference, path in found.items() if path}


def read_urdf(file: Path, root: Element, *, floating: bool) -> Element:
    """Return `root` with possible inertias and absolute mesh paths, so that it loads anywhere."""
    correct_inertias(file, root, floating=floating)
    for joint in root.findall("joint"):
        if joint.get("type") in ("revolute", "prismatic") and joint.find("limit") is None:
            log.warning(
                'simduct: in %s, the joint "%s" has no <limit>, so nothing stops it.',
                file,
                joint.get("name"),
            )
    meshes = root.findall("link/*/geometry/mesh")
    paths = locate(file, [mesh.get("filename", "") for mesh in meshes])
    for mesh in meshes:
        mesh.set("filename", str(paths[mesh.get("filename", "")]))
    return root


def _parse(text: str) -> Element:
    """Parse XML as leniently as the engines do.

    Any comment or declaration is accepted, and a prefix such as "gz:" is part of a name.
    """
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(_UNREAD.sub(lambda found: "\n" * found[0].count("\n"), text), True)
    return builder.close()


def _places(file: Path, reference: str) -> Iterator[Path]:
    scheme, _, rest = reference.strip().replace("\\", "/").rpartition("://")
    if scheme in ("", "file") and rest:
        yield file.parent / (unquote(rest) if scheme else rest)
    elif scheme in ("package", "model"):
        listed = (os.environ.get(name, "").split(os.pathsep) for name in _SEARCHED)
        folders = [Path(folder) for each in listed for folder in each if folder]
        for folder in (*file.parents, *folders):
            yield from (folder / rest, folder / "share" / rest, folder.parent / rest)


def _in_renamed_folder(file: Path, reference: str, found: Mapping[str, Path | None]) -> Path | None:
    """Return the path of `reference` in a folder near `file` that is not named after its package.

    A download's folder seldom has that name. But the file of another package would be a wrong mesh,
    so the folder's package.xml must not declare another name. If it declares none, no other package
    in `found` may have, or need, that same file.
    """
    package, within = _in_package(reference)
    folder = next((each for each in file.parents[:3] if within and (each / within).exists()), None)
    if folder is None:
        return None
    manifest = folder / "package.xml"
    text = read_text(manifest, MOST_BYTES) if manifest.is_file() else ""
    if declared := re.search(r"<name>\s*(\S+?)\s*</name>", text):
        return folder / within if declared[1] == package else None
    rivals = (_in_package(each) for each, path in found.items() if path in (None, folder / within))
    contested = any(path == within and name != package for name, path in rivals)
    return None if contested else folder / within


def _in_package(reference: str) -> tuple[str, str]:
    """Return the package or model that a reference names and the path within it, or two ""."""
    scheme, _, rest = reference.strip().replace("\\", "/").rpartition("://")
    package, _, within = rest.partition("/") if scheme in ("package", "model") else ("", "", "")
    return package, within
