"""Circuits on the real ngspice, against closed forms and against its own uninterrupted run."""

import gc
import re
import subprocess
from contextlib import closing
from pathlib import Path

import gymnasium
import needs
import numpy as np
import psutil
import pytest
from plants import python, trajectory

import simduct as sd
from simduct.tasks import buck, motor_speed

pytestmark = needs.ngspice

RLC = """A series RLC
.param r=20
V1 in 0 0
R1 in a {r}
L1 a out 10m
C1 out 0 1u
.tran 0.2u 1
"""


@pytest.fixture
def spice(tmp_path):
    def make(text=RLC, **options):
        (tmp_path / "deck.cir").write_text(text)
        ports = {"inputs": {"drive": "V1"}, "outputs": {"voltage": "v(out)"}}
        return sd.Spice(tmp_path / "deck.cir", **(ports | options))

    return make


def run(model, period, inputs, **start):
    with closing(model.open(period)) as simulator:
        simulator.reset({**model.interface.defaults, **start}, 0)
        steps = [simulator.advance(each) for each in inputs]
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}


def ringing(time, resistance):
    """The capacitor's voltage after a step of 1 V."""
    decay = resistance / 20e-3
    turning = np.sqrt(1e8 - decay**2)
    swing = np.cos(turning * time) + decay / turning * np.sin(turning * time)
    return np.where(time > 0, 1 - np.exp(-decay * np.maximum(time, 0)) * swing, 0)


def test_an_rlc_follows_its_closed_form_through_changing_inputs(spice):
    outputs = {
        "voltage": "v(OUT)",
        "drop": "v(in, a)",
        "current": "mean(i(L1))",
        "same": "mean(-i(V1))",
        "highest": "peak(v(out))",
        "charging": "i(C1)",
    }
    model = spice(outputs=outputs, parameters={"resistance": "R"})
    levels = np.random.default_rng(0).uniform(-1, 1, 30)
    got = run(model, 1e-4, [{"drive": level} for level in levels], resistance=50)
    fine = np.linspace(0, 30e-4, 30 * 200 + 1)
    jumps = np.diff(levels, prepend=0)
    exact = sum(jump * ringing(fine - k * 1e-4, 50) for k, jump in enumerate(jumps))
    np.testing.assert_allclose(got["voltage"], exact[200::200], atol=2e-5)
    np.testing.assert_allclose(got["current"], 1e-6 * np.diff(exact[::200]) / 1e-4, atol=1e-6)
    np.testing.assert_allclose(got["same"], got["current"], atol=1e-9)
    np.testing.assert_allclose(got["drop"], 50 * got["charging"], atol=1e-6)
    highest = [abs(exact[200 * k : 200 * k + 201]).max() for k in range(30)]
    np.testing.assert_allclose(got["highest"], highest, atol=5e-4)


def test_chosen_states_and_the_netlists_own_values(spice):
    outputs = {"voltage": "v(out)", "current": "i(L1)"}
    model = spice(outputs=outputs, states=["voltage", "current"], parameters={"r": "r"})
    assert model.interface.defaults == {"drive": 0, "r": 20}
    got = run(model, 1e-4, [{"drive": 0}] * 10, voltage=3, current=0)
    np.testing.assert_allclose(
        got["voltage"], 3 - 3 * ringing(np.arange(1, 11) * 1e-4, 20), atol=1e-4
    )
    with pytest.raises(sd.InputError, match='"voltage" cannot start at 5'):
        run(spice(outputs={"voltage": "v(a, 0)"}, states=["voltage"]), 1e-4, [], voltage=5)


def test_the_mean_of_a_pwm_is_its_duty_exactly(spice):
    pwm = sd.Pwm("V1", frequency=30e3, low=-2, high=8)
    model = spice(inputs={"duty": pwm}, outputs={"mean": "mean(v(in))"}, step=2e-6)
    duties = np.array([0.5, 0, 1, 1e-9, 1 - 1e-9, 1e-4, 1.5, *np.random.default_rng(0).random(200)])
    got = run(model, 1e-4, [{"duty": duty} for duty in duties])
    np.testing.assert_allclose(got["mean"], -2 + 10 * duties.clip(0, 1), atol=1e-6)
    with pytest.raises(sd.InputError, match="whole number of cycles"):
        model.open(5e-5)


