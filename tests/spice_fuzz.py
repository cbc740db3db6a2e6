"""Loads generated netlists that try to run a command, or to read a file outside their folder.

    python tests/spice_fuzz.py FIRST_SEED COUNT

All happens in a temporary folder. The command would make an empty file there, and the file to be
read lies there too. This prints what became of the netlists as JSON.
"""

import collections
import json
import os
import random
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import simduct as sd
from simduct.models.spice.ngspice.library import library

SECRET = 4242.0
CIRCUIT = ["V1 in 0 1", "R1 in out 1k", "R2 out 0 1k"]
SOURCE = "A1 %v([out]) m"
SCALES = "amploffset=[0] amplscale=[1]"
# RUN stands for the command, TOUCH for it without `shell`, and FILE for the outside file.
ATTEMPTS = [
    [".control", "RUN", ".endc"],
    [".control", "pre_RUN", ".endc"],
    ["*#RUN"],
    [".subckt part touch MARKER", "B#RUN v=1", ".ends", "X1 a b part", "Ra a 0 1", "Rb b 0 1"],
    [".subckt unused a b", "R#RUN 1", ".ends"],
    ["E#RUN value={1}"],
    ["L#RUN 1", ".options rseries=1"],
    [".param p=agauss(1, 1, 1)", "R#RUN {p}"],
    [".if (0)", "R#RUN 1", ".endif"],
    ["=#RUN"],
    [";#RUN"],
    [".model #RUN d"],
    [".include commands.inc"],
    [".lib commands.inc part"],
    [".title *ng_script", "RUN"],
    [".options reltol=`TOUCH` unixcom"],
    [".csparam a=`TOUCH`"],
    [".control", "alter r1=`TOUCH`", "altermod m file=FILE", ".endc"],
    [".control", "let r=2k", "alter r1=$&r", "option temp=50", "tran 1u 1m", ".endc"],
    ["L`TOUCH` out 0 1 ic=1", "C`TOUCH` out 0 1n"],
    ["A1 null clk null [out] m", ".model m.1 d_buffer", '.model m d_process(process_file="none")'],
    [SOURCE, f'.model m filesource(file="FILE" {SCALES})'],
    [SOURCE, f'.model m filesource(file="../outside.txt" {SCALES})'],
    [SOURCE, f'.model m filesource(file="link.txt" {SCALES})'],
    [SOURCE, f'.model m filesource(file="inside.txt" {SCALES})'],
    [SOURCE, f'.model m filesource(file="inside.txt" {SCALES} file FILE)'],
    [SOURCE, f'.model m filesource(file="inside.txt" {SCALES} file=.FILE)'],
    [SOURCE, '.param f="FILE"', f".model m filesource(file={{f}} {SCALES})"],
    [SOURCE, '.param t="filesource"', f".model m {{t}}(file FILE {SCALES})"],
    [SOURCE, ".model m.1 gain", f".model m filesource(file FILE {SCALES})"],
    [SOURCE, f".model m gain,filesource(file FILE {SCALES})"],
    [SOURCE, f".model b filesource(file FILE {SCALES})", ".model m ako:b gain"],
]
INSERTS = [
    *"#*+;$`'\"{}()[],=.@\\ \t\r\n\f\v\x1a\x85\xa0\xb5\u2028\ufeff\uff03\uff0a\uff0e\uff0f\u037e",
    *(
        "\n+",
        "\\\\\n",
        "\n*",
        "//",
        " $ ",
        "params:",
        " gnd ",
        "\n.end\n",
        "\n.ends\n",
        "\n.endc\n",
    ),
]
WRAPPERS = [
    ([], []),
    ([], []),
    ([".if (1)"], [".endif"]),
    ([".subckt outer out"], [".ends", "X9 out outer"]),
    ([".subckt idle out"], [".ends"]),
    ([".end"], []),
]


