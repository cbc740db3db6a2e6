"""The Ray actor that runs on a node: it unpacks the user's files, and hosts one object."""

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
from simduct.workers.ray.shipping import Bundle

_PREFIX = "simduct-shipped-"
_MOST_PIECES = 1000  # The most writes of output that are kept between two calls.


class NodeActor:
    """An actor that forwards calls to one object, which does the work.

    Each method returns its result together with what has been printed since the last call. Calls
    and replies are pickled here, as Ray passes bytes on much faster than other objects.
    """

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._printed: deque[tuple[str, str]] = deque(maxlen=_MOST_PIECES)
        self._work: Any = None

    def initialize(self, version: str, bundle: Bundle, make: bytes) -> bytes:
        """Unpack the files, and make the object by giving the pickled `make` the context."""
        if version != VERSION:
            raise InputError(f"A node has simduct {VERSION}, and this is {version}. Install one.")
        sys.stdout, sys.stderr = (
            _RecordingStream(name, self._printed) for name in ("stdout", "stderr")
        )
        root = self._stack.enter_context(_temporary_folder())
        (context := bundle.unpack(Path(root))).unpack()
        self._work = self._stack.enter_context(contextlib.closing(pickle.loads(make)(context)))
        return self._reply(None)

    def do(self, call: bytes) -> bytes:
        """Call a method of the object. `call` is the pickled name and arguments."""
        method, *arguments = pickle.loads(call)
        return self._reply(getattr(self._work, method)(*arguments))

    def leave(self) -> bytes:
        """Close the object, and remove the unpacked files."""
        self._stack.close()
        return self._reply(None)

    def _reply(self, result: object) -> bytes:
        return pickle.dumps((result, [self._printed.popleft() for _ in range(len(self._printed))]))


def _temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    """Return a folder for this actor's files, after removing those that killed actors left."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}[0-9]*-*"):
        owner = folder.name.removeprefix(_PREFIX).partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
    return tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-")


class _RecordingStream:
    """A stand-in for `sys.stdout` or `sys.stderr` that keeps the text for the next reply."""

    def __init__(self, name: str, pieces: deque[tuple[str, str]]) -> None:
        self._name, self._pieces, self._stream = name, pieces, getattr(sys, name)

    def write(self, text: str) -> int:
        self._pieces.append((self._name, text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
