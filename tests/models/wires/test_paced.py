"""The wall clock. A busy machine only adds delays, so no test depends on being quick."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from plants import slider_task
from wired import SAFE, STEP, STOP, Slider, eventually

import simduct as sd
from simduct.core.errors import PeerError, SilentPeerError
from simduct.learn.evaluation.scoring import evaluate
from simduct.targets.simulated import SimulatedTarget

PERIOD = 0.03
GO = {"speed": 1.0}
BACKWARDS = {"speed": sd.Signal("cm/s", -200, 200, safe=-50)}


@pytest.fixture
def peer():
    with Slider(wall_clock=True) as slider:
        yield slider


@pytest.fixture
def device(peer):
    with closing(peer.model(stall=30).open(PERIOD)) as simulator:
        simulator.reset(GO, 0)
        yield simulator


def test_it_conforms(peer):
    sd.check_model(peer.model(stall=30), 0.005, steps=4, allow_exploration=True)


def test_steps_keep_to_a_grid_whatever_the_policy_takes(device):
    ticks, began = [], time.monotonic()
    for thought in (0, 0.3, 0.1, 2.5, 0, 0.2):
        time.sleep(thought * PERIOD)
        overruns = device.advance(GO)["overruns"]
        ticks.append(device._tick)
        assert time.monotonic() >= ticks[-1]
    periods = [(tick - ticks[0]) / PERIOD for tick in ticks]
    assert periods == pytest.approx([round(each) for each in periods], abs=1e-6)
    assert periods[3] - periods[2] > 2.9
    assert 1 <= overruns <= periods[-1] - 5 + 1
    assert time.monotonic() - began >= 8 * PERIOD


def test_it_gives_the_newest_sample_with_its_age(peer, device):
    device.advance(GO)
    time.sleep(5 * PERIOD)
    queued, began = peer.position, time.monotonic()
    outputs = device.advance(GO)
    assert outputs["position"] >= queued > 0
    assert 0 <= outputs["sample_age"] <= time.monotonic() - began


def test_a_lost_action_is_counted_and_never_sent_again(peer, device):
    before = device.advance(GO)["drops"]
    peer.deaf = {STEP}
    drops = [device.advance({"speed": 2.0 + k})["drops"] for k in range(3)]
    assert (drops, peer.speed) == ([before + 1, before + 2, before + 3], 1)
    assert [speed for kind, _, speed in peer.heard if kind == STEP] == [1, 2, 3, 4]


def test_lost_samples_are_counted_for_the_episode(peer, device):
    peer.number += 500
    device.advance(GO)
    assert device.advance(GO)["drops"] >= 499
    assert device.reset(GO, 0)["drops"] == 0


def test_a_reset_carries_the_safe_inputs_and_awaits_the_first_action(peer):
    with closing(peer.model(stall=0.3).open(PERIOD)) as simulator:
        simulator.reset(GO, 0)
        assert peer.speed == 0
        time.sleep(0.4)
        simulator.advance(GO)


def test_a_peer_that_falls_silent_is_told_to_stop(peer, caplog):
    with closing(peer.model(stall=0.3).open(PERIOD)) as simulator:
        simulator.reset(GO, 0)
        peer.mute = True
        time.sleep(PERIOD)
        with pytest.raises(SilentPeerError, match=f"{peer.address} did not answer step 1"):
            simulator.advance(GO)
        eventually(lambda: peer.speed == 0)
    assert [kind for kind, _, _ in peer.heard].count(STEP) == 1
    assert "has not confirmed the safe action" in caplog.text


def test_a_peer_that_has_gone_safe_ends_the_episode(peer, device):
    device.advance(GO)
    peer.status = SAFE
    told = peer.number
    eventually(lambda: peer.number > told + 1)
    with pytest.raises(PeerError, match="has gone safe by itself"):
        device.advance({"speed": 2.0})
    assert peer.speed == 1


@pytest.mark.slow
def test_evaluation_gives_a_device_no_random_actions(peer):
    task = slider_task(period=PERIOD, horizon=3)
    problem = sd.Problem(task, peer.model(stall=30), scripted=lambda: 0.5)
    assert list(evaluate(SimulatedTarget("device", problem), None, 2, 0)) == ["scripted"]
    assert {speed for kind, _, speed in peer.heard if kind == STEP} == {0.5}


def test_every_ending_gives_the_tasks_safe_action_in_the_peers_unit(peer):
    task = slider_task(
        period=PERIOD,
        horizon=3,
        actions=BACKWARDS,
        observations={"position": sd.Signal("m", sane=100), "sample_age": sd.Signal("ms")},
        ends={"far": lambda position: position > 50},
    )
    with closing(sd.make(task, peer.model(stall=30), compile=False)) as env:
        for jump, ending in ((0, (False, True, {})), (60, (True, False, {})), (200, None)):
            env.reset(seed=0)
            env.step([1])
            eventually(lambda: peer.speed == 2)
            peer.position += jump
            while not any((result := env.step([1]))[2:4]):
                pass
            assert result[2:] == (ending or (False, True, {"fault": "diverged"}))
            assert (peer.speed, peer.heard[-1][0]) == (-0.5, STOP)
        env.reset()
        env.step([1])
    assert peer.speed == -0.5


@pytest.mark.slow
def test_after_a_stall_the_late_action_is_not_sent(peer, caplog):
    task = slider_task(period=PERIOD, actions=BACKWARDS)
    with closing(sd.make(task, peer.model(stall=0.5), compile=False)) as env:
        env.reset(seed=0)
        env.step([1])
        eventually(lambda: peer.heard[-1][0] == STOP)
        assert (peer.speed, env.step([0.5])[4]) == (-0.5, {"fault": "timeout"})
        assert "No action came for 0.5 s" in caplog.text
        env.reset()
        assert env.step([1])[4] == {}
    assert 1 not in [speed for _, _, speed in peer.heard]


@pytest.mark.slow
def test_a_crashed_worker_is_replaced_at_once_to_make_it_safe(peer):
    task = slider_task(period=PERIOD, actions=BACKWARDS)
    with closing(sd.make(task, peer.model(stall=30), compile=False)) as env:
        env.reset(seed=0)
        env.step([1])
        os.kill(env._batch._runner._pool._states[0].worker.pid, signal.SIGKILL)
        assert (env.step([1])[4], peer.speed) == ({"fault": "crash"}, -0.5)


@pytest.mark.slow
def test_a_slow_reset_stalls_its_neighbour_but_not_for_ever(peer):
    task = slider_task(period=PERIOD, horizon=99, ends={"far": lambda position: position > 50})
    with Slider(wall_clock=True) as other:
        model = peer.model([peer.address, other.address], stall=0.5)
        with closing(sd.make_vec(task, model, 2, compile=False)) as envs:
            envs.reset(seed=0)
            peer.homing = other.homing = 0.7
            peer.position = 60
            late = ["fault" in envs.step([[0], [0]])[4] for _ in range(12)]
    assert any(late)
    assert not any(late[6:])


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_host_that_is_interrupted_or_killed_leaves_it_safe(peer, blow):
    script = f"""
import simduct as sd
from plants import slider_task
signals = dict(inputs={{"speed": "m/s"}}, outputs={{"position": "m"}}, states=["position"])
model = sd.Udp({peer.address!r}, wall_clock=True, stall=50, **signals)
env = sd.make(slider_task(period=0.03, horizon=None), model, compile=False)
env.reset()
while True:
    env.step([1])
"""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, "-c", script], env=variables) as host:
        try:
            eventually(lambda: peer.speed == 2, 60)
            host.send_signal(blow)
            eventually(lambda: peer.speed == 0, 20)
        finally:
            host.kill()
    assert peer.heard[-1][0] == STOP
