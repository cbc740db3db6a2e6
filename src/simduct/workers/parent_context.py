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
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from simduct.io.files import is_installed
from simduct.workers.pickling import pickled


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


def registry(pack: Callable[[EnvSpec], object] = lambda spec: spec) -> list[bytes]:
    """Return the entries of Gymnasium's registry, each pickled after `pack` is applied to it."""
    return [content for spec in gymnasium.registry.values() for content in _portable(spec, pack)]


def _portable(spec: EnvSpec, pack: Callable[[EnvSpec], object]) -> Iterator[bytes]:
    """Yield a registry entry's pickle, or nothing if it has none: it is probably not needed."""
    with contextlib.suppress(Exception):
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            creator: Any = load_env_creator(spec.entry_point)  # A worker has another main module.
            spec = dataclasses.replace(spec, entry_point=creator)
        yield pickled(spec.id, pack(spec))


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
        sys.meta_path.insert(0, _EditedModuleFinder(self.modules, self.sources))
        sys.meta_path.append(_PathModuleFinder(self.modules))
        # A package registers its environments again when it is imported here.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for content in self.registry:
            with contextlib.suppress(Exception):
                spec = pickle.loads(content)
                gymnasium.registry[spec.id] = spec


class _EditedModuleFinder:
    """Finds modules whose files have changed since the batch was made, and loads the earlier text.

    Otherwise a worker that replaces a crashed one would run other code than the rest of its batch.
    """

    def __init__(self, files: Mapping[str, str], sources: Mapping[str, bytes]) -> None:
        self._files, self._sources = files, sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        file, source = self._files.get(name), self._sources.get(name)
        if file is None or source is None or _read(file) == source:
            return None
        loader = _SavedSourceLoader(name, file, source)
        return importlib.util.spec_from_file_location(name, file, loader=loader)


class _SavedSourceLoader(SourceFileLoader):
    def __init__(self, name: str, file: str, source: bytes) -> None:
        super().__init__(name, file)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._source, self.path)


class _PathModuleFinder:
    """Finds modules that the parent loaded by their path, as it does a command's TARGET."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name in self._files:
            return importlib.util.spec_from_file_location(name, self._files[name])
        if any(known.startswith(f"{name}.") for known in self._files):
            return ModuleSpec(name, None, is_package=True)
        return None
