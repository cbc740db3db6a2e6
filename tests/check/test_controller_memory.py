"""The note on a scripted controller's memory, and that what it suggests works when pasted."""

import dataclasses
import math
import re
import types

import numpy as np
import pytest
from plants import ROOT, simduct

import simduct as sd
from simduct.check.environment.controller_memory import memory_notes
from simduct.check.environment.probe_client import ProbedEpisode
from simduct.targets.simulated import SimulatedTarget

OVEN = sd.Equations(
    lambda temperature, power, draught: (3 * power - draught * (temperature - 20)) / 40,
    states={"temperature": "delta_degC"},
    inputs={"power": "W"},
    parameters={"draught": 1.0},
)
SEEN = {"temperature": sd.Signal("delta_degC", 0, 200), "target": sd.Signal("delta_degC", 0, 200)}


def error(target, temperature):
    return target - temperature


def oven(function, observations=SEEN, derived=()):
    """A problem whose controller keeps one number, "kept", or more if it has such arguments."""
    task = sd.Task(
        period=0.5,
        horizon=80,
        actions={"power": sd.Signal("W", 0, 100)},
        observations=observations,
        start={
            "temperature": sd.Uniform(30, 90),
            "target": sd.Uniform(50, 70, "delta_degC", every=15),
            "draught": sd.Uniform(0.5, 1.5),
        },
        derived=list(derived),
        rewards={"near": lambda target, temperature: -abs(target - temperature)},
    )
    memory = [name for name in function.__code__.co_varnames if name.startswith("kept")]
    return sd.Problem(task, OVEN, scripted=sd.Controller(function, memory=memory), compile=False)


def notes_of(problem):
    """The notes on three episodes that are played here, and each step's signals."""
    target, episodes = SimulatedTarget("oven", problem), []
    env = sd.make(problem.task, target.chosen, compile=False)
    for seed in range(3):
        policy, observation = target.scripted_policy(), env.reset(seed=seed)[0]
        episodes.append(episode := ProbedEpisode("scripted", seed))
        for _ in range(problem.task.horizon):
            episode.steps.append(
                types.SimpleNamespace(observation=observation, signals=env.signals())
            )
            observation = env.step(policy(observation[None])[0])[0]
    context = types.SimpleNamespace(simulated=target, played=lambda _: episodes)
    return memory_notes(context), [step.signals for step in episodes[0].steps]


def pasted(problem, note):
    names = {"sd": sd}
    exec(note.derived or "", names)
    added = {name: each for name, each in names.items() if isinstance(each, types.FunctionType)}
    task = dataclasses.replace(
        problem.task,
        observations={**problem.task.observations, **eval(f"{{{note.observations}}}", names)},
        derived={**problem.task.derived, **added},
    )
    return dataclasses.replace(problem, task=task)


def pi(target, temperature, kept):
    return 4 * (target - temperature) + kept, kept + 0.3 * (target - temperature)


def anti_windup(error, kept):
    wanted = 6 * error + kept
    return wanted, min(kept + 0.4 * error, 40) if 0 < wanted < 100 else kept


def set_point(temperature, kept):
    return 4 * (60 - temperature) + kept, kept + 0.3 * (60 - temperature)


def pd(target, temperature, kept):
    return 4 * (target - temperature) - 3 * (temperature - kept), temperature


def filtered(target, temperature, kept):
    return 4 * (target - kept), kept + (1 - math.exp(-0.5 / 2)) * (temperature - kept)


def filtered_error(target, temperature, kept):
    return 4 * kept + 10, 0.9 * kept + 0.1 * (target - temperature)


def incremental(target, temperature, kept):
    power = min(max(kept + math.tanh(target - temperature), 0), 100)
    return power, power


def pulses(kept):
    return 50 + 50 * math.sin(kept), kept + 0.3


NOISY = SEEN | {"temperature": sd.Signal("delta_degC", 0, 200, noise=0.3)}
CLOSE_UP = SEEN | {"error": sd.Signal("delta_degC", -10, 10)}


