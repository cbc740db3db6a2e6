"""The base class of the models whose plant is another program or a board."""

import abc
import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from simduct.core.errors import InputError, require_count
from simduct.core.model import Interface, Simulator
from simduct.core.signal import Signal, as_signals
from simduct.core.values import Value, require_seconds
from simduct.models.wires import paced
from simduct.models.wires.link import Link
from simduct.models.wires.lockstep import Lockstep

TIMEOUT = 5.0  # s. An Arduino restarts when its port is opened, which takes two seconds.
SAME_SIGNALS = "does it have the same inputs, parameters and states?"

Signals = Mapping[str, Signal | str]
_Peer = TypeVar("_Peer")

_MOST_PEERS = 1024
_SHORTEST_STALL, _STALL_PERIODS = 0.25, 5  # The example peers wait twice as long.


class Wire(abc.ABC, Generic[_Peer]):
    """A model with one peer for each instance of a batch. A subclass adds the transport.

    Attributes:
        output_size: The count of numbers in one of the peer's samples.
        request_size: The count of numbers in all inputs, parameters and states.
    """

    def __init__(
        self,
        peers: Sequence[_Peer],
        *,
        inputs: Signals,
        outputs: Signals,
        parameters: Signals | None,
        states: Collection[str],
        defaults: Mapping[str, Value] | None,
        wall_clock: bool,
        timeout: float,
        stall: float | None,
    ) -> None:
        require_count("The number of peers", len(peers), _MOST_PEERS)
        if len(set(peers)) < len(peers):
            raise InputError("A peer serves one instance, but the same one is listed twice.")
        if not isinstance(wall_clock, bool):
            raise InputError(f"wall_clock must be True or False, not {wall_clock!r}.")
        require_seconds("timeout", timeout)
        if stall is not None:
            require_seconds("stall", stall)
            if not wall_clock:
                raise InputError("A peer in lockstep waits for any stall. Leave out stall.")
        if not (own := as_signals("outputs", outputs)):
            raise InputError("outputs must name at least one signal.")
        if wall_clock and (taken := own.keys() & paced.OUTPUTS):
            raise InputError(f'On the wall clock, simduct provides "{taken.pop()}". Rename yours.')
        self.interface = Interface(
            inputs=inputs,
            outputs={**own, **(paced.OUTPUTS if wall_clock else {})},
            parameters=parameters or {},
            states=states,
            defaults=defaults or {},
            wall_clock=wall_clock,
        )
        signals = self.interface.signals
        self.output_size = sum(signal.size for signal in own.values())
        self.request_size = sum(signals[name].size for name in self.interface.settable)
        self._peers, self._timeout, self._stall = tuple(peers), timeout, stall
        self._safe = {n: signals[n].rest.reshape(signals[n].shape) for n in self.interface.inputs}

    @property
    def peers(self) -> int:
        return len(self._peers)

    def instance(self, index: int, safe: Mapping[str, Value]) -> Self:
        own, signals = copy.copy(self), self.interface.signals
        own._peers = (self._peers[index],)
        own._safe = {
            name: safe.get(name, rest) if signals[name].safe is None else rest
            for name, rest in self._safe.items()
        }
        return own

    def open(self, period: float) -> Simulator:
        common = self._connect(self._peers[0]), self.interface, period, self._timeout, self._safe
        if not self.interface.wall_clock:
            return Lockstep(*common)
        return paced.Paced(*common, self._stall or max(_SHORTEST_STALL, _STALL_PERIODS * period))

    @abc.abstractmethod
    def _connect(self, peer: _Peer) -> Link: ...


def one_or_more(what: str, given: object) -> list[str]:
    """Return an argument that is a string or a list of strings as a list."""
    several: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, str) for each in several):
        raise InputError(f"{what} must be a string, or a list of one an instance; not {given!r}.")
    return several