def test_a_switching_converter_matches_one_uninterrupted_run(tmp_path):
    duties = np.random.default_rng(1).uniform(0.1, 0.6, 40)
    got = run(buck.circuit(), 2e-5, [{"duty": duty, "load": 0} for duty in duties])
    corners = " ".join(
        f"{t} 0 {t + 1e-11} 1 {t + duty * 1e-5} 1 {t + duty * 1e-5 + 1e-11} 0"
        for t, duty in zip(np.arange(80) * 1e-5, duties.repeat(2), strict=True)
    )
    control = ".control\ntran 20n 0.8m 0 20n uic\nwrdata out.txt v(out) i(L1)\nquit\n.endc\n.end"
    deck = Path(buck.__file__).with_suffix(".cir").read_text()
    deck = deck.replace("gate 0    0", f"gate 0 pwl({corners})").replace(".end", control)
    (tmp_path / "whole.cir").write_text(deck)
    subprocess.run(["ngspice", "-b", "whole.cir"], cwd=tmp_path, check=True, capture_output=True)
    time, voltage, _, current = np.loadtxt(tmp_path / "out.txt").T
    ends = np.arange(1, 41) * 2e-5
    np.testing.assert_allclose(got["voltage"], np.interp(ends, time, voltage), atol=5e-3)
    np.testing.assert_allclose(got["current"], np.interp(ends, time, current), atol=1e-2)


@pytest.mark.parametrize("task", [buck, motor_speed], ids=["Buck", "MotorSpeed"])
def test_the_catalogues_circuits_conform(task):
    sd.check_model(task.circuit(), task.PERIOD, inputs={"duty": sd.Signal("", 0, 1)})


def test_one_task_runs_on_equations_and_on_spice():
    models = [
        gymnasium.make_vec("simduct/MotorSpeed-v0", 2, model=model, compile=False)
        for model in ("equations", "spice")
    ]
    actions = np.random.default_rng(0).uniform(-0.15, 0.2, (40, 2, 1))
    ours, theirs = (trajectory(envs, 40, actions=actions) for envs in models)
    models[1].close()
    np.testing.assert_allclose(ours[0], theirs[0], atol=2e-3)


