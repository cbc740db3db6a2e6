"""Passes on what a worker prints, and keeps the last lines for reports of faults."""

import contextlib
import functools
import io
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import IO

_LINES = 40
_MOST_SEEN = 1000
_LONGEST_LINE = 400
_RELAY_DELAY = 0.01  # Seconds for what was just written to come through.


class Output:
    """Copies a worker's output to this process's own streams.

    `pipes` maps "stdout" and "stderr" to a local worker's pipes, each of which a thread reads. If
    `seen` is a set, it collects the lines that were passed on, and a repeated line is only kept for
    `tail`.
    """

    def __init__(self, pipes: Mapping[str, IO[bytes] | None], seen: set[str] | None) -> None:
        self._seen = seen
        self._lines: deque[str] = deque(maxlen=_LINES)
        self._threads = [
            threading.Thread(target=self._relay, args=each, name="simduct output", daemon=True)
            for each in pipes.items()
        ]
        for thread in self._threads:
            thread.start()

    def show(self, name: str, text: str) -> None:
        """Pass on what the worker printed to the stream `name`."""
        self._relay(name, io.BytesIO(text.encode(errors="replace")))

    def tail(self) -> str:
        """Return the last lines that the worker printed."""
        time.sleep(_RELAY_DELAY)
        return "".join(self._lines.copy()).rstrip()

    def finish(self) -> None:
        """Wait for the remaining output of a worker that has ended."""
        for thread in self._threads:
            if thread is not threading.current_thread():  # Garbage is collected in any thread.
                thread.join(timeout=1)

    def _relay(self, name: str, pipe: IO[bytes]) -> None:
        with io.TextIOWrapper(pipe, "utf-8", errors="replace", newline="") as text:
            for raw in iter(functools.partial(text.readline, _LONGEST_LINE), ""):
                line = raw.replace("\r\n", "\n")
                self._lines.append(line)
                if self._seen is not None:
                    if line in self._seen:
                        continue
                    if len(self._seen) < _MOST_SEEN:
                        self._seen.add(line)
                # If the parent has nowhere to print, the worker must still not block.
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    getattr(sys, name).write(line)
