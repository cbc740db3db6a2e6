"""Checks an FMU's zip file, and unpacks it once for all workers."""

import contextlib
import hashlib
import os
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import fmpy

from simduct.core.errors import InputError
from simduct.core.identity import Identity
from simduct.io.files import cache_folder, prune
from simduct.models.fmu.description import FmuDescription, read_description

MOST_BYTES = 4 * 10**9  # The limit of the unpacked size.
MOST_FILES = 100_000
MOST_KEPT = 50  # The limit of unpacked FMUs in the cache.
MOST_DESCRIPTION_BYTES = 200 * 10**6

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
_SYSTEMS = {"darwin": "macOS", "win": "Windows", "linux": "Linux"}  # "darwin" contains "win".


@dataclass(frozen=True)
class Archive:
    """An FMU's file. `libraries` are its binaries for this system, as paths within the file."""

    file: Path
    digest: str
    libraries: tuple[PurePosixPath, ...]

    __identity__ = Identity(summary=lambda archive: archive.digest, name="")

    def unpacked(self) -> Path:
        """Return the cache folder that holds the unpacked FMU, and unpack it if necessary.

        The folder is named by the file's digest, so that a run keeps its FMU if the file is
        replaced.
        """
        folder = cache_folder() / "fmus" / self.digest
        if not folder.is_dir():
            if _digest(self.file) != self.digest:
                raise InputError(
                    f"{self.file} has changed since it was read. Make the model again."
                )
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent.parent) as scratch:
                with zipfile.ZipFile(self.file) as archive:
                    archive.extractall(draft := Path(scratch, "draft"))
                with contextlib.suppress(OSError):  # Another worker has been quicker.
                    draft.rename(folder)
            prune(folder.parent, MOST_KEPT)
        os.utime(folder)
        return folder


def read_archive(file: Path) -> tuple[Archive, FmuDescription]:
    """Return the archive and the description of its model, after checking both."""
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if len(entries) > MOST_FILES or sum(each.file_size for each in entries) > MOST_BYTES:
                raise InputError(f"{file} unpacks to more than 4 GB or {MOST_FILES:,} files.")
            if broken := archive.testzip():
                raise zipfile.BadZipFile(f"{broken} is damaged")
            description = _read_description(file, archive)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    except _DAMAGE as error:
        raise _corrupt(file, error) from None
    paths = [PurePosixPath(each.filename) for each in entries if not each.is_dir()]
    binaries = [path for path in paths if path.parts[0] == "binaries" and len(path.parts) > 2]
    own = [path for path in binaries if path.parts[1] in (fmpy.platform, fmpy.platform_tuple)]
    if not (libraries := tuple(p for p in own if fmpy.sharedLibraryExtension in p.suffixes)):
        raise _wrong_platform(file, sorted({path.parts[1] for path in binaries}))
    return Archive(file, _digest(file), libraries), description


def _read_description(file: Path, archive: zipfile.ZipFile) -> FmuDescription:
    name = "modelDescription.xml"
    if name not in archive.namelist():
        raise _corrupt(file, f"it has no {name}")
    if archive.getinfo(name).file_size > MOST_DESCRIPTION_BYTES:
        raise InputError(f"The {name} of {file} has over 200 MB. Export fewer variables.")
    try:
        root = ElementTree.fromstring(archive.read(name))
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # The last two: encodings.
        raise _corrupt(file, f"its {name} cannot be read: {error}") from None
    if not (version := root.get("fmiVersion", "of no version")).startswith(("2.", "3.")):
        raise InputError(f"{file} is FMI {version}. Export it as FMI 2 or 3.")
    try:
        return read_description(root, int(version[0]))
    except InputError as error:
        raise _corrupt(file, f"in its {name}, {error}") from None


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def _corrupt(file: Path, reason: object) -> InputError:
    return InputError(f"{file} is corrupt, or no FMU ({reason}). Copy or export it again.")


def _wrong_platform(file: Path, platforms: list[str]) -> InputError:
    def named(platform: str) -> str:
        system = next((name for key, name in _SYSTEMS.items() if key in platform), None)
        return f"{system} ({platform})" if system else platform

    held = f"binaries only for {', '.join(map(named, platforms))}" if platforms else "no binaries"
    return InputError(
        f"{file} has {held}, and this is {named(fmpy.platform)}. Export it for this system, or "
        "with its source code and then run `fmpy compile` on it."
    )
