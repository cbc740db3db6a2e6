"""Reading netlists, which needs no ngspice."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simduct as sd
from simduct.models.spice.reading.netlist import Netlist
from simduct.models.spice.reading.values import number

BASE = "title\nV1 in 0 1\nR1 in out 1k\n"


@pytest.fixture
def read(tmp_path):
    def read(text, dialect=None):
        (tmp_path / "deck.cir").write_text(BASE + text)
        netlist = Netlist(tmp_path / "deck.cir", dialect)
        return [card.text for card in [*netlist.top[2:], *netlist.definitions]]

    return read


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("1\u03bcF", 1e-6),
        ("1\u00b5", 1e-6),
        ("4k7", 4700),
        ("4R7", 4.7),
        ("2Meg2", 2.2e6),
        ("10k\u03a9", 1e4),
        ("1M", 1e-3),
        ("\u22125", -5),
        ("\uff11\uff10", 10),
        ("1e-3", 1e-3),
        ("2mil", 50.8e-6),
    ],
)
def test_values_as_people_write_them(read, written, meant):
    (card,) = read(f"C1 out 3v3 {written}")
    assert card.split()[2] == "3v3"
    assert number(card.split()[3]) == pytest.approx(meant)


@given(st.integers(0, 999), st.integers(0, 99), st.sampled_from("pnumkg"))
def test_a_prefix_is_its_power_of_ten(whole, part, prefix):
    power = {"p": -12, "n": -9, "u": -6, "m": -3, "k": 3, "g": 9}[prefix]
    assert number(f"{whole}.{part}{prefix}ohm") == float(f"{whole}.{part}e{power}")


def test_includes_are_found_as_on_windows_and_only_what_is_used_is_kept(read, tmp_path):
    (tmp_path / "My Parts").mkdir()
    (tmp_path / "My Parts/Main.LIB").write_text(
        ".subckt pair a b PARAMS: r = 2k2\nD1 a b 1N4148 ; forwards\n* between\n+ off\n.ends pair\n"
        ".subckt broken a b\nQ1 a b 0 absent\n.ends\n.lib ../corners.lib slow\n"
    )
    corner = ".lib {0}\n.model 1N4148 D(Is={1} mfg=1N)\n.endl\n"
    (tmp_path / "corners.lib").write_text(corner.format("fast", "1n") + corner.format("slow", "2n"))
    assert read(".inc my parts\\main.lib\nX1 out 0 pair r={v1/2}\n.end\nrubbish") == [
        "x1 out 0 pair r={v1/2}",
        ".model 1n4148 d(is=2n )",
        ".subckt pair a b params: r=2.2k",
        "d1 a b 1n4148 off",
        ".ends",
    ]


def test_an_inductor_from_ltspice_has_a_milliohm_unless_it_is_coupled(read):
    assert "rser_l1 l1_rser 0 1m" in read("L1 out 0 1u", "ltspice")
    assert len(read("L1 out 0 1u\nL2 a 0 1u\nK1 L1 L2 1", "ltspice")) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("R2 out 0 1,5k", "two values"),
        ("C1 out 0 10 uF", "two values"),
        ("V2 a 0 3V3", '"3v3" is not a number'),
        ("V2 a 0 \u20135", "not a number"),
        ("C1 out 0 1.2.3", "not a number"),
        ("R2 out 0", "lacks a node or its value"),
        ("D1 out 0 1N4149\n.model 1N4148 d", 'no model "1n4149". Did you mean "1n4148"'),
        ("D1 out 0 MBRS340\n.lib C:\\LTC\\standard.dio", r"LTspice's library.*line 5"),
        ("X1 out 0 LT1001", 'no subcircuit "lt1001"'),
        (".include nowhere.lib", 'no file "nowhere.lib"'),
        (".lib deck.cir tt", 'no section "tt"'),
        (".include deck.cir", "more than 20 deep"),
        ("A1 a 0 0 0 0 0 b 0 SCHMITT Vt=1", "special functions"),
        ("N1 a b psp", "Verilog-A"),
        (".model p d_process(process_file=x)\nA1 [a] [b] p", "would run a program"),
        (".controls", "no statement that simduct supports"),
        (".control\nrun", "no .endc"),
        (".subckt s a b", "no .ends"),
        (".options reltol=`id`", "plain number"),
        ("V2 a 0 SINE(0 1 1k 0 0 0 3)", "some cycles"),
        ("B1 a 0 V=v(out)^2\n.backanno", "exclusive or"),
    ],
)
def test_what_cannot_be_simulated_is_named_with_its_line(read, text, message):
    with pytest.raises(sd.InputError, match=rf"deck.cir, line 4: .*{message}"):
        read(text)


def test_limits(read):
    with pytest.raises(sd.InputError, match="hold itself"):
        read("X1 a b s\n.subckt s a b\nX1 a b s\n.ends")
    levels = (f".subckt s{k} a\n" + f"X1 a s{k + 1}\n" * 10 + ".ends\n" for k in range(9))
    with pytest.raises(sd.InputError, match="1,000,000 parts"):
        read("X1 a s0\n.subckt s9 a\nR1 a 0 1\n.ends\n" + "".join(levels))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"V1 in 0 5\nR1 in 0 1k", "first line is always a title"),
        (b"", "holds no circuit"),
        (b"Version 4\nSHEET 1 880 680\nWIRE 1 2 3 4\n", "Export the netlist"),
        (bytes(range(256)) * 3, "not a text file"),
    ],
    ids=range(4),
)
def test_a_file_that_is_no_netlist(tmp_path, content, message):
    (tmp_path / "deck.cir").write_bytes(content)
    with pytest.raises(sd.InputError, match=message):
        Netlist(tmp_path / "deck.cir", None)


@pytest.mark.parametrize(
    ("ports", "message"),
    [
        ({"inputs": {"u": "V2"}}, 'no voltage or current source "V2"'),
        ({"inputs": {"u": "V1", "w": "v1"}}, "as another input does"),
        ({"inputs": ["V1"]}, "must be a dictionary"),
        ({"outputs": {"y": "v(outt)"}}, 'Did you mean "out"'),
        ({"outputs": {"y": "v(out)\n.control"}}, "Write"),
        ({"outputs": {"y": "i(R7)"}}, 'no part "r7"'),
        ({"parameters": {"p": "gain"}}, 'no .param "gain"'),
        ({"outputs": {"y": "v(in, out)"}, "states": ["y"]}, "voltage of one node"),
        ({"outputs": {"y": ("v(out)", "mV")}}, 'is in V .* give "mV" to the task'),
        ({"outputs": {"y": ("mean(i(V1))", "mA")}}, 'is in A .* give "mA" to the task'),
        ({"inputs": {"u": ("V1", "kV")}}, 'is in V .* give "kV" to the task'),
        ({"dialect": "LTspice"}, 'Did you mean "ltspice"'),
    ],
)
def test_ports_that_the_netlist_has_not(tmp_path, ports, message):
    (tmp_path / "deck.cir").write_text(BASE)
    with pytest.raises(sd.InputError, match=message):
        sd.Spice(tmp_path / "deck.cir", **({"inputs": {}, "outputs": {}} | ports))


@pytest.mark.parametrize("unit", ["volt", "rad/s", "mA", ""])
def test_a_voltage_may_stand_for_another_quantity(tmp_path, unit):
    (tmp_path / "deck.cir").write_text(BASE)
    model = sd.Spice(tmp_path / "deck.cir", inputs={}, outputs={"y": ("v(out)", unit)})
    assert model.interface.outputs["y"] == unit
