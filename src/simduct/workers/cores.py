"""Measures the cores that this process may use, and the memory that processes occupy."""

import contextlib
from collections.abc import Iterable

import psutil

MOST_THREADS = 1024


def usable_cores() -> int:
    """Return the number of physical cores, or of the CPUs that this process may use if fewer."""
    process, physical = psutil.Process(), psutil.cpu_count(logical=False) or psutil.cpu_count() or 1
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else physical
    return int(min(allowed, physical))


def resident_megabytes(processes: Iterable[psutil.Process]) -> float:
    """Return the total resident memory of these processes. One that has ended counts as 0."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e6
