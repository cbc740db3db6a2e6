"""Frames for a stream of bytes: SLIP (RFC 1055) around a packet that ends with its CRC-32."""

import struct
import zlib
from collections import deque

import numpy as np

from simduct.core.errors import PeerError
from simduct.models.wires.link import REPLIES, RESET, PeerRequest, Reply

_END, _ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_CRC = 4  # Bytes.
_LONGEST = 1 << 14  # Bytes that are kept of a frame without an end. Any real one is shorter.
_SHOWN = 60  # Bytes of noise.


def enclose(packet: bytes) -> bytes:
    """Return a packet as a frame, with its CRC. The leading END ends any noise before it."""
    packet += zlib.crc32(packet).to_bytes(_CRC, "little")
    return _END + packet.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END


def opened(piece: bytes) -> bytes:
    """Return the packet, with its checksum, that the bytes between two ENDs encode."""
    return piece.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)


def pack(request: PeerRequest) -> bytes:
    """Return a request as a frame. To save time on the line, only a reset carries the start."""
    values = (*request.inputs, *request.start) if request.kind == RESET else request.inputs
    try:
        return enclose(struct.pack(f"<BIIff{len(values)}f", *request[:5], *values))
    except OverflowError:
        largest = np.nanmax(np.abs(values))
        raise PeerError(f"{largest:g} is too large for a frame's 32-bit floats.") from None


class Parser:
    """Parses replies from a stream of bytes, and skips all that is not a whole reply.

    Attributes:
        replies: The replies that have been found.
    """

    def __init__(self, output_size: int) -> None:
        self._reply = struct.Struct(f"<BIIfI{output_size}f")
        self._size = self._reply.size + _CRC
        self._rest = b""
        self.replies: deque[Reply] = deque()
        self.wanted = f"frames of {self._size} bytes, with {output_size} floats"
        self._problem = ""

    @property
    def missing(self) -> int:
        """The number of bytes to read without passing the next reply's end, if no noise came."""
        return max(self._size + 1 - len(self._rest), 1)

    @property
    def problem(self) -> str:
        """A sentence about the unexpected bytes since the last reply, or "" if there are none."""
        return _noise(self._rest) if self._rest else self._problem

    def feed(self, content: bytes) -> None:
        *pieces, rest = (self._rest + content).split(_END)
        self._rest = rest[-_LONGEST:]
        for piece in filter(None, pieces):
            self._problem = self._take(piece)

    def _take(self, piece: bytes) -> str:
        """Parse one frame into `replies`. Return what is wrong with it, or "" if nothing is."""
        packet = opened(piece)
        body, checksum = packet[:-_CRC], int.from_bytes(packet[-_CRC:], "little")
        if not body or zlib.crc32(body) != checksum:
            return _noise(piece)
        if body[0] not in REPLIES:
            return "It echoes the requests."
        if len(packet) != self._size:
            return f"One had {len(packet)} bytes: compare outputs= with what the board sends."
        kind, session, sequence, time, number, *outputs = self._reply.unpack(body)
        self.replies.append(Reply(kind, session, sequence, time, number, outputs))
        return ""


def _noise(content: bytes) -> str:
    return f"It sent {content[-_SHOWN:]!r}. Is the baud rate right?"
