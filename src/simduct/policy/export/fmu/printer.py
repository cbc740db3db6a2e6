"""The `Printer` of FMUs. It verifies an export by calling the binary that it then packs."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simduct.core.values import Array
from simduct.io.ownership import zip_with_checksum
from simduct.policy.export.c.compiling import find_compiler
from simduct.policy.export.c.sources import require_usable_stem
from simduct.policy.export.fmu.binary import library_name, library_of, platform_name, run_cases
from simduct.policy.export.fmu.description import write_description
from simduct.policy.export.fmu.documentation import write_documentation
from simduct.policy.export.fmu.sources import identifier_of, write_fmu_sources
from simduct.policy.export.printing import Export

_STRUCTS = {"inputs": "inputs", "outputs": "outputs", "flags": "outputs", "state": "state"}
_UNIX, _REGULAR_FILE = 3, 0o100644 << 16


def paths(file: Path) -> list[Path]:
    require_usable_stem(identifier_of(file))
    find_compiler()
    return [file]


def run(export: Export) -> Mapping[str, Array]:
    return run_cases(write_fmu_sources(export), export.cases)


def describe(export: Export) -> dict[str, Any]:
    sources, changed = write_fmu_sources(export), {}
    for key, struct in _STRUCTS.items():
        own = {each.port.name: each for each in sources.variables if each.struct == struct}
        changed[key] = ports = [dict(port) for port in export.metadata.get(key, ())]
        for port, variable in ((port, own[port["name"]]) for port in ports):
            if variable.name != port["name"]:
                port["identifier"] = variable.name
            if "dtype" in port:
                port["dtype"] = variable.field.type.dtype
    facts = {"identifier": sources.identifier, "guid": sources.guid, "platform": platform_name()}
    return {**changed, **facts, "resources": sources.resources}


def contents(export: Export) -> dict[Path, bytes]:
    sources, period, metadata = write_fmu_sources(export), export.controller.period, export.metadata
    members = {
        "modelDescription.xml": write_description(sources, period, metadata),
        f"binaries/{platform_name()}/{library_name(sources)}": library_of(sources),
        **{f"sources/{name}": text.encode() for name, text in sources.files.items()},
        "documentation/index.html": write_documentation(sources, period, metadata),
        "documentation/simduct.json": json.dumps(metadata, indent=2).encode(),
    }
    return {export.file: zip_with_checksum(_zipped(members))}


def _zipped(members: Mapping[str, bytes]) -> bytes:
    """Return an archive that does not depend on the time or the user."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = _UNIX, _REGULAR_FILE
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()
