"""Steps a peer that waits for each request, carries it out once, and answers it."""

import itertools
import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from time import monotonic

import numpy as np

from simduct.core.errors import PeerError, SilentPeerError
from simduct.core.model import Interface
from simduct.core.values import Floats, Value
from simduct.models.wires.link import HELLO, REFUSED, RESET, STEP, STOP, Link, PeerRequest, Reply

ON_TIME = 0.01  # The share of a period by which a peer's time may be off.

_SEEDS = 2**24  # A board's 32-bit float holds these exactly.
_QUICKEST_REPEAT = 0.01  # s
_STOP_TIMEOUT = 0.5  # Seconds for a peer to confirm that it has stopped.
_REQUEST_NAMES = {HELLO: "the greeting", RESET: "the reset", STOP: "the request to stop"}


class Lockstep:
    """A simulator that advances a peer by exactly one period for each request.

    A request is sent again until it is answered. The peer recognises a repeat by its sequence
    number.

    Args:
        link: The transport. It is closed with this object, or if the greeting gets no answer.
        timeout: The seconds that an answer may take.
        safe: The inputs that the peer gets while no episode runs; by default, zeros.
    """

    def __init__(
        self,
        link: Link,
        interface: Interface,
        period: float,
        timeout: float,
        safe: Mapping[str, Value] | None = None,
    ) -> None:
        self._link, self._interface = link, interface
        self._period, self._timeout = float(period), timeout
        self._safe = self._flat(interface.inputs, safe or {}, 0.0)
        self._started = interface.settable[len(interface.inputs) :]
        self._start = [0.0, *self._flat(self._started, {})]
        self._session = 1 + secrets.randbelow(2**31 - 1)
        self._sequence = self._steps = 0
        self._repeat_after = _QUICKEST_REPEAT
        self._closed = False
        try:
            self._exchange(HELLO, self._safe, timeout)
        except BaseException:
            link.close()
            raise

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        reply = self._begin(self._flat(self._interface.inputs, values), values, seed)
        return self._interface.named(self._on_time_outputs(reply))

    def advance(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        flat = np.array(self._flat(self._interface.inputs, inputs))
        return self._interface.named(self.advance_flat(flat))

    def advance_flat(self, inputs: Floats) -> Floats:
        self._steps += 1
        return self._on_time_outputs(self._exchange(STEP, inputs.tolist(), self._timeout))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            try:
                self._stop()
            finally:
                self._link.close()

    def _begin(self, inputs: Sequence[float], values: Mapping[str, Value], seed: int) -> Reply:
        self._steps, self._start = 0, [seed % _SEEDS, *self._flat(self._started, values)]
        return self._exchange(RESET, inputs, self._timeout)

    def _stop(self) -> bool:
        """Ask the peer to stop, and return whether it has confirmed that."""
        try:
            self._exchange(STOP, self._safe, min(self._timeout, _STOP_TIMEOUT))
        except PeerError:
            return False
        return True

    def _request(self, kind: int, inputs: Sequence[float]) -> PeerRequest:
        self._sequence += 1
        time = self._steps * self._period
        return PeerRequest(
            kind, self._session, self._sequence, time, self._period, inputs, self._start
        )

    def _exchange(self, kind: int, inputs: Sequence[float], seconds: float) -> Reply:
        """Send a request until it is answered, and return the reply, or raise after `seconds`.

        The interval between repeats is learned only from requests that were sent once, as only
        their answers show how long the peer takes.
        """
        request, link = self._request(kind, inputs), self._link
        began = now = monotonic()
        for repeats in itertools.count():
            link.send(request)
            until = min(now + min(self._repeat_after, seconds / 10), began + seconds)
            while True:
                reply = self._receive(max(until - now, 0))
                now = monotonic()
                if reply and reply.sequence == request.sequence:
                    if not repeats:
                        self._repeat_after = max(4 * (now - began), _QUICKEST_REPEAT)
                    return reply
                if now >= until:
                    break
            if now >= began + seconds:
                break
            self._repeat_after = min(2 * self._repeat_after, seconds)
        raise self._timeout_error(_REQUEST_NAMES.get(kind) or f"step {self._steps}", seconds)

    def _receive(self, seconds: float) -> Reply | None:
        reply = self._link.receive(seconds)
        if reply is None or reply.session != self._session:
            return None
        if reply.kind == REFUSED:
            raise PeerError(
                f"The peer at {self._link.address} no longer knows this environment: it has "
                "restarted, or another has connected to it. A peer serves one at a time."
            )
        return reply

    def _timeout_error(self, asked: str, seconds: float) -> SilentPeerError:
        return SilentPeerError(
            f"The peer at {self._link.address} did not answer {asked} within {seconds:g} s. "
            f"Expected {self._link.expected()}"
        )

    def _on_time_outputs(self, reply: Reply) -> Floats:
        """Return a reply's outputs, or raise if the peer's time is not that of this step."""
        due = self._steps * self._period
        if not abs(reply.time - due) <= ON_TIME * self._period + 1e-6 * due:
            raise PeerError(
                f"The peer at {self._link.address} is at {reply.time:.9g} s after step "
                f"{self._steps}, and not at {due:.9g} s. Have it advance by the task's period, "
                f"{self._period:g} s; or, if it runs on by itself, say wall_clock=True."
            )
        return np.array(reply.outputs)

    def _flat(
        self, names: Iterable[str], values: Mapping[str, Value], missing: float = math.nan
    ) -> list[float]:
        signals = self._interface.signals
        parts = (np.broadcast_to(values.get(n, missing), signals[n].shape) for n in names)
        return [float(number) for part in parts for number in part.flat]
