"""Builds an FMU's shared library for this machine, and runs cases through its FMI functions."""

import ctypes
import functools
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import FaultError
from simduct.core.values import Array
from simduct.policy.export.c.compiling import build_library, find_compiler
from simduct.policy.export.cases import Cases
from simduct.policy.export.fmu.sources import FmuSources, packaged_text
from simduct.policy.export.fmu.variables import Variable

_CO_SIMULATION = 1
_SUFFIXES = {"windows": ".dll", "darwin": ".dylib"}
_DTYPES = {"Real": np.float64, "Integer": np.intc, "Boolean": np.intc}


def platform_name() -> str:
    """Return the name that FMI 2.0 gives to this machine's folder of binaries."""
    system, machine = platform.system().lower(), platform.machine().lower()
    if machine in ("x86_64", "amd64", "x86", "i386", "i686"):
        return system.replace("windows", "win") + ("64" if sys.maxsize > 2**32 else "32")
    return f"{machine.replace('arm64', 'aarch64')}-{system}"


def library_name(sources: FmuSources) -> str:
    return sources.identifier + _SUFFIXES.get(platform.system().lower(), ".so")


def library_of(sources: FmuSources) -> bytes:
    """Return the shared library. Asked twice, it returns the very bytes that were verified."""
    return _built(tuple(sources.files.items()), library_name(sources), tuple(find_compiler()))


@functools.lru_cache(maxsize=1)
def _built(files: tuple[tuple[str, str], ...], name: str, _compiler: tuple[str, ...]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="simduct-") as temporary:
        folder = Path(temporary)
        for file, text in (*files, ("fmi2Functions.h", packaged_text("declarations.h"))):
            (folder / file).write_bytes(text.encode())
        compiled = [file for file, _ in files if file.endswith(".c")]
        # Hidden names keep two controllers of one name apart in an importer's process. Without
        # debugging information, the library does not name this folder.
        options = ["-fvisibility=hidden", "-g0"]
        return build_library(folder, compiled, name, options).read_bytes()


def run_cases(sources: FmuSources, cases: Cases) -> dict[str, Array]:
    """Return the outputs and the next state of each case, which is one step of one simulation."""
    # Windows does not delete a library that is loaded.
    with tempfile.TemporaryDirectory(prefix="simduct-", ignore_cleanup_errors=True) as folder:
        (file := Path(folder, library_name(sources))).write_bytes(library_of(sources))
        try:
            library = ctypes.CDLL(str(file))
        except OSError as error:
            raise FaultError(
                f"The FMU's binary did not load: {error}. CC must name a compiler for this "
                "machine, and TMPDIR a folder in which programs may run."
            ) from error
        instance = _Instance(library, sources.guid)
        try:
            return _simulate(instance, sources.variables, cases)
        finally:
            instance.free()


class _Instance:
    def __init__(self, library: ctypes.CDLL, guid: str) -> None:
        self._library = library
        library.fmi2Instantiate.restype = ctypes.c_void_p
        self._pointer = ctypes.c_void_p(
            library.fmi2Instantiate(b"cases", _CO_SIMULATION, guid.encode(), b"", None, 0, 0)
        )

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(self._pointer, *arguments):
            raise FaultError(
                f"{function} of the FMU returned the status {status}, so nothing was written. "
                "Please report this."
            )

    def free(self) -> None:
        self._library.fmi2FreeInstance(self._pointer)


class _Transfer:
    """The values of all variables of one FMI type in all cases, which one call sets or gets."""

    def __init__(self, kind: str, variables: Sequence[Variable], rows: int) -> None:
        references = [reference for each in variables for reference in each.references]
        self.kind, self._values = kind, np.zeros((rows, len(references)), _DTYPES[kind])
        self._references = (ctypes.c_uint * len(references))(*references)
        ends = np.cumsum([each.port.size for each in variables])[:-1]
        self.columns = list(zip(variables, np.split(self._values, ends, axis=1), strict=True))

    def arguments(self, row: int) -> tuple[Any, ...]:
        address = ctypes.c_void_p(self._values[row].ctypes.data)
        return self._references, ctypes.c_size_t(len(self._references)), address


def _simulate(instance: _Instance, variables: Sequence[Variable], cases: Cases) -> dict[str, Array]:
    def transfers(*structs: str) -> list[_Transfer]:
        chosen = [each for each in variables if each.struct in structs]
        by_kind = {kind: [each for each in chosen if each.type == kind] for kind in _DTYPES}
        return [_Transfer(kind, own, cases.rows) for kind, own in by_kind.items() if own]

    given, results = transfers("inputs", "state"), transfers("outputs", "state")
    for variable, columns in (pair for transfer in given for pair in transfer.columns):
        values = cases.inputs[variable.field.key].reshape(cases.rows, -1)
        columns[:] = values if variable.type == "Real" else variable.field.type.converted(values)
    zero, step = ctypes.c_double(0), ctypes.c_double(cases.controller.period or 1)
    for row in range(cases.rows):
        instance.call("fmi2Reset")
        instance.call("fmi2SetupExperiment", 0, zero, zero, 0, zero)
        instance.call("fmi2EnterInitializationMode")
        for transfer in given:
            instance.call(f"fmi2Set{transfer.kind}", *transfer.arguments(row))
        instance.call("fmi2ExitInitializationMode")
        instance.call("fmi2DoStep", zero, step, 1)
        for transfer in results:
            instance.call(f"fmi2Get{transfer.kind}", *transfer.arguments(row))
    return {
        variable.field.key: columns.astype(np.float64)
        for transfer in results
        for variable, columns in transfer.columns
    }
