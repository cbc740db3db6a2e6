import json
import textwrap
from functools import partial

import gymnasium
import numpy as np
import pytest
from foreign import Cart
from plants import EVERYTHING, ROOT, SLIDER, SWING, python, simduct, slider_task
from troubled import Brittle, Doomed

import simduct as sd
from simduct.check.replay import replay
from simduct.check.rerun import rerun_task
from simduct.check.solver import refine
from simduct.faults.incidents import load_incident
from simduct.kernel import history

STIFF = """
    import dataclasses, runpy, simduct as sd
    motor = runpy.run_path({motor!r})
    task = dataclasses.replace(motor["task"], ends=(), start={{"target": 0, "inductance": 1e-4}})
    equations = dataclasses.replace(motor["equations"], method="euler", step=1e-3)
    if __name__ == "__main__":
        envs = sd.make_vec(task, equations, 200, incidents={folder!r})
        envs.reset(seed=3)
        for _ in range(300):
            envs.step(envs.action_space.high)
"""


@pytest.fixture(autouse=True)
def in_the_project(monkeypatch):
    """An incident may name files under the working folder, as those of the tests are."""
    monkeypatch.chdir(ROOT)


def until_fault(envs, actions=None, **reset):
    envs.action_space.seed(0)
    envs.reset(seed=0, **reset)
    for _ in range(300):
        if "fault" in envs.step(envs.action_space.sample() if actions is None else actions)[4]:
            break
    envs.close()
    return envs.incidents[0]


@pytest.mark.slow
def test_a_solver_step_that_is_too_long_is_found_from_the_file_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = STIFF.format(motor=str(ROOT / "examples/motor.py"), folder=str(tmp_path / "found"))
    (tmp_path / "stiff.py").write_text(textwrap.dedent(script))
    assert "simduct replay" in python(tmp_path / "stiff.py").stderr
    file = next((tmp_path / "found").iterdir())
    result = simduct("replay", file, "--json")
    assert result["reproduced"]
    assert (result["signal"], result["step"]) == ("current", json.loads(file.read_text())["step"])
    assert result["last_steps"][-1]["limits"] == {"voltage": "high"}
    assert result["last_steps"][-1]["actions"] == {"voltage": 48}
    # Euler's method is stable here below about 2 L / R, which is 0.55 ms.
    assert result["smaller_step"] == {"step": 5e-4, "divisor": 2, "cures": True}
    assert "cures it. Give the equations step=0.0005" in simduct("replay", file)
    cured = simduct("replay", file, "--target", ROOT / "examples/motor.py", status=1)
    assert "does not reproduce" in cured


@pytest.mark.parametrize(
    ("derivative", "expected"),
    [
        # A half and a quarter of the step are unstable too, but too slowly to fault in time.
        (lambda position, speed: speed - 18 * position, (10, True)),
        (lambda position, speed: 1 + position * position, (1000, False)),
    ],
    ids=["stiff", "truly unbounded"],
)
def test_a_smaller_step_must_really_cure_it(derivative, expected):
    model = sd.Equations(
        derivative, states={"position": "m"}, inputs={"speed": "m/s"}, method="euler"
    )
    task = slider_task(horizon=None)
    incident = load_incident(until_fault(sd.make_vec(task, model, compile=False)))
    refinement = refine(task, model, incident)
    assert (refinement.divisor, refinement.cures) == expected


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1024, 64], ids=["from the reset", "from a snapshot"])
def test_a_late_fault_in_a_large_batch_comes_back_bit_for_bit(monkeypatch, depth):
    monkeypatch.setattr(history, "_DEEPEST", depth)
    parts = {"horizon": 400, "ends": (), "signals": {"travel": sd.Signal("deg", sane=700)}}
    parts["observations"] = {"angle": EVERYTHING.observations["angle"]}
    task = sd.Task(**(vars(EVERYTHING) | parts))
    envs = sd.make_vec(task, SWING, 300, threads=2)
    envs.reset(seed=1, options={"drag": np.linspace(0.5, 1, 300), "target": 5})
    envs.action_space.seed(0)
    for _ in range(400):
        envs.step(envs.action_space.sample())
    for incident in map(load_incident, envs.incidents[::9]):
        assert (incident.snapshot is not None) == (incident.step > depth == 64)
        fault = rerun_task(task, SWING, incident, compiled=True).fault
        assert (fault.step, fault.signals) == (incident.step, incident.signals)
    assert incident.step > 64


