"""Real FMUs: our own in C, against its closed form, and OpenModelica's, against equations."""

import functools
import subprocess
import zipfile
from contextlib import closing

import needs
import numpy as np
import psutil
import pytest
from modelica import built_example
from plants import ROOT, simduct, trajectory

import simduct as sd
from simduct.targets.finding import find_target
from simduct.testing.tank import build_tank

pytestmark = needs.compiler

KINDS = ["co-simulation", "model-exchange"]
TASK = sd.Task(
    period=0.05,
    horizon=4,
    actions={"flow": sd.Signal("cm/s", -500, 500)},
    observations={"tank_level": sd.Signal("m"), "spills": sd.Signal()},
    start={"lag": sd.Uniform(1, 3, "s"), "tank_level": sd.Uniform(0, 1, "m")},
    rewards=[lambda tank_level: tank_level],
    dtype="float64",
)


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    return functools.cache(lambda *how: build_tank(tmp_path_factory.mktemp("t") / "tank.fmu", *how))


def rewritten(file, target, change=lambda name, content: (name, content)):
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(*change(name, old.read(name)))
    return target


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", [2, 3])
def test_it_follows_the_closed_form_and_conforms(tank, version, kind):
    model = sd.Fmu(tank(version), names={"level": "tank.level"}, kind=kind)
    sd.check_model(model, 0.05, inputs={"flow": sd.Signal("m/s", 0, 50)})
    dice, level = np.random.default_rng(0), 3.0
    with closing(model.open(0.05)) as simulator:
        assert simulator.resets_in_place
        simulator.reset({**model.interface.defaults, "level": level, "lag": 0.5}, 0)
        for step in range(1, 13):
            inputs = {"flow": dice.random(), "pumps": step % 3 + 1e-9, "open": float(step % 4 > 0)}
            outputs = simulator.advance(inputs | {"pair": np.array([step, 2.0])})
            goal = 0.5 * inputs["flow"] * (step % 3) * inputs["open"]
            level = goal + (level - goal) * np.exp(-0.1) + (step == 5)
            assert outputs["level"] == pytest.approx(level, rel=1e-4)
    assert outputs.get("sum") == (32 if version == 3 else None)


@pytest.mark.parametrize("version", [2, 3])
def test_model_exchange_finds_events_within_a_period(tank, version):
    model = sd.Fmu(tank(version), kind="model-exchange", tolerance=1e-9)
    with closing(model.open(0.5)) as simulator:
        simulator.reset(values := {**model.interface.defaults, "flow": 30.0, "lag": 1e12}, 0)
        outputs = simulator.advance(values)
    assert (outputs["spills"], outputs["tank_level"]) == (1, pytest.approx(15 + 1 - 10))


def test_signals_units_and_bounds_come_from_the_description(tank):
    interface = sd.Fmu(tank(3), units={"lag": "ms"}).interface
    units = {name: signal.unit for name, signal in interface.signals.items() if signal.unit}
    assert units == {"flow": "m.s-1", "lag": "ms", "tank_level": "m", "sum": "cm"}
    assert (interface.states, interface.defaults["pair"].tolist()) == (("tank_level",), [1, 2])
    task = sd.Task(**(vars(TASK) | {"actions": {"flow": sd.Signal("m/s", -6, 6)}}))
    with pytest.raises(sd.InputError, match="takes only -5 to 50"):
        sd.make(task, sd.Fmu(tank(2)), compile=False)


def test_instances_in_one_worker_share_no_globals(tank):
    with closing(sd.make_vec(TASK, sd.Fmu(tank(2)), 3, workers=1, compile=False)) as envs:
        start = envs.reset(seed=0)[0][:, 0]
        after = envs.step(np.zeros((3, 1)))[0][:, 0]
        np.testing.assert_allclose(after, start * np.exp(-0.05 / envs.signals()["lag"]))


@pytest.mark.slow
def test_the_check_command_finds_no_error_in_a_sound_fmu(tank, tmp_path):
    (tmp_path / "plant.py").write_text(f"""
import simduct as sd
task = sd.Task(
    period=0.05,
    horizon=10,
    actions={{"flow": sd.Signal("m/s", 0, 5)}},
    observations={{"tank_level": sd.Signal("m", 0, 10)}},
    rewards=[lambda tank_level: tank_level],
)
problem = sd.Problem(task, sd.Fmu({str(tank(2))!r}), compile=False)
""")
    answer = simduct("check", tmp_path / "plant.py", "--effort", 0.1, "--json")
    assert "shared-state" in answer["passed"]


def test_a_reset_that_keeps_something_is_not_used(tank):
    with closing(sd.Fmu(tank(2, "FORGETFUL")).open(0.05)) as simulator:
        assert not simulator.resets_in_place
    sd.check_model(sd.Fmu(tank(2, "FORGETFUL")), 0.05)
    with pytest.raises(AssertionError, match="keeps something"):
        sd.check_model(sd.Fmu(tank(2, "FORGETFUL"), reset="reset"), 0.05)


@pytest.mark.slow
def test_a_leak_is_survived_and_changes_no_result(tank):
    def run(*flaws):
        with closing(sd.make_vec(TASK, sd.Fmu(tank(2, *flaws)), 1, compile=False)) as envs:
            results = trajectory(envs, 200)
            return results, max(each.memory_info().rss for each in psutil.Process().children())

    (leaky, size), (sound, _) = run("LEAK=20000000"), run()
    assert size < 600e6  # It has leaked 800 MB.
    assert np.array_equal(leaky[0], sound[0])


