"""Loading a netlist runs no command, and touches no file outside the netlist's folder."""

import json
import pickle
import re
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import needs
import pytest
import spice_fuzz
from plants import ROOT, python

import simduct as sd
from simduct.models.spice.ngspice.library import library
from simduct.models.spice.reading.netlist import Netlist

WAVE = 'A1 %v([out]) w\nR1 out 0 1k\n.model w filesource(file="{}" amploffset=[0] amplscale=[1])\n'


@pytest.fixture
def root():
    """A folder whose path is in lower case, as ngspice would make it."""
    with tempfile.TemporaryDirectory() as folder:
        spice_fuzz.prepare(Path(folder))
        yield Path(folder)


def voltage(file):
    model = pickle.loads(pickle.dumps(sd.Spice(file, inputs={}, outputs={"y": "v(out)"})))
    with closing(model.open(1e-4)) as circuit:
        circuit.reset({}, 0)
        return circuit.advance({})["y"]


def test_whatever_leaves_the_reader_has_no_command_and_no_path(root):
    accepted = 0
    for seed in range(400):
        dialect = spice_fuzz.write_deck(seed, root)
        try:
            netlist = Netlist(root / "design/deck.cir", dialect)
        except sd.InputError:
            continue
        accepted += 1
        assert set(netlist.data.values()) <= {b"0 1\n1 1\n"}
        for text in (card.text for card in netlist.cards):
            assert text.isascii()
            assert text.isprintable()
            assert not re.search(r"[#`;\\]|^[^a-z.]|^\.(control|inc|lib|title)", text)
            assert not re.search(r"^\.model \S+ (d_process|filesource.*outside)", text)
    assert accepted > 50


@needs.ngspice
@pytest.mark.parametrize("count", [60, pytest.param(800, marks=pytest.mark.slow)])
def test_no_generated_netlist_runs_a_command_or_reads_outside_its_folder(count):
    done = python(ROOT / "tests/spice_fuzz.py", 1000, count)
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert not [name for name in outcomes if name.startswith("FAILED")], done.stderr
    assert outcomes["ran"] > count / 10


@needs.ngspice
@pytest.mark.parametrize("attempt", [0, 2, 3, 4, 5, 6, 7])
def test_plain_ngspice_runs_what_the_generated_netlists_are_made_from(root, attempt):
    lines = ["title", *spice_fuzz.CIRCUIT, *spice_fuzz.ATTEMPTS[attempt], ".op", ".end"]
    (root / "deck.cir").write_text(spice_fuzz.spelled("\n".join(lines), root))
    subprocess.run(["ngspice", "-b", "deck.cir"], cwd=root, capture_output=True, timeout=20)
    assert (root / "marker").exists()


@needs.ngspice
def test_the_library_takes_nothing_outside_the_grammar():
    for line in ("*#echo", "r#1 a 0 1", ".control", ".inc x", ".model m d_process", "r1 a 0 1\n"):
        with pytest.raises(ValueError, match="must not reach"):
            library().load([line])
    with pytest.raises(ValueError, match="must not reach"):
        library().command("echo `x`")


@needs.ngspice
def test_a_data_file_is_found_in_the_netlists_folder_in_its_own_case(tmp_path, monkeypatch):
    folder = tmp_path / "My Design"
    (folder / "Data").mkdir(parents=True)
    (folder / "Data/Wave 1.txt").write_text("0 42\n1 42\n")
    (folder / "deck.cir").write_text("title\n" + WAVE.format("Data\\Wave 1.txt"))
    monkeypatch.chdir(tmp_path)
    assert voltage("My Design/deck.cir") == pytest.approx(42)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../outside.txt", "outside the netlist's folder"),
        ("FILE", "outside the netlist's folder"),
        ("link.txt", "outside the netlist's folder"),
        ("Inside.txt", 'letter case counts. Did you mean "inside.txt"'),
        ("", "must name one data file"),
        ('inside.txt" file="inside.txt', "must name one data file"),
    ],
)
def test_any_other_data_file_is_refused(root, name, message):
    (root / "design/deck.cir").write_text("title\n" + WAVE.format(spice_fuzz.spelled(name, root)))
    with pytest.raises(sd.InputError, match=f"line 4: .*{message}"):
        Netlist(root / "design/deck.cir", None)


@pytest.mark.parametrize(
    "lines",
    [
        # ngspice merges this with "w", and would read the second file.
        "A2 %v([b]) other\n.model other gain ako:w filesource(file ../outside.txt)",
        "A2 %v([b]) other\n.model other gain ako:w filesource(file=data)",
        # ngspice writes a part's name into a .model of its own.
        "E1(d_source(input_file,../outside.txt)) b 0 table {v(out)}=(0,0) (1,1)",
        "U1(d_process(process_file,program)) inv p g a b",
        "V2 b 0 file(../outside.wav) snd(0 0 1 0 0 32)",
    ],
)
def test_a_file_cannot_be_named_without_quotes(root, lines):
    text = "title\n" + WAVE.format("inside.txt") + f".if (1)\n{lines}\n.endif\n"
    (root / "design/deck.cir").write_text(text)
    with pytest.raises(sd.InputError, match="could read a file or run a program"):
        Netlist(root / "design/deck.cir", "pspice")


@needs.ngspice
def test_a_transistor_models_log_replaces_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("b3v3_1check.log").write_text("mine")
    Path("deck.cir").write_text(
        "title\nV1 in 0 3\nR1 in out 10k\nM1 out in 0 0 n w=10u l=1u\n"
        ".model n nmos level=8 version=3.1\n"
    )
    assert 0 < voltage("deck.cir") < 3
    assert {file.name: file.read_text() for file in tmp_path.glob("*.log")} == {
        "b3v3_1check.log": "mine"
    }


@needs.ngspice
def test_names_outside_the_alphabet_stay_apart(tmp_path):
    (tmp_path / "deck.cir").write_text(
        "title\nV#1 入 0 3\nR#1 入 出 1k\nR2 出 n#1 1k\nR3 n#1 0 1k\n", encoding="utf-8"
    )
    outputs = {"a": "v(出)", "b": "v(N#1)", "i": "i(R#1)"}
    model = sd.Spice(tmp_path / "deck.cir", inputs={"u": "V#1"}, outputs=outputs)
    with closing(model.open(1e-4)) as circuit:
        assert circuit.reset({"u": 6.0}, 0) == pytest.approx({"a": 4, "b": 2, "i": 2e-3})
