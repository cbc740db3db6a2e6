"""Chooses how MuJoCo gets OpenGL where there is no display."""

import ctypes.util
import os
import sys


def headless_backend() -> str | None:
    """Return a value for MUJOCO_GL, or None to let MuJoCo choose. Raise if no back end exists."""
    displayed = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if os.environ.get("MUJOCO_GL") or displayed or sys.platform != "linux":
        return None
    for backend, library in (("osmesa", "OSMesa"), ("egl", "EGL")):
        if ctypes.util.find_library(library):
            return backend
    raise OSError("neither OSMesa nor EGL is installed.")
