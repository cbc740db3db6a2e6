"""The version of simduct, and the versions of the packages that a result depends on."""

import platform
from importlib import metadata

VERSION = "0.1.0"


def versions(*packages: str) -> dict[str, str]:
    """Return the versions of simduct, Python, the base install and `packages`, for storing."""
    installed = {
        name: metadata.version(name) for name in ("numpy", "numba", "gymnasium", *packages)
    }
    return {"simduct": VERSION, "python": platform.python_version(), **installed}
