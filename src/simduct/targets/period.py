"""The period of a live task on which policies are scored."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ScoredPeriod:
    """The events on which policies of a live task are scored. Times are seconds since 1970.

    Attributes:
        events: Their kind: "recorded", or the seed from which they were generated.
        start: The time of the first event.
        end: The time of the last event.
        edges: The times at which one block of time ends and the next begins.
        held_out: Whether no policy has seen the events; None if that is unknown for some policy.
        seen_until: The time before which some policy has seen events of this kind, if one has.
    """

    events: str
    generated: bool
    start: float
    end: float
    edges: Sequence[float]
    held_out: bool | None = True
    seen_until: float | None = None

    @property
    def blocks(self) -> int:
        return len(self.edges) + 1

    def as_json(self) -> dict[str, object]:
        """Return the period as a run's record and `--json` give it."""
        return {k: v for k, v in vars(self).items() if k != "edges"} | {"blocks": self.blocks}
