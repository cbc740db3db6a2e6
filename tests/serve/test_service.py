"""Real servers, each in a process of its own."""

import json
import signal
import socket
from contextlib import ExitStack, closing

import gymnasium
import msgpack
import numpy as np
import psutil
import pytest
import troubled
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from served import HERE, Cutter, metrics, page, serving
from troubled import assert_same
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from wired import bound, eventually

import simduct as sd

CARTPOLE = "simduct/CartPole-v0"


@pytest.fixture(scope="module")
def url():
    limits = "--max-clients=4", "--max-instances=100", "--max-megabytes=0.1", "--linger=4"
    with serving(CARTPOLE, *limits, "--allow-origin=http://127.0.0.1:1") as served:
        yield served.url


@pytest.fixture(scope="module")
def fragile():
    with serving(f"{HERE}:Fragile", "--workers=1") as served:
        yield served.url


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(closing(sd.connect(*given, **named)))


def raw(url, **options):
    return connect(url, subprotocols=["simduct.v1"], proxy=None, **options)


def play_both(ours, theirs, steps, before=lambda step: None):
    for name in ("single_observation_space", "action_space", "autoreset_mode"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert_same(ours.reset(seed=2**70), theirs.reset(seed=2**70))
    ours.action_space.seed(0)
    endings = 0
    for step in range(steps):
        before(step)
        actions = ours.action_space.sample()
        assert_same(result := ours.step(actions), theirs.step(actions))
        ended = result[2] | result[3]
        endings += ended.sum()
        if ended.any() and ours.autoreset_mode is AutoresetMode.DISABLED:
            assert_same(*(each.reset(options={"reset_mask": ended}) for each in (ours, theirs)))
    return endings


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_task_gives_what_it_does_here(url, opened, mode):
    local = sd.make_vec(CARTPOLE, None, 7, autoreset_mode=mode)
    assert play_both(opened(url, 7, autoreset_mode=mode), local, 60) > 7


@pytest.mark.slow
def test_so_does_anybodys_environment_in_any_space(opened):
    with serving(f"{troubled.__file__}:Rich", "--workers=1", "--text-options") as served:
        for mode in AutoresetMode:
            ours = opened(served.url, 3, autoreset_mode=mode, render_mode="ansi")
            theirs = SyncVectorEnv([troubled.Rich] * 3, autoreset_mode=mode)
            assert play_both(ours, theirs, 30) > 3
            assert ours.render() == theirs.render()
        assert_same(*(each.reset(options={"map": "a"}) for each in (ours, theirs)))


def test_frames_and_options_cross(url, opened):
    both = (
        opened(url, 2, render_mode="rgb_array"),
        sd.make_vec(CARTPOLE, None, 2, render_mode="rgb_array"),
    )
    assert_same(*(each.reset(seed=[4, 9], options={"angle": "5 deg"}) for each in both))
    assert_same(*(each.render() for each in both))
    assert opened(url).render() is None


@pytest.mark.slow
def test_a_fault_crosses_and_spares_other_clients(fragile, opened):
    envs, other = opened(fragile), opened(fragile, 2)
    last, _ = envs.reset(seed=0)
    other.reset(seed=0)
    seen, *rest = envs.step(np.array([[9.0]]))
    assert_same((seen, rest[:3]), (last, [np.zeros(1), np.array([False]), np.array([True])]))
    assert (rest[3]["fault"].tolist(), envs.faults) == (["crash"], {"crash": 1})
    assert "fault" not in other.step(np.zeros((2, 1)))[4]
    assert metrics(fragile)["faults_total crash"] == 1
    with pytest.raises(sd.InputError, match="text could name a file"):
        envs.reset(options={"deep": [{"path": np.array(["a.xml"])}]})


def test_no_step_is_lost_or_taken_twice_wherever_a_connection_drops(url, opened):
    cuts, before = ["request", "reply", "half a request", "half a reply", None], metrics(url)
    with Cutter(url) as cutter:
        envs, local = opened(cutter.url, 5), sd.make_vec(CARTPOLE, None, 5)
        play_both(envs, local, 40, lambda step: setattr(cutter, "cut", cuts[step % 5]))
        envs.close()
    after = metrics(url)
    assert after["steps_total"] - before["steps_total"] == 200
    assert after["repeats_total"] - before["repeats_total"] == 16
    assert not envs.faults


@pytest.mark.slow
def test_after_a_restart_episodes_are_truncated_and_go_on(opened):
    actions = np.ones(3, np.int64)
    with serving(CARTPOLE) as first:
        batches = {mode: opened(first.url, 3, autoreset_mode=mode) for mode in AutoresetMode}
        masked, seeded = opened(first.url, 3), opened(first.url, 3)
        starts = [each.reset(seed=0)[0] for each in (*batches.values(), masked, seeded)]
        last = [each.step(actions)[0] for each in batches.values()]
        first.process.kill()
    with serving(CARTPOLE, f"--port={first.url.rpartition(':')[2]}"):
        for (mode, envs), before in zip(batches.items(), last, strict=True):
            seen, rewards, terminated, truncated, infos = envs.step(actions)
            same_step = mode is AutoresetMode.SAME_STEP
            assert np.array_equal(np.stack(infos["final_obs"]) if same_step else seen, before)
            assert (rewards.any(), terminated.any(), truncated.all()) == (False, False, True)
            assert (infos["fault"].tolist(), envs.faults) == (["crash"] * 3, {"crash": 3})
            if mode is AutoresetMode.DISABLED:
                with pytest.raises(gymnasium.error.ResetNeeded):
                    envs.step(actions)
                seen, _ = envs.reset(options={"reset_mask": truncated})
            elif not same_step:
                seen, rewards, _, truncated, _ = envs.step(actions)
                assert (rewards.any(), truncated.any()) == (False, False)
            assert np.abs(seen).max() <= 0.05
            assert not np.array_equal(seen, starts[0])
            assert envs.step(actions)[1].tolist() == [1, 1, 1]
        one = {"reset_mask": np.array([True, False, False])}
        masked.reset(options=one)
        assert masked.step(actions)[3].all()
        masked.reset(options=one)
        assert [masked.step(actions)[1].tolist() for _ in range(2)] == [[1, 0, 0], [1, 1, 1]]
        assert np.array_equal(seeded.reset(seed=0)[0], starts[0])
        assert (seeded.step(actions)[3].any(), seeded.faults) == (False, {})


@pytest.mark.slow
def test_a_client_that_vanishes_or_is_dropped_is_reaped(url):
    eventually(lambda: not metrics(url)["clients"])
    before = metrics(url)
    vanishing, dropped = sd.connect(url, 3), sd.connect(url, 4)
    assert metrics(url)["instances"] == 7
    vanishing._client._connection.socket.shutdown(socket.SHUT_RDWR)
    del dropped
    eventually(lambda: not metrics(url)["clients"], 30)
    assert metrics(url)["endings_total vanished"] == before["endings_total vanished"] + 1


@pytest.mark.slow
def test_so_is_an_idle_one_with_its_workers_and_a_stop_leaves_nothing(opened):
    with serving(f"{HERE}:Fragile", "--idle=3", "--workers=1", "--json") as served:
        server, envs = psutil.Process(served.process.pid), opened(served.url)
        last, _ = envs.reset(seed=0)
        eventually(lambda: metrics(served.url)["endings_total idle"] and not server.children(), 30)
        envs.render()
        seen, *_, infos = envs.step(np.zeros((1, 1)))
        assert (seen.tolist(), infos["fault"].tolist()) == (last.tolist(), ["crash"])
        family = [each.pid for each in server.children(recursive=True)]
        served.process.send_signal(signal.SIGINT)
        assert json.loads(served.process.stdout.read()) == {"steps": 0, "faults": 0, "sessions": 2}
        assert served.process.wait() == 0
    assert family
    assert not troubled.survivors(family)


def test_closing_after_ctrl_c_frees_the_session(url):
    envs, before = sd.connect(url), metrics(url)["endings_total closed"]
    envs._client._drop()
    envs.close()
    assert metrics(url)["endings_total closed"] == before + 1


def test_limits_are_refused_with_their_names(url, opened):
    eventually(lambda: not metrics(url)["clients"])
    with pytest.raises(sd.InputError, match="from 1 to 100"):
        opened(url, 101)
    with pytest.raises(sd.InputError, match="from 1 to 64"):
        opened(url, 65, render_mode="ansi")
    with pytest.raises(sd.InputError, match="no render mode 'human'"):
        opened(url, render_mode="human")
    large = opened(url, 90)
    with pytest.raises(sd.FaultError, match="room for 10 more instances"):
        opened(url, 11)
    for _ in range(3):
        opened(url)
    with pytest.raises(sd.FaultError, match="4 of 4 clients"):
        opened(url)
    large.reset(seed=0)
    with pytest.raises(sd.InputError, match="exceeds limit of 100000 bytes"):
        large.step(np.zeros(20_000))
    with pytest.raises(sd.InputError, match="shape"):
        large.step(np.zeros(3, np.int64))
    with pytest.raises(sd.InputError, match="unknown unit"):
        large.reset(options={"angle": "1 deg*9**9**9"})
    assert large.step(np.zeros(90, np.int64))[1].sum() == 90


def test_another_client_can_speak_it_and_malformed_ones_harm_nobody(url, opened):
    envs, local = opened(url, 2), sd.make_vec(CARTPOLE, None, 2)
    own = {"session": b"0123456789abcdef", "id": 1}

    def ask(line, **request):
        line.send(msgpack.packb(own | request))
        return msgpack.unpackb(line.recv(30))

    def mischief(step):
        bad = [b"", "text", b"\xc1", msgpack.packb([1]), msgpack.packb(own | {"op": 3})][step]
        with raw(url) as line:
            line.send(bad)
            assert msgpack.unpackb(line.recv(30))["error"] == "input"
            with pytest.raises(ConnectionClosed):
                line.recv(30)

    play_both(envs, local, 5, mischief)
    with raw(url) as line:
        assert ask(line, op="step")["error"] == "lost"
        assert "action_space" in ask(line, op="open", num_envs=2, target="os:system")
        assert ask(line, op="call", name="close", id=2)["error"] == "input"
        assert ask(line, op="step", actions=[0, 1], id=3)["error"] == "reset"
        _, dtype, shape, content = ask(line, op="reset", seed=5, id=4)["observations"]
        assert np.array_equal(np.frombuffer(content, dtype).reshape(shape), local.reset(seed=5)[0])
        assert ask(line, op="reset", id=3)["error"] == "input"
        assert ask(line, op="reset", session=bytes(16), id=9)["error"] == "input"


def test_it_is_on_loopback_and_shut_to_web_pages_and_other_versions(url):
    port = int(url.rpartition(":")[2])
    listening = (each for each in psutil.net_connections("tcp") if each.status == "LISTEN")
    assert {each.laddr.ip for each in listening if each.laddr.port == port} == {"127.0.0.1"}
    assert page(url, "/health") == "ok\n"
    with pytest.raises(InvalidStatus, match="403"), raw(url, origin="http://127.0.0.1:2"):
        pass
    with pytest.raises(InvalidStatus, match="400"), connect(url, proxy=None):
        pass
    with raw(url, origin="http://127.0.0.1:1") as line:
        line.send(msgpack.packb({"op": "describe"}))
        assert msgpack.unpackb(line.recv(30))["horizon"] == 500


def test_an_absent_server_and_bad_urls_are_named():
    with bound(socket.SOCK_STREAM) as nobody:
        absent = f"ws://127.0.0.1:{nobody.getsockname()[1]}"
        with pytest.raises(sd.FaultError, match=f"{absent} could not be reached"):
            sd.connect(absent)
    for bad in ("127.0.0.1:8000", "http://127.0.0.1:8000", "ws://", "ws://127.0.0.1:x"):
        with pytest.raises(sd.InputError, match="URL"):
            sd.connect(bad)
    with pytest.raises(sd.InputError, match="no secret") as raised:
        sd.connect("ws://me:hush@127.0.0.1:1")
    assert "hush" not in str(raised.value)
