import pickle
import time

import msgpack
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from troubled import Rich

import simduct as sd
from simduct.envs.remote.encoding import decode, decode_request, encode

DTYPES = st.sampled_from(["?", "u1", "<i4", ">i2", "<i8", "<f2", "<f4", "<f8", "<c16", "<U3"])
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers(-(2**80), 2**80)
    | st.floats()
    | st.text(max_size=4)
    | st.binary(max_size=4)
    | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
    | st.sampled_from([np.float32(0.1), np.float64(0.1), np.bool_(1), np.int64(-3)])
)
VALUES = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, max_size=3)
        | st.tuples(parts, parts)
        | st.dictionaries(st.text(max_size=2) | st.integers(0, 9), parts, max_size=3)
        | st.lists(parts, min_size=1, max_size=3).map(lambda own: np.fromiter(own, object))
    ),
    max_leaves=8,
)


def essence(value):
    if isinstance(value, np.ndarray):
        content = [*map(essence, value)] if value.dtype == object else value.tobytes()
        return value.dtype.str, value.shape, content
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return type(value), [(key, essence(part)) for key, part in parts]
    return pickle.dumps(value)


def tagged(code, *parts):
    return [msgpack.ExtType(code, b""), *parts]


@given(VALUES)
def test_every_value_comes_back_with_its_types_and_bits(value):
    assert (
        essence(decode(encode(value))) == essence(decode_request(encode(value))) == essence(value)
    )


def test_an_array_is_as_documented_and_belongs_to_the_reader():
    array = np.arange(6, dtype="<f4").reshape(2, 3).T
    assert msgpack.unpackb(encode(array)) == tagged(1, "<f4", [3, 2], array.copy().tobytes())
    assert decode(encode(array)).flags.writeable


@pytest.mark.parametrize(
    "space",
    [
        Rich.observation_space,
        Rich.action_space,
        spaces.Dict([("z", spaces.Discrete(3, start=-1)), ("a", spaces.MultiBinary([2, 2]))]),
        spaces.MultiDiscrete([[2, 3]], np.int16, start=[[1, 0]]),
        spaces.Box(0, 1, (2,), np.bool_),
        spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2)),
        spaces.OneOf([spaces.Discrete(2), spaces.Sequence(spaces.Discrete(2), stack=True)]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_spaces_cross_and_sample_alike(space):
    other = decode(encode(space))
    assert (other, repr(other)[:20]) == (space, repr(space)[:20])
    for each in (space, other):
        each.seed(0)
    assert essence(decode(encode(space.sample()))) == essence(other.sample())


def test_empty_numpy_text_crosses():
    assert decode(encode([np.str_(""), np.bytes_(b"")])) == ["", b""]


def test_other_objects_are_never_sent_as_such():
    with pytest.raises(sd.InputError, match="cannot be sent"):
        encode({"call": print})
    assert decode(encode({"call": print}, lenient=True)) == {"call": "<built-in function print>"}


@given(VALUES, st.data())
def test_damage_gives_a_value_or_a_clear_error(value, data):
    content = bytearray(encode(value))
    at = data.draw(st.integers(0, len(content) - 1))
    content[at : at + 1] = data.draw(st.binary(max_size=3))
    try:
        decode_request(bytes(content))
    except sd.InputError as error:
        said = str(error)
    else:
        said = "malformed"
    assert "malformed" in said


@pytest.mark.parametrize(
    "content",
    [
        msgpack.packb(tagged(1, "|O8", [1], bytes(8))),
        msgpack.packb(tagged(1, "<f8", [10**12], bytes(8))),
        msgpack.packb(tagged(1, "<f8", [10**12, 0], b"")),
        msgpack.packb(tagged(5, 10**12)),
        msgpack.packb(tagged(7, "Box", {"low": 0, "high": 1, "shape": [10**11], "dtype": "f8"})),
        msgpack.packb(msgpack.ExtType(9, b"x")),
        msgpack.packb([[[]] * 1000] * 1000),
        b"\x91" * 40 + b"\0",
        b"\x91" * 10**6,
        b"\xdd\xff\xff\xff\xff",
        pickle.dumps(print),
    ],
    ids=range(11),
)
def test_what_would_be_vast_is_refused_quickly(content):
    began = time.process_time()
    with pytest.raises(sd.InputError, match="malformed"):
        decode_request(content)
    assert time.process_time() - began < 10
