"""A model that follows the wall clock gets random or untried actions only if the user allows it."""

import re
from pathlib import Path

import pytest
from disks import BRIEFLY, PLANT
from plants import simduct
from wired import STEP, Slider

import simduct as sd

ALLOW = "--allow-exploration"
RIG = """
rig = sd.Udp(
    "ADDRESS", inputs={"u": "m/s"}, outputs={"x": "m"}, states=["x"], wall_clock=True, stall=30
)
models = {"rig": rig, "equations": model}
plain = sd.Problem(task, models, preset=preset, compile=False)
scripted = sd.Problem(task, models, scripted=lambda: 0.5, preset=preset, compile=False)


def wrapped():
    return gymnasium.Wrapper(sd.make(task, rig, compile=False))
"""
PLAIN, SCRIPTED, WRAPPED = (f"rig.py:{name}" for name in ("plain", "scripted", "wrapped"))
RECORD = "--dataset", "rig-v0", "--episodes", 1


@pytest.fixture
def peer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with Slider(wall_clock=True) as slider:
        source = f"import gymnasium\n{PLANT}{RIG}".replace("period=0.1", "period=0.02")
        Path("rig.py").write_text(source.replace("ADDRESS", slider.address))
        yield slider


def speeds(peer):
    return {speed for kind, _, speed in peer.heard if kind == STEP}


def slow(*command):
    return pytest.param(command, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "command",
    [
        ("train", SCRIPTED, "--out", "out"),
        ("train", SCRIPTED, "--out", "out", "--algo", "bc", "--dataset", "any-v0"),
        ("tune", SCRIPTED, "--out", "out"),
        ("tune", SCRIPTED, "--policy", "scripted"),
        ("fit", SCRIPTED, "--out", "out", "--policy", "scripted"),
        ("compare", SCRIPTED, "rig", "equations"),
        ("compare", SCRIPTED, "equations", "rig"),
        ("compare", SCRIPTED, "equations", "rig", "--policy", "random"),
        slow("eval", PLAIN),
        slow("watch", PLAIN, "--out", "film.gif"),
        slow("record", PLAIN, *RECORD),
        slow("record", SCRIPTED, *RECORD, "--noise", 0.1),
    ],
)
def test_a_command_that_would_explore_is_refused_before_the_machine_hears_anything(command, peer):
    assert ALLOW in simduct(*command, status=2)
    assert peer.heard == []
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_wrapper_does_not_hide_the_wall_clock(peer):
    few = "--set", "num_envs=1"
    assert ALLOW in simduct("train", WRAPPED, "--out", "out", *few, status=2)
    assert ALLOW in simduct("record", WRAPPED, *RECORD, status=2)
    assert "wall clock" in simduct("check", WRAPPED, status=2)
    assert peer.heard == []


def test_check_model_needs_permission(peer):
    with pytest.raises(sd.InputError, match="allow_exploration=True"):
        sd.check_model(peer.model(), 0.02)
    assert peer.heard == []


@pytest.mark.slow
def test_a_controller_plays_without_permission_and_nothing_else_does(peer):
    assert list(simduct("eval", SCRIPTED, "--episodes", 1, "--json")["scores"]) == ["scripted"]
    same = "--policy", "scripted", "--episodes", 1, "--tolerance", 1000, "--json"
    compared = simduct("compare", SCRIPTED, "rig", "equations", *same)
    assert compared["sides"][0]["steps_per_second"] is None
    assert speeds(peer) == {0.5}


@pytest.mark.slow
def test_with_permission_it_explores_and_a_run_does_not_remember_that(peer):
    assert "random" in simduct("eval", PLAIN, "--episodes", 1, ALLOW, "--json")["scores"]
    assert len(speeds(peer)) > 1
    trained = simduct("train", PLAIN, "--out", "out", *BRIEFLY, ALLOW, "--json")
    assert list(trained["scores"]) == ["learned"]
    assert ALLOW in simduct("train", "--resume", "out", "--steps", 32, status=2)


@pytest.mark.slow
def test_with_permission_a_controller_is_tuned_on_the_machine(peer):
    rig = Path("rig.py")
    source = rig.read_text().replace("lambda: 0.5", "lambda *, speed=0.5: speed")
    rig.write_text(re.sub(r"horizon=\d+", "horizon=2", source))
    few = "--vary", "speed=0.25..0.75", "--trials", 20, "--episodes", 2
    assert simduct("tune", SCRIPTED, "--policy", "scripted", *few, ALLOW, "--json")["trials"] == 24
    assert len(speeds(peer)) > 10
    assert all(0.25 <= speed <= 0.75 for speed in speeds(peer))