@pytest.mark.parametrize("depth", [1024, 64], ids=["from the reset", "from a snapshot"])
def test_a_fault_that_depends_on_memory_and_noisy_readings_comes_back(monkeypatch, depth):
    monkeypatch.setattr(history, "_DEEPEST", depth)
    task = slider_task(
        horizon=400,
        actions={"push": sd.Signal("m/s", -2, 2)},
        derived={
            "smooth": sd.LowPass("position", "2 s"),
            "speed": lambda push, smooth, measured_position: (
                0.3 + 0.1 * push + 0.1 * (measured_position - smooth)
            ),
        },
        observations={"position": sd.Signal("m", noise=0.3, sane=30), "past": sd.History(length=3)},
    )
    incident = load_incident(until_fault(sd.make_vec(task, SLIDER, 2, compile=False)))
    assert (incident.snapshot is not None) == (depth == 64)
    fault = rerun_task(task, SLIDER, incident, compiled=False).fault
    assert fault.step == incident.step
    np.testing.assert_equal(fault.signals, incident.signals)


def test_a_later_episode_of_a_registered_task_with_discrete_actions():
    env = gymnasium.make("simduct/CartPole-v0")
    env.reset(seed=0)
    env.reset(options={"pole_mass": -1})
    env.step(1)
    incident = load_incident(env.unwrapped.incidents[0])
    assert (incident.target, incident.episode) == ("simduct/CartPole-v0", 1)
    result = replay(incident)
    assert result.reproduced
    assert result.moments[0].limits == {"force": "high"}


def picky(position):
    return np.zeros(2)[int(position)]


@pytest.mark.slow
def test_an_exception_in_compiled_code_gets_its_traceback():
    task, model = slider_task(rewards=[picky]), SLIDER
    incident = load_incident(until_fault(sd.make_vec(task, model), np.ones((1, 1))))
    cause = rerun_task(task, model, incident, compiled=True).fault.cause
    assert "in picky" in cause
    assert "IndexError" in cause


CRASHING = slider_task(), Cart("past 4 m: segfault")
DEVICE = slider_task(), Cart("past 4 m: exception", replays=False, wall_clock=True)


def test_a_simulators_crash_is_replayed_in_a_worker():
    file = until_fault(sd.make_vec(*CRASHING, compile=False), np.ones((1, 1)))
    result = simduct("replay", file, "--target", f"{__file__}:CRASHING", "--json")
    assert (result["reproduced"], result["fault"], result["step"]) == (True, "crash", 5)
    assert "SIGSEGV" in result["cause"]
    assert "off the rails" in result["log"]


def test_a_device_is_never_replayed():
    file = until_fault(sd.make_vec(*DEVICE, compile=False), np.ones((1, 1)))
    assert "wall clock" in simduct("replay", file, "--target", f"{__file__}:DEVICE", status=2)


def wrapped_device():
    return gymnasium.Wrapper(sd.make(*DEVICE, compile=False))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DEVICE", "wrapped_device"])
def test_nor_is_an_incident_of_another_environment_played_on_a_device(name):
    file = ROOT / "tests/formats/0.1.0/foreign-incident.json"
    refusal = simduct("replay", file, "--target", f"{__file__}:{name}", "--json", status=2)
    assert "wall clock" in refusal["error"]


@pytest.mark.parametrize(
    ("mishap", "signal"), [("nan observation", "observation[0]"), ("exit", None), ("hang", None)]
)
@pytest.mark.slow
def test_a_later_episode_of_somebodys_environment(supervise, mishap, signal):
    envs = supervise([Brittle], step_timeout=1.5)
    envs.set_attr("mishap", mishap)
    envs.reset(seed=0)
    for step in range(100):
        if "fault" in envs.step(np.full((1, 1), 1.0 if step > 25 else 0.5, np.float32))[4]:
            break
    incident = load_incident(envs.incidents[0])
    assert (incident.seed, incident.target) == (None, f"{ROOT}/tests/troubled.py:Brittle")
    result = replay(incident)
    assert (result.reproduced, result.fault.step, result.fault.signal) == (True, 4, signal)
    assert result.moments[-1].limits == {"action[0]": "high"}


