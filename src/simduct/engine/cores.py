"""How much of the machine this process may use."""

import psutil

MOST_THREADS = 1024


def usable_cores() -> int:
    """Its physical cores, or as many as this process is confined to."""
    process, physical = psutil.Process(), psutil.cpu_count(logical=False) or 1
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else physical
    return int(min(allowed, physical))
