"""Keeps workers off each other's cores when there is just one core for each.

With no core idle, Linux often wakes two workers on the same one, which halves the batch's speed.
"""

import contextlib
import os

_QUICK = 2e-3  # Seconds for a request. After a longer one, two system calls do not matter.


def allowed_cpus() -> list[int]:
    """Return the CPUs that this process may run on, or none where the system does not say."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


class CpuAffinity:
    """Pins a worker to its own CPU, if it has one, while it waits and during quick steps.

    Threads and processes inherit the restriction, so it is lifted for whatever may start any.
    """

    def __init__(self, cpu: int | None) -> None:
        self._cpu = cpu
        self._allowed_cpus = allowed_cpus()
        self._pinned = self._quick = False

    def before(self, operation: str) -> None:
        """Unpin the worker before an operation, unless it is a step and the last one was quick."""
        if self._pinned and not (self._quick and operation == "step"):
            self._move(self._allowed_cpus)

    def after(self, operation: str, seconds: float) -> None:
        """Pin the worker again after an operation that took `seconds`."""
        if operation == "step":
            self._quick = seconds < _QUICK
        if not self._pinned and self._cpu is not None:
            self._allowed_cpus = allowed_cpus()
            self._move([self._cpu])

    def _move(self, cpus: list[int]) -> None:
        self._pinned = not self._pinned
        if hasattr(os, "sched_setaffinity"):
            with contextlib.suppress(OSError):  # The CPU may have been taken away.
                os.sched_setaffinity(0, cpus)
