"""The entry point of the driver."""

import sys

from .pipe import Pipe


def main() -> None:
    """Serve requests until the input closes. If Gazebo cannot be imported, answer with that."""
    pipe = Pipe()
    try:
        from .session import WorldRunner
    except ImportError as error:
        pipe.fail(missing=f"{sys.executable} lacks Gazebo 10: {error}")
    pipe.guard(lambda: WorldRunner(pipe).run())
