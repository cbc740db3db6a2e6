"""A board on a serial port, or a simulator of one behind a pyserial URL."""

import contextlib
import time
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from simduct.core.errors import InputError, require_count, require_extra
from simduct.core.identity import Identity
from simduct.core.values import Value
from simduct.models.wires import slip
from simduct.models.wires.link import Link, PeerRequest, Reply
from simduct.models.wires.wire import SAME_SIGNALS, TIMEOUT, Signals, Wire, one_or_more

if TYPE_CHECKING:
    import serial

_MOST_NUMBERS = 1000
# The timeout of one read in seconds. It is fixed, because changing it reconfigures the port, which
# is slow.
_READ_TIMEOUT = 0.002
_RECONNECT = 0.05  # Seconds between attempts.
_WRITE_TIMEOUT = 0.5  # s


class Serial(Wire[str]):
    """A microcontroller that speaks simduct's frames, as the sketch in examples/serial does.

    Args:
        port: Such as "/dev/ttyACM0", "COM3", "socket://127.0.0.1:4000" or
            "rfc2217://127.0.0.1:4000"; or a list of one for each instance.
        baud: The line's rate.

    The other arguments are those of `Udp`.
    """

    __identity__ = Identity(ignore=("_peers", "_baud", "_timeout", "_stall"), name="")

    def __init__(
        self,
        port: str | Sequence[str],
        *,
        inputs: Signals,
        outputs: Signals,
        wall_clock: bool,
        parameters: Signals | None = None,
        states: Collection[str] = (),
        defaults: Mapping[str, Value] | None = None,
        baud: int = 115_200,
        timeout: float = TIMEOUT,
        stall: float | None = None,
    ) -> None:
        require_extra("serial", "serial", "Serial")
        super().__init__(
            one_or_more("port", port),
            inputs=inputs,
            outputs=outputs,
            parameters=parameters,
            states=states,
            defaults=defaults,
            wall_clock=wall_clock,
            timeout=timeout,
            stall=stall,
        )
        self._baud = require_count("baud", baud, 10**8)
        largest = max(self.output_size, self.request_size)
        require_count("The numbers in a frame", largest, _MOST_NUMBERS)

    def _connect(self, peer: str) -> Link:
        import serial

        try:
            port = serial.serial_for_url(peer, self._baud, timeout=_READ_TIMEOUT, do_not_open=True)
        except (ValueError, OSError) as error:
            raise InputError(f'"{peer}" is no port that pyserial knows: {error}.') from None
        port.exclusive = True
        # An RFC 2217 port refuses a write timeout, and has its own.
        if not peer.lower().startswith("rfc2217://"):
            port.write_timeout = _WRITE_TIMEOUT
        return SerialLink(peer, port, slip.Parser(self.output_size))


class SerialLink:
    """A link over a serial port, which is reopened if it fails. Messages meanwhile are lost."""

    def __init__(self, address: str, port: "serial.Serial", parser: slip.Parser) -> None:
        self.address, self._port, self._parser = address, port, parser
        self._failure, self._next_attempt = "", 0.0

    def send(self, request: PeerRequest) -> None:
        try:
            if self._is_open():
                self._port.write(slip.pack(request))
        except OSError as error:
            self._drop(error)

    def receive(self, seconds: float) -> Reply | None:
        port, parser = self._port, self._parser
        try:
            if not parser.replies:
                if seconds >= _READ_TIMEOUT and self._is_open():
                    parser.feed(port.read(parser.missing))
                else:
                    time.sleep(min(seconds, _READ_TIMEOUT))
            until = time.monotonic() + _READ_TIMEOUT  # Noise may never stop.
            while not parser.replies and port.is_open and (waiting := port.in_waiting):
                # For a socket, `in_waiting` is at most 1.
                parser.feed(port.read(max(waiting, parser.missing)))
                if time.monotonic() > until:
                    break
        except OSError as error:
            self._drop(error)
        return parser.replies.popleft() if parser.replies else None

    def expected(self) -> str:
        hint = self._failure or f"{self._parser.problem} Is the sketch running, and {SAME_SIGNALS}"
        return f"{self._parser.wanted}, at {self._port.baudrate} baud. {hint.strip()}"

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._port.close()

    def _is_open(self) -> bool:
        if not self._port.is_open and time.monotonic() >= self._next_attempt:
            try:
                self._port.open()
            except ValueError as error:
                raise InputError(f'The port "{self.address}" cannot be set up: {error}.') from None
            self._failure = ""
        return bool(self._port.is_open)

    def _drop(self, error: OSError) -> None:
        self.close()
        self._failure = f"The port failed: {error}"
        self._next_attempt = time.monotonic() + _RECONNECT
