"""Finds and ends workers, and all that they started.

A worker's descendants inherit a mark in their environment, by which they are found even after they
have left its process group and lost their parent.

As a program, this file waits for the workers' parent to die and then cleans up. That takes a
process of its own: a worker that hangs in C code cannot even end itself. It imports nothing of
simduct, so that it stays small.
"""

import contextlib
import os
import sys
import time
from collections.abc import Collection

import psutil

MARKS = "SIMDUCT_WORKER"

_GRACE = 2.0  # Seconds for orphaned workers to close their environments.
_NOTICE = 0.5  # Seconds between asking a process to end and killing it.
_POLL_INTERVAL = 0.2  # Seconds between looks at the parent.
_ROUNDS = 3  # A process may start another while it is being ended.


def end_marked(mark: str, leaders: Collection[int], since: float) -> None:
    """End the processes with this mark, the process groups of `leaders`, and their descendants.

    A mark matches if it begins with `mark`. Only processes created after the time `since` count.
    """
    for _ in range(_ROUNDS):
        if not (found := _find_processes(mark, leaders, since)):
            return
        _end(found)


def _find_processes(mark: str, leaders: Collection[int], since: float) -> list[psutil.Process]:
    parents: dict[psutil.Process, int] = {}
    found: dict[int, psutil.Process] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.create_time() >= since and _is_alive(process):
                parents[process] = process.ppid()
                if _group(pid) in leaders or f" {mark}" in process.environ().get(MARKS, ""):
                    found[pid] = process
    while children := {
        process.pid: process
        for process, parent in parents.items()
        if process.pid not in found and parent in found and _is_younger(process, found[parent])
    }:
        found |= children
    return list(found.values())


def _group(pid: int) -> int | None:
    if sys.platform == "win32":
        return None
    return os.getpgid(pid)


def _is_younger(child: psutil.Process, parent: psutil.Process) -> bool:
    """Return whether `child` started after `parent`, and so can really be its child.

    On Windows an orphan keeps its dead parent's ID, which a worker may have been given since.
    """
    return bool(child.create_time() >= parent.create_time())


def _end(processes: list[psutil.Process]) -> None:
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                stop(process)
        processes = _survivors(processes, _NOTICE)


def _survivors(processes: list[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Wait up to `seconds` for these processes to end, and return those that are still alive.

    Unlike `psutil.wait_procs`, this takes no exit status away, and waits for no zombie.
    """
    deadline = time.monotonic() + seconds
    while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.005)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _watch(parent: int, mark: str, since: float) -> None:
    """Wait for the process `parent` to die, and then end the workers that it left behind."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while _is_alive(process):
            time.sleep(_POLL_INTERVAL)
    orphans = _find_processes(mark, (), since)
    _end(_survivors(orphans, _GRACE))
    end_marked(mark, [orphan.pid for orphan in orphans], since)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
