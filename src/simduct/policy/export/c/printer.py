"""The `Printer` of C. It verifies an export with this machine's compiler."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import FaultError
from simduct.core.values import Array
from simduct.io.ownership import with_checksum
from simduct.policy.export.c.compiling import build, find_compiler
from simduct.policy.export.c.interface import layout_of, packed
from simduct.policy.export.c.sources import Sources, require_usable_stem, write_sources
from simduct.policy.export.printing import Export

_SECONDS = 600

# Steps through a file of states and inputs, and writes a file of states and outputs.
_MAIN = """\
#include "{stem}.h"
#include <stdio.h>

int main(void)
{{
    static {name}_state state;
    static {name}_inputs inputs;
    static {name}_outputs outputs;
    FILE *given = fopen("given", "rb"), *results = fopen("results", "wb");
    if (!given || !results) {{
        return 1;
    }}
    while (fread(&state, sizeof state, 1, given) && fread(&inputs, sizeof inputs, 1, given)) {{
        {name}_step(&state, &inputs, &outputs);
        fwrite(&state, sizeof state, 1, results);
        fwrite(&outputs, sizeof outputs, 1, results);
    }}
    printf("%d", {self_test});
    return fclose(results) != 0;
}}
"""


def paths(file: Path) -> list[Path]:
    require_usable_stem(file.stem)
    find_compiler()
    return [file, file.with_suffix(".h")]


def run(export: Export) -> Mapping[str, Array]:
    sources = write_sources(export, export.file.stem)
    return run_sources(sources, export.cases.inputs, export.cases.rows)


def describe(export: Export) -> dict[str, Any]:
    sources = write_sources(export, export.file.stem)
    interface, changed = sources.interface, {}
    for key, fields in {**interface.structs, "flags": interface.outputs}.items():
        own = {each.port.name: each for each in fields}
        changed[key] = ports = [dict(port) for port in export.metadata.get(key, ())]
        for port, field in ((port, own[port["name"]]) for port in ports):
            if field.identifier != port["name"]:
                port["identifier"] = field.identifier
            if "dtype" in port:
                port["dtype"] = field.type.dtype
    return {**changed, "identifier": interface.name, "resources": sources.resources}


def contents(export: Export) -> dict[Path, bytes]:
    """Return both files, after their final text has passed all cases and its own self-test."""
    sources, cases = write_sources(export, export.file.stem, self_test=True), export.cases
    error = cases.error(run_sources(sources, cases.inputs, cases.rows, self_test=True))
    if not error <= export.metadata["verified"]["tolerance"]:
        raise FaultError(
            f"With its self-test, the C differs from the controller by {error:.2g} of a range, so "
            "nothing was written. Please report this."
        )
    texts = sources.source, sources.header
    return {file: with_checksum(text) for file, text in zip(paths(export.file), texts, strict=True)}


def run_sources(
    sources: Sources,
    inputs: Mapping[str, Array],
    rows: int,
    *,
    self_test: bool = False,
    options: Sequence[str] = (),
) -> dict[str, Array]:
    """Build the C, and return the program's outputs for rows of its inputs.

    Args:
        self_test: Run the self-test too, and raise `FaultError` if it fails.
        options: Further options for the compiler.
    """
    interface, name = sources.interface, sources.interface.name
    structs = [packed(fields, inputs, rows) for fields in (interface.state, interface.inputs)]
    main = _MAIN.format(
        stem=sources.stem, name=name, self_test=f"{name}_self_test()" if self_test else 0
    )
    with tempfile.TemporaryDirectory(prefix="simduct-") as temporary:
        folder = Path(temporary)
        texts = {f"{sources.stem}.h": sources.header, "step.c": sources.source, "main.c": main}
        for file, text in texts.items():
            (folder / file).write_bytes(text.encode())
        np.hstack([each.view(np.uint8).reshape(rows, -1) for each in structs]).tofile(
            folder / "given"
        )
        failing = _execute(build(folder, ["step.c", "main.c"], "cases.exe", options))
        written = (folder / "results").read_bytes()
    layout = np.dtype([(key, layout_of(interface.structs[key])) for key in ("state", "outputs")])
    if len(written) != rows * layout.itemsize:
        raise FaultError("The compiler pads structs in an unusual way. Name another one in CC.")
    if failing != "0":
        raise FaultError(
            f"The C fails case {failing} of its own self-test on this machine, so nothing was "
            "written. Try --dtype float64, and please report this."
        )
    results = np.frombuffer(written, layout)
    return {
        field.key: results[key][field.key].astype(np.float64)
        for key in ("outputs", "state")
        for field in interface.structs[key]
    }


def _execute(program: Path) -> str:
    """Run a program in its folder, and return what it has printed."""
    try:
        done = subprocess.run(
            [program], cwd=program.parent, capture_output=True, text=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FaultError(
            f"The compiled export did not run: {error}. CC must name a compiler for this machine, "
            "not for the chip, and TMPDIR a folder in which programs may run."
        ) from error
    if done.returncode:
        raise FaultError(
            f"The compiled export ended with status {done.returncode}, so nothing was written. "
            f"Please report this. {done.stderr}".strip()
        )
    return done.stdout
