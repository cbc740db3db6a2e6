"""The core that all links share, through UDP to a peer in a thread."""

import math
from contextlib import closing

import numpy as np
import psutil
import pytest
from plants import simduct, slider_task
from wired import HELLO, RESET, STEP, STOP, Lossy, Slider, bound, trajectory

import simduct as sd
from simduct.core.errors import PeerError, SilentPeerError
from simduct.io.fingerprint import fingerprint

SIGNALS = {"inputs": {"speed": "m/s"}, "outputs": {"position": "m"}, "wall_clock": False}


@pytest.fixture
def peer():
    with Slider() as slider:
        yield slider


def test_it_conforms(peer):
    sd.check_model(peer.model(), 0.5)


def test_a_session_is_a_greeting_episodes_and_a_stop(peer):
    with closing(peer.model(inputs={"speed": sd.Signal("m/s", safe=-1)}).open(0.5)) as simulator:
        assert simulator.reset({"speed": 0.0}, 2**24 + 9) == {"position": 0}
        assert (peer.start[0], math.isnan(peer.start[1])) == (9, True)
        assert simulator.advance({"speed": 3.0}) == {"position": 1.5}
    assert sorted(set(peer.heard)) == [(HELLO, 1, -1), (RESET, 2, 0), (STEP, 3, 3), (STOP, 4, -1)]


@pytest.mark.parametrize("seed", [0, 2])
@pytest.mark.slow
def test_a_very_bad_network_changes_nothing(peer, seed):
    speeds = np.random.default_rng(seed).integers(-9, 9, 40)
    with Lossy(0.12, seed) as proxy:
        proxy.peer = peer.socket.getsockname()
        model = peer.model(f"127.0.0.1:{proxy.ports[0]}")
        path = trajectory(model, 0.5, {"position": 2.0}, [{"speed": each} for each in speeds])
    assert path[1:, 0].tolist() == (2 + 0.5 * speeds.cumsum()).tolist()
    assert all(proxy.mishaps.values())


def test_an_absent_peer_is_named_at_the_first_reset():
    with bound() as nobody:
        address = f"127.0.0.1:{nobody.getsockname()[1]}"
        model = sd.Udp(address, **SIGNALS, timeout=0.2)
        words = f"udp://{address} did not answer the greeting within 0.2 s. Expected datagrams of 6"
        with (
            closing(sd.make(slider_task(), model, compile=False)) as env,
            pytest.raises(sd.FaultError, match=words) as raised,
        ):
            env.reset()
    assert "Traceback" not in str(raised.value)


def test_silence_costs_one_episode_as_a_timeout(peer, caplog):
    with closing(sd.make(slider_task(), peer.model(timeout=0.3), compile=False)) as env:
        env.reset(seed=0)
        env.step([1])
        peer.deaf = {STEP}
        assert env.step([1])[1:] == (0, False, True, {"fault": "timeout"})
        assert f"{peer.address} did not answer step 2" in caplog.text
        peer.deaf = set()
        env.reset(options={"position": 4})
        assert (env.step([1])[0].tolist(), env.faults) == ([5], {"timeout": 1})


def test_a_second_host_is_noticed_by_the_first(peer):
    with closing(peer.model().open(0.5)) as first, closing(peer.model().open(0.5)) as second:
        with pytest.raises(PeerError, match="restarted, or another has connected"):
            first.reset({"speed": 0.0}, 0)
        assert second.reset({"speed": 0.0, "position": 1.0}, 0) == {"position": 1}


def test_a_peer_with_another_period_is_noticed(peer):
    peer.pace = 2
    with pytest.raises(PeerError, match=r"is at 1 s after step 1, and not at 0\.5 s"):
        trajectory(peer.model(), 0.5, {}, [{"speed": 1.0}])


def test_a_frame_of_another_length_is_described(peer):
    model = peer.model(outputs={"position": "m", "other": "m"}, timeout=0.3)
    with pytest.raises(SilentPeerError, match=r"56 bytes.*One had 48 bytes"):
        model.open(0.5)


def test_each_instance_has_its_own_peer(peer):
    with Slider() as other:
        model = peer.model([peer.address, other.address])
        with pytest.raises(sd.InputError, match="has 2 for 3"):
            sd.make_vec(slider_task(), model, 3, compile=False)
        with closing(sd.make_vec(slider_task(), model, 2, compile=False)) as envs:
            envs.reset(seed=0)
            assert envs.step(np.array([[1.0], [-0.5]]))[0].tolist() == [[1], [-0.5]]
    assert (peer.position, other.position) == (1, -0.5)


def test_it_listens_on_loopback_and_says_so_if_that_cannot_work(peer):
    with closing(peer.model().open(0.5)):
        own = {each.laddr.ip for each in psutil.Process().net_connections("udp")}
    assert own == {"127.0.0.1"}
    with pytest.raises(sd.InputError, match="cannot answer to loopback"):
        sd.Udp("192.0.2.1:25000", **SIGNALS).open(0.5)  # Refused before there is a socket.
    with bound() as taken, pytest.raises(PeerError, match="cannot listen on"):
        peer.model(listen=f"127.0.0.1:{taken.getsockname()[1]}").open(0.5)


def test_where_a_peer_is_makes_no_other_model():
    one, other = (sd.Udp(f"127.0.0.1:{port}", **SIGNALS, timeout=port) for port in (1, 2))
    changed = sd.Udp("127.0.0.1:1", **SIGNALS | {"outputs": {"position": "mm"}})
    assert fingerprint(one) == fingerprint(other) != fingerprint(changed)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"address": "127.0.0.1"}, "a host and a port"),
        ({"address": "127.0.0.1:99999"}, "a host and a port"),
        ({"address": "127.0.0.1:0"}, "not 0"),
        ({"address": ("127.0.0.1", 25000)}, "must be a string"),
        ({"address": []}, "number of peers"),
        ({"address": ["127.0.0.1:1"] * 2}, "all different"),
        ({"listen": "127.0.0.1:1"}, "all different"),
        ({"wall_clock": "no"}, "True or False"),
        ({"stall": 1}, "Leave out stall"),
        ({"timeout": 0}, "positive number of seconds"),
        ({"outputs": {}}, "at least one"),
        ({"outputs": {"drops": ""}, "wall_clock": True}, 'provides "drops"'),
        ({"outputs": {"scan": sd.Signal("m", shape=(9000,))}}, "8,000"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(sd.InputError, match=words):
        sd.Udp(**{"address": "127.0.0.1:1"} | SIGNALS | options)


@pytest.mark.slow
def test_commands_never_open_a_peer_twice_at_once(peer, tmp_path):
    (file := tmp_path / "remote.py").write_text(
        "import simduct as sd\nfrom plants import slider_task\n"
        f"model = sd.Udp({peer.address!r}, states=['position'], **{SIGNALS})\n"
        "problem = sd.Problem(slider_task(), model, preset=sd.Preset(num_envs=8, rollout=32))\n"
    )
    short = "--steps", 4000, "--episodes", 3, "--json"
    record = simduct("train", file, "--out", tmp_path / "run", *short, report=True)
    assert record["faults"] == 0
    assert record["scores"]["learned"]["mean_return"] > record["scores"]["random"]["mean_return"]
    assert "serves only one" in simduct("check", file, status=2)
    assert "serves only one" in simduct("tune", file, "--out", tmp_path / "search", status=2)
