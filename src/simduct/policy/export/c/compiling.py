"""Finds this machine's C compiler, and builds programs and shared libraries with it."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from simduct.core.errors import FaultError, InputError

_SECONDS = 600
_SHOWN = 2000  # Characters of a compiler's messages.


def find_compiler() -> list[str]:
    """Return the command of a compiler that takes GCC's options. Raises if there is none."""
    if chosen := os.environ.get("CC", "").strip():
        try:
            words = [chosen] if shutil.which(chosen) else shlex.split(chosen, posix=os.name != "nt")
        except ValueError:
            words = [chosen]
        if not (found := shutil.which(words[0])):
            raise InputError(f'CC is "{chosen}", which is no program. Correct it, or unset it.')
        return [str(Path(found).absolute()), *words[1:]]
    if found := next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None):
        return [str(Path(found).absolute())]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise InputError(
        "The exported C is verified by running it, and this machine has no C compiler. Get one "
        "with `pip install ziglang`, install gcc or clang, or name yours in the variable CC."
    )


def build(folder: Path, sources: Sequence[str], output: str, options: Sequence[str] = ()) -> Path:
    """Compile and link files of a folder, and return the result. No name counts as an option."""
    compiler = find_compiler()
    files = [f"./{name}" for name in sources]
    command = [*compiler, "-std=c99", "-O1", "-ffp-contract=off", *options, *files]
    try:
        done = subprocess.run(
            [*command, "-o", f"./{output}", "-lm"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FaultError(f"{shlex.join(compiler)} did not compile the export: {error}") from error
    if done.returncode:
        messages = (done.stderr or done.stdout).decode(errors="replace")[:_SHOWN]
        raise FaultError(
            f"{shlex.join(compiler)} could not compile the export, so nothing was written. CC must "
            f"name a compiler for this machine that takes GCC's options. It said:\n{messages}"
        )
    return folder / output


def build_library(
    folder: Path, sources: Sequence[str], output: str, options: Sequence[str] = ()
) -> Path:
    """Build a shared library, as `build` does a program."""
    own = ["-shared"] if os.name == "nt" else ["-shared", "-fPIC"]
    return build(folder, sources, output, ["-O2", *own, *options])
