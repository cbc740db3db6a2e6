"""The tasks that have an ID. Each one's module is imported only when it is asked for."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from simduct.core.problem import Problem

Entry = TypeVar("Entry")


class Catalogue(Mapping[str, Entry]):
    """A lazy mapping from a task's ID to the object named `attribute` in the task's module."""

    def __init__(self, attribute: str) -> None:
        self._attribute = attribute
        self.modules: dict[str, str] = {}

    def __getitem__(self, name: str) -> Entry:
        entry: Entry = getattr(importlib.import_module(self.modules[name]), self._attribute)
        return entry

    def __contains__(self, name: object) -> bool:
        return name in self.modules

    def __iter__(self) -> Iterator[str]:
        return iter(self.modules)

    def __len__(self) -> int:
        return len(self.modules)

    def in_use(self) -> dict[str, Entry]:
        """Return the entries whose modules have already been imported."""
        return {name: self[name] for name, module in self.modules.items() if module in sys.modules}

    def summary(self, name: str) -> str:
        """Return the first line of the docstring of a task's module."""
        return (importlib.import_module(self.modules[name]).__doc__ or "").partition("\n")[0]


PROBLEMS: "Catalogue[Problem]" = Catalogue("problem")
LIVE_TASKS: Catalogue[Callable[..., Any]] = Catalogue("build")
