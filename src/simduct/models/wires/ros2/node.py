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
    """A DDS participant on the network interface `network`.

    Without one, it follows `CYCLONEDDS_URI` if that is set, and otherwise stays on loopback.
    """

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
        """Return a reader of a topic. An unreliable one matches both kinds of publisher."""
        reliability = _RELIABLE if reliable else Policy.Reliability.BestEffort
        qos = Qos(reliability, Policy.History.KeepLast(DEPTH))
        reader = DataReader(self._participant, Topic(self._participant, f"rt{name}", kind), qos)
        self._waitset.attach(ReadCondition(reader, _ANY))
        return reader

    def writer(self, name: str, kind: Any) -> Any:
        """Return a reliable writer of a topic, which keeps only its newest message.

        A reliable writer matches both kinds of subscriber.
        """
        qos = Qos(_RELIABLE, Policy.History.KeepLast(1))
        return DataWriter(self._participant, Topic(self._participant, f"rt{name}", kind), qos)

    def wait(self, seconds: float) -> bool:
        """Wait until any reader has a sample, and return whether one has."""
        return bool(self._waitset.wait(int(seconds * 1e9)))

    def close(self) -> None:
        """Leave the domain at once, and close all readers and writers.

        Cyclone's Python bindings offer no other way to do that than `__del__`.
        """
        self._participant.__del__()
        self._domain = None


def _domain(number: int, settings: str) -> Any:
    """Return the DDS domain with these settings, which lasts as long as any of its nodes.

    A process can set up a domain only once.
    """
    if (found := _domains.get((number, settings))) is None:
        before = _wildcard_sockets()
        found = _domains[number, settings] = Domain(number, settings)
        if sys.platform == "linux" and settings == _LOOPBACK:
            for descriptor in _wildcard_sockets() - before:
                with socket.socket(fileno=os.dup(descriptor)) as own:
                    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return found


def _wildcard_sockets() -> set[int]:
    """Return the descriptors of this process's UDP sockets that listen on every address.

    Cyclone opens such sockets whatever it is told. Only on Linux can they be restricted afterwards.
    """
    sockets = psutil.Process().net_connections("udp4") if sys.platform == "linux" else []
    return {each.fd for each in sockets if each.laddr.ip == "0.0.0.0"}


def acknowledged(writer: Any, seconds: float) -> bool:
    """Wait until every reliable subscriber has the writer's last message, and return if so."""
    try:
        return bool(writer.wait_for_acks(int(seconds * 1e9)))
    except AttributeError:  # Cyclone 11's Python misspells the constant for a timeout.
        return False


def taken(reader: Any) -> list[Any]:
    """Take and return a reader's samples, without the notices that a publisher has left."""
    return [each for each in reader.take(DEPTH) if each.sample_info.valid_data]
