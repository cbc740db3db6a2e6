"""Starts Gazebo's own Python, and talks to it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path
from typing import Any

from simduct.core.errors import MissingExtraError, SimductError

VARIABLE = "SIMDUCT_GAZEBO_PYTHON"
INSTALL = (
    "Install Gazebo with: micromamba create --prefix ~/gazebo --channel conda-forge python=3.11 "
    "gz-sim=10.1 gz-transport-python gz-msgs-python gz-math-python sdformat-python numpy\n"
    f"Then set {VARIABLE}=~/gazebo/bin/python, or pass that path as python=."
)

_START_DRIVER = "import sys; sys.path.append(sys.argv[1]); from driver.main import main; main()"
_RESOURCES = "GZ_SIM_RESOURCE_PATH"
_EXIT_TIMEOUT = 2.0  # Seconds for the driver to end by itself.


def find_python(python: str | os.PathLike[str] | None) -> str:
    """Return the absolute path of Gazebo's Python, or raise with the command to install it."""
    if not (given := python or os.environ.get(VARIABLE)):
        raise MissingExtraError(f"Gazebo runs under a Python of its own. {INSTALL}")
    if not (found := shutil.which(str(Path(given).expanduser()))):
        raise MissingExtraError(f'Gazebo\'s Python "{given}" is not a program. {INSTALL}')
    return str(Path(found).absolute())


class DriverProcess:
    """The child process that runs Gazebo. What it prints is passed on.

    It ends when its input closes, and therefore whenever this process ends.
    """

    def __init__(self, python: str, folder: Path) -> None:
        """Start the process. `folder` holds the original SDF, where plugins may look for files."""
        resources = os.pathsep.join(filter(None, (str(folder), os.environ.get(_RESOURCES))))
        private = {"GZ_IP": "127.0.0.1", "GZ_PARTITION": f"simduct-{uuid.uuid4().hex}"}
        self._process = subprocess.Popen(
            [python, "-I", "-c", _START_DRIVER, Path(__file__).parent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=private | dict(os.environ) | {_RESOURCES: resources},
        )

    def ask(self, **request: object) -> Any:
        """Send a request and return the values of its answer, or raise its error."""
        process = self._process
        assert process.stdin
        assert process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
        if not (line := process.stdout.readline()).endswith(b"\n"):
            self.close()
            code = process.returncode
            how = (
                f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            raise SimductError(f"Gazebo {how}. What it printed may say why.")
        reply = json.loads(line)
        if "missing" in reply:
            raise MissingExtraError(f"{reply['missing']}. {INSTALL}")
        if "error" in reply:
            raise SimductError(reply["error"])
        return reply["values"]

    def close(self) -> None:
        process = self._process
        for pipe in (process.stdin, process.stdout):
            with contextlib.suppress(BrokenPipeError):
                assert pipe
                pipe.close()
        try:
            process.wait(_EXIT_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
