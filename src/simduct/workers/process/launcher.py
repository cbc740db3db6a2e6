"""Starts worker processes, and sees to it that nothing of them remains."""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import psutil

from simduct.core.errors import InputError
from simduct.workers.process import cleanup
from simduct.workers.supervision import TOKEN_VARIABLE
from simduct.workers.transport import sharing

DEEPEST = 3

# Not `multiprocessing`, whose children run the parent's main file again, and so need it guarded.
_WORKER = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from simduct.workers.process.main import main; main(*json.loads(sys.argv[2]))"
)
_CLOCK_SLACK = 3600.0  # Seconds. The start times of processes move when the clock is set.


class Launcher:
    """Every worker gets the path, folder and variables that the parent had when this was made."""

    def __init__(self) -> None:
        self._variables = dict(os.environ)
        self._variables.pop(TOKEN_VARIABLE, None)  # It is not for simulators to see.
        self._marks = self._variables.get(cleanup.MARKS, "")
        if len(self._marks.split()) >= DEEPEST:
            raise InputError(
                f"Workers are starting workers, more than {DEEPEST} deep. A module that they "
                "import probably does so when it is loaded: move that under "
                '`if __name__ == "__main__":`.'
            )
        self._path = json.dumps([os.fspath(entry) for entry in sys.path])
        self._folder = Path.cwd()
        self._mark = uuid.uuid4().hex
        self._since = psutil.Process().create_time() - _CLOCK_SLACK
        self._janitor: subprocess.Popen[bytes] | None = None

    def launch(
        self, name: int, arguments: Sequence[object], options: dict[str, Any]
    ) -> "subprocess.Popen[bytes]":
        """`arguments` are for `host.main`, and `options` for `Popen`."""
        if not self._janitor or self._janitor.poll() is not None:
            watch = cleanup.__file__, os.getpid(), self._mark, self._since
            self._janitor = self._python(
                watch, subprocess.DEVNULL, self._variables, stdin=subprocess.DEVNULL
            )
        marked = {**self._variables, cleanup.MARKS: f"{self._marks} {self._mark}-{name}."}
        # With -u even C's printf is unbuffered, so that a crash does not swallow the last lines.
        command = "-u", "-c", _WORKER, self._path, json.dumps(arguments)
        return self._python(command, subprocess.PIPE, marked, **options)

    def sweep(self, name: int, pid: int) -> None:
        """End one worker and all that it started."""
        cleanup.sweep(f"{self._mark}-{name}.", [pid], self._since)

    def close(self, pids: Collection[int]) -> None:
        """End all workers, of which `pids` have not been swept yet, and all that they started."""
        if self._janitor:
            cleanup.sweep(self._mark, pids, self._since)
            self._janitor.kill()
            self._janitor.wait()
            self._janitor = None

    def _python(
        self, arguments: Sequence[object], output: int, variables: dict[str, str], **options: Any
    ) -> "subprocess.Popen[bytes]":
        options |= {"stdout": output, "stderr": output, "cwd": self._folder}
        return sharing.start_python(["-P", *map(str, arguments)], variables, **options)
