"""Waveforms that ngspice would read otherwise than their author meant, against closed forms."""

from contextlib import closing

import needs
import numpy as np
import pytest

import simduct as sd

pytestmark = needs.ngspice


def run(folder, text, period, steps, outputs, inputs=None, dialect=None):
    (folder / "deck.cir").write_text(f"title\n{text}\n")
    model = sd.Spice(folder / "deck.cir", inputs=inputs or {}, outputs=outputs, dialect=dialect)
    levels = dict.fromkeys(inputs or (), 1.0)
    with closing(model.open(period)) as circuit:
        circuit.reset(levels, 0)
        results = [circuit.advance(levels) for _ in range(steps)]
    return {name: np.array([each[name] for each in results]) for name in outputs}


@pytest.mark.parametrize(
    ("source", "level"),
    [
        ("V1 out 0 12", lambda time: 12),
        ("V+ 0 out 12 Rser=2", lambda time: -6),
        ("I1 0 out 3 m=2", lambda time: 12),
        ("V1 out 0 SINE(1 2 10k)", lambda time: 1 + 2 * np.sin(2e4 * np.pi * time)),
    ],
)
def test_startup_ramps_each_source_but_no_input(tmp_path, source, level):
    text = f"{source}\nR1 out 0 2\nV2 in 0 5\nR2 in 0 1\n.tran 1m startup"
    outputs = {"ramped": "v(out)", "driven": "v(in)"}
    found = run(tmp_path, text, 5e-6, 6, outputs, {"u": "V2"}, "ltspice")
    time = 5e-6 * np.arange(1, 7)
    assert found["ramped"] == pytest.approx(level(time) * np.minimum(time / 20e-6, 1), rel=2e-3)
    assert found["driven"] == pytest.approx(1)


def test_startup_charges_a_capacitor_with_the_current_of_its_ramp(tmp_path):
    text = "V1 out 0 10\nC1 out 0 1u\n.tran 1m startup"
    found = run(tmp_path, text, 1e-5, 2, {"i": "mean(-i(V1))"}, dialect="ltspice")
    assert found["i"] == pytest.approx(1e-6 * 10 / 20e-6, rel=1e-2)


@pytest.mark.parametrize("pulse", ["PULSE(0 4 0 0 0 5u 20u)", "DC 0 PULSE 0 4 0 0 1p {w} 20u AC 1"])
def test_edges_of_zero_do_not_follow_the_period_without_a_transient(tmp_path, pulse):
    text = f".param w=5u\nV1 out 0 {pulse}\nR1 out 0 1"
    assert run(tmp_path, text, 1e-3, 2, {"v": "mean(v(out))"})["v"] == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    ("source", "period"),
    [
        ("V1 out 0 PULSE(0 4 0 100p 100p 5u 20u)", 1e-3),
        ("V1 out 0 PULSE(0 4 0 1n 1n .25m 1m)", 0.1),
        ("V1 out 0 PULSE(0 4 0 1n 1n 25m 100m)", 1),
        (".subckt s a w=1\nI1 0 a PULSE(0 4 3m 1p 1p {w} {4*w})\n.ends\nX1 out s w=25m", 1),
        ("V1 out 0 PWL(0 0 .21 0 .210000001 4 .46 4 .460000001 0 1 0) r=0", 1),
    ],
)
def test_no_pulse_is_stepped_over_however_short_its_edges(tmp_path, source, period):
    found = run(tmp_path, f"{source}\nR1 out 0 1", period, 12, {"v": "mean(v(out))"})
    assert found["v"] == pytest.approx(1, rel=1e-3)


def test_a_repeated_ramp_jumps_back_where_ngspice_alone_would_round_that_off(tmp_path):
    found = run(
        tmp_path, "V1 out 0 PWL(0 0 .3m 2) r=0\nR1 out 0 1", 6e-4, 12, {"v": "mean(v(out))"}
    )
    assert found["v"] == pytest.approx(1, rel=1e-4)


def test_ltspices_edge_of_zero_is_refused_unless_an_input_replaces_it(tmp_path):
    text = "V1 out 0 PULSE(0 4 0 0 1n 5u 20u)\nR1 out 0 1\n.tran 1m\n.backanno"
    with pytest.raises(sd.InputError, match=r"line 2: .*State the pulse's rise and fall"):
        run(tmp_path, text, 1e-3, 1, {"v": "v(out)"})
    assert run(tmp_path, text, 1e-3, 1, {"v": "v(out)"}, {"u": "V1"})["v"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("rest", "volts"),
    [
        (".end\n.control\nalter r2=3\ntran 1u 1m\nplot v(out)\n.endc", 3),
        (".control\nop\nprint all\nremcirc\n.endc\n.end", 2),
    ],
)
def test_commands_after_the_end_count_and_tidying_up_does_not(tmp_path, rest, volts):
    text = f"V1 in 0 4\nR1 in out 1\nR2 out 0 1\n{rest}"
    assert run(tmp_path, text, 1e-4, 1, {"v": "v(out)"})["v"] == pytest.approx(volts)


def test_a_pspice_gate_may_name_its_interface_subcircuits(tmp_path):
    text = """V1 in 0 0\nX1 in out inverter\nR1 out 0 1k
.subckt inverter a y\nU1 inv $g_dpwr $g_dgnd a y delay io
.model delay ugate (tplhty=1ns tphlty=1ns)
.model io uio (drvh=50 drvl=50 AtoD1="AtoD_STD" DtoA1="DtoA_STD" DIGPOWER="DIGIFPWR")\n.ends"""
    assert run(tmp_path, text, 1e-6, 1, {"v": "v(out)"}, dialect="pspice")["v"] > 3
