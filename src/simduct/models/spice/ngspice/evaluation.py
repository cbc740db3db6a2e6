"""Has ngspice evaluate a netlist's expressions and conditions, in a process of its own.

A process has room for one circuit, and a bad expression can end the library. So the process that
describes a model never loads ngspice.
"""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from simduct.core.errors import InputError
from simduct.models.spice.ngspice.errors import LOAD_ERROR, require_no_errors
from simduct.models.spice.ngspice.library import cells_of, find_library, library
from simduct.models.spice.reading.netlist import CONDITIONS, Netlist, with_conditions
from simduct.models.spice.reading.values import number

_CONTEXT = (".param", ".func", ".temp", ".options", *CONDITIONS)
_LONGEST = 60  # s
_BRACKETS = str.maketrans("{}", "()")

Query = tuple[int | None, str]
"""A place among the netlist's top cards, or None, and an expression that stands there."""


def evaluate(netlist: Netlist, queries: Sequence[Query]) -> dict[Query, float]:
    """Return the value of each query, except those whose place an `.if` leaves out.

    Plain numbers outside of `.if` need no ngspice.
    """
    conditional = {
        k for k, (_, conditions) in enumerate(with_conditions(netlist.top)) if conditions
    }
    plain: dict[str, float] = {}  # By the name of the node that would otherwise give the value.
    sources: dict[int | None, list[str]] = {}
    for k, (place, text) in enumerate(queries):
        if place not in conditional and (value := netlist.value(text)) is not None:
            plain[f"n{k}"] = value
        else:
            sources.setdefault(place, []).append(f"v{k} n{k} 0 {_braced(text)}")
    values = plain | (_node_voltages(netlist, sources) if sources else {})
    return {query: values[f"n{k}"] for k, query in enumerate(queries) if f"n{k}" in values}


def _node_voltages(netlist: Netlist, sources: Mapping[int | None, list[str]]) -> dict[str, float]:
    """Solve a circuit of these sources, each at its place among the parameters and conditions."""
    cards = []
    for place, card in enumerate(netlist.top):
        cards += [card] * (card.name in _CONTEXT)
        cards += map(card.rewritten, sources.get(place, ()))
    lines = (*(card.text for card in cards), *sources.get(None, ()), "vany any 0 0", ".op")
    log, failed, vectors = _run_child(find_library(), netlist.dialect, lines)
    require_no_errors(log, failed, cards, LOAD_ERROR, netlist.dialect_hint)
    return vectors


def _braced(text: str) -> str:
    if number(text) is not None:
        return text
    return "{" + text.replace("'", "").translate(_BRACKETS) + "}"


@functools.lru_cache(64)
def _run_child(
    path: str, dialect: str, lines: tuple[str, ...]
) -> tuple[list[str], bool, dict[str, float]]:
    """Return the log of a circuit's run, whether ngspice failed, and the vectors' values."""
    roots = str(Path(__file__).parents[4]), os.environ.get("PYTHONPATH")
    variables = {"SIMDUCT_NGSPICE": path, "PYTHONPATH": os.pathsep.join(filter(None, roots))}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([dialect, lines]),
            env=os.environ | variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_LONGEST,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"ngspice has not evaluated the netlist's parameters in {_LONGEST} s. "
            "Does a .param or a .func refer to itself?"
        ) from None
    if done.returncode:
        raise InputError(
            "ngspice has crashed on the netlist's parameters. Does a .param or a .func refer to "
            f"itself? {done.stderr[-500:]}"
        )
    return tuple(json.loads(done.stdout.splitlines()[-1]))


def _child_main() -> None:
    dialect, lines = json.load(sys.stdin)
    spice = library()
    vectors: dict[str, float] = {}
    spice.on_point = lambda results: vectors.update(
        {name: cell.value for name, cell in cells_of(results).items()}
    )
    spice.use_dialect(dialect)
    spice.log.clear()
    spice.load(lines)
    if not spice.failed:
        spice.command("run")
    if not vectors:
        spice.log.append("Error: an expression has no finite value.")
    print("\n" + json.dumps([list(spice.log), spice.failed, vectors]))


if __name__ == "__main__":
    _child_main()
