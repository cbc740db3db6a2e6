"""Steps, times, events and endings, as the FMU in `probe.c` sees them."""

import math
from contextlib import closing

import needs
import numpy as np
import pytest

import simduct as sd

pytestmark = needs.compiler

EXCHANGE = "model-exchange"
versions = pytest.mark.parametrize("version", [2, 3])
kinds = pytest.mark.parametrize("kind", ["co-simulation", EXCHANGE])
ADJUSTABLE = 'canHandleVariableCommunicationStepSize="true"'


def run(model, period, steps=1, **start):
    """The outputs after `steps` periods."""
    with closing(model.open(period)) as simulator:
        outputs = simulator.reset({**model.interface.defaults, **start}, 0)
        for _ in range(steps):
            outputs = simulator.advance({})
    return outputs


def experiment(attributes):
    return f"<DefaultExperiment {attributes}/>"


def test_a_fixed_internal_step_is_a_number_that_the_period_must_fit(probe):
    file = probe(3, offer=f'{ADJUSTABLE} fixedInternalStepSize="1e-2"')
    model = sd.Fmu(file)
    assert (model.interface.step, model.halved(0.05)) == (0.01, None)
    assert run(model, 0.05, 2, rate=3, grid=0.01)["x"] == pytest.approx(0.3)
    with pytest.raises(sd.InputError, match="whole number"):
        model.open(0.025)
    with pytest.raises(sd.InputError, match="fixed internal steps"):
        sd.Fmu(file, step=0.005)
    assert run(sd.Fmu(file, kind=EXCHANGE), 0.025, rate=2)["x"] == pytest.approx(0.05)


@versions
@pytest.mark.parametrize(
    ("size", "period", "step", "calls"),
    [
        ("1e-2", 0.07, None, 7),
        ("0.01", 0.025, None, 3),
        ("0.01", 0.001, None, 1),
        ("0.01", 0.1, 0.05, 2),
        ("0", 0.1, None, 1),
        ("INF", 0.1, None, 1),
    ],
)
def test_no_call_is_longer_than_the_default_experiments(probe, version, size, period, step, calls):
    model = sd.Fmu(probe(version, header=experiment(f'stepSize="{size}"')), step=step)
    outputs = run(model, period, x=1.0, decay=5)
    assert (outputs["calls"], outputs["clock"]) == (calls, pytest.approx(period))
    assert outputs["x"] == pytest.approx((1 - 5 * period / calls) ** calls)
    assert run(model.halved(period)[0], period)["calls"] == 2 * calls


@versions
def test_an_fmu_that_cannot_vary_its_step_gets_its_own(probe, version):
    file = probe(version, header=experiment('stepSize="0.01"'), offer="")
    assert run(sd.Fmu(file), 0.03)["calls"] == 3
    assert sd.Fmu(file).halved(0.03) is None
    with pytest.raises(sd.InputError, match=r"whole number of solver steps \(0.01 s\)"):
        sd.Fmu(file).open(0.025)
    assert run(sd.Fmu(file, step=0.025), 0.025)["calls"] == 1


@versions
@pytest.mark.parametrize("period", [0.15, 0.03])
def test_an_undeclared_fixed_step_that_does_not_fit_is_a_fault(probe, version, period):
    model = sd.Fmu(probe(version))
    assert run(model, 0.2, 9, grid=0.1, rate=1)["x"] == pytest.approx(1.8)
    with pytest.raises(RuntimeError, match=r"time is 0\.1 where it should be 0\.1[25]"):
        run(model, period, 9, grid=0.1)


@versions
@kinds
def test_the_start_time_and_tolerance_are_the_fmus_unless_chosen(probe, version, kind):
    file = probe(version, header=experiment('startTime="8.64e6" tolerance="1e-8"'))
    outputs = run(sd.Fmu(file, kind=kind), 0.5, 3, rate=2)
    assert [outputs[k] for k in ("clock", "tolerance", "x")] == [8640001.5, 1e-8, pytest.approx(3)]
    outputs = run(sd.Fmu(file, kind=kind, start_time=0, tolerance=1e-3), 0.5)
    assert (outputs["clock"], outputs["tolerance"]) == (0.5, 1e-3)
    loose = sd.Fmu(probe(version, header=experiment('tolerance="1e-4"')), kind=kind)
    assert run(loose, 1)["tolerance"] == (1e-6 if kind == EXCHANGE else 1e-4)
    with pytest.raises(sd.InputError, match="start_time"):
        sd.Fmu(file, start_time="1 h")


@kinds
def test_time_is_given_in_the_unit_of_the_independent_variable(probe, kind):
    def timed(unit):
        variables = {"time": (0, {"causality": "independent", "unit": unit})}
        return sd.Fmu(probe(3, variables, experiment('startTime="100" stepSize="5"')), kind=kind)

    outputs = run(timed("ms"), 0.02, 2)
    assert outputs["clock"] == pytest.approx(140)
    assert kind == EXCHANGE or outputs["calls"] == 8
    with pytest.raises(sd.InputError, match="must be a time"):
        timed("m")


