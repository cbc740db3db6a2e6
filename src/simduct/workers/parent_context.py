"""Captures what a new process needs in order to make environments as its parent would."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
import pickle
import sys
import sysconfig
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from simduct.io.files import is_installed
from simduct.workers.pickling import pickled_environment


def user_modules() -> dict[str, str]:
    """Return the file of each loaded module that is not installed, by the module's name."""
    files = {
        name: object.__getattribute__(module, "__dict__").get("__file__")  # Wakes no lazy module.
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), ModuleType)
    }
    return {
        name: file for name, file in files.items() if isinstance(file, str) and is_users_file(file)
    }


def user_sources() -> dict[str, bytes]:
    """Return the present text of each loaded module that is neither installed nor simduct's."""
    files = {n: f for n, f in user_modules().items() if n.partition(".")[0] != "simduct"}
    return {name: text for name, file in files.items() if (text := _read(file)) is not None}


def _read(file: str) -> bytes | None:
    try:
        return Path(file).read_bytes()
    except OSError:
        return None


@functools.cache  # Each incident asks it of thousands of modules.
def is_users_file(file: str) -> bool:
    """Return whether this is a Python file outside the standard library and installed packages."""
    standard = os.path.normcase(sysconfig.get_path("stdlib"))
    is_library = os.path.normcase(file).startswith(standard) or is_installed(file)
    return file.endswith(".py") and not is_library


def registry(pack: Callable[[object], bytes] = pickled_environment) -> list[bytes]:
    """Return the entries of Gymnasium's registry, each pickled by `pack`."""
    entries = []
    for spec in gymnasium.registry.values():
        with contextlib.suppress(Exception):  # One that cannot be pickled is probably not needed.
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                creator: Any = load_env_creator(spec.entry_point)  # Workers have another main.
                spec = dataclasses.replace(spec, entry_point=creator)
            entries.append(pack(spec))
    return entries


@dataclass(frozen=True)
class ParentContext:
    """A batch's settings, and the parent's modules and registry when the batch was made.

    Attributes:
        count: The number of instances in the whole batch.
        timeouts: The seconds that one instance may take for each kind of work.
        checked: Whether each result gets a digest, by which a replay is verified.
        finals: Whether an episode's last observation is also sent as the environment returned it.
        sources: The text of the user's modules, so that a later edit reaches no worker.
    """

    count: int
    timeouts: Mapping[str, float]
    checked: bool
    finals: bool
    argv: list[str] = field(default_factory=lambda: list(sys.argv))
    modules: Mapping[str, str] = field(default_factory=user_modules)
    sources: Mapping[str, bytes] = field(default_factory=user_sources)
    registry: list[bytes] = field(default_factory=registry)

    def unpack(self) -> None:
        """Give this process the parent's arguments, importable modules and Gymnasium registry."""
        sys.argv[:] = self.argv
        sys.meta_path.insert(0, _Finder(self._find_edited))
        sys.meta_path.append(_Finder(self._find_by_path))
        # A package registers its environments again when it is imported here.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for content in self.registry:
            with contextlib.suppress(Exception):
                spec = pickle.loads(content)
                gymnasium.registry[spec.id] = spec

    def _find_edited(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """Find a module whose file has changed since the batch was made, with its earlier text.

        Otherwise a worker that replaces a crashed one would run other code than its batch does.
        """
        file, source = self.modules.get(name), self.sources.get(name)
        if file is None or source is None or _read(file) == source:
            return None
        loader = _SavedSourceLoader(name, file, source)
        return importlib.util.spec_from_file_location(name, file, loader=loader)

    def _find_by_path(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """Find a module that the parent loaded by its path, as it does a command's TARGET."""
        if name in self.modules:
            return importlib.util.spec_from_file_location(name, self.modules[name])
        if any(known.startswith(f"{name}.") for known in self.modules):
            return ModuleSpec(name, None, is_package=True)
        return None


@dataclass(eq=False)
class _Finder:
    find_spec: Callable[..., ModuleSpec | None]


class _SavedSourceLoader(SourceFileLoader):
    def __init__(self, name: str, file: str, source: bytes) -> None:
        super().__init__(name, file)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._source, self.path)
