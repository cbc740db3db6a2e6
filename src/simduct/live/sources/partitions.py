"""What a partition of a topic offers beyond the reader of a file."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Floats
from simduct.io.times.text import as_text
from simduct.io.times.zones import readings, zone_named
from simduct.live.sources.events import Reader


@runtime_checkable
class Partition(Reader, Protocol):
    """A reader whose events arrive over time. Its `peek` gives those that have arrived."""

    @property
    def caught_up(self) -> bool:
        """Whether all that the broker lately held has arrived."""

    @property
    def complete(self) -> bool:
        """Whether all has arrived that will in this run."""

    @property
    def outages(self) -> int:
        """How often its broker has stopped answering."""

    @property
    def zone(self) -> str | None:
        """The zone in which the topic's local times have been read, if there were any."""

    def has_news(self) -> bool:
        """Take in what has arrived, and return whether `read` has anything to give."""

    def written(self, most: int) -> Floats:
        """Return when each event of `peek` was written, but no later than it arrived; or NaN."""

    def resume(self, position: Any, newest: float) -> None:
        """Seek. `newest` is the newest time that was read, to check a position that has no id."""

    def added(self) -> list["Partition"]:
        """Return the partitions that the topic has gained since any of them was last asked."""


def require_no_step_back(
    earlier: str | None, zone: str | None, newest: float, first: float, where: str
) -> None:
    """Refuse a change of zone that would make a partition's next messages late.

    Args:
        earlier: The zone in which it was read up to the time `newest`. None stands for UTC.
        first: The time of its next event, read in `zone`.
    """
    if first > newest:
        return
    before, now = (readings(np.array([newest]), zone_named(z or "UTC"))[0] for z in (earlier, zone))
    if now[0] < before[0]:
        raise InputError(
            f"The ledger has read the times of {where} in {earlier or 'UTC'}, up to "
            f"{as_text(newest)} UTC. In {zone} the next event is at {as_text(first)} UTC, so it "
            f"would be late. Start a new ledger, or go on as before with --zone {earlier or 'UTC'}."
        )
