import os
import random
import socket
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simduct.workers.transport import mailbox
from simduct.workers.transport.channel import Channel
from simduct.workers.transport.sharing import shared_file
from simduct.workers.transport.status import WorkerStatus


def connected(boxed):
    ours, theirs = socket.socketpair()
    ours.settimeout(20)
    box = WorkerStatus(shared_file())
    pair = box.requests, box.replies

    def stalled(moved):
        raise AssertionError("A message was lost.")

    ends = (
        Channel(ours, pair if boxed else None, stalled),
        Channel(theirs, pair[::-1] if boxed else None),
    )
    return *ends, lambda: [each.close() for each in (ours, theirs, box)]


@given(
    st.lists(st.tuples(st.binary(max_size=9), st.sampled_from([1, 100_000])), max_size=6),
    st.booleans(),
)
def test_messages_arrive_whole_and_in_order(parts, boxed):
    messages = [piece * times for piece, times in parts]
    ours, theirs, close = connected(boxed)
    sender = threading.Thread(target=lambda: [*map(theirs.send, messages)])
    sender.start()
    assert [ours.receive() for _ in messages] == messages
    sender.join()
    close()


@pytest.mark.skipif(not mailbox.USABLE, reason="Mailboxes need an x86-64 processor.")
def test_no_message_is_lost_between_falling_asleep_and_being_woken(monkeypatch):
    monkeypatch.setattr(mailbox, "_SPIN", 5e-6)
    ours, theirs, close = connected(True)
    rounds, dice = 20_000, random.Random(0)
    if not (child := os.fork()):
        try:
            for _ in range(rounds):
                message = theirs.receive()
                for _ in range(message[0]):
                    theirs.send(message)
        finally:
            os._exit(0)
    for _ in range(rounds):
        message = bytes([dice.choice([1, 1, 1, 3])]) + dice.randbytes(
            dice.choice([2, 2, 2, 20_000])
        )
        until = time.perf_counter() + dice.random() * 2e-5
        while time.perf_counter() < until:
            pass
        ours.send(message)
        assert [ours.receive() for _ in range(message[0])] == [message] * message[0]
    os.waitpid(child, 0)
    close()


def test_a_peer_that_stops_in_mid_message_is_noticed():
    def stalled(moved):
        raise TimeoutError("under way" if moved else "not begun")

    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(0.01)
        channel = Channel(ours, None, stalled)
        with pytest.raises(TimeoutError, match="not begun"):
            channel.receive()
        theirs.send((100).to_bytes(8) + b"half")
        with pytest.raises(TimeoutError, match="under way"):
            channel.receive()
        with pytest.raises(TimeoutError, match="under way"):
            channel.send(bytes(10**7))