def test_a_replay_shows_what_somebodys_environment_observed_before_the_fault(supervise):
    envs, twin, push = supervise([Brittle]), Brittle(), np.ones((1, 1), np.float32)
    envs.reset(seed=0)
    twin.reset(seed=0)
    for _ in range(4):
        envs.step(push)
    expected = [np.float32(twin.step(push[0])[0][0]) for _ in range(3)]
    steps = simduct("replay", envs.incidents[0], "--json")["last_steps"]
    assert [each["signals"]["observation[0]"] for each in steps[:3]] == expected
    assert f"{expected[-1]:.5g}" in simduct("replay", envs.incidents[0])


def test_a_lambda_is_found_through_gymnasiums_spec(supervise):
    envs = supervise([lambda: gymnasium.make("Pendulum-v1", g=np.nan)])
    assert simduct("replay", until_fault(envs), "--json")["signal"] == "observation[0]"


def test_an_environment_without_a_name_needs_a_target_and_may_not_reproduce(supervise, fuse):
    fuse.write_text("kill")
    file = until_fault(supervise([partial(Doomed, fuse)]))
    assert "--target" in simduct("replay", file, status=2)
    walk = f"{ROOT}/tests/troubled.py:Walk"
    assert "does not reproduce" in simduct("replay", file, "--target", walk, status=1)


def test_a_file_that_is_no_incident(tmp_path):
    assert "is a folder" in simduct("replay", tmp_path, status=2)
    assert "not simduct's" in simduct("replay", ROOT / "README.md", "--json", status=2)["error"]


@pytest.mark.slow
def test_calls_are_repeated_and_may_be_what_crashes(supervise):
    envs = supervise([Brittle])
    envs.reset(seed=0)
    envs.step(np.zeros((1, 1)))
    envs.reset()  # In mid-episode, and with no seed.
    envs.step(np.zeros((1, 1)))
    envs.call("push", 100)
    envs.call("provoke")
    result = replay(load_incident(envs.incidents[0]))
    assert (result.reproduced, result.fault.moment) == (True, "a call after step 1")
    for other, status in (("Walk", 2), ("Rich", 1)):
        simduct(
            "replay",
            envs.incidents[0],
            "--target",
            f"{ROOT}/tests/troubled.py:{other}",
            status=status,
        )


def test_a_script_without_a_guard_is_never_named_as_the_target(tmp_path):
    script = """
        import gymnasium, simduct  # No `if __name__ == "__main__":` here.
        def make():
            return gymnasium.make("Pendulum-v1", g=float("nan"))
        envs = simduct.supervise([make], incidents="found")
        envs.reset()
        envs.step([[0]])
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    python("script.py", cwd=tmp_path)
    assert load_incident(next((tmp_path / "found").iterdir())).target is None


@pytest.mark.slow
def test_a_scripts_own_environments_leave_incidents_that_help(tmp_path):
    """One is registered as a class, and made under the guard. The other is the script's own."""
    script = """
        import gymnasium, simduct
        from gymnasium.envs.classic_control import PendulumEnv
        class Own(PendulumEnv):
            def step(self, action):
                return 1 / 0
        if __name__ == "__main__":
            gymnasium.register("Mine-v0", PendulumEnv)
            make = lambda: gymnasium.make("Mine-v0", g=float("nan"))
            envs = simduct.supervise([make, lambda: Own()], incidents="found", workers=1)
            envs.reset(seed=0)
            envs.step([[0.0], [0.0]])
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    told = python("script.py", cwd=tmp_path).stderr
    assert replay(load_incident(next(tmp_path.glob("found/*diverged*")))).reproduced
    assert 'script.py", line 6, in step\n    return 1 / 0' in told
    assert told.count("--target file.py:name") == 1
