"""Decides whether a copy of a batch, which is compiled again, would behave like the original."""

from simduct.core.errors import InputError
from simduct.envs.batch.setup import Setup
from simduct.io.fingerprint import fingerprint


class CopyCheck:
    """Keeps a fingerprint of the compiled functions and of the variables that they read."""

    def __init__(self, setup: Setup, *, fused: bool) -> None:
        self._fused = fused
        self._code = (setup.task, setup.model if fused else None) if setup.compile else None
        self._fingerprint = fingerprint(self._code)

    def require_copyable(self, *, running: bool) -> None:
        if running and not self._fused:
            raise InputError("An environment cannot be copied while its simulators are running.")
        if fingerprint(self._code) != self._fingerprint:
            raise InputError(
                "A variable that the task or its equations read has changed since this environment "
                "was compiled, so a copy would behave differently. Restore the variable, or bind "
                "its value to the function with functools.partial."
            )
