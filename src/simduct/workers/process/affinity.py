"""Keeps workers off each other's cores when there is just one core for each.

With no core idle, Linux often wakes two workers on the same one, which halves the batch's speed.
"""

import contextlib
import os

_QUICK = 2e-3  # Seconds for a request. After a longer one, two system calls do not matter.


def allowed_cpus() -> list[int]:
    """Empty where a process cannot choose."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


class Seat:
    """A worker waits on its own CPU, if it has one, and stays there only for quick steps.

    Threads and processes inherit the restriction, so it is lifted for whatever may start any.
    """

    def __init__(self, cpu: int | None) -> None:
        self._cpu = cpu
        self._anywhere = allowed_cpus()
        self._seated = self._quick = False

    def before(self, operation: str) -> None:
        if self._seated and not (self._quick and operation == "step"):
            self._move(self._anywhere)

    def after(self, operation: str, seconds: float) -> None:
        if operation == "step":
            self._quick = seconds < _QUICK
        if not self._seated and self._cpu is not None:
            self._anywhere = allowed_cpus()
            self._move([self._cpu])

    def _move(self, cpus: list[int]) -> None:
        self._seated = not self._seated
        if hasattr(os, "sched_setaffinity"):
            with contextlib.suppress(OSError):  # The CPU may have been taken away.
                os.sched_setaffinity(0, cpus)
