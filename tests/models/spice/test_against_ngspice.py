"""A netlist means what it means to the `ngspice` program of the same version.

To test another version, set SIMDUCT_NGSPICE to its library, and put its program first on PATH.
"""

import re
import subprocess
from contextlib import closing

import needs
import numpy as np
import pytest
from spice_decks import DECKS, FILES, PSPICE_DECKS

import simduct as sd
from simduct.models.spice.ngspice.library import library

pytestmark = [needs.ngspice, pytest.mark.slow]

PERIOD = 2e-4
ENDS = PERIOD * np.arange(1, 6)
SAVE = "wrdata out.txt v(out)\nquit"


def plain_ngspice(folder, deck):
    """v(out) at `ENDS`. The word SAVE in the deck's commands says where its transient has run."""
    if "SAVE" in deck:
        deck = deck.replace("SAVE", SAVE)
    else:
        runs = re.search(r"(?m)^(tran|run)\b", deck)
        deck += f".control\n{'' if runs else 'run'}\n{SAVE}\n.endc\n"
    (folder / "plain.cir").write_text(deck + ".end\n")
    done = subprocess.run(
        ["ngspice", "-b", "plain.cir"], cwd=folder, capture_output=True, text=True, timeout=20
    )
    assert (folder / "out.txt").exists(), done.stdout + done.stderr
    return np.interp(ENDS, *np.loadtxt(folder / "out.txt").T)


def compare(folder, cards, dialect=None):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    deck = f"A title\n{cards}\n" + ".tran 2u 1m\n" * (".tran" not in cards)
    (folder / "deck.cir").write_text(deck + ".end\n")
    right = plain_ngspice(folder, deck)
    ports = {"inputs": {"u": "V1"}, "outputs": {"y": "v(out)"}}
    model = sd.Spice(folder / "deck.cir", dialect=dialect, **ports)
    values = model.interface.defaults
    with closing(model.open(PERIOD)) as circuit:
        circuit.reset(values, 0)
        got = [circuit.advance(values)["y"] for _ in ENDS]
    np.testing.assert_allclose(got, right, atol=2e-3 * abs(right).max())


def test_the_program_and_the_library_are_of_one_version():
    program = subprocess.run(["ngspice", "-v"], capture_output=True, text=True).stdout
    loaded = " ".join(library().output_of("version -s"))
    versions = [re.search(r"ngspice-(\d+)", text)[1] for text in (program, loaded)]
    assert versions[0] == versions[1]


@pytest.mark.parametrize("name", DECKS)
def test_a_deck(tmp_path, name):
    compare(tmp_path, DECKS[name])


@pytest.mark.parametrize("name", PSPICE_DECKS)
def test_a_deck_for_pspice(tmp_path, name):
    (tmp_path / ".spiceinit").write_text("set ngbehavior=psa\n")
    compare(tmp_path, PSPICE_DECKS[name], "pspice")
