"""The kinds of fault, and the record of why an instance failed."""

from dataclasses import dataclass

FAULTS = ("", "diverged", "error", "crash", "timeout")
"""The kinds of fault. A batch stores an index into these, where 0 means that there is none."""


@dataclass(frozen=True)
class Failure:
    """Why an instance has no answer.

    Attributes:
        kind: "crash", "timeout", "error" or "diverged".
        log: What its worker wrote last.
        signal: What was not finite.
        bystander: It did nothing wrong, but shared a worker with one that did.
        counted: It has been reported already, and only its episode remains to be cut.
        bad_input: What it raised is for the user to correct; or, in a reset, may be.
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
        return self.cause + f"\nThe worker's last output:\n{self.log}" * bool(self.log)
