"""Signals with memory and noisy readings, against SciPy, sums and stacked observations."""

import dataclasses
import math
from contextlib import closing

import cloudpickle
import numpy as np
import pytest
from plants import SLIDER, play, slider, slider_task
from scipy.signal import cont2discrete, lfilter

import simduct as sd
from simduct.io.fingerprint import fingerprint
from simduct.kernel.binding import Binding
from simduct.policy.wiring import wiring_of
from simduct.targets.simulated import SimulatedTarget

PERIOD = 0.5
NOISY = {"position": sd.Signal("m", noise=0.3)}
PAIR = sd.Equations(
    lambda speed: speed,
    states={"position": sd.Signal("m", shape=(2,))},
    inputs={"speed": sd.Signal("m/s", shape=(2,))},
    method="euler",
)
PUSHED = {"speed": sd.Signal("m/s", -2, 2, shape=(2,))}


def episode(task, model=SLIDER, steps=30, **options):
    """The observations and each signal over the steps of one instance that acts at random."""
    with closing(sd.make(task, model, **({"compile": False} | options))) as env:
        random = np.random.default_rng(0)
        seen, signals = [env.reset(seed=1)[0]], [env.signals()]
        for _ in range(steps):
            seen.append(env.step(random.uniform(-1, 1, env.action_space.shape))[0])
            signals.append(env.signals())
    return np.array(seen), {name: np.array([s[name] for s in signals]) for name in signals[0]}


def endless(**changes):
    return slider_task(**({"horizon": None, "start": {"position": sd.Uniform(1, 2)}} | changes))


def filtered(values, time_constant):
    """SciPy's exact discretisation, fed with each step's new value, from rest at the first."""
    top, bottom, _ = cont2discrete(([1], [time_constant, 1]), PERIOD)
    return values[0] + lfilter(top[0, 1:], bottom, values - values[0], axis=0)


def stacked(values, length):
    padded = np.concatenate([values[:1]] * (length - 1) + [values])
    return np.stack([padded[k : k + len(values)] for k in range(length)], axis=1)


def summed(values):
    return PERIOD * (np.cumsum(values, axis=0) - values[0])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-11)


def error(target, position):
    return target - position


def everything(noise=0.3):
    """All four of a noisy signal that a changing target enters."""
    return endless(
        observations={
            "error": sd.Signal("m", noise=noise),
            "sum": sd.Integral("error", -math.inf, math.inf),
            "smooth": sd.LowPass("error", "2 s"),
            "change": sd.Rate("error"),
            "errors": sd.History("error", 3),
        },
        start={"target": sd.Uniform(-3, 3, "m", every=1.0)},
        derived=[error],
    )


def assert_everything(seen):
    errors = seen[:, 0]
    close(seen[:, 1], summed(errors))
    close(seen[:, 2], filtered(errors, 2))
    close(seen[:, 3], np.diff(errors, prepend=errors[0]) / PERIOD)
    assert (seen[:, 4:] == stacked(errors, 3)).all()


@pytest.mark.parametrize("noise", [0, 0.3])
def test_each_follows_the_observed_values_although_a_target_is_redrawn(noise):
    seen, signals = episode(everything(noise))
    assert len(set(signals["target"])) == 16
    assert np.std(seen[:, 0] - signals["error"]) == pytest.approx(noise, rel=0.3)
    assert_everything(seen)


@pytest.mark.slow
def test_a_compiled_batch_forgets_at_each_reset():
    envs = sd.make_vec(dataclasses.replace(everything(), horizon=7), SLIDER, 3)
    actions = np.random.default_rng(0).uniform(-1, 1, (15, 3, 1))
    seen = np.array([envs.reset(seed=0)[0], *(envs.step(each)[0] for each in actions)])
    for instance in range(3):
        assert_everything(seen[:8, instance])
        assert_everything(seen[8:, instance])


@pytest.mark.slow
def test_a_simulator_outside_the_loop_gives_the_same():
    class Hosted:
        interface, open = SLIDER.interface, staticmethod(SLIDER.open)

    close(episode(everything(), Hosted())[0], episode(everything())[0])


def test_true_values_on_request():
    derived = {"smooth": sd.LowPass("position", "1 s", measured=False)}
    signals = episode(endless(observations=NOISY, derived=derived))[1]
    close(signals["smooth"], filtered(signals["position"], 1))


