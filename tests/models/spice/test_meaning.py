"""What a netlist means where plain ngspice cannot be asked: with inputs, parameters and seeds."""

from contextlib import closing

import needs
import pytest
from plants import python
from spice_decks import DIVIDER, HALF, PSPICE_DECKS

import simduct as sd

pytestmark = needs.ngspice


@pytest.fixture
def spice(tmp_path):
    def make(cards, **options):
        (tmp_path / "deck.cir").write_text(f"title\n{cards}\n")
        ports = {"inputs": {"u": "V1"}, "outputs": {"y": "v(out)"}}
        return sd.Spice(tmp_path / "deck.cir", **(ports | options))

    return make


def outputs(model, *starts, seeds=None):
    """The output y after a period, for each of the starts."""
    found = []
    with closing(model.open(1e-4)) as circuit:
        for start, seed in zip(starts, seeds or [0] * len(starts), strict=True):
            values = {**model.interface.defaults, **start}
            circuit.reset(values, seed)
            found.append(circuit.advance(values)["y"])
    return found


def test_ports_follow_the_branch_that_a_parameter_chooses(spice):
    cards = ".param c=1\n.if (c>0)\nV1 in 0 1\nR1 in 0 2\n.else\nV1 0 in 2\nR1 in 0 4\n.endif"
    model = spice(cards, outputs={"y": "i(R1)"}, parameters={"c": "c"})
    assert model.interface.defaults == {"c": 1}
    assert outputs(model, {"u": 8}, {"u": 8, "c": 0}) == pytest.approx([4, -2])


def test_a_port_in_a_branch_that_is_not_taken_is_refused(spice):
    cards = f"{HALF}.param c=1\n.if (c)\nI1 0 out 0\nR3 out 0 1k\n.endif"
    for ports in ({"inputs": {"u": "I1"}}, {"outputs": {"y": "i(R3)"}}):
        with pytest.raises(sd.InputError, match=r"an \.if leaves"):
            outputs(spice(cards, parameters={"c": "c"}, **ports), {"u": 0, "c": 0})


def test_a_value_that_follows_from_a_parameter_has_no_default(spice):
    cards = ".param a=2 b={f(1)} c={3*4}\n.func f(x) {a*x}\nV1 in 0 {b}\n" + DIVIDER
    model = spice(cards, parameters={"a": "a", "b": "b", "c": "c"})
    assert model.interface.defaults == {"a": 2, "c": 12}


def test_a_parameter_reaches_the_temperature(spice):
    cards = ".param t=27\n.options temp={t}\nV1 in 0 1\nR1 in out 1k tc1=0.01\nR2 out 0 1k"
    got = outputs(spice(cards, parameters={"t": "t"}), {"t": 127}, {})
    assert got == pytest.approx([1 / 3, 1 / 2])


def test_a_driven_current_source_keeps_its_copies(spice):
    model = spice("I1 0 out 1m m=3\nR1 out 0 1k", inputs={"u": "I1"})
    assert outputs(model, {}, {"u": 2e-3}) == pytest.approx([3, 6])


@pytest.mark.parametrize(
    "cards",
    [
        "I1 0 out 2A",
        "I1 0 out dc 2a",
        "I1 0 out pulse(2A 3A 1)",
        "I1 0 out 2Amps",
        ".param i=2A\nI1 0 out {i}",
        "I1 0 out {4A/2}",
        "B1 0 out I=2A",
        "G1 0 out in 0 2A",
        "V2 3v3 0 1\nG1 0 out poly(1) (3v3, 0) 0 2A",
        "L1 0 out 1meg ic=2A\n.tran 1u 1m uic",
        "I1 0 out 1\n.control\nalter i1 2a\n.endc",
    ],
)
def test_a_is_the_ampere_in_every_version(spice, cards):
    assert outputs(spice(f"V1 in 0 1\nR1 out 0 1\n{cards}"), {}) == pytest.approx([2])


def test_af_is_the_attofarad_in_every_version(spice):
    cards = "V1 in 0 1\nR1 in out 1e13\nC1 out 0 10aF\n.options chgtol=1e-22\n.tran 1u 1m uic"
    assert outputs(spice(cards), {}) == pytest.approx([0.632], abs=1e-3)


@pytest.mark.parametrize("call", ["limit(1k, 500)", "agauss(1k, 300, 3)", "unif(1k, 0.5)"])
def test_random_functions_draw_from_the_episodes_seed(spice, call):
    model = spice(f".param r={call}\nV1 in 0 1\nR1 in out {{r}}\nR2 out 0 1k")
    assert not model.interface.replays
    seeds = [*range(8), *range(8)]
    got = outputs(model, *[{}] * 16, seeds=seeds)
    assert got[:8] == got[8:]
    assert len(set(got)) > 1


@pytest.mark.parametrize("noise", ["trnoise(1 10u 0 0)", "trrandom(2 10u 0 1)"])
def test_noise_differs_between_episodes(spice, noise):
    model = spice(f"V1 in 0 1\nV2 out in dc 0 {noise}\nR1 out 0 1k")
    assert not model.interface.replays
    assert len(set(outputs(model, {}, {}, {}, seeds=[1, 2, 3]))) == 3


