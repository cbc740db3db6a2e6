"""Whole controllers as ONNX graphs, in closed loop, against the environment under the policy."""

import dataclasses
import math

import numpy as np
import pytest
from deployed import (
    WholeGraph,
    assert_same_episodes,
    exported_whole,
    finished_run,
    guard_by_formula,
    policy_for,
    save_run,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from plants import SLIDER, SWING, slider_task

import simduct as sd
from simduct.learn.export.exporter import ExportOptions, export
from simduct.learn.export.source import RunSource
from simduct.policy.controller import signals as signals_module
from simduct.policy.controller import whole
from simduct.policy.scripted import ScriptedPolicy

METRES = sd.Signal("m", -4, 4)
SPEED = sd.Signal("m/s", -2, 2, slew=1, safe=0.25)
SPREAD = {"position": sd.Uniform(-3, 3, "m")}
TARGET = {"target": sd.Uniform(-2, 2, "m", every=1.5)}


def task_with(**changes):
    parts = {"actions": {"speed": SPEED}, "observations": {"position": METRES}, "horizon": 30}
    return slider_task(**parts | changes | {"start": SPREAD | changes.get("start", {})})


def checked(folder, task, model=SLIDER, **options):
    """Export a made-up policy for the task, and return the graph once it has controlled it."""
    policy = policy_for(task)
    graph = exported_whole(finished_run(folder, policy, task, model), **options)
    assert_same_episodes(graph, task, model, policy, steps=10)
    return graph.reset()


def test_a_chain_of_derived_signals_needs_only_the_sensors(tmp_path):
    task = task_with(
        observations={"squashed": sd.Signal("", -1, 1), "error": sd.Signal("cm", -300, 300)},
        derived={
            "squashed": lambda error: math.tanh(error / 100) if error > 0 else error / 500,
            "error": lambda target, position: 100 * (target - position),
            "rewarded": lambda position, unseen: position * unseen,
        },
        start=TARGET | {"unseen": sd.Uniform(0, 1)},
        signals={"position": "m"},
        dtype="float32",
    )
    graph = checked(tmp_path, task)
    assert list(graph.inputs) == ["target", "position"]
    assert list(graph.outputs) == ["speed"]
    assert [(p["name"], p["next"], p["initial"]) for p in graph.about["state"]] == [
        ("state_speed", "next_state_speed", 0.25)
    ]
    assert (graph.about["format_version"], graph.about["dtype"]) == (2, "float32")
    assert graph.about["verified"]["episodes"] == [30]


SIGNALS = {
    "error": lambda target, position: target - position,
    "moved": lambda position, previous_position: position - previous_position,
    "total": lambda previous_total, error: 0.8 * previous_total + 0.2 * error,
    "lagging": lambda previous_lagging, position: 0.5 * (previous_lagging + position),
    "effort": lambda speed, previous_speed: 0.5 * (speed - previous_speed),
    "change": lambda moved, previous_moved: moved - previous_moved,
    "wave": lambda time, previous_time: math.sin(time / 900) + (time - previous_time) / 1000,
}
SEEN = [
    *(way + name for name in (*SIGNALS, "position", "speed") for way in ("", "previous_")),
    "previous_time",
]


@settings(max_examples=8)
@given(
    seen=st.sets(st.sampled_from(SEEN), min_size=2, max_size=6),
    action=st.sampled_from([{"low": -1, "high": 2}, {"low": -2, "high": 2, "safe": 0.5}]),
    slew=st.sampled_from([None, 0.7]),
    delay=st.sampled_from([0, 0.5, 1.5]),
)
def test_any_earlier_values_agree_with_the_environment(tmp_path_factory, seen, action, slew, delay):
    ends = {name: (0, 9000) if "time" in name else (-3, 3) for name in sorted(seen)}
    task = task_with(
        actions={"speed": sd.Signal("m/s", **action, slew=slew, delay=delay)},
        observations={name: sd.Signal(None, *each) for name, each in ends.items()},
        derived=SIGNALS,
        start=TARGET | {"total": 0.5, "lagging": lambda position: position},
        signals={"time": "ms", "position": "m"},
        horizon=12,
    )
    graph = checked(tmp_path_factory.mktemp("run"), task, dtype="float64")
    assert graph.inputs.keys() <= {"position", "target"}


def test_arrays_levels_and_units_are_those_of_the_task(tmp_path):
    task = sd.Task(
        period=0.05,
        horizon=12,
        actions={
            "torque": sd.Signal("mN*m", levels=[-900, 0, 2000], delay=0.05),
            "push": sd.Signal("N", levels=[0, 1], shape=(2,)),
        },
        observations={
            "heading": sd.Signal("", -1, 1, shape=(2,)),
            "previous_push": sd.Signal("N", 0, 1, shape=(2,)),
            "torque": sd.Signal("mN*m", -900, 2000),
            "spin": sd.Signal("rpm", -20, 20),
            "time": sd.Signal("ms", 0, 600),
        },
        signals={"angle": "deg"},
        derived={"heading": lambda angle: np.array([1.0, -2.0]) * np.sin(np.radians(angle))},
        start={"angle": sd.Uniform(-40, 40, "deg")},
        rewards=[lambda height: height],
    )
    graph = checked(tmp_path, task, SWING)
    assert {name: port["unit"] for name, port in graph.inputs.items()} == {
        "spin": "rpm",
        "angle": "deg",
    }


def test_the_time_is_counted_beyond_what_one_float32_can(tmp_path):
    graph = checked(tmp_path, task_with(observations={"time": sd.Signal("s", 0, 15)}))
    assert not graph.inputs
    graph.state["state_steps"][:] = 2**20 - 2, 100
    counts = [graph() and graph.state["state_steps"].tolist() for _ in range(3)]
    assert counts == [[[2**20 - 1, 100]], [[0, 101]], [[1, 101]]]


@pytest.mark.parametrize(
    ("signal", "reason"),
    [
        (lambda time: math.sin(time), "reads the time"),
        (lambda previous_own, position: 0.99999 * previous_own + 1e-5 * position, "is a slow filt"),
    ],
)
def test_what_float32_would_lose_in_a_long_run_gets_float64(tmp_path, signal, reason):
    start = {} if "time" in reason else {"own": 0.0}
    task = task_with(observations={"own": METRES}, derived={"own": signal}, start=start)
    run = finished_run(tmp_path, policy_for(task), task, SLIDER)
    for asked, dtype in (None, "float64"), ("float32", "float32"):
        about = exported_whole(run, dtype=asked).about
        assert about["dtype"] == dtype
        assert about["notes"][0].startswith(f'"own" {reason}')
    assert exported_whole(run, dtype="float64").about["notes"] == []


def inner_loop(delay=0.0):
    """The policy sets a position, which a PI controller follows."""
    return task_with(
        actions={"aim": sd.Signal("m", -3, 3, slew=4, delay=delay)},
        observations={"position": METRES, "speed": sd.Signal("m/s", -2, 2), "gap": METRES},
        derived={
            "gap": lambda aim, position: aim - position,
            "area": lambda previous_area, gap: previous_area + 0.5 * gap,
            "speed": lambda gap, area, previous_speed: 0.7 * gap + 0.1 * (area + previous_speed),
        },
        signals={"speed": sd.Signal("m/s", -9, 9, safe=0.125)},
        start={"area": 0},
    )


@pytest.mark.parametrize("delay", [0, 1])
def test_an_inner_loop_is_an_output_with_its_own_memory(tmp_path, delay):
    graph = checked(tmp_path, inner_loop(delay))
    assert (list(graph.inputs), list(graph.outputs)) == (["position"], ["aim", "speed"])
    assert graph(position=[np.nan])["speed"].tolist() == [0.125]


def test_an_inner_loop_that_is_left_outside_is_an_input(tmp_path):
    graph = checked(tmp_path, inner_loop(), exclude=["speed"])
    assert (set(graph.inputs), list(graph.outputs)) == ({"position", "speed"}, ["aim"])
    graph = checked(tmp_path / "other", inner_loop(), exclude=["area"])
    assert list(graph.outputs) == ["aim"]
    assert graph.about["notes"] == ['"speed" is no output, because "area" is not computed.']


def test_a_drive_that_no_action_moves_is_part_of_the_plant(tmp_path):
    model = sd.Equations(
        lambda speed, wind: speed + wind,
        states={"position": "m"},
        inputs={"speed": "m/s", "wind": "m/s"},
    )
    task = task_with(derived={"wind": lambda time, position: math.sin(time) - 0.1 * position})
    graph = checked(tmp_path, task, model)
    assert list(graph.outputs) == ["speed"]
    assert "--include wind" in graph.about["notes"][0]
    graph = checked(tmp_path / "with", task, model, include=["wind"], dtype="float64")
    assert (list(graph.outputs), graph.about["notes"]) == (["speed", "wind"], [])


@pytest.mark.parametrize(
    ("start", "exclude", "inputs"),
    [
        ({}, [], ["position"]),
        ({"gain": 0.5}, [], ["position"]),
        ({"gain": 0.5}, ["gain"], ["position", "gain"]),
        ({"gain": sd.Uniform(0.5, 1)}, [], ["position", "gain"]),
    ],
)
def test_only_a_parameter_that_varies_is_an_input(tmp_path, start, exclude, inputs):
    derived = {"reach": lambda position, gain: position / gain}
    task = task_with(observations={"reach": METRES}, derived=derived, start=start)
    graph = checked(tmp_path, task, exclude=exclude)
    assert list(graph.inputs) == inputs
    assert ("in training: gain." in " ".join(graph.about["notes"])) == ("gain" not in inputs)


def _halved_until_small(position):
    while abs(position) > 0.1:
        position /= 2
    return position


def test_what_cannot_be_translated_is_named_and_stays_an_input(tmp_path):
    task = task_with(
        observations={"twice": METRES, "drawn": METRES},
        derived={
            "small": _halved_until_small,
            "twice": lambda small: 20 * small,
            "drawn": lambda previous_drawn: 0.9 * previous_drawn,
        },
        start={"drawn": sd.Uniform(-1, 1, "m")},
    )
    graph = checked(tmp_path, task)
    assert set(graph.inputs) == {"small", "drawn"}
    drawn, small = sorted(graph.about["notes"])
    assert "random value" in drawn
    assert small.startswith('"small" stays an input')
    assert str(_halved_until_small.__code__.co_firstlineno + 1) in small
    assert __file__ not in small


def declared(noise):
    return task_with(
        observations={
            "position": sd.Signal("m", -4, 4, noise=noise),
            "error": METRES,
            "area": sd.Integral("error", -1, 1.5),
            "smooth": sd.LowPass("position", "1 s"),
            "rate": sd.Rate("position", -300, 300, "cm/s"),
            "commands": sd.History("speed", 3),
            "earlier": sd.History("position", 2),
        },
        derived={"error": lambda target, measured_position: target - measured_position},
        start=TARGET,
    )


@pytest.mark.parametrize("noise", [0, 0.3])
def test_declared_memory_is_computed_from_the_noisy_readings(tmp_path, noise):
    graph = checked(tmp_path, declared(noise))
    assert (list(graph.inputs), graph.about["notes"]) == (["position", "target"], [])


def test_a_declared_filter_or_integral_may_drive_the_model(tmp_path):
    for name, memory in {"a": sd.LowPass("push", "1 s"), "b": sd.Integral("push", -1, 1)}.items():
        task = task_with(
            actions={"push": sd.Signal("m/s" if name == "a" else "m/s^2", -2, 2)},
            observations={"position": METRES, "past": sd.History(length=2)},
            derived={"speed": memory},
        )
        assert list(checked(tmp_path / name, task).outputs) == ["push", "speed"]


@pytest.mark.parametrize(("signals", "safe"), [({}, 1), ({"speed": sd.Signal("m/s", safe=0)}, 0)])
def test_an_integral_that_drives_the_model_fails_to_a_value_in_its_limits(tmp_path, signals, safe):
    task = task_with(
        actions={"push": sd.Signal("m/s^2", -2, 2)},
        derived={
            "rise": lambda push, position: push - position,
            "speed": sd.Integral("rise", 1, 2),
        },
        signals=signals | {"rise": "m/s^2"},
    )
    outputs = checked(tmp_path, task)(position=[np.nan])
    assert (outputs["valid"].item(), outputs["speed"].item()) == (False, safe)


def test_a_function_that_trained_without_its_sensors_noise_is_pointed_out(tmp_path):
    task = task_with(
        observations={"position": sd.Signal("m", -4, 4, noise=0.1), "half": METRES},
        derived={"half": lambda position: position / 2},
    )
    (note,) = exported_whole(finished_run(tmp_path, policy_for(task), task, SLIDER)).about["notes"]
    assert 'read "measured_position"' in note


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_failed_sensor_ramps_to_safe_while_the_memory_holds(tmp_path, bad):
    graph = checked(tmp_path, declared(0))
    assert graph(position=[bad], target=[0])["speed"].tolist() == [0.25]
    for position in (3.0, 2.9, 2.8):
        graph(position=[position], target=[2.5])
    held = {name: graph.state[f"state_{name}"].copy() for name in ("area", "smooth", "earlier")}
    assert held["area"] == pytest.approx(0.5 * (-0.4 - 0.3))
    graph.state["state_speed"][:] = 1.5
    ramp = [graph(position=[bad], target=[2.5]) for _ in range(4)]
    assert [each["speed"].item() for each in ramp] == [1, 0.5, 0.25, 0.25]
    assert not any(each["valid"] for each in ramp)
    for name, values in held.items():
        np.testing.assert_array_equal(graph.state[f"state_{name}"], values)
    assert graph(position=[2.0], target=[2.5])["valid"]
    assert graph.state["state_area"] == pytest.approx(held["area"] + 0.25)


def test_a_huge_first_reading_does_not_stay_in_the_memory(tmp_path):
    task = task_with(
        derived={"smooth": sd.LowPass("position", "0.1 s")},
        observations={"rate": sd.Rate("smooth", -9, 9)},
        signals={"position": "m"},
    )
    graph = checked(tmp_path, task)
    valid = [graph(position=[each])["valid"].item() for each in (3e38, 1, 1)]
    assert valid == [False, True, True]


def test_differences_do_not_span_a_failure(tmp_path):
    task = task_with(
        actions={"aim": sd.Signal("m/s", -2, 2, slew=1)},
        derived={
            "moved": SIGNALS["moved"],
            "waited": lambda time, previous_time: time - previous_time,
            "jerk": lambda aim, previous_aim: aim - previous_aim,
            "shown": lambda previous_shown, moved, waited, jerk: np.array([moved, waited, jerk]),
            "speed": lambda aim: aim,
            "kept": lambda previous_shown: previous_shown,
        },
        observations={"kept": sd.Signal(None, -3, 3, shape=(3,))},
        signals={"shown": sd.Signal(shape=(3,))},
        start={"shown": [0, 0, 0]},
    )
    graph = checked(tmp_path, task)
    for position in (1.0, 1.5):
        graph(position=[position])
    graph.state["state_aim"][:] = 2
    for position in (np.nan, np.nan, np.nan, -3.0):
        graph(position=[position])
    assert graph.state["state_shown"].tolist() == [[0, 0.5, -0.5]]


@pytest.mark.parametrize(
    "error",
    [
        lambda position, speed: 0.1 * speed - position,
        lambda position, time: 0.1 * time - position,
        lambda position, eased: eased - position,
    ],
    ids=["action", "time", "filter"],
)
def test_a_rate_does_not_span_a_failure_whatever_else_its_source_reads(tmp_path, error):
    task = task_with(
        derived={
            "error": error,
            "eased": sd.LowPass("target", "1 s"),
            "rate": sd.Rate("error"),
        },
        observations={"rates": sd.History("rate", 2)},
        start=TARGET,
    )
    graph = checked(tmp_path, task)
    for position in (1.0, 1.5, np.nan, np.nan, -3.0):
        readings = {"position": [position], "target": [1.0]}
        graph(**{name: readings[name] for name in graph.inputs})
    before, after = graph.state["state_rates"][0]
    assert before == pytest.approx(-1, abs=0.11)
    assert after == 0


def test_the_rate_of_an_inner_loop_does_not_span_a_failure(tmp_path):
    task = task_with(
        actions={"push": sd.Signal("m/s^2", -2, 2, safe=1)},
        derived={"speed": sd.Integral("push", -99, 99), "rate": sd.Rate("speed")},
        observations={"position": METRES, "rates": sd.History("rate", 2)},
    )
    graph = checked(tmp_path, task)
    for position in (1.0, 1.0, *[np.nan] * 8, 1.0):
        graph(position=[position])
    assert graph.state["state_rates"][0, -1] == 0


def test_a_function_without_a_result_makes_the_step_invalid(tmp_path):
    derived = {"root": lambda position: min(1.0, math.sqrt(position + 50) - 7)}
    graph = checked(tmp_path, task_with(observations={"root": METRES}, derived=derived)).reset(2)
    outputs = graph(position=[-51, -49])
    assert outputs["valid"].tolist() == [False, True]
    assert outputs["speed"][0] == 0.25


def test_names_that_clash_get_a_prefix(tmp_path):
    task = task_with(
        observations={"position": METRES, "valid": METRES, "state_speed": METRES},
        start={"valid": 1.0, "state_speed": 2.0},
    )
    graph = exported_whole(finished_run(tmp_path, policy_for(task), task, SLIDER))
    assert graph.about["flags"][0]["name"] == "is_valid"
    assert graph.about["state"][0]["name"] == "state_state_speed"
    assert graph(position=[0], valid=[1], state_speed=[2])["is_valid"]


def test_another_runtime_gives_the_same(tmp_path):
    graph = exported_whole(finished_run(tmp_path, policy_for(task := declared(0)), task, SLIDER))
    other = ReferenceEvaluator(str(tmp_path / "whole.onnx"))
    graph.reset(3)
    for positions in np.float32([[1, np.nan, -9], [2, 1, np.inf], [0, 0.5, 1]]):
        feed = {"position": positions, "target": np.ones(3, np.float32)}
        with np.errstate(invalid="ignore"):
            theirs = other.run(None, feed | graph.state)
        for own, found in zip((graph(**feed) | graph.state).values(), theirs, strict=True):
            np.testing.assert_allclose(own, found, atol=1e-5)


def test_the_guard_comes_before_the_slew_limit(tmp_path):
    task = task_with(observations={"half": METRES}, derived={"half": lambda position: position / 2})
    task, guard = dataclasses.replace(task, dtype="float32"), guard_by_formula()
    run = finished_run(tmp_path, policy := policy_for(task), task, SLIDER)
    graph = exported_whole(run, guard=guard)
    assert_same_episodes(graph, task, SLIDER, lambda seen: guard(seen, policy(seen)), 8, count=16)
    assert 0 < guard.changed < guard.seen
    outputs = graph.reset()(position=[np.nan])
    assert not (outputs["valid"] | outputs["guarded"] | outputs["familiar"])


def _pi(error, area, steps):
    area = min(max(area + 0.5 * error, -1.0), 1.0)
    return 0.8 * error + 0.3 * area * (steps > 2), area, steps + 1


@pytest.mark.parametrize("speed", [SPEED, sd.Signal("m/s", levels=[-1, 0, 0.5])])
def test_the_scripted_controller_keeps_its_memory(tmp_path, speed):
    task = task_with(
        actions={"speed": speed},
        observations={"error": sd.Signal("m", -2, 1)},
        derived={"error": SIGNALS["error"]},
        start=TARGET,
        dtype="float32",
    )
    scripted = sd.Controller(_pi, memory=["area", "steps"])
    run = finished_run(tmp_path, policy_for(task), task, SLIDER, scripted)
    graph = exported_whole(run, scripted=True)
    assert_same_episodes(graph, task, SLIDER, ScriptedPolicy(task, scripted))
    assert graph.about["policy"] == "scripted"
    assert graph.state["state_steps"].tolist() == [20] * 4
    graph.reset()(position=[np.nan], target=[0])
    assert graph.state["state_steps"].tolist() == [0]


def test_an_agent_keeps_its_last_command_and_is_given_its_signals(tmp_path):
    task = task_with(
        agents=["slow", "fast"],
        actions={"speed": sd.Signal("m/s", [-1, -3], [1, 3], slew=[1, 4])},
        observations={"gap": sd.Signal("m", -4, 4, shape=(2,)), "time": sd.Signal("s", 0, 5)},
        derived={"gap": lambda position: position[::-1] - position},
    )
    run, file = save_run(tmp_path, policy := policy_for(task), task), tmp_path / "fast.onnx"
    export(RunSource(run, "fast"), file, ExportOptions(whole=True))
    graph, last = WholeGraph(file).reset(), 0.0
    assert list(graph.inputs) == ["gap"]
    assert "agents" in graph.about["notes"][0]
    for step, gap in enumerate([-4, 4, 1, -2]):
        wanted = 3 * policy(np.array([gap / 4, step / 5 - 1])).item()
        last = np.clip(wanted, last - 2, last + 2)
        assert graph(gap=[gap])["speed"] == pytest.approx(last, abs=1e-5)


@pytest.mark.parametrize(
    ("module", "name", "wrong", "message"),
    [
        (whole, "write_slew", lambda code, command, *_: command, 'the command "speed"'),
        (signals_module, "_STEPS_PER_CARRY", 0, 'the observation "time"'),
    ],
)
def test_a_program_that_differs_from_the_environment_is_never_written(
    tmp_path, monkeypatch, module, name, wrong, message
):
    task = task_with(observations={"position": METRES, "time": sd.Signal("s", 0, 15)})
    run = finished_run(tmp_path, policy_for(task), task, SLIDER)
    monkeypatch.setattr(module, name, wrong)
    with pytest.raises(sd.FaultError, match=message):
        exported_whole(run)
    assert not list(tmp_path.glob("*onnx*"))