def test_an_integral_leaves_its_limit_at_once_and_is_scaled_by_it():
    env = slider(observations={"way": sd.Integral("speed", -500, 1500, "mm")})
    seen = [env.step([action])[0][0] for action in (1, 1, 1, -0.5, -1, -1, 0.5)]
    assert seen == pytest.approx([0.5, 1, 1, 0.5, -0.5, -1, -0.5])


def test_first_values():
    derived = {
        "above": sd.Integral("speed", 2, 9),
        "given": sd.Integral("speed", -9, 9),
        "smooth": sd.LowPass("position", "1 s"),
    }
    start = {"given": "50 cm", "smooth": 3}
    signals = slider(derived=derived, start=start).signals()
    assert [signals[name] for name in derived] == [2, 0.5, 3]
    assert slider(derived=derived, options={"above": 4}).signals()["above"] == 4


@pytest.mark.parametrize(
    ("source", "memory", "unit", "value"),
    [
        ("rpm", sd.Integral("x", -99, 99, "rad"), "rad", math.pi / 2),
        ("rpm", sd.Integral("x", -99, 99), "rpm*s", 15),
        ("m/s", sd.Integral("x", -99, 99), "m", 15),
        ("N*m", sd.Integral("x", -99, 99), "(N*m)*s", 15),
        ("A", sd.Integral("x", -99, 99, "mAh"), "mAh", 15 / 3.6),
        ("", sd.Integral("x", -99, 99), "s", 15),
        ("degC", sd.Integral("x", -99, 99, "degC*min"), "degC*min", 0.25),
        ("delta_degC", sd.Integral("x", -99, 99, "K*s"), "K*s", 15),
        ("degC", sd.Rate("x"), "degC/s", 20),
        ("degF", sd.Rate("x", unit="K/min"), "K/min", 20 * 60 / 1.8),
        ("deg", sd.Rate("x", unit="rpm"), "rpm", 20 / 6),
        ("m/s", sd.Rate("x"), "m/s^2", 20),
        ("degC", sd.LowPass("x", "1 us"), "degC", 30),
        (None, sd.Rate("x"), None, 20),
    ],
)
def test_units_are_inferred_and_converted(source, memory, unit, value):
    derived = {"x": lambda time: 20 + 20 * time, "y": memory}
    task = slider_task(derived=derived, signals={"x": sd.Signal(source)})
    assert Binding(task, SLIDER).slots["y"].unit == unit
    assert episode(task, steps=1)[1]["y"][1] == pytest.approx(value)


def test_a_filter_and_a_history_in_another_unit():
    task = slider_task(
        derived={"x": lambda: 20.0, "y": sd.LowPass("x", "1 s"), "z": sd.History("x", 2)},
        signals={"x": "degC", "y": "degF", "z": sd.Signal("K", shape=(2,))},
    )
    signals = episode(task, steps=2)[1]
    close(signals["y"], 68)
    close(signals["z"], 293.15)


@pytest.mark.parametrize("cutoff", ["5 ms", (0.005, "s"), "200 rad/s", f"{0.1 / math.pi} kHz"])
def test_a_cutoff_is_a_time_or_a_frequency(cutoff):
    assert sd.LowPass("x", cutoff).time_constant == pytest.approx(0.005)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_arrays(compiled):
    observations = {
        "position": sd.Signal("m", shape=(2,), noise=[0.1, 0.2]),
        "sum": sd.Integral("speed", [-1, -99], [0.5, 99]),
        "smooth": sd.LowPass("position", "1 s"),
        "change": sd.Rate("smooth"),
        "frames": sd.History("position", 3),
        "many": sd.History("position", 40),
    }
    task = endless(actions=PUSHED, observations=observations, start={}, rewards=[lambda: 0.0])
    seen, signals = episode(task, PAIR, compile=compiled)
    sums = [np.zeros(2)]
    for speed in signals["speed"][1:]:
        sums.append(np.clip(sums[-1] + PERIOD * speed, [-1, -99], [0.5, 99]))
    close(signals["sum"], sums)
    close(signals["smooth"], filtered(seen[:, :2], 1))
    close(signals["change"][1:], np.diff(signals["smooth"], axis=0) / PERIOD)
    assert (signals["frames"] == stacked(seen[:, :2], 3)).all()
    assert (signals["many"] == stacked(seen[:, :2], 40)).all()