@pytest.mark.parametrize(("value", "use"), [("1000", "{r}"), ("1k", "{2*r}")])
def test_a_parameter_in_ohms_cannot_be_called_kilohms(spice, value, use):
    cards = f".param r={value}\nV1 in 0 1\nR1 in out {use}\nR2 out 0 1k"
    with pytest.raises(sd.InputError, match='Write "ohm" here'):
        spice(cards, parameters={"r": ("r", "kohm")})


def test_a_parameter_that_the_netlist_scales_may_be_in_kilohms(spice):
    cards = ".param r=1\nV1 in 0 4\nR1 in out {r*1k}\nR2 out 0 1k"
    assert outputs(spice(cards, parameters={"r": ("r", "kohm")}), {"r": 3}) == pytest.approx([1])


def test_pspices_limit_is_not_random(spice):
    assert spice(PSPICE_DECKS["limit"], dialect="pspice").interface.replays


@pytest.mark.parametrize("name", ["vswitch", "limit", "ako", "names with $"])
def test_the_reader_names_the_dialect_that_a_pspice_model_needs(spice, name):
    with pytest.raises(sd.InputError, match='dialect="pspice"'):
        spice(PSPICE_DECKS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["if", "table", "pwrs", "tc"])
def test_ngspices_complaint_names_the_dialect_too(tmp_path, name):
    (tmp_path / "deck.cir").write_text(f"title\n{PSPICE_DECKS[name]}\n")
    # In a process of its own, as some of these ruin the library.
    script = "import simduct; simduct.Spice('deck.cir', inputs={}, outputs={}).open(1e-4)"
    assert 'dialect="pspice"' in python("-c", script, cwd=tmp_path).stderr


def test_run_is_no_transient_without_a_tran_card(spice):
    cards = "V1 in 0 1\nR1 in out 1k\nC1 out 0 100n\n.op\n.control\nrun\ntran 1u 1m uic\n.endc"
    assert outputs(spice(cards), {}) == pytest.approx([0.632], abs=1e-3)


def test_commas_may_part_parameters(spice):
    model = spice(".param a=1k, b={max(a, 3k)},\nV1 in 0 4\nR1 in out {a}\nR2 out 0 {b}")
    assert outputs(model, {}) == pytest.approx([3])


def test_step_is_taken_for_a_parameter_of_the_task(spice):
    cards = ".param r=1k\n.step param r list 1k 2k\nV1 in 0 4\nR1 in out {r}\nR2 out 0 1k"
    assert outputs(spice(cards, parameters={"r": "r"}), {"r": 3e3}) == pytest.approx([1])
    with pytest.raises(sd.InputError, match=r"line 3: \.step stands for several circuits"):
        spice(cards)


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ("C1 out 0 10a", "10e-18 from 40 on"),
        (".param c=10a", "10e-18 from 40 on"),
        ("V2 a 0 sin(0 1)", "lacks a frequency"),
        (".options nosubckt", "does not support the option nosubckt"),
        (".end\nR3 out 0 1k", r"after \.end"),
        (".include ~nobody-at-all/x.lib", "cannot be looked for"),
        (".if (1)", r"no \.endif"),
        (".else", r"no \.if is open"),
        ('.param name="text"', "quoted text"),
        ("D1 out 0 m\n.model m numd", 'models of the type "numd"'),
        (".control\nforeach r 1k 2k\nalter r2 $r\ntran 1u 1m\nend\n.endc", "several circuits"),
        (".control\ntran 1u 1m\nalter r2 2k\nresume\n.endc", "several circuits"),
        (".control\nalter r2 2*x\n.endc", "cannot work out"),
        (".control\nlet x=1\nlet x=x+1\nalter r2 $&x\n.endc", "cannot work out"),
        (".control\ntran $&x 1m\n.endc", "cannot work out"),
        (".control\nsource other.cir\n.endc", "could change the circuit"),
        (".control\noption scale=1u\n.endc", r"Move it to \.options"),
        (".control\nalterparam x=1\nreset\n.endc", r"no such \.param"),
        (".control\nalter r9 1k\n.endc", "no such device"),
        (".control\nalter r2 foo=1k\n.endc", "no such parameter"),
        (".control\nalter @v1[sin]=[0 1 1k]\n.endc", "an input drives this source"),
        ("R3 out 0 {p}\n.control\nalter r3 1k\n.endc", 'could hide the parameter "p"'),
        (".temp 20 80", "takes one temperature"),
        (".tran {nope} 1m", r"Undefined parameter \[nope\]"),
    ],
)
def test_what_has_no_one_meaning_is_refused(spice, cards, message):
    with pytest.raises(sd.InputError, match=rf"(?s)deck\.cir, line \d+: .*{message}"):
        outputs(spice(f"{HALF}.param p=1\n{cards}", parameters={"p": "p"}), {})
