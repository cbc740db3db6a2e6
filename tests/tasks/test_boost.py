"""The boost converter's equations, against closed forms, an ODE solver and ngspice."""

import dataclasses
import itertools

import needs
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import simduct as sd
from simduct.policy.scripted import ScriptedPolicy
from simduct.tasks import boost

NOMINAL = {"supply": 12.0, "inductance": 33e-6, "capacitance": 100e-6}
CORNERS = [
    {"inductance": 33e-6 * coil, "capacitance": 100e-6 * capacitor}
    for coil, capacitor in itertools.product((0.8, 1.2), repeat=2)
]
# The best gains for the settling time at the worst corner, as the catalogue's page states them.


def steady_state(duty, load, voltage):
    """The mean voltage and current after 30 ms at one duty."""
    state = (0.0, 12.0, 12.0, 0.0, voltage)
    for _ in range(3000):
        *state, voltage, current, _ = boost.cycle(*state, duty, load, **NOMINAL)
    return voltage, current


def share_on(duty):
    return duty + boost.TURN_OFF_DELAY / boost.PERIOD


@pytest.mark.parametrize(("duty", "load"), [(0.51, 1.0), (0.52, 3.0), (0.3, 2.0)])
def test_continuous_conduction_balances_charge_and_flux(duty, load):
    on = share_on(duty)
    off, current = 1 - on, load / (1 - on)
    series = boost.FILTER_RESISTANCE + boost.COIL_RESISTANCE + on * boost.MOSFET_RESISTANCE
    drops = boost.DIODE_DROP + boost.DIODE_RESISTANCE * current + boost.ESR * (current - load)
    voltage = (12 - series * current) / off - drops
    assert steady_state(duty, load, 24.0) == pytest.approx((voltage, current), rel=1e-3)


def test_discontinuous_conduction_balances_energy():
    peak = 12 * share_on(0.25) * boost.PERIOD / 33e-6
    voltage = 12 - boost.DIODE_DROP + 33e-6 * peak**2 / (2 * 0.2 * boost.PERIOD)
    assert steady_state(0.25, 0.2, 18.5)[0] == pytest.approx(voltage, rel=5e-3)


def test_without_pulses_the_diode_passes_the_supply():
    series = boost.FILTER_RESISTANCE + boost.COIL_RESISTANCE + boost.DIODE_RESISTANCE
    assert steady_state(0.0, 2.0, 24.0) == pytest.approx((12 - boost.DIODE_DROP - 2 * series, 2))


def exact_cycle(state, duty, load):
    """The state after a cycle, and the means of the capacitor's voltage and the coil's current."""

    def slopes(_, y, interval):
        *front, coil, capacitor = boost.derivatives(
            y[:5], interval == boost.MOSFET, load, **NOMINAL
        )
        return *front, 0 if interval == boost.REST else coil, capacitor, y[4], y[3]

    def blocks(_, y, interval):
        return y[3] if interval == boost.DIODE else 1

    blocks.terminal = True
    now, y = 0.0, [*state, 0, 0]
    for interval, share in ((boost.MOSFET, share_on(duty)), (boost.DIODE, 1), (boost.REST, 1)):
        span = now, share * boost.PERIOD
        result = solve_ivp(slopes, span, y, args=(interval,), events=blocks, rtol=1e-9, atol=1e-12)
        now, y = result.t[-1], result.y[:, -1]
    return y[:5], y[5] / boost.PERIOD, y[6] / boost.PERIOD


def test_a_cycle_follows_an_ode_solver_from_random_states():
    random, blocked = np.random.default_rng(0), 0
    for _ in range(60):
        coil, output, duty, load = random.uniform([0, 22, 0.01, 0], [6, 26, 0.9, 3])
        state = [coil + random.uniform(0, 2), *random.uniform(11.7, 12.2, 2), coil, output]
        end, voltage, current = exact_cycle(state, duty, load)
        voltage += boost.ESR * 100e-6 * (end[4] - state[4]) / boost.PERIOD
        *found, peak = boost.cycle(*state, duty, load, **NOMINAL)
        assert found[:5] == pytest.approx(end, abs=0.02)
        assert found[5] == pytest.approx(voltage, abs=1e-3)
        assert found[6] == pytest.approx(current, abs=0.01)
        assert peak >= found[6] >= 0
        assert found[3] >= 0
        blocked += end[3] < 1e-6
    assert blocked >= 5


