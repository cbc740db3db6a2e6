"""How much of the machine this process may use, and how much processes do."""

import contextlib
from collections.abc import Iterable

import psutil

MOST_THREADS = 1024


def usable_cores() -> int:
    """Its physical cores, or as many as this process is confined to."""
    process, physical = psutil.Process(), psutil.cpu_count(logical=False) or psutil.cpu_count() or 1
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else physical
    return int(min(allowed, physical))


def resident_megabytes(processes: Iterable[psutil.Process]) -> float:
    """One that has ended counts as nothing."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e6
