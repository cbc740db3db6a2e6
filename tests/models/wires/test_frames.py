import binascii
import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simduct.core.errors import PeerError
from simduct.models.wires import slip
from simduct.models.wires.link import RESET, STEP, PeerRequest
from simduct.models.wires.udp import Datagrams

AWKWARD = st.binary(max_size=40) | st.lists(st.sampled_from(b"\xc0\xdb\xdc\xdd\0")).map(bytes)
WORDS = st.integers(0, 2**32 - 1) | st.sampled_from([0xC0DBC0DB, 0xDCDBDDDB])
FLOATS = st.floats(width=32, allow_nan=False)
REPLIES = st.tuples(st.integers(5, 7), WORDS, WORDS, FLOATS, WORDS, FLOATS, FLOATS)


def framed(packet):
    """By RFC 1055, a byte at a time."""
    packet += struct.pack("<I", binascii.crc32(packet))
    escapes = {0xC0: b"\xdb\xdc", 0xDB: b"\xdb\xdd"}
    return b"\xc0" + b"".join(escapes.get(byte, bytes([byte])) for byte in packet) + b"\xc0"


def reply(fields):
    return framed(struct.pack("<BIIfI2f", *fields))


def parsed(stream, chunk=7):
    parser = slip.Parser(2)
    for first in range(0, len(stream), chunk):
        parser.feed(stream[first : first + chunk])
    return [(*each[:5], *each.outputs) for each in parser.replies]


@given(st.lists(st.tuples(AWKWARD, REPLIES)), st.integers(1, 100))
def test_every_reply_is_found_among_any_noise_however_it_is_cut(parts, chunk):
    stream = b"".join(noise + reply(fields) for noise, fields in parts)
    assert parsed(stream, chunk) == [fields for _, fields in parts]


@given(REPLIES, REPLIES, st.data())
def test_a_damaged_reply_is_dropped_and_the_next_is_not(first, second, data):
    frame = bytearray(reply(first))
    at = data.draw(st.integers(1, len(frame) - 2))
    other = data.draw(st.binary(max_size=3).filter(lambda new: frame[at] not in new))
    frame[at : at + 1] = other
    assert parsed(bytes(frame) + reply(second)) in ([second], [first, second])


@given(REPLIES)
def test_no_flipped_bit_passes(fields):
    frame = reply(fields)
    for bit in range(8, 8 * len(frame) - 8):
        damaged = bytearray(frame)
        damaged[bit // 8] ^= 1 << bit % 8
        assert parsed(bytes(damaged), 99) == []


@given(st.lists(REPLIES, min_size=1))
def test_reading_what_is_missing_never_waits_for_a_later_reply(replies):
    parser = slip.Parser(2)
    for count, fields in enumerate(replies, 1):
        line = reply(fields)
        while line:
            wanted = parser.missing
            assert wanted <= len(line)
            parser.feed(line[:wanted])
            line = line[wanted:]
        assert len(parser.replies) == count


def test_endless_noise_takes_bounded_memory():
    parser = slip.Parser(2)
    for _ in range(100):
        parser.feed(b"x" * 10_000)
    assert len(parser._rest) < 20_000


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (b"Booting...\r\n", "Booting"),
        (framed(struct.pack("<BIIfI3f", 5, *[0] * 7)), "had 33 bytes"),
        (slip.pack(PeerRequest(STEP, 1, 1, 0, 1, [0], [])), "echoes"),
    ],
)
def test_what_came_instead_is_described(stream, words):
    (parser := slip.Parser(2)).feed(stream)
    assert words in parser.problem


@given(st.sampled_from([RESET, STEP]), WORDS, FLOATS, FLOATS)
def test_requests_are_as_documented(kind, session, value, state):
    request = PeerRequest(kind, session, 7, 1.5, 0.5, [value], [3, state])
    start = [3, state] * (kind == RESET)
    packet = struct.pack(f"<BIIff{1 + len(start)}f", kind, session, 7, 1.5, 0.5, value, *start)
    assert slip.pack(request) == framed(packet)
    doubles = struct.pack("<9d", kind, session, 7, 1.5, 0.5, 3, value, 3, state)
    assert Datagrams(2, 1).pack(request) == doubles


def test_a_number_that_no_board_can_hold_is_refused():
    with pytest.raises(PeerError, match="1e\\+39 is too large"):
        slip.pack(PeerRequest(RESET, 1, 1, 0, 1, [1e39], [0, math.nan]))


@given(st.binary(max_size=100) | st.binary(min_size=56, max_size=56))
def test_any_datagram_is_a_reply_or_is_described(datagram):
    frames = Datagrams(1, 2)
    whole = len(datagram) == 56 and struct.unpack_from("<d", datagram)[0] in (5, 6, 7)
    assert (frames.parse(datagram) is not None, not frames.problem) == (whole, whole)


@given(st.lists(st.floats(allow_nan=False), min_size=6, max_size=6))
def test_a_datagram_keeps_every_bit_and_the_other_byte_order_is_noticed(numbers):
    frames = Datagrams(1, 2)
    found = frames.parse(struct.pack("<7d", 5, *numbers))
    assert [*found[1:5], *found.outputs] == numbers
    assert frames.parse(struct.pack(">7d", 5, *numbers)) is None
    assert "little-endian" in frames.problem