@pytest.mark.slow
def test_memory_is_bounded_over_many_episodes_and_over_a_long_one(spice):
    def megabytes():
        gc.collect()
        return psutil.Process().memory_info().rss / 1e6

    with closing(spice(step=1e-4, parameters={"r": "r"}).open(1e-4)) as simulator:
        # A leak shows in most tenths. A process that other tests have used may also grow once.
        sizes = [megabytes()]
        for episode in range(2000):
            simulator.reset({"drive": 0, "r": 10 + episode}, 0)
            simulator.advance({"drive": 1})
            if episode % 200 == 199:
                sizes.append(megabytes())
        assert 10 * np.median(np.diff(sizes)) < 10, sizes
        sizes = [megabytes()]
        for step in range(200_000):
            last = simulator.advance({"drive": step // 1000 % 2})
            if step % 20_000 == 19_999:
                sizes.append(megabytes())
        assert 10 * np.median(np.diff(sizes)) < 2, sizes
    assert last["voltage"] == pytest.approx(1)


def test_non_convergence_is_a_fault_with_the_solvers_words(spice, caplog):
    chatter = "t\nV1 in 0 0\nR1 in out 1k\nC1 out 0 1u\nS1 out 0 out 0 s\n.model s sw(vt=.3 ron=1u)"
    task = sd.Task(
        period=1e-3,
        horizon=9,
        actions={"drive": sd.Signal("V", -1, 1)},
        observations={"voltage": sd.Signal("V")},
        rewards=[lambda voltage: voltage],
    )
    with closing(sd.make(task, spice(chatter), compile=False)) as env:
        env.reset(seed=0)
        assert env.step([1])[3:] == (True, {"fault": "error"})
        env.reset()
        assert env.step([0.2])[0] == pytest.approx(0.2 * (1 - np.exp(-1)), rel=1e-3)
    assert "Timestep too small" in caplog.text


@needs.data
def test_ngspices_boost_converter_runs_unedited(tmp_path):
    file = needs.DATA / "circuits/dcdc.sp"
    model = sd.Spice(file, inputs={"reference": "V2"}, outputs={"out": "v(OUT)", "supply": "v(+V)"})
    got = run(model, 2e-5, [{"reference": 2.5}] * 5)
    control = ".control\noption method=gear\ntran 10n 0.1m 0 5n\nwrdata out.txt v(out)\nquit\n.endc"
    (tmp_path / "whole.cir").write_text(file.read_text().partition(".control")[0] + control)
    subprocess.run(["ngspice", "-b", "whole.cir"], cwd=tmp_path, check=True, capture_output=True)
    whole = np.interp(np.arange(1, 6) * 2e-5, *np.loadtxt(tmp_path / "out.txt").T)
    np.testing.assert_allclose(got["out"], whole, rtol=1e-3)
    assert (got["supply"] == 5).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("R2 out 0 {nope}", r"Undefined parameter \[nope\]"),
        ("R2 out 0 1k bar=2", r"unknown parameter \(bar\)"),
        (".model dd d(foo=3)\nD1 out 0 dd", r"unrecognized parameter \(foo\)"),
        ("K1 L1 L9 1", "non-exist[ae]nt inductor"),
        ("X1 out 0 a s\n.subckt s a b\nR1 a b 1\n.ends", "Too many parameters"),
    ],
)
def test_what_ngspice_cannot_read_is_named_with_its_line(spice, tmp_path, line, message):
    spice(f"{RLC}{line}\n")
    # In a process of its own, as some of these ruin the library.
    script = (
        "import simduct; simduct.Spice('deck.cir', inputs={}, outputs={'v': 'v(out)'}).open(1e-4)"
    )
    error = python("-c", script, cwd=tmp_path).stderr.rpartition("InputError")[2]
    assert "deck.cir, line 8" in error
    assert re.search(message, error)


def test_no_command_runs(spice, tmp_path):
    (tmp_path / "part.inc").write_text("*# shell touch a\n.CONTROL\npre_shell touch b\n.ENDC\n")
    (tmp_path / ".spiceinit").write_text("*\nshell touch c\n")
    commands = "*# shell touch d\n.inc part.inc\n.opt x=`touch e`\n.control\nshell touch f\n.endc"
    spice(RLC.replace("A series RLC", "*ng_script") + commands)
    script = "from simduct import *; check_model(Spice('deck.cir', inputs={}, outputs={}), 1e-4)"
    assert python("-c", script, cwd=tmp_path).returncode == 0
    assert not list(tmp_path.glob("?"))


LTSPICE = """* C:\\Users\\me\\Draft1.asc
V1 N001 0 SINE(0 1 1k) Rser=1k
R\u00a7top N001 out 1K5
L1 out N002 2.5 Ipk=3 Rser=2k5 mfg="Some Maker"
C1 N002 0 0.1\u00b5 V=16 Irms=0 Rpar=1Meg
D1 0 N001 D
.model D D
.lib C:\\Users\\me\\Documents\\LTspiceXVII\\lib\\cmp\\standard.dio
.tran 0 10m 0 1\u00b5 startup
.backanno
.end
"""
PLAIN = """the same
V1 s 0 0
R0 s N001 1k
R1 N001 out 1500
L1 out m 2.5
R2 m N002 2500
C1 N002 0 100n
R3 N002 0 1e6
D1 0 N001 D
.model D D
.tran 1u 10m uic
"""


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_an_ltspice_export_is_the_circuit_that_it_means(spice, tmp_path, encoding):
    (tmp_path / "Draft1.net").write_bytes(LTSPICE.replace("\n", "\r\n").encode(encoding))
    export = sd.Spice(
        tmp_path / "Draft1.net", inputs={"drive": "V1"}, outputs={"voltage": "V(out)"}
    )
    ours, theirs = (run(each, 2e-4, [{"drive": 2}] * 4) for each in (export, spice(PLAIN)))
    np.testing.assert_allclose(ours["voltage"], theirs["voltage"], rtol=1e-5)
