"""The actor on a node: it unpacks a crate, and then holds one object that does the work."""

import contextlib
import os
import pickle
import shutil
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

import psutil

from simduct.core.errors import InputError
from simduct.core.version import VERSION
from simduct.workers.ray.shipping import Crate, Packed

_PREFIX = "simduct-shipped-"
_MOST_PIECES = 1000  # Between two calls.


class NodeActor:
    """Each method gives its result, and what has been printed here since the last.

    Calls and replies are pickled here, as Ray passes bytes on much faster than other objects.
    """

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._printed: deque[tuple[str, str]] = deque(maxlen=_MOST_PIECES)
        self._work: Any = None

    def settle(self, version: str, crate: Crate, make: Packed) -> bytes:
        """`make` takes the parcel."""
        if version != VERSION:
            raise InputError(f"A node has simduct {VERSION}, and this is {version}. Install one.")
        sys.stdout, sys.stderr = (_Kept(name, self._printed) for name in ("stdout", "stderr"))
        root = self._stack.enter_context(_own_folder())
        (context := crate.unpack(Path(root))).unpack()
        self._work = self._stack.enter_context(contextlib.closing(make.load()(context)))
        return self._reply(None)

    def do(self, call: bytes) -> bytes:
        method, *arguments = pickle.loads(call)
        return self._reply(getattr(self._work, method)(*arguments))

    def leave(self) -> bytes:
        self._stack.close()
        return self._reply(None)

    def _reply(self, result: object) -> bytes:
        return pickle.dumps((result, [self._printed.popleft() for _ in range(len(self._printed))]))


def _own_folder() -> "tempfile.TemporaryDirectory[str]":
    """An actor that is killed cannot remove its own, so the next one does."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}[0-9]*-*"):
        owner = folder.name.removeprefix(_PREFIX).partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
    return tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-")


class _Kept:
    def __init__(self, name: str, pieces: deque[tuple[str, str]]) -> None:
        self._name, self._pieces, self._stream = name, pieces, getattr(sys, name)

    def write(self, text: str) -> int:
        self._pieces.append((self._name, text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