@versions
@kinds
def test_an_fmu_may_end_with_a_period_but_not_within_or_before_one(probe, version, kind):
    model = sd.Fmu(probe(version), kind=kind, step=0.05)
    assert run(model, 0.5, 2, rate=1, stop=1)["x"] == pytest.approx(1)
    for steps, stop in [(3, 1), (2, 0.7)]:
        with pytest.raises(RuntimeError, match="has ended its simulation"):
            run(model, 0.5, steps, stop=stop)


@pytest.mark.parametrize(
    ("version", "refuse", "words"), [(2, 1, "discard"), (3, 1, "discard"), (3, 2, "returned early")]
)
def test_an_incomplete_step_is_a_fault(probe, version, refuse, words):
    with pytest.raises(RuntimeError, match=words):
        run(sd.Fmu(probe(version)), 0.1, refuse=refuse)


@versions
def test_model_exchange_completes_every_solver_step_and_stays_within_the_period(probe, version):
    outputs = run(sd.Fmu(probe(version), kind=EXCHANGE, step=0.01), 1, x=1.0, decay=1)
    assert outputs["calls"] >= 100
    assert outputs["gap"] <= 0.01 + 1e-12
    assert (outputs["latest"], outputs["x"]) == (1, pytest.approx(math.exp(-1), rel=1e-4))


@versions
def test_a_step_event_is_handled_at_the_step_that_asks_for_it(probe, version):
    model = sd.Fmu(probe(version), kind=EXCHANGE, step=0.001)
    outputs = run(model, 1, rate=1, step_limit=0.3, level=9)
    assert (outputs["events"], outputs["x"]) == (3, pytest.approx(0.1, abs=0.004))


@versions
@pytest.mark.parametrize("level", [0, 0.3])
def test_a_state_event_is_found_even_if_its_indicator_starts_at_zero(probe, version, level):
    outputs = run(sd.Fmu(probe(version), kind=EXCHANGE), 1, rate=2, level=level)
    assert outputs["crossed"] == pytest.approx(level / 2, abs=1e-9)


def test_a_time_event_at_a_periods_end_shows_in_that_period_whatever_the_rounding(probe):
    model, random = sd.Fmu(probe(2), kind=EXCHANGE), np.random.default_rng(0)
    for period in (0.1, 0.7, 1 / 3):
        for steps in random.integers(2, 12, 3):
            alarm = np.nextafter(steps * period, random.choice([0, 99]))
            found = [run(model, period, n, alarm=alarm)["events"] for n in (steps - 1, steps)]
            assert found == [0, 1]


@versions
def test_a_discarded_derivative_shortens_the_step_and_an_error_is_a_fault(probe, version):
    model = sd.Fmu(probe(version), kind=EXCHANGE)
    outputs = run(model, 1, x=1.0, decay=1, guarded=1)
    assert outputs["discards"] == 2
    assert outputs["x"] == pytest.approx(math.exp(-1), rel=1e-4)
    with pytest.raises(RuntimeError, match=r'Computing the derivatives .* "error"'):
        run(model, 1, x=1.0, decay=1, guarded=2)


def test_each_episode_is_solved_with_its_own_nominals(probe):
    nominal = {"nominal": (20, {"causality": "parameter", "start": 1})}
    model = sd.Fmu(probe(2, nominal), kind=EXCHANGE)
    outputs = run(model, 1, x=1e-9, decay=3, nominal=1e-9)
    assert outputs["x"] == pytest.approx(1e-9 * math.exp(-3), rel=1e-3, abs=0)


def test_a_reset_that_keeps_a_chosen_state_is_not_used(probe):
    variables = {"sticky": (19, {"causality": "parameter", "start": 1})}
    model = sd.Fmu(probe(2, variables | {"rate": (3, {"causality": "parameter", "start": 1})}))
    with closing(model.open(0.1)) as simulator:
        simulator.reset({**model.interface.defaults, "x": 5.0}, 0)
        assert simulator.reset(model.interface.defaults, 0)["x"] == 0


def test_a_clock_that_the_importer_would_have_to_tick_is_refused(probe):
    def clocked(variability):
        clock = {"type": "Clock", "causality": "input", "intervalVariability": variability}
        types = '<TypeDefinitions><ClockType name="T"/><BinaryType name="B" maxSize="9"/>'
        return probe(3, {"tick": (30, clock | {"declaredType": "T"})}, f"{types}</TypeDefinitions>")

    assert "tick" not in sd.Fmu(clocked("triggered")).interface.signals
    with pytest.raises(sd.InputError, match='input clock "tick"'):
        sd.Fmu(clocked("constant"))
