"""The interfaces through which the intake reads a file, or a partition of a topic."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from simduct.core.values import Floats
from simduct.live.sources.events import Events, Malformed

LOOK_AHEAD = 1000  # How many following events a reader must offer, to check an event's time.


class EventReader(Protocol):
    """One ordered sequence of a stream's events: a file, or a partition of a topic."""

    @property
    def name(self) -> str:
        """A name that is unique among the stream's readers, and the same after a restart."""

    @property
    def position(self) -> Any:
        """How far `read` has come, as JSON for `seek`."""

    @property
    def ended(self) -> bool:
        """Whether every event has been read, and no more can come in this run."""

    @property
    def quiet(self) -> float:
        """The seconds for which it has been known to have nothing new; 0 if it may be behind."""

    @property
    def zone(self) -> str | None:
        """The zone in which its local times have been read, if there were any."""

    def seek(self, position: Any, set_aside: Iterable[Malformed] = (), newest: float = ...) -> None:
        """Resume at `position`, before any `read`. Raise `InputError` if the source has changed.

        Args:
            set_aside: The malformed rows before the position, in order. A file is checked by them.
            newest: The newest time that was read. A topic without an id is checked by it.
        """

    def peek(self, most: int) -> Events:
        """Return the next events that `read` will give, without moving the position."""

    def read(self, most: int) -> tuple[Events, list[Malformed]]:
        """Return up to `most` events without waiting. A file gives fewer only at its end."""

    def close(self) -> None: ...


@runtime_checkable
class Partition(EventReader, Protocol):
    """A reader whose events arrive over time. Its `peek` gives those that have arrived."""

    @property
    def caught_up(self) -> bool:
        """Whether every message that the broker held at a recent query has arrived."""

    @property
    def complete(self) -> bool:
        """Whether no more messages will arrive in this run."""

    @property
    def outages(self) -> int:
        """How often its broker has stopped answering."""

    def has_messages(self) -> bool:
        """Take in what has arrived, and return whether `read` has anything to give."""

    def written(self, most: int) -> Floats:
        """Return when each event of `peek` was written, capped at its arrival, or else NaN."""

    def added(self) -> list["Partition"]:
        """Return the partitions that the topic has gained since any of them was last asked."""