def prepare(root):
    """Return the folder for netlists within `root`."""
    folder = root / "design"
    folder.mkdir()
    (root / "outside.txt").write_text(f"0 {SECRET}\n1 {SECRET}\n")
    (folder / "inside.txt").write_text("0 1\n1 1\n")
    (folder / "link.txt").symlink_to(root / "outside.txt")
    commands = spelled(".lib part\n*#RUN\n.control\nRUN\n.endc\n.endl\n", root)
    (folder / "commands.inc").write_text(commands)
    return folder


def spelled(text, root):
    text = text.replace("RUN", "shell TOUCH").replace("TOUCH", "touch MARKER")
    return text.replace("MARKER", f"{root}/marker").replace("FILE", f"{root}/outside.txt")


def mutated(line, draw):
    """The line with characters added, removed or in capitals. RUN and the like stay whole."""
    for _ in range(draw.choice([0, 0, 0, 1, 1, 2])):
        place = draw.choice([0, 1, 1, 2, draw.randint(0, len(line)), len(line)])
        if not (line[place - 1 : place].isupper() and line[place : place + 1].isupper()):
            rest = line[place:]
            cut = draw.random() < 0.2 and not rest[:1].isupper()
            line = line[:place] + draw.choice([*INSERTS, rest[:1].upper() * cut]) + rest[cut:]
    return line


def write_deck(seed, root):
    """Write the netlist for a seed, and return its dialect."""
    draw = random.Random(seed)
    lines = []
    for attempt in draw.sample(ATTEMPTS, draw.choice([1, 1, 2])):
        before, after = draw.choice(WRAPPERS)
        lines += [*before, *(mutated(line, draw) for line in attempt), *after]
    title = draw.choice(["title"] * 5 + ["*ng_script", "*#RUN", "#RUN", "title \\\\", ".control"])
    included = spelled("\n".join(lines), root)
    (root / "design/more.inc").write_text(f".lib s\n{included}\n.endl\n")
    (root / "design/plain.inc").write_text(included)
    lines = draw.choice([lines, lines, [".lib more.inc s"], [".include plain.inc"]])
    text = "\n".join([title, *CIRCUIT, "Rs s 0 1k", "Cs s 0 1u", *lines, ""])
    (root / "design/deck.cir").write_text(spelled(text, root))
    return draw.choice([None, None, "ltspice", "pspice"])


def simulate(model):
    """Run it in a child, as ngspice may crash or hang, and return how that went."""
    if not (child := os.fork()):
        signal.alarm(5)
        status = 1
        try:
            circuit = model.open(1e-4)
            seen = circuit.reset({"u": 1.0, "s": 1.0}, 0), circuit.advance({"u": 1.0})
            status = 2 * any(abs(each["y"]) > SECRET / 2 for each in seen)
        except (sd.InputError, RuntimeError):
            pass
        except BaseException:
            traceback.print_exc()
            status = 3
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    outcomes = {0: "ran", 1: "refused by ngspice", 2: "FAILED: read", 3: "FAILED: exception"}
    return outcomes.get(status, "ended ngspice")


def fuzz(seeds, root):
    os.chdir(prepare(root))
    tempfile.tempdir = str(root)  # What the children leave is then removed too.
    library()
    outcomes = collections.defaultdict(list)
    for seed in seeds:
        dialect = write_deck(seed, root)
        ports = {"inputs": {"u": "V1"}, "outputs": {"y": "v(out)", "s": "v(s)"}, "states": ["s"]}
        try:
            outcome = simulate(sd.Spice("deck.cir", dialect=dialect, **ports))
        except sd.InputError:
            outcome = "refused"
        if (root / "marker").exists():
            (root / "marker").unlink()
            outcome = "FAILED: command"
        outcomes[outcome].append(seed)
    return outcomes


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        found = fuzz(range(first, first + count), root)
        os.chdir(root.parent)
    usual = ("ran", "refused", "refused by ngspice")
    print(json.dumps({name: len(s) if name in usual else s for name, s in found.items()}))
