"""The messages between simduct and a peer, and the interface of a transport that carries them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

HELLO, RESET, STEP, STOP = 1, 2, 3, 4
# These differ from the kinds of request, so that an echo is never taken for a reply.
RUNNING, SAFE, REFUSED = 5, 6, 7
REPLIES = (RUNNING, SAFE, REFUSED)


class PeerRequest(NamedTuple):
    """A message to the peer. Signals are flattened, in the order of the interface.

    Attributes:
        session: Drawn anew each time that a link is opened.
        sequence: Counts the session's requests from 1. One that is sent again keeps its number.
        time: The seconds of the episode at which the answer is due.
        start: The seed, parameters and states of the last reset. A state that was not chosen is
            NaN.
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
    """A message from the peer, with one sample of the plant's outputs.

    Attributes:
        sequence: The sequence number of the last request that the peer has carried out.
        number: Counts the peer's replies, so that a gap shows those that were lost.
        age: The sample's age in seconds on arrival, if the transport knows it.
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

    def send(self, request: PeerRequest) -> None: ...

    def receive(self, seconds: float) -> Reply | None:
        """Return the next reply, or None after `seconds`. It may return None sooner."""

    def expected(self) -> str:
        """Return, for a timeout's message, what was expected and what came instead."""

    def close(self) -> None: ...


def reply_to(request: PeerRequest, outputs: Sequence[float] = ()) -> Reply:
    """Return a reply to `request`, for a transport whose peer knows nothing of sessions."""
    return Reply(RUNNING, request.session, request.sequence, request.time, 0, outputs)
