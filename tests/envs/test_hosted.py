"""A task on a model that runs in workers. The reference is the same task on equations."""

import contextlib
import dataclasses
import math

import numpy as np
import psutil
import pytest
from foreign import Cart
from gymnasium.vector import AutoresetMode
from plants import EVERYTHING, SLIDER, SWING, slider_task, trajectory

import simduct as sd

TASK = slider_task(start={"position": sd.Uniform(-0.2, 0.2, "m")})


@dataclasses.dataclass
class Unfused:
    """Equations that offer nothing but the public interface of a model."""

    equations: sd.Equations

    @property
    def interface(self):
        return self.equations.interface

    def open(self, period):
        return self.equations.open(period)


@pytest.fixture
def make_vec(request):
    def make(*arguments, **options):
        envs = sd.make_vec(*arguments, **{"compile": False, **options})
        request.addfinalizer(envs.close)
        return envs

    return make


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "compile"), [(AutoresetMode.NEXT_STEP, True), (AutoresetMode.SAME_STEP, False)]
)
def test_every_feature_of_a_task_works_as_in_the_fused_loop(make_vec, mode, compile):
    hosted = make_vec(
        EVERYTHING, Unfused(SWING), 5, workers=2, autoreset_mode=mode, compile=compile
    )
    fused = make_vec(EVERYTHING, SWING, 5, autoreset_mode=mode)
    for ours, theirs in zip(trajectory(hosted, 40), trajectory(fused, 40), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_results_depend_on_neither_workers_nor_recycling(make_vec):
    one = make_vec(TASK, Cart(), 3, workers=1, recycle_episodes=2)
    each_its_own = make_vec(TASK, Cart(shares_process=False), 3)
    for ours, theirs in zip(trajectory(one, 35), trajectory(each_its_own, 35), strict=True):
        assert np.array_equal(ours, theirs)


def test_no_process_starts_before_the_first_reset(make_vec):
    before = psutil.Process().children()
    envs = make_vec(TASK, Cart(), 2)
    assert envs.single_observation_space.shape == (1,)
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("mishap", "kind", "replays"),
    [
        ("segfault", "crash", True),
        ("segfault", "crash", False),
        ("hang", "timeout", True),
        ("exception", "error", False),
        ("nan observation", "diverged", False),
    ],
)
def test_a_model_that_replays_has_its_neighbours_restored(make_vec, mishap, kind, replays, caplog):
    model = Cart(f"past 4 m: {mishap}", replays=replays)
    ours, theirs = make_vec(TASK, model, 3, workers=1, step_timeout=1.5), make_vec(TASK, SLIDER, 3)
    actions = [np.array([[0.1], [0.9 * (step < 5)], [-0.3]]) for step in range(14)]
    own, other = (trajectory(envs, 14, actions=actions) for envs in (ours, theirs))
    spared = replays or kind in ("error", "diverged")
    assert ours.faults == {kind: 1 if spared else 3}
    assert own[3][4].tolist() == [not spared, True, not spared]
    assert (own[0][4, 1], own[1][4, 1], own[2][4, 1]) == (own[0][3, 1], 0, False)
    assert "solver: off the rails" in caplog.text
    for mine, reference in zip(own, other, strict=True):
        steps = 14 if spared else 4
        np.testing.assert_allclose(mine[:steps, ::2], reference[:steps, ::2], atol=1e-12)


def test_a_non_finite_input_never_reaches_the_simulator(make_vec, caplog):
    task = slider_task(
        actions={"wish": sd.Signal("", -1, 1)},
        derived={"speed": lambda wish: wish * math.inf},
        signals={"speed": "m/s"},
    )
    envs = make_vec(task, Cart("omits"), 1)  # Advancing it would be an "error".
    envs.reset()
    assert envs.step([[1]])[4]["fault"] == ["diverged"]
    assert 'signal "speed" is inf' in caplog.text


@pytest.mark.parametrize(
    ("flaw", "message"), [("omits", 'return its output "position"'), ("misshapen", "has the shape")]
)
def test_wrong_outputs_are_named(make_vec, flaw, message):
    with pytest.raises(sd.FaultError, match=message):
        trajectory(make_vec(TASK, Cart(flaw), 1, fault_limit=1), 1)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Cart(replays=False), {"replay": True}, "does not declare that it replays"),
        (Cart(shares_process=False), {"workers": 2}, "one simulator in a process"),
        (SLIDER, {"step_timeout": 1}, "Leave out step_timeout"),
        (SLIDER, {"nun_envs": 1}, 'no option "nun_envs"'),
    ],
)
def test_asking_for_more_than_a_model_declares(make_vec, model, options, message):
    with pytest.raises(sd.InputError, match=message):
        make_vec(TASK, model, 3, **options)


@pytest.mark.parametrize(
    ("unit", "low", "high", "refused"),
    [("us", 1000, 2000, True), ("mm", -5, 5, True), ("degC", 0, 90, True), ("V", 0, 5, False)],
)
def test_a_set_point_on_a_real_device_must_state_its_safe_command(unit, low, high, refused):
    def make(wall_clock=True, wired=unit, **safe):
        signals = {"inputs": {"u": wired}, "outputs": {"y": "V"}}
        model = sd.Udp("127.0.0.1:9", wall_clock=wall_clock, **signals)  # It is never reset.
        actions, seen = {"u": sd.Signal(unit, low, high, **safe)}, {"y": sd.Signal("V")}
        task = sd.Task(
            period=0.1, horizon=5, actions=actions, observations=seen, rewards=[lambda y: y]
        )
        return sd.make(task, model, compile=False)

    assert make(safe=high).metadata["wall_clock"]
    assert make(wired=sd.Signal(unit, safe=high)).metadata["wall_clock"]
    assert "wall_clock" not in make(wall_clock=False).metadata
    with pytest.raises(sd.InputError, match="safe=") if refused else contextlib.nullcontext():
        make()
