"""Finds the files that a value depends on, and makes its paths lead to their copies on a node."""

import io
import itertools
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import cloudpickle

from simduct.core.errors import InputError
from simduct.workers.parent_context import ParentContext, registry
from simduct.workers.pickling import Unpickler, pickled_environment

MOST_BYTES = 10**9
MOST_FILES = 10_000

_ROOT = "SIMDUCT_SHIPPED"
_OWN = Path(__file__).parents[2]
_LARGEST_READ = 10**6  # Bytes of a file that is searched for the names of others.
_WORDS = re.compile(r"[\w.+/-]{1,200}")
_QUOTED = re.compile(r"""(?<=["'])[^"'\n]{1,200}(?=["'])""")
_HIDDEN = re.compile(r"(?:^|/)\.(?!\.?(?:/|$))")
_IMPORTED = ".py", ".so", ".pyd"
_DEEPEST = 3  # The most nested folders that are followed when each is named separately.
_MARKUP = re.compile(r'([<>"]|file://)')


@dataclass(frozen=True)
class Bundle:
    """The files that are sent to every node, and the process settings that go with them.

    Each path is an absolute one without its root.

    Attributes:
        files: The content and the mode of each file.
        folder, path, argv: The driver's working folder, module path and arguments.
        context: The packed `ParentContext`.
    """

    files: dict[str, tuple[bytes, int]]
    folder: str
    path: list[str]
    argv: list[str]
    context: bytes

    def unpack(self, root: Path) -> ParentContext:
        """Make this process, and those that it starts, see the copies in place of the originals."""
        for name, (content, mode) in self.files.items():
            (file := root / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(mode)
        (root / self.folder).mkdir(parents=True, exist_ok=True)
        os.chdir(root / self.folder)
        os.environ[_ROOT] = str(root)
        sys.path[:0] = [str(root / entry) for entry in self.path]
        context: ParentContext = pickle.loads(self.context)
        return replace(context, argv=self.argv)


class Shipment:
    """Collects the files that the nodes need.

    These are the user's loaded modules, the files that packed values name, and the files that any
    of those name by a relative path: includes, meshes, tables and neighbouring modules.
    """

    def __init__(self, context: ParentContext) -> None:
        self._files: dict[Path, None] = {}
        self._folders: set[Path] = set()
        self._listings: dict[Path, set[str]] = {}
        self._bytes, self._argv = 0, context.argv
        own = {name: file for name, file in context.modules.items() if not _is_own_code(Path(file))}
        self.pack(own)  # First, so that the folders of the modules are known to have moved.
        self._context = self.pack(
            replace(context, modules=own, argv=[], registry=registry(self.pack))
        )

    def pack(self, value: object) -> bytes:
        """Pickle a value for a node, and add the files that it names to the shipment.

        When the pickle is loaded there, its paths lead to the copies of those files.
        """
        pickled_environment(value)  # This raises a clear error if it cannot be pickled.
        pickler = _PathMarkingPickler(content := io.BytesIO())
        pickler.mark = self._mark_paths
        pickler.dump(value)
        return pickle.dumps(_MarkedPickle(content.getvalue()))

    def bundle(self) -> Bundle:
        """Read the collected files, and return them ready to be sent."""
        files = {
            _without_root(file): (file.read_bytes(), file.stat().st_mode) for file in self._files
        }
        entries = (Path(entry).absolute() for entry in sys.path)
        path = [_without_root(entry) for entry in entries if entry in self._folders]
        return Bundle(files, _without_root(Path.cwd()), path, self._argv, self._context)

    def _mark_paths(self, value: object) -> tuple[bool, list[str]] | None:
        """Split a path or string that names shipped files into pieces, or else return None.

        Every second piece is a shipped path. The flag says whether the value was a `Path`.
        """
        if isinstance(value, Path) and self._ship(value):
            return True, ["", _without_root(value)]
        if type(value) is not str or os.sep not in value:
            return None
        pieces = [""]
        for piece in _MARKUP.split(value):
            if len(Path(piece).parts) > 2 and self._ship(Path(piece)):
                pieces += [_without_root(Path(piece)) + os.sep * piece.endswith(os.sep), ""]
            else:
                pieces[-1] += piece
        return (False, pieces) if len(pieces) > 1 else None

    def _ship(self, path: Path) -> bool:
        """Add a file and those that it names, and return whether `path` has a copy on the nodes.

        A Python interpreter, such as Gazebo's, is never shipped: it works only where it is
        installed.
        """
        if not path.is_absolute() or path.name.startswith("python"):
            return False
        if not os.path.isfile(path := Path(os.path.normpath(path))):  # noqa: PTH113
            return path in self._folders and len(path.parts) > 2
        waiting = [path]
        while waiting:
            if (file := waiting.pop()) not in self._files:
                self._add(file)
                waiting += itertools.filterfalse(_is_own_code, self._named_in(file))
        return True

    def _add(self, file: Path) -> None:
        self._files[file], self._bytes = None, self._bytes + file.stat().st_size
        self._folders.update(file.parents)
        if self._bytes > MOST_BYTES or len(self._files) > MOST_FILES:
            largest = max(self._files, key=lambda each: each.stat().st_size)
            raise InputError(
                f"The environment names more than the 1 GB in {MOST_FILES:,} files that can be "
                f"shipped; the largest is {largest}. Put that on the nodes, and name it by an "
                "environment variable."
            )

    def _named_in(self, file: Path) -> Iterator[Path]:
        """Yield the existing files that a small text file names by a relative path or imports."""
        if file.stat().st_size > _LARGEST_READ or b"\0" in (content := file.read_bytes()):
            return
        text = content.decode(errors="replace")
        names = {*_WORDS.findall(text), *_QUOTED.findall(text)}
        names = {name.removeprefix("//") for name in names}  # As in package://meshes/a.stl.
        if is_code := file.suffix == ".py":  # As in `with_suffix(".cir")`.
            names |= {file.stem + name for name in names if name.startswith(".")}
        modules = {name.partition(".")[0] for name in names} if is_code else set()
        folders = [(file.parent, 0), *[(Path.cwd(), 0)] * is_code]
        for folder, depth in folders:  # The list grows, for `Path("data") / "a.csv"`.
            listed = self._listing(folder)
            own = {name for name in names if name.partition("/")[0] in listed}
            own |= {n for n in listed if n.partition(".")[0] in modules and n.endswith(_IMPORTED)}
            for name in (name for name in own if not _HIDDEN.search(name)):
                if os.path.isfile(found := Path(os.path.normpath(folder / name))):  # noqa: PTH113
                    yield found
                elif depth < _DEEPEST and folder in found.parents and os.path.isdir(found):  # noqa: PTH112
                    folders.append((found, depth + 1))

    def _listing(self, folder: Path) -> set[str]:
        if folder not in self._listings:
            names = os.listdir(folder) if os.access(folder, os.R_OK) else []  # noqa: PTH208
            self._listings[folder] = {"..", ".", *names}
        return self._listings[folder]


class _PathMarkingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    mark: Callable[[object], object]

    def persistent_id(self, value: object) -> Any:
        return self.mark(value)


class _MarkedPickle(bytes):
    """A pickle with marked paths. Pickled in turn, it loads as its value with the paths moved."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _RelocatingUnpickler.loads, (bytes(self),)


class _RelocatingUnpickler(Unpickler):
    def persistent_load(self, marked: tuple[bool, list[str]]) -> Any:
        is_path, pieces = marked
        pieces[1::2] = (os.path.join(os.environ[_ROOT], name) for name in pieces[1::2])  # noqa: PTH118
        return Path(pieces[1]) if is_path else "".join(pieces)


def _is_own_code(file: Path) -> bool:
    """Return whether this is a Python file of simduct, which is never shipped.

    Nodes have simduct installed, and a copy of a part of it would hide the whole.
    """
    ours = _OWN in file.parents or file == _OWN.with_name("simduct_command.py")
    return ours and file.suffix == ".py"


def _without_root(path: PurePath) -> str:
    return "/".join(PurePath(os.path.normpath(path)).parts[1:])
