"""Runs a command where it can reach nothing but this machine's loopback."""

import os
import shutil
import subprocess
import sys

import psutil


def isolated(*command: str) -> list[str]:
    """Return a command line that runs `command` in a loopback-only network namespace."""
    as_root = ["--map-root-user"] * (sys.platform == "linux" and os.geteuid() != 0)
    script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
    return ["unshare", *as_root, "--net", "sh", "-c", script, "sh", *command]


def can_isolate() -> bool:
    """Return whether this process may create a network namespace."""
    if sys.platform != "linux" or not shutil.which("unshare"):
        return False
    return subprocess.run(isolated("true"), capture_output=True, check=False).returncode == 0


def is_isolated() -> bool:
    """Return whether loopback is the only network interface that is up.

    A new namespace may also have tunnels, but they are down, and lead nowhere.
    """
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    return up == {"lo"}
