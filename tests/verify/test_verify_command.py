import base64
import re
import shlex
from contextlib import closing
from xml.etree import ElementTree

import needs
import numpy as np
import pytest
import servo
from plants import simduct

import simduct as sd
from simduct.learn.requirements.judge import Judge
from simduct.learn.requirements.points import read_failing_points
from simduct.verify.charts import case_charts
from simduct.verify.verification import verify
from simduct.view import player
from simduct.view.charts import Chart

FILE = servo.__file__


def test_a_failure_is_named_with_its_place_and_exits_with_1(tmp_path):
    shown = simduct("verify", f"{FILE}:problem", "--report", tmp_path / "r.html", status=1)
    assert re.search(r"position overshoot +20% +FAIL 25.4% \[1\]", shown)
    assert "[1] corner: damping -20%" in shown
    assert "nominal here: load 0 cm" in shown
    assert "Not measured: the first 100 ms" in shown
    assert "FAIL on equations. The scripted controller fails 1 of 2 limits." in shown
    images = re.findall(r'svg\+xml;base64,(.*?)"', (tmp_path / "r.html").read_text())
    titles = [list(ElementTree.fromstring(base64.b64decode(i)).itertext())[-1] for i in images]
    assert titles == ["position", "position, close up", "command, the action"]
    assert simduct("verify", f"{FILE}:relaxed", "--no-report", "--json")["passed"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("verify", f"{FILE}:undeclared"), "sd.Case("),
        (("verify", "Pendulum-v1"), "not a simduct task"),
        (("verify", f"{FILE}:problem", "--confirm", "equations"), "played already"),
        (("verify", f"{FILE}:problem", "--samples", -1), "from 0 to 100,000"),
        (("watch", f"{FILE}:problem", "--case", "stpe"), 'Did you mean "step"'),
        (("watch", f"{FILE}:problem", "--at", "a=1"), "Add --case"),
        (("watch", f"{FILE}:problem", "--case", "step", "--at", "a"), "NAME=VALUE"),
        (("watch", f"{FILE}:problem", "--case", "step", "--at", "target=1"), 'drives "target"'),
    ],
)
def test_bad_input_is_refused(arguments, message):
    assert message in simduct(*arguments, status=2)


def watched_peak(monkeypatch, *arguments):
    """The largest magnitude of the position in each of two episodes of `watch`."""
    positions = []

    def show(screen, take, *_):
        positions.extend(first.signals["position"] for first, *_ in take(0))
        return len(positions)

    monkeypatch.setattr(player, "show", show)
    simduct(*arguments, "--episodes", 2)
    return np.abs(positions).reshape(2, 301).max(axis=1)


@pytest.mark.slow
def test_watch_takes_a_distance_from_the_nominal_value(monkeypatch):
    peaks = watched_peak(
        monkeypatch, "watch", f"{FILE}:problem", "--case", "step", "--at", "damping=-20%"
    )
    np.testing.assert_allclose(peaks, 2 + servo.overshoot(0.4) / 50, rtol=1e-3)


NOISY = """
import dataclasses, servo, simduct as sd
seen = dict(servo.task.observations) | {"target": sd.Signal("m", -10, 10, noise=0.3)}
problem = dataclasses.replace(
    servo.problem,
    task=dataclasses.replace(servo.task, observations=seen),
    requirements=[sd.Requirement("position", peak="1 mm")],
)
"""


@pytest.mark.slow
def test_a_run_is_verified_beside_the_controller_and_watch_shows_the_same(tmp_path, monkeypatch):
    (tmp_path / "noisy.py").write_text(NOISY)
    run, short = tmp_path / "run", ("--steps", 32, "--episodes", 2, "--validations", 1)
    simduct("train", f"{tmp_path}/noisy.py:problem", "--out", run, *short)
    answer = simduct("verify", run, "--json", status=1)
    (limit,) = answer["cases"]["step"]["limits"]
    assert list(limit["players"]) == ["learned", "scripted"]
    assert "--seed" in limit["players"]["scripted"]["watch"]
    for each in limit["players"].values():
        peak = watched_peak(monkeypatch, *shlex.split(each["watch"])[1:])[0]
        assert each["worst"] == pytest.approx(1000 * peak, rel=1e-4)
    assert read_failing_points(run)[0] == limit["players"]["learned"]["point"]
    with closing(Judge(servo.target(), 0)) as judge:
        assert judge.learned(sd.load_policy(run)).failed

    # The signals keep their names and limits, but an export would hold the earlier function.
    edited = NOISY.replace("observations=seen", "observations=seen, derived=[error]")
    (tmp_path / "edited.py").write_text(
        f"def error(position, target): return position - target{edited}"
    )
    other = "verify", f"{tmp_path}/edited.py:problem", "--policy", run, "--no-search"
    assert 'derived signal "error"' in simduct(*other, status=2)
    simduct(*other, "--allow-changed-task", status=1)


BUCK = """
import dataclasses, simduct as sd
from simduct.tasks import buck
start = {"target": "12 V", "voltage": "12 V", "load": sd.Step("1 A", "3 A", at="400 us")}
problem = dataclasses.replace(
    buck.problem,
    cases={"load step": sd.Case(start, duration="1 ms")},
    requirements=[sd.Requirement("voltage", "target", overshoot="5%", settling_time="300 us")],
    tolerances={"capacitance": "20%"},
)
"""


@needs.ngspice
@pytest.mark.slow
def test_ngspice_confirms_the_worst_dip_of_the_equations(tmp_path):
    (tmp_path / "converter.py").write_text(BUCK)
    answer = simduct("verify", f"{tmp_path}/converter.py:problem", "--confirm", "spice", "--json")
    fast, slow = (
        each["cases"]["load step"]["limits"][0]["players"]["scripted"]
        for each in (answer, answer["confirmation"])
    )
    assert fast["point"] == slow["point"] == {"capacitance": "0.000176 F"}
    assert slow["worst"] == pytest.approx(fast["worst"], rel=0.25)
    assert "--model spice" in slow["watch"]


def test_a_long_envelope_keeps_a_single_spike():
    x, high = np.arange(50_000.0), np.zeros(50_000)
    high[12_345] = 700
    svg = Chart("x", "y", {"a": (x, 0 * x)}, envelopes={"a": (0 * x, high)}).svg()
    assert b">600<" in svg


def test_the_mask_stays_right_when_every_trial_trips():
    cases = {"x": sd.Case({"target": 7.5}, duration=3)}
    limits = [sd.Requirement("position", "target", overshoot="10%", settling_time=1, ripple="1%")]
    found = verify(servo.plan(cases=cases, requirements=limits, compile=False), None, samples=0)
    assert all(found.results[0].outcomes["scripted"].stops)
    charts = case_charts(found, found.results[0])
    expected = [(0, 3, 8.25, np.inf), (1, 3, -np.inf, 7.35), (1, 3, 7.65, np.inf)]
    np.testing.assert_allclose(charts[0].zones, expected)
    assert not any(b"nan" in each.svg() for each in charts)