def load(time):
    return 3.0 if 0.995e-3 < time < 1.995e-3 else 1.0


def load_steps(model, corner):
    """The voltage, current and peak current in the 1 ms after a step up, and after a step down."""
    start = {name: value for name, value in boost.task.start.items() if name != "load"}
    start |= NOMINAL | corner | {"filter_current": 2.1, "capacitor_voltage": 24}
    task = dataclasses.replace(boost.task, start=start, derived=boost.task.derived | {"load": load})
    policy = ScriptedPolicy(task, boost.problem.scripted)
    with sd.make(task, boost.problem.choose(model), compile=False) as env:
        observation, rows = env.reset(seed=0)[0], []
        for _ in range(300):
            observation, _, terminated, truncated, _ = env.step(policy(observation[None])[0])
            assert not terminated
            assert not truncated
            rows.append([env.signals()[name] for name in ("voltage", "current", "peak_current")])
    return np.reshape(rows, (3, 100, 3))[1:]


def cycles_to_settle(corner):
    """Until the voltage stays within 0.5%, after the step up and after the step down."""
    outside = np.abs(load_steps("equations", corner)[..., 0] - 24) > 0.12
    return (outside * np.arange(1, 101)).max(axis=1)


@pytest.mark.slow
def test_the_cascade_settles_as_the_docs_say():
    assert cycles_to_settle({}).tolist() == [15, 18]
    assert max(cycles_to_settle(corner).max() for corner in CORNERS) == 20


@needs.ngspice
@pytest.mark.slow
@pytest.mark.parametrize("corner", [{}, *CORNERS[1:3]], ids=["nominal", "fastest", "slowest"])
def test_load_steps_agree_with_ngspice(corner):
    gap = np.abs(load_steps("equations", corner) - load_steps("spice", corner))
    assert gap[..., 0].max() < 0.02
    assert np.sqrt(np.mean(gap[..., 1:] ** 2)) < 0.06


@needs.ngspice
@pytest.mark.slow
@pytest.mark.parametrize("corner", CORNERS)
def test_each_cycle_agrees_with_ngspice_under_random_duties(corner):
    names = [*list(boost.equations.states)[:5], "voltage", "current", "peak_current"]
    random, values = np.random.default_rng(0), NOMINAL | corner | {"load": 2.0}
    with sd.make("simduct/Boost-v0", model="spice", compile=False) as env:
        env.reset(seed=0, options=values)
        for action in np.clip(random.uniform(-1.2, 1.1, 100), -1, 1):
            before = [env.signals()[name] for name in names[:5]]
            _, _, terminated, truncated, _ = env.step([action])
            assert not truncated
            after = env.signals()
            expected = boost.cycle(*before, after["duty"], **values)
            assert after["voltage"] == pytest.approx(expected[5], abs=2e-3)
            assert after["current"] == pytest.approx(expected[6], abs=0.03)
            # Once the diode blocks, the coil rings with the snubber, which the equations lack.
            assert [after[name] for name in names] == pytest.approx(expected, abs=0.15)
            if terminated:
                env.reset(options=values)


@needs.ngspice
@pytest.mark.slow
def test_the_circuit_conforms():
    sd.check_model(boost.circuit(), boost.PERIOD)


@pytest.mark.slow
def test_episodes_start_near_balance_and_only_a_bad_duty_trips():
    envs = sd.make_vec("simduct/Boost-v0", num_envs=200)
    policy = ScriptedPolicy(boost.task, boost.problem.scripted)
    envs.reset(seed=0)
    start = envs.signals()
    duty = 1 - start["input_voltage"] / 24.6
    envs.step(2 * duty[:, None] / boost.MAX_DUTY - 1)
    for name in list(boost.equations.states)[:5]:
        assert envs.signals()[name] == pytest.approx(start[name], abs=0.2)
    observations, _ = envs.reset(seed=0)
    for _ in range(399):
        observations, _, terminated, truncated, _ = envs.step(policy(observations))
        assert not (terminated | truncated).any()
    envs.reset(seed=0)
    assert np.any([envs.step(np.ones((200, 1)))[2] for _ in range(10)], axis=0).all()
