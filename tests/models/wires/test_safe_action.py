"""The safe action, on a line that is down when an episode ends."""

import time
from contextlib import closing

from wired import STOP, Slider, eventually

GO = {"speed": 1.0}


def test_an_unconfirmed_safe_action_is_sent_until_the_line_is_back(caplog):
    with Slider(wall_clock=True) as peer, closing(peer.model(stall=1).open(0.03)) as simulator:
        simulator.reset(GO, 0)
        simulator.advance(GO)
        eventually(lambda: peer.speed == 1)
        peer.deaf = {STOP}
        simulator.halt()
        time.sleep(0.1)  # The peer loses what is still under way.
        assert peer.speed == 1
        peer.deaf = set()
        eventually(lambda: peer.speed == 0)
    assert caplog.text.count("has not confirmed the safe action") == 1