def test_a_history_of_the_whole_observation_holds_what_was_seen():
    present = {
        "position": sd.Signal("cm", -100, 200, noise=20),
        "target": sd.Signal("m", -1, 1, scaled=False),
        "speed": sd.Signal("m/s", -1, 1, clipped=False),
        "way": sd.Integral("speed", -1, 1),
    }
    start = {"target": sd.Uniform(-2, 2, "m", every=1.0)}
    plain = episode(endless(observations=present, start=start))[0]
    task = endless(observations={**present, "past": sd.History(length=4)}, start=start)
    seen = episode(task)[0]
    assert list(task.observations)[4:] == [f"past_{name}" for name in present]
    assert np.abs(plain[:, 0]).max() == 1
    assert (seen[:, :4] == plain).all()
    assert (seen[:, 4:].reshape(-1, 4, 3) == stacked(plain, 4)[:, :3].transpose(0, 2, 1)).all()


@pytest.mark.parametrize("length", [3, 40])
def test_each_agent_sees_its_own_history_and_that_of_a_shared_signal(length):
    task = endless(
        agents=2,
        actions=PUSHED,
        observations={
            "position": sd.Signal("m", [-20, -30], [20, 30], noise=0.1),
            "time": "s",
            "past": sd.History(length=length),
        },
        start={},
        rewards=[lambda position: position],
    )
    env = sd.make_parallel(task, PAIR, compile=False)
    steps = [env.reset(seed=0)[0]]
    steps += [env.step({"agent_0": [0.5], "agent_1": [-1.0]})[0] for _ in range(5)]
    for agent in env.agents:
        seen = np.array([each[agent] for each in steps])
        for column, earlier in enumerate(np.split(seen[:, 2:], 2, axis=1)):
            assert (earlier == stacked(seen[:, column], length)[:, :-1]).all()


def test_a_history_is_scaled_as_its_observation_and_not_as_its_action():
    seen = episode(endless(observations={"speed": "m/s", "past": sd.History(length=2)}))[0]
    assert np.abs(seen).max() > 1
    assert (seen[:, ::-1] == stacked(seen[:, 0], 2)).all()


def test_a_reading_is_the_observation_before_clipping_and_changes_no_draw():
    observations = {"position": sd.Signal("cm", 0, 150, scaled=False, noise=30)}
    derived = {
        "now": lambda measured_position: measured_position,
        "before": lambda previous_measured_position: previous_measured_position,
    }
    seen, signals = episode(endless(observations=observations, derived=derived))
    assert (seen == episode(endless(observations=observations))[0]).all()
    assert (seen[:, 0] == signals["now"].clip(0, 150)).all()
    assert signals["now"].max() > 150
    assert (signals["before"] == stacked(signals["now"], 2)[:, 0]).all()


def test_without_noise_a_reading_is_the_true_value():
    signals = episode(endless(derived={"now": lambda measured_position: measured_position}))[1]
    assert (signals["now"] == signals["position"]).all()


def test_a_signal_named_like_a_reading_keeps_its_meaning():
    derived = {
        "measured_position": lambda position: position + 7,
        "copy": lambda measured_position: measured_position,
        "frames": sd.History("position", 1),
    }
    seen, signals = episode(endless(observations=NOISY, derived=derived))
    assert (signals["copy"] == signals["position"] + 7).all()
    assert (signals["frames"] == seen).all()


def test_an_inner_loop_reads_what_the_observation_had():
    def speed(target, measured_position, total, change):
        return 0.5 * (target - measured_position) + 0.1 * total + 0.05 * change

    task = endless(
        actions={"target": sd.Signal("m", -2, 2)},
        observations={
            **NOISY,
            "total": sd.Integral("error", -math.inf, math.inf),
            "change": sd.Rate("error"),
        },
        derived={
            "speed": speed,
            "error": lambda target, measured_position: target - measured_position,
        },
        signals={"error": "m", "speed": "m/s"},
    )
    seen, signals = episode(task)
    close(signals["speed"][1:], speed(signals["target"][1:], *seen[:-1].T))
    close(seen[:, 1], summed(signals["target"] - seen[:, 0]))