def test_so_is_a_crash_after_many_instances_and_a_refused_step(tank, caplog):
    model = sd.Fmu(tank(2, "LIVES=10"), reset="reinstantiate")
    with closing(sd.make_vec(TASK, model, 1, compile=False)) as envs:
        assert trajectory(envs, 60)[3].sum() == 12
        assert envs.faults == {"crash": 1}
        assert envs.step([[-1]])[4]["fault"] == ["error"]
    assert 'returned "error"' in caplog.text
    assert "the pump has run dry" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n, c: (n.replace("linux64/tank.so", "win64/tank.dll"), c), "only for Windows"),
        (lambda n, c: (n.replace("binaries", "sources"), c), "no binaries"),
        (lambda n, c: (n, c[:200]), "corrupt"),
        (lambda n, c: (n.replace("modelDescription", "other"), c), "corrupt"),
        (lambda n, c: (n, c if "xml" in n else b"no library"), "cannot be loaded"),
        (lambda n, c: (n, c.replace(b'"tank"/>', b'"other"/>')), "lacks the library"),
        (lambda n, c: (n, c.replace(b"m.s-1", b"gallops")), 'units={"flow"'),
    ],
    ids=range(7),
)
def test_an_fmu_that_cannot_run_says_why(tank, tmp_path, change, message):
    with pytest.raises(sd.InputError, match=message):
        sd.Fmu(rewritten(tank(2), tmp_path / "bad.fmu", change)).open(0.05)


def test_bad_files_and_arguments(tank, tmp_path):
    (tmp_path / "cut.fmu").write_bytes(tank(2).read_bytes()[:3000])
    for file, options, message in [
        (tmp_path / "cut.fmu", {}, "corrupt"),
        (tmp_path / "none.fmu", {}, "cannot be read"),
        (tank(2), {"names": {"level": "tank.lvel"}}, 'Did you mean "tank.level"'),
        (tank(2), {"kind": "cosimulation"}, 'Did you mean "co-simulation"'),
    ]:
        with pytest.raises(sd.InputError, match=message):
            sd.Fmu(file, **options)


@pytest.mark.slow
@needs.openmodelica
def test_the_examples_task_runs_on_openmodelicas_export(tmp_path_factory, capfd):
    folder = built_example(tmp_path_factory)
    problem = find_target(str(folder / "motor_fmu.py")).problem
    equations = find_target(str(ROOT / "examples/motor.py")).problem.choose(None)
    names = {"current": "i", "speed": "w"}
    exchange = sd.Fmu(folder / "Motor.fmu", names=names, kind="model-exchange")
    assert set(exchange.interface.states) == {"current", "speed"}
    actions = np.random.default_rng(0).uniform(-0.2, 0.4, (60, 2, 1))
    expected = trajectory(sd.make_vec(problem, equations, 2, compile=False), 60, actions=actions)
    for model in (problem.choose(None), exchange):
        with closing(sd.make_vec(problem, model, 2, workers=1, compile=False)) as envs:
            np.testing.assert_allclose(
                trajectory(envs, 60, actions=actions)[0], expected[0], atol=1e-3
            )
    assert capfd.readouterr().out.count("CVODE linear multistep") <= 2  # It says so at each reset.
    sd.check_model(problem.choose(None), 1e-3, inputs={"voltage": sd.Signal("V", -48, 48)})


HEATER = """
model Heater
  type Difference = Real(unit = "degC") annotation(absoluteValue = false);
  input Real power(unit = "kW", start = 0);
  parameter Real limit = 1e60;
  output Real temperature(unit = "degC", start = 20, fixed = true);
  output Difference rise;
  output Real wave(start = 0, fixed = true);
  output Real echo;
  output Integer ticks(start = 0, fixed = true);
equation
  der(temperature) = min(power, limit);
  rise = temperature - 20;
  der(wave) = cos(10 * time);
  echo = delay(wave, 0.05);
  when sample(0.3, 0.3) then ticks = pre(ticks) + 1; end when;
  annotation(experiment(Tolerance = 1e-7, Interval = 1e-3));
end Heater;
"""


@pytest.mark.slow
@needs.openmodelica
def test_openmodelicas_temperatures_delays_and_samples_are_right(tmp_path):
    (tmp_path / "Heater.mo").write_text(HEATER)
    script = 'loadFile("Heater.mo"); buildModelFMU(Heater, version="2.0", fmuType="me_cs");'
    (tmp_path / "export.mos").write_text(script)
    subprocess.run(["omc", "export.mos"], cwd=tmp_path, check=True, capture_output=True)
    task = sd.Task(
        period=0.1,
        horizon=10,
        actions={"power": sd.Signal("W", 0, 390)},
        observations={"temperature": "K", "rise": "K", "echo": "", "ticks": ""},
        rewards=[lambda rise: rise],
        dtype="float64",
    )
    for kind in KINDS:
        model = sd.Fmu(tmp_path / "Heater.fmu", kind=kind)
        with closing(sd.make(task, model, compile=False)) as env:
            env.reset(seed=0)
            seen = np.array([env.step([1.0])[0] for _ in range(10)])
        assert seen[-1, :2] == pytest.approx([293.54, 0.39])
        assert seen[:, 2] == pytest.approx(np.sin(np.arange(10) + 0.5) / 10, abs=2e-3)
        assert seen[:, 3].tolist() == [0, 0, 1, 1, 1, 2, 2, 2, 3, 3]
