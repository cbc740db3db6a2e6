"""What the module of an export format must offer, and the module for each file suffix."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, cast

from simduct.core.values import Array
from simduct.policy.controller.interface import ControllerProgram
from simduct.policy.export.cases import Cases

ONNX, FMU = ".onnx", ".fmu"
MODULES = {
    ONNX: "simduct.policy.export.onnx.printer",
    ".c": "simduct.policy.export.c.printer",
    FMU: "simduct.policy.export.fmu.printer",
}


@dataclass(frozen=True)
class Export:
    """A controller that is to be written to `file`.

    Attributes:
        dtype: The type of its reals.
        cases: What it is verified on.
        metadata: JSON that describes it. Only the printer's `contents` sees the key "verified".
    """

    controller: ControllerProgram
    file: Path
    dtype: Literal["float32", "float64"]
    cases: Cases
    metadata: Mapping[str, Any]


class Printer(Protocol):
    def paths(self, file: Path) -> list[Path]:
        """Return the files that it would write. Raise if it cannot, as when a tool is missing."""

    def run(self, export: Export) -> Mapping[str, Array]:
        """Build the export, and return the program's outputs for the inputs of its cases."""

    def describe(self, export: Export) -> dict[str, Any]:
        """Return what this format adds to the metadata, or changes in it."""

    def contents(self, export: Export) -> dict[Path, bytes]:
        """Return the content of each file."""


def suffix_of(file: Path) -> str:
    return file.suffix.lower() or ONNX


def printer_of(file: Path) -> Printer:
    return cast(Printer, importlib.import_module(MODULES[suffix_of(file)]))
