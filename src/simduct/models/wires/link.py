"""What a host and its peer say to each other, and what a transport must do to carry that."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

HELLO, RESET, STEP, STOP = 1, 2, 3, 4
RUNNING, SAFE, REFUSED = 5, 6, 7  # Apart from those, so that an echo is never taken for a reply.
REPLIES = (RUNNING, SAFE, REFUSED)


class Request(NamedTuple):
    """Signals are flat, in the order of the interface.

    Attributes:
        session: Drawn anew each time that a link is opened.
        sequence: Counts the session's requests from 1. One that is sent again keeps its number.
        time: The seconds of the episode at which the answer is due.
        start: The seed, the parameters and the states of the last reset. NaN was not chosen.
    """

    kind: int
    session: int
    sequence: int
    time: float
    period: float
    inputs: Sequence[float]
    start: Sequence[float]

    def numbers(self) -> tuple[float, ...]:
        return *self[:5], *self.inputs, *self.start


class Reply(NamedTuple):
    """One sample of the plant.

    Attributes:
        sequence: That of the last request which the peer has carried out.
        number: Counts the peer's replies, so that a gap shows those that were lost.
        age: How old it was on arrival, where a transport knows that.
    """

    kind: float
    session: float
    sequence: float
    time: float
    number: float
    outputs: Sequence[float]
    age: float = 0.0


class Link(Protocol):
    """A transport. It may lose, repeat and reorder whole messages, but never alters one."""

    @property
    def address(self) -> str: ...

    def send(self, request: Request) -> None: ...

    def receive(self, seconds: float) -> Reply | None:
        """Wait no longer than that. It may give up sooner."""

    def expected(self) -> str:
        """For a timeout's message: what it has waited for, and what came instead."""

    def close(self) -> None: ...


def own_reply(request: Request, outputs: Sequence[float] = ()) -> Reply:
    """For a transport whose peer knows nothing of sessions."""
    return Reply(RUNNING, request.session, request.sequence, request.time, 0, outputs)
