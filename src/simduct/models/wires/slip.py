"""Frames for a stream of bytes: SLIP (RFC 1055) around a packet that ends with its CRC-32."""

import struct
import zlib
from collections import deque

import numpy as np

from simduct.core.errors import PeerError
from simduct.models.wires.link import REPLIES, RESET, Reply, Request

_END, _ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_CRC = 4  # Bytes.
_LONGEST = 1 << 14  # Bytes that are kept of a frame without an end. Any real one is shorter.
_SHOWN = 60  # Bytes of noise.


def enclose(packet: bytes) -> bytes:
    """The leading END closes whatever noise came before."""
    packet += zlib.crc32(packet).to_bytes(_CRC, "little")
    return _END + packet.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END


def opened(piece: bytes) -> bytes:
    """What lay between two ENDs, with its checksum."""
    return piece.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)


def pack(request: Request) -> bytes:
    """A line is slow, so only a reset carries the start."""
    values = (*request.inputs, *request.start) if request.kind == RESET else request.inputs
    try:
        return enclose(struct.pack(f"<BIIff{len(values)}f", *request[:5], *values))
    except OverflowError:
        largest = np.nanmax(np.abs(values))
        raise PeerError(f"{largest:g} is too large for a frame's 32-bit floats.") from None


class Parser:
    """Takes bytes as they come, and skips all that is not a whole reply.

    Attributes:
        replies: Those that have been found.
    """

    def __init__(self, output_size: int) -> None:
        self._reply = struct.Struct(f"<BIIfI{output_size}f")
        self._size = self._reply.size + _CRC
        self._rest = b""
        self.replies: deque[Reply] = deque()
        self.wanted = f"frames of {self._size} bytes, with {output_size} floats"
        self._oddity = ""

    @property
    def missing(self) -> int:
        """A read of this many bytes does not outlast the next reply, unless noise came before."""
        return max(self._size + 1 - len(self._rest), 1)

    @property
    def oddity(self) -> str:
        """What has come since the last reply."""
        return _noise(self._rest) if self._rest else self._oddity

    def feed(self, content: bytes) -> None:
        *pieces, rest = (self._rest + content).split(_END)
        self._rest = rest[-_LONGEST:]
        for piece in filter(None, pieces):
            self._oddity = self._take(piece)

    def _take(self, piece: bytes) -> str:
        """Returns what is wrong with it."""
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
