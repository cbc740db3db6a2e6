"""How an episode starts when states are chosen."""

from contextlib import closing

import gymnasium
import needs
import numpy as np
import pytest

import simduct as sd

pytestmark = needs.ngspice

# A separate RC, whose voltage is the chosen state.
APART = "Rs s 0 1k\nCs s 0 1u\n"
FILTER = "V1 in 0 12\nL1 in f 100u\nC1 f 0 10u\nRf f 0 24\n"


def run(folder, cards, outputs, chosen, period=2e-5, steps=20, states=None, **options):
    """Each output at the start, and after each period."""
    (folder / "deck.cir").write_text(f"title\n{cards}\n")
    model = sd.Spice(
        folder / "deck.cir", inputs={}, outputs=outputs, states=states or list(chosen), **options
    )
    with closing(model.open(period)) as circuit:
        rows = [circuit.reset(chosen, 0), *(circuit.advance({}) for _ in range(steps))]
    return {name: np.array([row[name] for row in rows]) for name in outputs}


def test_an_input_filter_does_not_ring_when_the_output_is_chosen(tmp_path):
    cards = FILTER + "R1 f out 10k\nC2 out 0 10n"
    outputs = {"out": "v(out)", "filter": "peak(v(f))", "coil": "i(L1)"}
    got = run(tmp_path, cards, outputs, {"out": 2.0})
    np.testing.assert_allclose(got["filter"], 12, atol=0.01)
    np.testing.assert_allclose(got["coil"], 0.5, atol=2e-3)
    np.testing.assert_allclose(got["out"], 12 - 10 * np.exp(-0.2 * np.arange(21)), atol=0.01)


def test_a_chosen_current_rings_about_the_operating_point(tmp_path):
    cards = "V1 in 0 12\nL1 in f 100u\nC1 f 0 10u\nI1 f 0 0.5"
    got = run(tmp_path, cards, {"coil": "i(L1)", "f": "v(f)"}, {"coil": 1.5}, step=1e-7)
    angle = 2e-5 * np.arange(21) / np.sqrt(1e-9)
    np.testing.assert_allclose(got["coil"], 0.5 + np.cos(angle), atol=1e-3)
    np.testing.assert_allclose(got["f"], 12 + np.sqrt(10) * np.sin(angle), atol=3e-3)


AT_REST = {
    "in a subcircuit": "V1 in 0 12\nX1 in y lc\nR1 y 0 6\n"
    ".subckt lc a b\nL1 a m 100u\nC1 m 0 10u\nL2 m b 50u m=2\n.ends",
    "coupled coils": "V1 in 0 2\nR1 in a 1\nL1 a 0 1m\nL2 y b 1m\nV2 b 0 3\nR2 y 0 5\nK1 L1 L2 0.9",
    "rseries": "V1 in 0 12\nL1 in y 100u\nC1 y 0 10u\nR1 y 0 5\n.options rseries=1",
    "a diode with resistance": "V1 in 0 12\nD1 in a d\nL1 a y 100u\nC1 y 0 10u\nR1 y 0 2\n"
    ".model d d(rs=0.2 tt=10n cjo=100p)",
    "a zener diode": "V1 in 0 12\nR1 in y 50\nD1 0 y z\nC1 y 0 1u\n.model z d(bv=5 rs=20 tt=5n)",
    "transistors": "V1 in 0 12\nR1 in b 20k\nC1 b 0 1u\nQ1 c b 0 n\nR2 in c 100\nR3 c g 1k\n"
    "Q2 y g in p\nR4 y 0 20\nC2 y 0 100n\n"
    ".model n npn(rb=500 re=5 tf=1n tr=100n)\n.model p pnp(rb=100 re=1 tf=1n tr=100n)",
    "a slow gate": "V1 in 0 12\nR1 in g 1meg\nM1 y g 0 m\nR2 in y 10\nD1 0 y d\n"
    ".model m vdmos(vto=3 kp=0.1 cgs=5n cjo=0)\n.model d d",
    "a latch": "V1 in 0 5\nM1 y q 0 0 n\nM2 y q in in p\nM3 q y 0 0 n\nM4 q y in in p\n"
    ".model n nmos(vto=1 cgso=1n)\n.model p pmos(vto=-1 cgso=1n)\n.nodeset v(y)=5 v(q)=0",
    "a constant power load": FILTER.replace(" f ", " y ") + "B1 y 0 i=3/v(y)",
    "a transmission line": "V1 in 0 12\nR1 in a 20\nT1 a 0 y 0 z0=50 td=30u\nR2 y 0 100",
    "a behavioural capacitor": "V1 in 0 12\nR1 in y 100\nC1 y 0 q='1u*v(y)*(1+v(y))'",
    "a transfer function": "V1 in 0 2\nA1 in a g\n.model g gain(gain=3)\nR1 a y 100\nC1 y 0 1u",
    "odd names": "V1 +v 0 12\nR1 +v /n-1 10\nC+1 /n-1 0 1u\nL1 /n-1 1 1m\nR2 1 y 5\nR3 y 0 5\n"
    "C2 1 0 1u",
    "a random part": ".param r=aunif(10, 5)\nV1 in 0 12\nL1 in y 100u\nC1 y 0 10u\nR1 y 0 {r}",
}


