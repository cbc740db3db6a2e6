"""What a partition of a topic offers beyond the reader of a file."""

from typing import Any, Protocol, runtime_checkable

from simduct.core.values import Floats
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

    def has_news(self) -> bool:
        """Take in what has arrived, and return whether `read` has anything to give."""

    def written(self, most: int) -> Floats:
        """Return when each event of `peek` was written, but no later than it arrived; or NaN."""

    def resume(self, position: Any, newest: float) -> None:
        """Seek. `newest` is the newest time that was read, to check a position that has no id."""

    def added(self) -> list["Partition"]:
        """Return the partitions that the topic has gained since any of them was last asked."""