def test_an_integral_or_a_filter_drives_the_model():
    push = {"push": sd.Signal("cm/s^2", -100, 100)}
    env = slider(actions=push, derived={"speed": sd.Integral("push", -75, 75)})
    assert play(env, [1, 1, -1], "position") == pytest.approx([0.25, 0.625, 0.75])
    wish = {"wish": sd.Signal("cm/s", 100, 300)}
    signals = episode(endless(actions=wish, derived={"speed": sd.LowPass("wish", "1 s")}))[1]
    close(signals["speed"], filtered(signals["wish"], 1))
    close(np.diff(signals["position"]), signals["speed"][1:] * PERIOD / 100)


@pytest.mark.parametrize("name", ["np", "min", "max", "compute"])
def test_a_source_may_have_any_name(name):
    derived = {name: lambda: 2.0, "sum": sd.Integral(name, -1, 1.5), "all": sd.History(name, 2)}
    signals = episode(slider_task(derived=derived), steps=2)[1]
    assert signals["sum"].tolist() == [0, 1, 1.5]
    assert (signals["all"] == 2).all()


def test_a_task_survives_replace_and_pickle():
    task = endless(observations={**NOISY, "past": sd.History(length=3)})
    assert all(type(each) is sd.Signal for each in task.observations.values())
    assert fingerprint(dataclasses.replace(task)) == fingerprint(task)
    assert (episode(cloudpickle.loads(cloudpickle.dumps(task)))[0] == episode(task)[0]).all()
    longer = {**task.observations, "past": sd.History(length=5)}
    assert fingerprint(dataclasses.replace(task, observations=longer)) == fingerprint(
        endless(observations={**NOISY, "past": sd.History(length=5)})
    )
    quiet = {**task.observations, "position": sd.Signal("m")}
    seen, signals = episode(dataclasses.replace(task, observations=quiet))
    assert (seen[:, [1, 2, 0]] == stacked(signals["position"], 3)).all()


def test_a_copy_of_a_running_environment_keeps_its_memory():
    env = sd.make(everything(), SLIDER, compile=False)
    env.reset(seed=0)
    play(env, [1, -0.5], "sum")
    copy = cloudpickle.loads(cloudpickle.dumps(env))
    assert (copy.step([0.5])[0] == env.step([0.5])[0]).all()


def test_every_setting_counts_in_the_fingerprints():
    memories = [
        sd.Integral("position", -1, 1),
        sd.Integral("position", -1, 2),
        sd.Integral("speed", -1, 1),
        sd.Integral("position", -1, 1, measured=False),
        sd.Rate("position", -1, 1),
        sd.LowPass("position", "1 s"),
        sd.LowPass("position", "2 s"),
    ]
    found = []
    for memory in memories:
        derived = {"seen": lambda inner: inner, "inner": memory}
        problem = sd.Problem(slider_task(observations={"seen": ""}, derived=derived), SLIDER)
        found.append(SimulatedTarget("slider", problem).resume_fingerprints())
    for part in ("task", 'derived signal "inner"'):
        assert len({each[part] for each in found}) == len(memories)


def test_the_wiring_has_units_and_sources():
    wiring = wiring_of(everything())
    assert [each["unit"] for each in wiring["observations"]] == ["m", "m*s", "m", "m/s", "m"]
    assert wiring["derived"]["sum"] == ["error", "previous_sum"]
    assert wiring["derived"]["change"] == ["error", "previous_error"]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: sd.Integral(error, -1, 1), "must be the name of a signal"),
        (lambda: sd.Integral("a b", -1, 1), "Python identifier"),
        (lambda: sd.Integral("x", 1, -1), "must be below"),
        (lambda: sd.Integral("x", "V*s", -1, 1), "its low, its high and then its unit"),
        (lambda: sd.LowPass("x", 200), "with its unit"),
        (lambda: sd.LowPass("x", "200 1/s"), "with its unit"),
        (lambda: sd.LowPass("x", "0 ms"), "positive"),
        (lambda: sd.LowPass("x", "5 V"), "time constant"),
        (lambda: sd.Rate("previous_x"), 'Take the rate of "x"'),
        (lambda: sd.History(4), r"History\(length=4\)"),
        (lambda: sd.History("x"), "length must be a whole number"),
        (lambda: sd.History("x", 10**9), "length must be a whole number"),
    ],
)
def test_a_wrong_declaration_is_refused(declare, message):
    with pytest.raises(sd.InputError, match=message):
        declare()


