"""A board on a serial port, or a simulator of one behind a pyserial URL."""

import contextlib
import time
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from simduct.core.errors import InputError, require_count, require_extra
from simduct.core.identity import Identity
from simduct.core.values import Value
from simduct.models.wires import slip
from simduct.models.wires.link import Link, Reply, Request
from simduct.models.wires.wire import SAME_SIGNALS, TIMEOUT, Signals, Wire, one_or_more

if TYPE_CHECKING:
    import serial

_MOST_NUMBERS = 1000
_SLICE = 0.002  # Seconds of a read. Changing a port's timeout sets it up anew, which is slow.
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
            port = serial.serial_for_url(peer, self._baud, timeout=_SLICE, do_not_open=True)
        except (ValueError, OSError) as error:
            raise InputError(f'"{peer}" is no port that pyserial knows: {error}.') from None
        port.exclusive = True
        if not peer.lower().startswith("rfc2217://"):  # Which refuses one, and has its own.
            port.write_timeout = _WRITE_TIMEOUT
        return SerialLink(peer, port, slip.Parser(self.output_size))


class SerialLink:
    """A port that fails is opened again. What was sent or under way meanwhile is lost."""

    def __init__(self, address: str, port: "serial.Serial", parser: slip.Parser) -> None:
        self.address, self._port, self._parser = address, port, parser
        self._trouble, self._next_attempt = "", 0.0

    def send(self, request: Request) -> None:
        try:
            if self._is_open():
                self._port.write(slip.pack(request))
        except OSError as error:
            self._drop(error)

    def receive(self, seconds: float) -> Reply | None:
        port, parser = self._port, self._parser
        try:
            if not parser.replies:
                if seconds >= _SLICE and self._is_open():
                    parser.feed(port.read(parser.missing))
                else:
                    time.sleep(min(seconds, _SLICE))
            until = time.monotonic() + _SLICE  # Noise may never stop.
            while not parser.replies and port.is_open and (waiting := port.in_waiting):
                parser.feed(port.read(max(waiting, parser.missing)))  # A socket says only 1.
                if time.monotonic() > until:
                    break
        except OSError as error:
            self._drop(error)
        return parser.replies.popleft() if parser.replies else None

    def expected(self) -> str:
        hint = self._trouble or f"{self._parser.oddity} Is the sketch running, and {SAME_SIGNALS}"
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
            self._trouble = ""
        return bool(self._port.is_open)

    def _drop(self, error: OSError) -> None:
        self.close()
        self._trouble = f"The port failed: {error}"
        self._next_attempt = time.monotonic() + _RECONNECT
