"""A DDS participant that follows ROS 2's names, and stays on loopback unless told otherwise."""

import os
import socket
import sys
import weakref
from typing import Any
from xml.sax.saxutils import quoteattr

import psutil
from cyclonedds.core import (
    DDSException,
    InstanceState,
    Policy,
    Qos,
    ReadCondition,
    SampleState,
    ViewState,
    WaitSet,
)
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

from simduct.core.errors import PeerError

DEPTH = 64  # Samples that a reader keeps.

_LOOPBACK = """
<General>
  <Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>
  <AllowMulticast>false</AllowMulticast>
</General>
<Discovery>
  <ParticipantIndex>auto</ParticipantIndex>
  <MaxAutoParticipantIndex>120</MaxAutoParticipantIndex>
  <Peers><Peer Address="127.0.0.1"/></Peers>
</Discovery>
"""
_NETWORK = "<General><Interfaces><NetworkInterface name={}/></Interfaces></General>"
_RELIABLE = Policy.Reliability.Reliable(max_blocking_time=10**8)
_ANY = SampleState.Any | ViewState.Any | InstanceState.Any

_domains = weakref.WeakValueDictionary[tuple[int, str], Any]()


class Node:
    """`network` is the name of a network interface. Without one, `CYCLONEDDS_URI` counts."""

    def __init__(self, domain: int, network: str | None = None) -> None:
        own = None if os.environ.get("CYCLONEDDS_URI") else _LOOPBACK
        try:
            settings = _NETWORK.format(quoteattr(network)) if network else own
            self._domain = _domain(domain, settings) if settings else None
            self._participant = DomainParticipant(domain)
        except (DDSException, OSError) as error:
            raise PeerError(
                f"DDS cannot start in domain {domain} on {network or 'loopback'}: {error}"
            ) from None
        self._waitset = WaitSet(self._participant)

    def reader(self, name: str, kind: Any, *, reliable: bool) -> Any:
        """One that is not reliable hears both kinds of publisher."""
        reliability = _RELIABLE if reliable else Policy.Reliability.BestEffort
        qos = Qos(reliability, Policy.History.KeepLast(DEPTH))
        reader = DataReader(self._participant, Topic(self._participant, f"rt{name}", kind), qos)
        self._waitset.attach(ReadCondition(reader, _ANY))
        return reader

    def writer(self, name: str, kind: Any) -> Any:
        """A reliable one is heard by both kinds of subscriber. Only its newest message is kept."""
        qos = Qos(_RELIABLE, Policy.History.KeepLast(1))
        return DataWriter(self._participant, Topic(self._participant, f"rt{name}", kind), qos)

    def wait(self, seconds: float) -> bool:
        """Until any reader has a sample."""
        return bool(self._waitset.wait(int(seconds * 1e9)))

    def close(self) -> None:
        """Cyclone's Python has no other way to leave at once. Readers and writers go with it."""
        self._participant.__del__()
        self._domain = None


def _domain(number: int, settings: str) -> Any:
    """A process can set a domain up only once. It lasts as long as any of its nodes."""
    if (found := _domains.get((number, settings))) is None:
        before = _open_to_all()
        found = _domains[number, settings] = Domain(number, settings)
        if sys.platform == "linux" and settings == _LOOPBACK:
            for descriptor in _open_to_all() - before:
                with socket.socket(fileno=os.dup(descriptor)) as own:
                    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return found


def _open_to_all() -> set[int]:
    """Cyclone listens on every address whatever it is told. Only Linux can mend that afterwards."""
    sockets = psutil.Process().net_connections("udp4") if sys.platform == "linux" else []
    return {each.fd for each in sockets if each.laddr.ip == "0.0.0.0"}


def acknowledged(writer: Any, seconds: float) -> bool:
    """Whether every reliable subscriber has its last message."""
    try:
        return bool(writer.wait_for_acks(int(seconds * 1e9)))
    except AttributeError:  # Cyclone 11's Python misspells the constant for a timeout.
        return False


def taken(reader: Any) -> list[Any]:
    """Without the notices that a publisher has left."""
    return [each for each in reader.take(DEPTH) if each.sample_info.valid_data]
