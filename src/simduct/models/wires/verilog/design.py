"""Compiles Verilog with Icarus, and reads the ports of the result."""

import codecs
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from simduct.core.errors import InputError, MissingExtraError, suggest
from simduct.io.files import read_text
from simduct.models.wires.verilog.dependencies import Dependencies, data_files

_COMPILE_TIMEOUT = 120  # s
_LARGEST = 10**8  # Bytes.
_SHOWN = 2000  # The most characters of the compiler's messages that an error shows.

_ROOT = re.compile(r'(?ms)^S_\w+ \.scope module, "([^"]*)" "[^"]*" \d+ \d+;$(.*?)(?=^S_|\Z)')
_PORT = re.compile(r'\.port_info \d+ /(INPUT|OUTPUT|INOUT) (\d+) "([^"]*)"')
_DECLARED = re.compile(r'(?m)^v\w+ \.(?:net8?|var)(?:/(\w+))? "([^"]*)"')
_IGNORED = re.compile(r'(?s)//[^\n]*|/\*.*?\*/|"[^"\n]*"|\b(function|task)\b.*?\bend\1\b')
_SIGNED = re.compile(r"\b(?:input|output|inout)\s+signed\b\s*(?:\[[^;]*\])?([^;]*);")
_PARAMETER = re.compile(r'\.param/\w+ "([^"]*)" 0')


@dataclass(frozen=True)
class Port:
    """A port of the top module of a design."""

    name: str
    direction: str
    width: int
    signed: bool
    real: bool


@dataclass(frozen=True)
class Design:
    """A design's files and its top module, whose parameters `constants` override."""

    files: tuple[Path, ...]
    top: str
    constants: Mapping[str, float]
    ports: Mapping[str, Port]
    dependencies: Dependencies | None = None


def read_design(files: Sequence[Path], top: str | None, constants: Mapping[str, float]) -> Design:
    """Compile a design to find its top module, its ports and the other files that it reads."""
    for file in files:
        if not file.is_file():
            raise InputError(f"There is no file {file}.")
    # The compiled text of a root module is Icarus's only list of its ports.
    roots = dict(_ROOT.findall(compiled := _compiled(files, ["-s", top] if top else [])))
    if len(roots) != 1:
        raise InputError(f"Say which module to run, as top=. {suggest('', roots)}")
    top, scope = roots.popitem()
    for name, value in constants.items():
        if name not in (known := _PARAMETER.findall(scope)):
            raise InputError(f'The module {top} has no parameter "{name}". {suggest(name, known)}')
        if type(value) not in (int, float) or not abs(value) < 2**63:
            raise InputError(f'The constant "{name}" must be a number, not {value!r}.')
    if constants:
        overrides = [f"-P{top}.{name}={value}" for name, value in constants.items()]
        scope = dict(_ROOT.findall(compiled := _compiled(files, ["-s", top, *overrides])))[top]
    kinds = {name: kind for kind, name in _DECLARED.findall(scope)}
    source, includes = _preprocessed(files)
    signed = _declared_signed(source, top)
    ports = {
        name: Port(
            name,
            direction.lower(),
            64 if kinds.get(name) == "real" else int(width),
            signed=kinds.get(name) in ("s", "2s", "i") or name in signed,
            real=kinds.get(name) == "real",
        )
        for direction, width, name in _PORT.findall(scope)
    }
    needed = dict.fromkeys([*includes, *data_files(compiled, source, files[0].parent)])
    others = tuple(file for file in needed if file not in files)
    dependencies = Dependencies(others) if others else None
    return Design(tuple(files), top, dict(constants), ports, dependencies)


def compile_to(program: Path, files: Sequence[Path], options: Sequence[str]) -> None:
    """Compile `files` to `program`, as SystemVerilog if any of them is a `.sv`.

    Includes are looked for beside the files.
    """
    if not (shutil.which("iverilog") and shutil.which("vvp")):
        raise MissingExtraError(
            "Verilog needs Icarus. On Debian or Ubuntu: apt install iverilog. "
            "On macOS: brew install icarus-verilog."
        )
    modern = any(file.suffix.lower() == ".sv" for file in files)
    folders = [f"-I{folder}" for folder in dict.fromkeys(file.parent for file in files)]
    command = ["iverilog", "-g2012" if modern else "-g2005", "-o", str(program), *folders, *options]
    plain = [_readable(file, program.with_name(f"{k}-{file.name}")) for k, file in enumerate(files)]
    try:
        done = subprocess.run(
            [*command, *plain], capture_output=True, timeout=_COMPILE_TIMEOUT, check=False
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"Icarus took over {_COMPILE_TIMEOUT} s for {files[-1]}.") from None
    if done.returncode:
        messages = (done.stdout + done.stderr).decode(errors="replace").strip()
        too_new = "syntax" in messages and not modern
        hint = "\nSystemVerilog needs a file that ends in .sv." if too_new else ""
        raise InputError(f"Icarus cannot compile the design:\n{messages[:_SHOWN]}{hint}")


def _readable(file: Path, spare: Path) -> Path:
    """Return `file`, or a copy at `spare` without its byte order mark if it has one.

    Editors on Windows write such a mark, and Icarus finds no module after it.
    """
    with file.open("rb") as stream:
        if not stream.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_LE, codecs.BOM_BE)):
            return file
    spare.write_text(read_text(file, _LARGEST), encoding="utf-8")
    return spare


def _preprocessed(files: Sequence[Path]) -> tuple[str, list[Path]]:
    """Return the source with its macros and includes expanded, and the files that it includes."""
    with tempfile.NamedTemporaryFile(prefix="simduct-verilog-") as listing:
        source = _compiled(files, ["-E", f"-Minclude={listing.name}"])
        names = Path(listing.name).read_bytes().splitlines()
    return source, [Path(os.fsdecode(name)).absolute() for name in names]


def _declared_signed(source: str, top: str) -> set[str]:
    """Return the ports that the source declares as signed.

    Icarus forgets the sign of `output signed y;` if `reg y;` follows.
    """
    text = _IGNORED.sub(" ", source)
    body = re.search(rf"(?s)\bmodule\s+{re.escape(top)}\b[^;]*;(.*?)\bendmodule\b", text)
    return set(re.findall(r"[\w$]+", " ".join(_SIGNED.findall(body[1] if body else ""))))


def _compiled(files: Sequence[Path], options: Sequence[str]) -> str:
    """Return the text that Icarus writes for these files."""
    with tempfile.TemporaryDirectory(prefix="simduct-verilog-") as folder:
        compile_to(program := Path(folder, "design.vvp"), files, options)
        return program.read_text(errors="replace")
