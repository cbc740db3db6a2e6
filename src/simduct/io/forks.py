"""Keeps a forked child away from the processes, sockets and files that it has inherited."""

import os
import subprocess
import sys
import weakref
from typing import Any, Protocol

from simduct.core.errors import InputError


class Owner:
    """Remembers the process that made an object. `what` names the object in errors."""

    def __init__(self, what: str) -> None:
        self._what, self._pid = what, os.getpid()

    @property
    def is_here(self) -> bool:
        """Whether the current process is the one that made the object, and not a forked child."""
        return os.getpid() == self._pid

    def require(self) -> None:
        """Raise `InputError` if called in a forked child."""
        if not self.is_here:
            raise InputError(
                f"{self._what} belongs to process {self._pid}, and this process is a forked child "
                "of it. Create it in the child, or start the child with the method spawn."
            )


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Give up what belongs to the parent. A forked child calls this before any other code."""


_listeners: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()
_inherited: list[object] = []


def notify_after_fork(listener: ForkAware) -> None:
    """Have every forked child call `listener.after_fork`. This does not keep `listener` alive."""
    _listeners.add(listener)


def leave_to_parent(resource: object) -> None:
    """Keep an inherited object from being collected, since its destructor would close it."""
    _inherited.append(resource)


def detached() -> dict[str, Any]:
    """Return the `Popen` options for a child in its own process group, which Ctrl-C misses."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": 0}


def _notify() -> None:
    for listener in list(_listeners):
        listener.after_fork()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_notify)
