"""Runs a command where it can reach nothing but this machine's loopback."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator

import psutil

from simduct.bench.timing import Figure
from simduct.core.errors import MissingExtraError, SimductError


def isolated(*command: str) -> list[str]:
    """`command`, in a network namespace of its own."""
    as_root = ["--map-root-user"] * (sys.platform == "linux" and os.geteuid() != 0)
    script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
    return ["unshare", *as_root, "--net", "sh", "-c", script, "sh", *command]


def can_isolate() -> bool:
    if sys.platform != "linux" or not shutil.which("unshare"):
        return False
    return subprocess.run(isolated("true"), capture_output=True, check=False).returncode == 0


def is_isolated() -> bool:
    """A new namespace may also have tunnels, but they are down, and lead nowhere."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    return up == {"lo"}


def measured_in_isolation(benchmark: Callable[[], Iterator[Figure]]) -> Iterator[Figure]:
    """For what looks for peers on the network. `benchmark` is a function at a module's top."""
    if not can_isolate():
        raise MissingExtraError("It needs a network namespace: Linux, with unshare and ip.")
    script = (
        f"from {__name__} import _measure; from {benchmark.__module__} import "
        f"{benchmark.__name__} as benchmark; _measure(benchmark)"
    )
    command = isolated(sys.executable, "-c", script)
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise SimductError("It could not be measured. The lines above say why.")
    yield from (Figure(**fields) for fields in json.loads(done.stdout.splitlines()[-1]))


def _measure(benchmark: Callable[[], Iterator[Figure]]) -> None:
    if not is_isolated():
        sys.exit("This runs only in a network namespace. Use: simduct bench")
    print(json.dumps([dataclasses.asdict(figure) for figure in benchmark()]))
