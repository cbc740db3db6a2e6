"""The kinds of fault, and the record of why an instance failed."""

from dataclasses import dataclass

FAULTS = ("", "diverged", "error", "crash", "timeout")
"""The kinds of fault. A batch stores an index into these, where 0 means that there is none."""


@dataclass(frozen=True)
class Failure:
    """The reason why an instance has no result for a request.

    Attributes:
        kind: "crash", "timeout", "error" or "diverged".
        cause: A sentence or a traceback that says what happened.
        log: The last lines that the instance's worker printed.
        signal: The name of the value that was not finite.
        bystander: Whether the instance did nothing wrong, but shared a worker with one that did.
        counted: Whether the fault has been reported already, so that only the episode remains to be
            cut.
        bad_input: Whether the user's input caused the exception. For a reset, this is uncertain.
    """

    kind: str
    cause: str
    log: str = ""
    signal: str | None = None
    bystander: bool = False
    counted: bool = False
    bad_input: bool = False

    @property
    def account(self) -> str:
        """The cause followed by the worker's last output, for use in a message."""
        return self.cause + f"\nThe worker's last output:\n{self.log}" * bool(self.log)
