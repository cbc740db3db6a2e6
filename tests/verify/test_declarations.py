import dataclasses
import re

import numpy as np
import pytest
import servo

import simduct as sd
from simduct.io.fingerprint import fingerprint
from simduct.learn.requirements.plan import Plan
from simduct.targets.simulated import SimulatedTarget


def case(duration="3 s", **start):
    return {"cases": {"x": sd.Case(start, duration=duration)}}


def needs(*arguments, **limits):
    return {"requirements": [sd.Requirement(*arguments, **limits)]}


def within(**tolerances):
    return {"tolerances": tolerances}


MISTAKES = {
    'Did you mean "target"': lambda: case(targt=1),
    'from "V" to "m"': lambda: case(target=sd.Step("0 V", "1 V", at=1)),
    "(4 s) is not before the end (3 s)": lambda: case(target=sd.Step(0, 1, at="4 s")),
    "(3 s) is not before the end": lambda: case(target=sd.Step(0, 1, at=1, until=3)),
    "Make it 0.1 s": lambda: case(target=sd.Step(0, 1, at="104 ms")),
    "only 5 periods": lambda: case(target=sd.Step(0, 1, at=2.95)),
    "the limit is 100,000": lambda: case("1 h"),
    'from "m" to "s"': lambda: case("3 m"),
    "must come after": lambda: case(target=sd.Step(0, 1, at=2, until=1)),
    "value that it has already": lambda: case(target=sd.Step("1 m", "100 cm", at=1)),
    'changes "speed" during the episode': lambda: case(speed=sd.Step(0, 1, at=1)),
    'changes "command" during the episode': lambda: case(command=sd.Step(0, 1, at=1)),
    "into the problem's tolerances": lambda: case(target=sd.Uniform(0, 1)),
    "times must rise": lambda: case(target=sd.Profile([0, 1, 1], [0, 1, 2])),
    "two lists of one length": lambda: case(target=sd.Profile([0, 1], [0, 1, 2])),
    "must map names to cases": lambda: {"cases": {"x": {"target": 1}}},
    "declares no test cases": lambda: {"cases": {}},
    'Did you mean "position"': lambda: needs("positon", peak="1 m"),
    '"tagret", which neither': lambda: needs("position", "tagret", overshoot="1%"),
    'is "speed", in "m/s"': lambda: needs("position", "speed", overshoot="1%"),
    "that signal itself": lambda: needs("position", "position", overshoot="1%"),
    "needs a reference": lambda: needs("position", overshoot="1%"),
    "has no limit": lambda: needs("position", "target"),
    'Write "5 m" or "5%"': lambda: needs("position", "target", overshoot=5),
    "no reference for it": lambda: needs("position", ripple="1%"),
    "must be above 0": lambda: needs("position", peak="-1 m"),
    'from "mV" to "m"': lambda: needs("position", ripple="50 mV"),
    "can show at most 2.32 s": lambda: needs("position", "target", settling_time="2.5 s"),
    'Did you mean "step"': lambda: needs("position", peak="1 m", cases="stpe"),
    'Did you mean "damping"': lambda: within(dampnig="5%"),
    "must be a spread to both sides": lambda: within(damping=0.2),
    "not '+20%'": lambda: within(damping="+20%"),
    "two percentages around": lambda: within(damping=("80%", "120%")),
    "must rise": lambda: within(damping=(0.6, 0.4)),
    "'5%' of 0 cm": lambda: within(load="5%"),
    "'150%' of 0.5": lambda: within(damping="150%"),
    "every case sets that signal itself": lambda: within(target="1 m"),
    '"command" is an action': lambda: within(command="1 m"),
    'has the shape (). Name one number, as in "speed"': lambda: needs("speed[0]", peak="1 m/s"),
    "limit is 10 tolerances": lambda: within(**dict.fromkeys("abcdefghijk", "1%")),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_with_its_remedy(message):
    with pytest.raises(sd.InputError, match=re.escape(message)):
        servo.plan(**MISTAKES[message]())


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("damping", "±20%", (0.4, 0.5, 0.6)),
        ("damping", ("-10%", "+30%"), (0.45, 0.5, 0.65)),
        ("damping", (0.6, 0.8), (0.6, 0.7, 0.8)),
        ("target", "50 mm", (0.95, 1, 1.05)),
        ("load", ("-1 cm", "0.05 m"), (-1, 0, 5)),
    ],
)
def test_a_tolerance_means_its_range(name, given, expected):
    (found,) = servo.plan(**case(), **within(**{name: given})).ranges
    assert (found.low, found.nominal, found.high) == expected


