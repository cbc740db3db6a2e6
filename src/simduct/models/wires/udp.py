"""A plant that answers datagrams of little-endian doubles, as Simulink's UDP blocks pack them."""

import ipaddress
import select
import socket
import struct
from collections.abc import Collection, Mapping, Sequence
from urllib.parse import urlsplit

from simduct.core.errors import InputError, PeerError, require_count
from simduct.core.identity import Identity
from simduct.core.values import Value
from simduct.models.wires.link import REPLIES, Link, PeerRequest, Reply
from simduct.models.wires.wire import SAME_SIGNALS, TIMEOUT, Signals, Wire, one_or_more

Endpoint = tuple[str, int]

_MOST_NUMBERS = 8000  # A datagram holds 65,507 bytes.
_HEADER = 5  # Doubles.


class Udp(Wire[tuple[Endpoint, Endpoint]]):
    """Another program, such as a Simulink model, over UDP. Frames hold signals in the order given.

    Args:
        address: Where the peer listens, as "127.0.0.1:25000"; or a list of one for each instance.
        inputs: What the peer is sent, each a `Signal` or its unit.
        outputs: What the peer sends, in the same form.
        wall_clock: False if the peer waits for each step; True if it runs on by itself.
        parameters: What the peer is sent only at a reset.
        states: The outputs that it can start from a chosen value.
        defaults: The values of inputs, parameters and states that the task leaves alone.
        listen: Where it sends to, in the same form. By default any free port on loopback, which
            suits a peer that answers to the sender.
        timeout: The seconds that an answer may take.
        stall: On the wall clock, the seconds without an action or a sample after which the peer
            gets the safe action. By default 0.25, or five periods if that is longer.
    """

    __identity__ = Identity(ignore=("_peers", "_timeout", "_stall"), name="")

    def __init__(
        self,
        address: str | Sequence[str],
        *,
        inputs: Signals,
        outputs: Signals,
        wall_clock: bool,
        parameters: Signals | None = None,
        states: Collection[str] = (),
        defaults: Mapping[str, Value] | None = None,
        listen: str | Sequence[str] | None = None,
        timeout: float = TIMEOUT,
        stall: float | None = None,
    ) -> None:
        theirs = [_endpoint("address", each) for each in one_or_more("address", address)]
        if listen is None:
            ours = [("::1" if ":" in host else "127.0.0.1", 0) for host, _ in theirs]
        else:
            ours = [_endpoint("listen", each) for each in one_or_more("listen", listen)]
        fixed = [each for each in (*theirs, *ours) if each[1]]
        if len(ours) != len(theirs) or len(set(fixed)) < len(fixed):
            raise InputError("Each instance needs one address and one to listen on, all different.")
        if not all(port for _, port in theirs):
            raise InputError("address needs the port on which the peer listens, and not 0.")
        super().__init__(
            list(zip(theirs, ours, strict=True)),
            inputs=inputs,
            outputs=outputs,
            parameters=parameters,
            states=states,
            defaults=defaults,
            wall_clock=wall_clock,
            timeout=timeout,
            stall=stall,
        )
        largest = max(self.output_size, self.request_size)
        require_count("The numbers in a datagram", largest, _MOST_NUMBERS)

    def _connect(self, peer: tuple[Endpoint, Endpoint]) -> Link:
        return UdpLink(*peer, Datagrams(self.request_size, self.output_size))


class Datagrams:
    """Packs and parses datagrams. `problem` describes the last one that was not a reply."""

    def __init__(self, request_size: int, output_size: int) -> None:
        self._request = struct.Struct(f"<{_HEADER + 2 + request_size}d")  # 2: a count and the seed.
        self._reply = struct.Struct(f"<{_HEADER + output_size}d")
        self.wanted = f"datagrams of {_HEADER + output_size} doubles, {self._reply.size} bytes"
        self.asked = f"A request has {self._request.size // 8} doubles"
        self.problem = ""

    def pack(self, request: PeerRequest) -> bytes:
        """Return a request as a datagram.

        It includes the count of values, for peers such as Simulink that never learn a datagram's
        length.
        """
        values = *request.inputs, *request.start
        return self._request.pack(*request[:_HEADER], len(values), *values)

    def parse(self, datagram: bytes) -> Reply | None:
        if len(datagram) != self._reply.size:
            self.problem = f"One had {len(datagram)} bytes: compare outputs= with what it packs."
            return None
        kind, session, sequence, time, number, *outputs = self._reply.unpack(datagram)
        if kind not in REPLIES:
            self.problem = f"One began with {kind:g}, and not 5, 6 or 7. Is it little-endian?"
            return None
        self.problem = ""
        return Reply(kind, session, sequence, time, number, outputs)


class UdpLink:
    """A link over UDP.

    The socket is not connected, because Simulink sends from another port than it listens on.
    """

    def __init__(self, theirs: Endpoint, ours: Endpoint, frames: Datagrams) -> None:
        self.address, self._frames, self._failure = f"udp://{_text(theirs)}", frames, ""
        family = socket.AF_INET6 if ":" in theirs[0] else socket.AF_INET
        self._peer, own = (_resolved(each, family) for each in (theirs, ours))
        if _is_loopback(own) and not _is_loopback(self._peer):
            raise InputError(
                f"The peer at {self.address} cannot answer to loopback. Give listen= the address "
                'that this machine has on that network, as in "192.168.1.10:25001".'
            )
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        try:
            self._socket.bind(own)
        except OSError as error:
            self._socket.close()
            raise PeerError(
                f"simduct cannot listen on {_text(ours)}: {error.strerror}. Is another "
                "environment open on it?"
            ) from None
        self._socket.setblocking(False)

    def send(self, request: PeerRequest) -> None:
        try:
            self._socket.sendto(self._frames.pack(request), self._peer)
        # This counts as a lost datagram, as the network may come back in time.
        except OSError as error:
            self._failure = f"Sending failed: {error.strerror}."

    def receive(self, seconds: float) -> Reply | None:
        if not select.select([self._socket], [], [], seconds)[0]:
            return None
        try:
            return self._frames.parse(self._socket.recv(65536))
        except (BlockingIOError, ConnectionError):  # The second is Windows's for a closed port.
            return None

    def expected(self) -> str:
        usual = (
            f"Is it running, and is listen= where it sends? {self._frames.asked}: {SAME_SIGNALS}"
        )
        hint = self._frames.problem or self._failure or usual
        return f"{self._frames.wanted}, at {_text(self._socket.getsockname()[:2])}. {hint}"

    def close(self) -> None:
        self._socket.close()


def _endpoint(what: str, text: str) -> Endpoint:
    try:
        parts = urlsplit("//" + text.strip().removeprefix("udp://"))
        if parts.hostname and parts.port is not None and not parts.path.strip("/"):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f'{what} must be a host and a port, as in "127.0.0.1:25000"; not {text!r}.')


def _resolved(endpoint: Endpoint, family: int) -> tuple[object, ...]:
    try:
        return socket.getaddrinfo(*endpoint, family, socket.SOCK_DGRAM)[0][4]
    except (OSError, UnicodeError) as error:
        raise InputError(f"{_text(endpoint)} cannot be found: {error}.") from None


def _is_loopback(resolved: tuple[object, ...]) -> bool:
    return ipaddress.ip_address(str(resolved[0])).is_loopback


def _text(endpoint: Endpoint) -> str:
    host, port = endpoint
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
