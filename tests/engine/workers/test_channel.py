import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simduct.engine.workers.channel import Channel


@given(st.lists(st.tuples(st.binary(max_size=9), st.sampled_from([1, 100_000])), max_size=5))
def test_messages_arrive_whole_and_in_order(parts):
    messages = [piece * times for piece, times in parts]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        sender = threading.Thread(target=lambda: [*map(Channel(theirs).send, messages)])
        sender.start()
        channel = Channel(ours)
        assert [channel.receive() for _ in messages] == messages
        sender.join()


def test_a_peer_that_stops_in_mid_message_is_noticed():
    def stalled(moved):
        raise TimeoutError("under way" if moved else "not begun")

    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(0.01)
        channel = Channel(ours, stalled)
        with pytest.raises(TimeoutError, match="not begun"):
            channel.receive()
        theirs.send((100).to_bytes(8) + b"half")
        with pytest.raises(TimeoutError, match="under way"):
            channel.receive()
        with pytest.raises(TimeoutError, match="under way"):
            channel.send(bytes(10**7))