def test_distances_between_temperatures_have_no_offset():
    room = sd.Equations(
        lambda air, power: power - air / 100, states={"air": "K"}, inputs={"power": "W"}
    )
    task = sd.Task(
        period=1,
        horizon=100,
        actions={"power": sd.Signal("W", 0, 1)},
        observations={"air": sd.Signal("degC")},
        start={"air": "20 degC"},
        rewards={"warm": lambda air: air},
    )
    limits = needs(
        "air", "68 degF", overshoot="2 K", ripple="9 degF", peak="30 degC", steady_error="1%"
    )
    problem = sd.Problem(task, room, cases={"x": sd.Case()}, **limits, **within(air="3 K"))
    plan = Plan(SimulatedTarget("room", problem))
    overshoot, steady, ripple, peak = plan.limits["x"]
    sizes = [each.size.number * each.size.factor for each in (overshoot, ripple, peak)]
    assert [overshoot.reference, *sizes] == pytest.approx([20, 2, 5, 30])
    assert (plan.ranges[0].low, plan.ranges[0].high) == (17, 23)
    with pytest.raises(sd.InputError, match="does not step and is a temperature"):
        steady.measure({"air": np.full((101, 1), 20.0)})


@pytest.mark.parametrize(
    ("unit", "peak", "message"),
    [("K", "2 degC", '"275.15 K" if .* or "2 K" if'), ("degF", "5 degC", '"41 degF" .* "9 degF"')],
)
def test_a_peak_on_another_scale_of_temperature_is_refused(unit, peak, message):
    derived = {**servo.task.derived, "rise": lambda: 1.0}
    task = dataclasses.replace(servo.task, derived=derived, signals={"rise": unit})
    with pytest.raises(sd.InputError, match=message):
        servo.plan(task=task, **needs("rise", peak=peak))


@pytest.mark.parametrize("declared", [within(load=("0 m", "1 m")), case(load="1 m")])
def test_a_value_that_the_task_would_overwrite_is_refused(declared):
    derived = {**servo.task.derived, "load": lambda position: 0.1 * position}
    task = dataclasses.replace(servo.task, derived=derived, start={"target": "1 m"})
    with pytest.raises(sd.InputError, match="computes anew in every step"):
        servo.plan(task=task, **declared)


def test_declarations_change_neither_the_task_nor_what_it_may_be_replaced_by():
    before = fingerprint(servo.task)
    servo.plan()
    assert fingerprint(servo.problem.task) == before
    endless = dataclasses.replace(servo.task, horizon=None)
    target = servo.target(task=endless, **case(None))
    with pytest.raises(sd.InputError, match="has no horizon"):
        Plan(target)


@pytest.mark.parametrize(
    ("hold", "expected"), [(False, [1, 1, 1.5, 2, 1.2, 0.4, 0]), (True, [1, 1, 1, 2, 2, 2, 0])]
)
def test_a_profile_is_sampled_at_each_period(hold, expected):
    profile = sd.Profile([0.01, 0.03, 0.055, 0.2], [100, 200, 0, 0], "cm", hold=hold)
    bound = servo.plan(**case(None, target=profile), requirements=[]).cases["x"]
    assert (bound.length, bound.responses[0].first) == (20, 1)
    np.testing.assert_allclose(bound.courses["target"][:7], expected)


@pytest.mark.parametrize(
    "text",
    [
        "time [ms],load [mA]\n500,1000\n1500,3000\n2500,2000\n",
        "Time;Load\n2,5;2,0\n1,5;3,0\n1,5;3,0\n0,5;1,0\n",
        "time,load\n2024-01-01 10:00:00,1\n2024-01-01 10:00:01,3\n2024-01-01 10:00:02,2\n",
        "time,load\n0,1\n0.5,\n1,3\n2,2\n",
    ],
)
def test_a_profile_is_read_from_a_table(text, tmp_path):
    (tmp_path / "load.csv").write_text(text)
    profile = sd.read_profile(tmp_path / "load.csv", "load", "A", at="100 ms")
    np.testing.assert_allclose([profile.times, profile.values], [[0.1, 1.1, 2.1], [1, 3, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,load\n0,1\n1,2\n1,3\n", "lines 3 and 4"),
        ("time,load\n0,1\n", "two or more rows"),
        ("time,lode\n0,1\n1,2\n", 'no column "load"'),
        ("time,load [V]\n0,1\n1,2\n", "cannot be converted"),
    ],
)
def test_a_table_that_is_no_profile_is_refused(text, message, tmp_path):
    (tmp_path / "load.csv").write_text(text)
    with pytest.raises(sd.InputError, match=message):
        sd.read_profile(tmp_path / "load.csv", "load", "A")