@pytest.mark.parametrize(
    ("problem", "behaviour", "entry"),
    [
        (oven(pi), "the integral of target - temperature", '"kept_input_integral": sd.Integral('),
        (oven(pi, NOISY), "the integral of target - temperature", "sd.Integral("),
        (oven(pi, derived=[error]), 'the integral of "error"', 'sd.Integral("error", -'),
        (oven(anti_windup, CLOSE_UP, [error]), 'the integral of "error"', '"delta_degC*s")'),
        (oven(set_point), "the integral of 60 - temperature", "sd.Integral("),
        (
            oven(pd),
            'the previous value of "temperature"',
            '"previous_temperature": sd.Signal("delta_degC", 0, 200)',
        ),
        (oven(pd, NOISY), 'the previous value of "temperature"', 'sd.History("temperature", 2)'),
        (
            oven(filtered),
            '"temperature" after a low-pass filter',
            'sd.LowPass("temperature", "2 s")',
        ),
        (oven(filtered_error), "target - temperature after a low-pass filter", '"4.75 s")'),
        (oven(incremental), 'the last command of "power"', '"power": sd.Signal("W", 0, 100)'),
        (oven(pulses), "a clock", '"time": sd.Signal("s", 0, 40)'),
    ],
)
def test_the_suggested_signal_works_and_ends_the_note(problem, behaviour, entry):
    (note,), _ = notes_of(problem)
    assert note.behaviour == behaviour
    assert entry in note.observations
    assert notes_of(pasted(problem, note))[0] == []


def test_the_suggested_integral_is_the_memory_and_its_limits_fit():
    (note,), _ = notes_of(oven(pi))
    _, steps = notes_of(pasted(oven(pi), note))
    errors = [each["target"] - each["temperature"] for each in steps[1:]]
    integral = [each["kept_input_integral"] for each in steps[1:]]
    assert integral == pytest.approx(0.5 * np.cumsum(errors))
    limit = float(re.search(r", ([\d.]+)\)$", note.observations)[1])
    assert limit / 20 < np.abs(integral).max() < limit


def test_a_velocity_form_needs_two_earlier_errors():
    def pid(error, power, kept_1, kept_2):
        return (
            power + 3 * (error - kept_1) + 0.3 * error + (error - 2 * kept_1 + kept_2),
            error,
            kept_1,
        )

    problem = oven(
        pid, {"error": sd.Signal("delta_degC", -50, 50), "power": sd.Signal("W", 0, 100)}, [error]
    )
    (first, second), _ = notes_of(problem)
    assert second.observations == '"error_history": sd.History("error", 3)'
    assert [each.memory for each in notes_of(pasted(problem, first))[0]] == ["kept_2"]
    assert notes_of(pasted(problem, second))[0] == []


def peak(target, temperature, kept):
    return 4 * (target - temperature), max(0.9 * kept, abs(target - temperature)) ** 0.9


def latched(temperature, kept):
    return kept, kept or temperature


@pytest.mark.parametrize("function", [peak, latched, lambda kept: (50.0, math.nan)])
def test_another_kind_of_memory_is_not_given_a_name(function):
    (note,), _ = notes_of(oven(function))
    assert (note.memory, note.kind, note.observations) == ("kept", None, None)


def total(previous_total, target, temperature):
    return previous_total + target - temperature


def test_nothing_is_noted_of_a_flag_or_of_what_the_task_computes_itself():
    assert notes_of(oven(lambda kept: (50 * kept, 1.0)))[0] == []
    assert notes_of(oven(lambda temperature: 100 - temperature))[0] == []
    problem = oven(pi)
    task = dataclasses.replace(
        problem.task,
        observations=SEEN | {"total": sd.Signal(low=-900, high=900)},
        derived=[total],
        start={**problem.task.start, "total": 0},
    )
    assert notes_of(dataclasses.replace(problem, task=task))[0] == []
    assert notes_of(oven(pd, SEEN | {"slope": sd.Rate("temperature", -5, 5)}))[0] == []
    assert notes_of(oven(pd, SEEN | {"past": sd.History(length=2)}))[0] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "entry"),
    [
        (
            "src/simduct/tasks/buck.py",
            r'"error_integral": sd.Integral\("error", -\S+, \S+, "V\*s"\),',
        ),
        ("examples/motor.py", r'"previous_error": sd.Signal\("rpm", -100, 100\),'),
    ],
)
def test_the_printed_line_can_be_pasted_into_the_file(file, entry, tmp_path):
    said = simduct("check", f"{ROOT / file}:problem", "--effort", 0.3)
    assert "Errors: 0. Warnings: 0." in said
    line, text = re.search(entry, said)[0], (ROOT / file).read_text()
    (tmp_path / "own.py").write_text(text.replace("observations={", f"observations={{{line}", 1))
    answer = simduct("check", f"{tmp_path}/own.py:problem", "--effort", 0.3, "--json")
    assert (answer["notes"], answer["findings"]) == ([], [])
