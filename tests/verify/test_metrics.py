import numpy as np
import pytest
import servo
from hypothesis import given
from hypothesis import strategies as st

import simduct as sd
from simduct.learn.requirements import metrics

TIMES = np.arange(291) * servo.PERIOD


def measured(response, before, after, **limits):
    """Measure a response to a step at 0.1 s as a requirement does, with percentages and all."""
    case = sd.Case({"target": sd.Step(before, after, at=0.1)}, duration=3)
    plan = servo.plan(
        cases={"x": case}, requirements=[sd.Requirement("position", "target", **limits)]
    )
    position = np.concatenate([np.full(10, before), before + (after - before) * response])
    record = {"position": position[:, None], "target": plan.cases["x"].courses["target"][:, None]}
    return {limit.metric: limit.measure(record)[0].item() for limit in plan.limits["x"]}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_the_metrics_of_a_step_are_those_of_python_control(seed):
    control = pytest.importorskip("control")
    random = np.random.default_rng(seed)
    damping, frequency, lag = random.uniform([0.3, 10, 0.01], [1.3, 30, 0.1])
    band, zero = random.choice([1, 2, 5]), random.uniform(-0.05, 0.2)
    poles = np.polymul([1 / frequency**2, 2 * damping / frequency, 1], [lag, 1])
    system = control.tf([zero, 1], poles)
    response = control.step_response(system, TIMES).outputs
    info = control.step_info(system, TIMES, SettlingTimeThreshold=band / 100)
    limits = {"overshoot": "1%", "settling_time": "1 s", "band": f"{band}%", "peak": "1 m"}
    for before, after in ((0, 1), (0, -3), (5, 4.5)):
        ours = measured(response, before, after, **limits)
        assert ours["overshoot"] == pytest.approx(info["Overshoot"], abs=1e-9)
        assert ours["settling_time"] == pytest.approx(info["SettlingTime"])
        assert before or ours["peak"] == pytest.approx(abs(after) * info["Peak"])


def test_a_first_order_response_has_its_closed_forms():
    limits = {"settling_time": "1 ms", "steady_error": "1 mm", "ripple": "1%", "effort": "1 m"}
    lag, end = 0.3, TIMES[-1]
    ours = measured(1 - np.exp(-TIMES / lag), 0, 2, overshoot="1%", **limits)
    first, last = np.exp(-np.array([0.8, 1]) * end / lag)
    assert ours["overshoot"] == 0
    assert ours["settling_time"] == pytest.approx(10 * np.ceil(100 * lag * np.log(50)))
    assert ours["steady_error"] == pytest.approx(
        2000 * lag * (first - last) / (0.2 * end), rel=0.01
    )
    assert ours["ripple"] == pytest.approx(100 * (first - last))
    assert ours["effort"] == pytest.approx(2 * np.sqrt(1 - 1.5 * lag / end), rel=0.002)


def test_an_oscillation_that_ends_inside_the_band_has_not_settled():
    response = 1 + 0.03 * np.sin(2 * np.pi * (TIMES - TIMES[-1]))
    assert (abs(response[-10:] - 1) < 0.02).all()
    assert measured(response, 0, 1, settling_time="2 s") == {"settling_time": np.inf}


def test_a_response_that_is_further_from_settling_has_a_higher_ratio():
    (_, limit) = servo.plan().limits["step"]
    target = np.tile(limit.case.courses["target"][:, None], 3)
    values, ratios = limit.measure({"target": target, "position": np.add(target, [0.041, 0.1, 1])})
    assert np.isinf(values).all()
    assert 1 < ratios[0] < ratios[1] < ratios[2] < np.inf


@given(st.lists(st.floats(-2, 2), min_size=10, max_size=40), st.floats(0.5, 2))
def test_settling_agrees_with_plain_python(errors, band):
    first = next(k for k in range(len(errors) + 1) if all(abs(e) <= band for e in errors[k:]))
    expected = first if 5 * (len(errors) - first) >= len(errors) else np.inf
    assert metrics.settling_periods(np.array(errors)[:, None], np.array([band])) == [expected]


def test_a_value_that_equals_its_limit_passes():
    requirement = sd.Requirement("position", "target", settling_time="70 ms")
    (limit,) = servo.plan(requirements=[requirement]).limits["step"]
    target = limit.case.courses["target"][:, None]
    assert limit.measure({"target": target, "position": np.roll(target, 7)})[1] == [1]