@pytest.mark.parametrize("name", AT_REST)
def test_the_rest_of_the_circuit_stays_at_its_operating_point(tmp_path, name):
    cards, outputs = APART + AT_REST[name], {"s": "v(s)", "y": "v(y)"}
    at_rest = run(tmp_path, cards, outputs, {}, steps=0)["y"][0]
    got = run(tmp_path, cards, outputs, {"s": 4.0})
    assert abs(at_rest) > 1
    np.testing.assert_allclose(got["y"], at_rest, rtol=3e-3)
    np.testing.assert_allclose(got["s"], 4 * np.exp(-0.02 * np.arange(21)), rtol=1e-3)


def test_a_boost_converter_may_start_below_its_supply(tmp_path):
    """Its diode is then forward biased by volts, and must not be charged to that."""
    cards = (
        "V1 in 0 5\nL1 in sw 220u\nD1 sw out d\nD2 0 sw d\nM1 sw 0 0 m\nC1 out 0 33u\n"
        "R1 out 0 100\n.model d d(rs=0.05 tt=50n cjo=500p)\n.model m vdmos(vto=3 cjo=200p)\n"
    )
    outputs = {"out": "v(out)", "coil": "i(L1)"}
    rest = float(run(tmp_path, cards, outputs, {}, steps=0)["coil"][0])
    got = run(tmp_path, cards, outputs, {"out": 0.5})
    given = cards.replace("220u", f"220u ic={rest}").replace("33u", "33u ic=0.5")
    right = run(tmp_path, given + ".tran 1u 1 uic", outputs, {})
    np.testing.assert_allclose(got["out"], right["out"], atol=0.01)
    np.testing.assert_allclose(got["coil"], right["coil"], atol=0.01)


def test_initial_conditions_of_the_netlist_count_unless_the_state_is_chosen(tmp_path):
    cards = FILTER + (
        "R1 in a 1k\nC2 a 0 1u ic=3\nR2 in b 1k\nC3 b 0 1u ic=4\nR3 in c 1k\nC4 c 0 1u\n"
        ".ic v(c)=5\nX1 in s\n"
        ".subckt s p\nL1 p m 1 ic=0\nR1 m 0 1\nR2 p n 1k\nC1 n 0 1u ic=1\n.ends"
    )
    outputs = {name: f"v({name})" for name in "abcf"} | {"m": "v(x1.m)", "n": "v(x1.n)"}
    got = run(tmp_path, cards, outputs, {"a": 7.0, "n": 8.0}, steps=0)
    first = {name: values[0] for name, values in got.items()}
    assert first == pytest.approx({"a": 7, "b": 4, "c": 5, "f": 12, "m": 0, "n": 8}, abs=0.01)


def test_a_state_that_is_not_chosen_starts_at_the_operating_point(tmp_path):
    got = run(tmp_path, FILTER, {"f": "v(f)"}, {}, states=["f"])
    np.testing.assert_allclose(got["f"], 12, rtol=1e-6)


def test_with_uic_the_others_start_from_zero(tmp_path):
    cards = APART + FILTER + ".tran 1u 1 uic"
    got = run(tmp_path, cards, {"s": "v(s)", "f": "v(f)"}, {"s": 4.0})
    assert got["f"][0] == pytest.approx(0, abs=1e-3)
    assert got["f"].max() > 20


def test_an_integrator_has_an_operating_point_once_its_state_is_held(tmp_path):
    cards = "I1 0 s 1m\nCs s 0 10u\nE1 a 0 s 0 1\nR1 a y 1k\nC1 y 0 1u"
    got = run(tmp_path, cards, {"s": "v(s)", "y": "v(y)"}, {"s": 4.0})
    assert got["y"][0] == pytest.approx(4, abs=1e-3)
    np.testing.assert_allclose(got["s"], 4 + 2e-3 * np.arange(21), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["simduct/Buck-v0", "simduct/MotorSpeed-v0"])
def test_the_catalogues_circuits_start_as_their_equations_do(task):
    starts = []
    for model in ("equations", "spice"):
        with closing(gymnasium.make(task, model=model, compile=False)) as env:
            starts.append([env.reset(seed=seed)[0] for seed in range(5)])
    np.testing.assert_allclose(*starts, atol=1e-3)
