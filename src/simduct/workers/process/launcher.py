"""Starts worker processes, and makes sure that none of them or their children remains."""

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
    """Starts the workers of one batch, and the process that ends them if the parent dies.

    Every worker gets the module path, working folder and environment variables that the parent had
    when the launcher was made.
    """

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
        self._cleanup_process: subprocess.Popen[bytes] | None = None

    def launch(
        self, name: int, arguments: Sequence[object], options: dict[str, Any]
    ) -> "subprocess.Popen[bytes]":
        """Start a worker. `arguments` are for `main.main`, and `options` are for `Popen`."""
        if not self._cleanup_process or self._cleanup_process.poll() is not None:
            program = cleanup.__file__, os.getpid(), self._mark, self._since
            self._cleanup_process = self._python(
                program, subprocess.DEVNULL, self._variables, stdin=subprocess.DEVNULL
            )
        marked = {**self._variables, cleanup.MARKS: f"{self._marks} {self._mark}-{name}."}
        # With -u even C's printf is unbuffered, so that a crash does not swallow the last lines.
        command = "-u", "-c", _WORKER, self._path, json.dumps(arguments)
        return self._python(command, subprocess.PIPE, marked, **options)

    def end_worker(self, name: int, pid: int) -> None:
        """End one worker and all that it started."""
        cleanup.end_marked(f"{self._mark}-{name}.", [pid], self._since)

    def close(self, pids: Collection[int]) -> None:
        """End all workers and all that they started. `pids` are the workers not yet cleaned up."""
        if self._cleanup_process:
            cleanup.end_marked(self._mark, pids, self._since)
            self._cleanup_process.kill()
            self._cleanup_process.wait()
            self._cleanup_process = None

    def _python(
        self, arguments: Sequence[object], output: int, variables: dict[str, str], **options: Any
    ) -> "subprocess.Popen[bytes]":
        options |= {"stdout": output, "stderr": output, "cwd": self._folder}
        return sharing.start_python(["-P", *map(str, arguments)], variables, **options)
