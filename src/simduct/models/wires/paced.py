"""Steps a peer that runs on in real time, and ends each episode with the safe action."""

import math
import threading
from collections.abc import Mapping
from time import monotonic

import numpy as np

from simduct.core.errors import PeerError, SilentPeerError, log
from simduct.core.model import Interface
from simduct.core.values import Floats, Value
from simduct.models.wires.link import SAFE, STEP, Link, Reply
from simduct.models.wires.lockstep import Lockstep

OUTPUTS = {"sample_age": "s", "overruns": "", "drops": ""}
"""The outputs, with their units, that simduct adds after the peer's own."""


class Paced(Lockstep):
    """A simulator whose steps end on a wall-clock grid of periods, from the first action on.

    An action is sent only once. The greeting, a reset and a stop carry the safe inputs, and are
    repeated until the peer confirms them.

    Args:
        stall: The seconds that the policy, or the peer, may keep the loop waiting.
    """

    def __init__(
        self,
        link: Link,
        interface: Interface,
        period: float,
        timeout: float,
        safe: Mapping[str, Value],
        stall: float,
    ) -> None:
        super().__init__(link, interface, period, timeout, safe)
        self._stall = stall
        self._lock = threading.Lock()  # A thread must hold this to use the link.
        self._next_action_by = math.inf
        self._halted = True
        self._stop_unconfirmed = False
        self._tick: float | None = None  # The grid's last time, once the episode has an action.
        self._warned = False
        self._closing = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="simduct-stall", daemon=True)
        self._watchdog.start()

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        with self._lock:
            self._next_action_by = math.inf
            self._newest = reply = self._begin(self._safe, values, seed)
            self._taken = monotonic() - reply.age
            self._first_sequence, self._overruns, self._drops = self._sequence, 0, 0
            self._tick, self._halted, self._stop_unconfirmed = None, False, False
            return self._interface.named(self._outputs())

    def advance_flat(self, inputs: Floats) -> Floats:
        with self._lock:
            if self._halted or monotonic() > self._next_action_by:
                raise SilentPeerError(
                    f"No action came for {self._stall:g} s, so the peer at {self._link.address} "
                    "was given the safe one, and its episode is over. Raise stall= above what "
                    "the policy takes, and in a batch what another instance's reset does."
                )
            try:
                return self._step(inputs)
            finally:
                self._next_action_by = monotonic() + self._stall

    def halt(self) -> None:
        with self._lock:
            self._halt()

    def close(self) -> None:
        self._closing.set()
        self._watchdog.join()
        super().close()

    def _step(self, inputs: Floats) -> Floats:
        self._read_queued()
        now, period = monotonic(), self._period
        tick = (now if self._tick is None else self._tick) + period
        if late := now > tick:
            tick += math.ceil((now - tick) / period) * period
        self._steps += 1
        self._link.send(self._request(STEP, inputs.tolist()))
        fresh = False
        while (left := tick - monotonic()) > 0:
            fresh |= self._listen(left)
        fresh |= self._read_queued()
        while not fresh:
            if (left := tick + self._stall - monotonic()) <= 0:
                raise self._timeout_error(f"step {self._steps}", self._stall)
            late, fresh = True, self._listen(left)
        missed = max((monotonic() - tick) // period, 0)
        self._tick = tick + missed * period
        self._drops += self._newest.sequence != self._sequence
        if late or missed:
            self._count_overrun()
        return self._outputs()

    def _read_queued(self) -> bool:
        """Read all queued replies, and return whether any was a new sample."""
        fresh, until = False, monotonic() + self._stall
        while reply := self._receive(0):
            fresh |= self._keep_if_new(reply)
            if monotonic() > until:
                raise SilentPeerError(
                    f"The peer at {self._link.address} has sent more than can be read in "
                    f"{self._stall:g} s, so its newest sample is not known. Have it send fewer."
                )
        return fresh

    def _listen(self, seconds: float) -> bool:
        """Wait for one reply, and return whether it was a new sample."""
        return (reply := self._receive(seconds)) is not None and self._keep_if_new(reply)

    def _keep_if_new(self, reply: Reply) -> bool:
        """Keep a reply if it is a new sample of this episode, and return whether it is."""
        gap = reply.number - self._newest.number
        if not (reply.sequence >= self._first_sequence and 0 < gap < math.inf):
            return False
        if reply.kind == SAFE:
            raise PeerError(
                f"The peer at {self._link.address} has gone safe by itself, as no action reached "
                "it in time. Its episode is over."
            )
        self._drops += int(gap) - 1
        self._newest, self._taken = reply, monotonic() - reply.age
        return True

    def _outputs(self) -> Floats:
        return np.array(
            [*self._newest.outputs, monotonic() - self._taken, self._overruns, self._drops]
        )

    def _count_overrun(self) -> None:
        self._overruns += 1
        if not self._warned:
            self._warned = True
            log.warning(
                "simduct: a step of the peer at %s has overrun the period of %g s. The signal "
                '"overruns" counts them.',
                *(self._link.address, self._period),
            )

    def _stop(self) -> bool:
        """Send the safe action. Until the peer confirms it, the watchdog sends it again."""
        if not (confirmed := super()._stop()) and not self._stop_unconfirmed:
            log.warning(
                "simduct: the peer at %s has not confirmed the safe action.", self._link.address
            )
        self._stop_unconfirmed = not confirmed
        return confirmed

    def _halt(self) -> None:
        self._next_action_by = math.inf
        if not self._halted:
            self._halted = True
            self._stop()

    def _watch(self) -> None:
        while not self._closing.wait(min(self._next_action_by - monotonic(), self._stall)):
            with self._lock:
                if monotonic() > self._next_action_by:
                    self._halt()
                elif self._stop_unconfirmed:
                    self._stop()
