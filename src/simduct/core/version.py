"""The version of simduct, and of what a result depends on."""

import platform
from importlib import metadata

VERSION = "0.1.0"


def versions(*packages: str) -> dict[str, str]:
    """The versions of simduct, Python, the base install and `packages`, for a stored file."""
    installed = {
        name: metadata.version(name) for name in ("numpy", "numba", "gymnasium", *packages)
    }
    return {"simduct": VERSION, "python": platform.python_version(), **installed}