def one(memory, unit=None):
    return {"derived": {"x": lambda: 1.0, "y": memory}, "signals": {"x": sd.Signal(unit)}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (one(sd.Rate("positon")), 'Did you mean "position"'),
        (one(sd.Rate("measured_position")), 'Name "position" itself'),
        (one(sd.Rate("y")), "depend on themselves"),
        (one(sd.Integral("x", -1, 1, "V"), "V"), 'from "V\\*s" to "V"'),
        (one(sd.Integral("x", -1, 1, "V*s")), '"x" has no unit'),
        (one(sd.Integral("x", -1, 1, "K*s"), "degC"), "another zero"),
        (one(sd.Rate("x", unit="Hz"), "rad"), "2 pi"),
        (one(sd.Integral("x", [-1, -2], 1)), "does not fit"),
        (one(sd.History(length=2)), "has no source"),
        (one(sd.History("x", 2)) | {"signals": {"y": ""}}, r"shape=\(2,\)"),
        (one(sd.Rate("speed", unit="m/s^2")) | {"signals": {"y": "g_0"}}, "Use one"),
        ({"derived": [sd.Rate("position")]}, "needs a name"),
        ({"derived": [error], "observations": {"error": sd.Rate("speed")}}, "both in"),
        ({"observations": {"past": sd.History(length=2)}}, "no observation beside"),
        ({"observations": {"previous_speed": "m/s", "p": sd.History(length=2)}}, "Observe"),
        ({"observations": {**NOISY, "p": sd.History(length=2), "p_position": ""}}, "already"),
        ({"observations": {**NOISY, "measured_position": "m"}}, "is a reading"),
        ({"rewards": [lambda measured_speed: 0.0]}, '"speed" is not observed'),
        (
            {"derived": {f"y{k + 1}": sd.Rate(f"y{k}") for k in range(30)}},
            "more than 20 signals with memory",
        ),
        (
            {"observations": {"previous_position": NOISY["position"]}}
            | one(sd.History("previous_position", 2)),
            "cannot keep the noise",
        ),
        (
            one(lambda measured_x: math.sin(measured_x), "deg") | {"observations": {"x": "deg"}},
            "not in radians",
        ),
    ],
)
def test_a_wrong_task_is_refused(changes, message):
    with pytest.raises(sd.InputError, match=message):
        Binding(slider_task(**changes), SLIDER)


@pytest.mark.parametrize(
    ("unit", "speed", "message"),
    [
        ("m", sd.Rate("wish"), "known only after the model's step"),
        ("m/s", sd.LowPass("doubled", "1 s"), 'Give "speed" a value in start'),
        ("m/s^2", sd.Integral("wish", -1, 1), "measured=False"),
    ],
)
def test_a_drive_that_would_mislead_is_refused(unit, speed, message):
    task = slider_task(
        actions={"wish": sd.Signal(unit, -1, 1)},
        observations={"wish": sd.Signal(unit, noise=0.1)},
        derived={"speed": speed, "doubled": lambda wish: 2 * wish},
        signals={"doubled": unit},
    )
    with pytest.raises(sd.InputError, match=message):
        Binding(task, SLIDER)


def test_limits_need_a_unit_if_the_model_is_not_in_si():
    model = sd.Equations(lambda speed: speed, states={"position": "mm"}, inputs={"speed": "mm/s"})
    parts = {"observations": {"speed": "m/s"}, "rewards": [lambda: 0.0]}
    with pytest.raises(sd.InputError, match='may be in "mm"'):
        Binding(slider_task(derived={"sum": sd.Integral("position", -1, 1)}, **parts), model)
    stated = {"sum": sd.Integral("position", -1e6, 1e6, "cm*s")}
    signals = episode(slider_task(derived=stated, **parts), model, steps=9)[1]
    close(signals["sum"], 100 * summed(signals["position"]))
