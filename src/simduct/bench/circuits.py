"""What simduct adds to a step of ngspice, and what a hot reset saves."""

import ctypes
import functools
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int, c_void_p
from importlib import resources
from typing import Any

from simduct.bench.timing import Figure, hot_reset, race
from simduct.envs.make import make
from simduct.models.spice.ngspice.library import find_library

BUCK = "simduct/Buck-v0"

_PERIOD, _CYCLE, _STEP = 2e-5, 1e-5, 5e-7  # s, as the catalogue's circuit has them.
_DUTY = 0.1  # Low enough not to trip.
_STEPS = 200


def spice() -> Iterator[Figure]:
    """Compare Buck on SPICE with a bare ngspice loop, each in a process of its own."""
    find_library()
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as bare, closing(make(BUCK, "spice")) as env:

        def ours() -> int:
            env.reset(options={"voltage": 0, "load": 0, "supply": 24})
            for _ in range(_STEPS):
                env.step([2 * _DUTY - 1])
            return _STEPS

        work = "A step of Buck on SPICE, in time, against a bare ngspice loop"
        speed = race(work, ours, lambda: bare.submit(_bare_episode).result(), 1)
    yield Figure(work, 1 / speed.value, "x", 1.3, at_most=True, detail=speed.detail)
    yield hot_reset("Buck on SPICE", functools.partial(make, BUCK, "spice"))


@functools.cache
def _bare_library() -> tuple[ctypes.CDLL, object]:
    def pulse(level: Any, now: float, *_: object) -> int:
        level[0] = 1e-13 < now % _CYCLE <= _DUTY * _CYCLE + 1e-13
        return 0

    def rest(level: Any, _now: float, *_: object) -> int:
        level[0] = 0.0
        return 0

    source = CFUNCTYPE(c_int, POINTER(c_double), c_double, c_char_p, c_int, c_void_p)
    gate, load = source(pulse), source(rest)
    quiet = CFUNCTYPE(c_int, c_char_p, c_int, c_void_p)(lambda *_: 0)
    library = ctypes.CDLL(find_library())
    library.ngSpice_Init(quiet, None, None, None, None, None, None)
    library.ngSpice_Init_Sync(gate, load, None, None, None)
    library.ngSpice_SetBkpt.argtypes = [c_double]
    deck = (resources.files("simduct.tasks") / "buck.cir").read_text()
    deck = deck.replace("gate 0    0", "gate 0 external").replace("out  0    0", "out 0 external")
    deck = deck.replace(".end", f".tran {_STEP} {2 * _STEPS * _PERIOD} 0 {_STEP} uic\n.end")
    lines = [line.encode() for line in deck.splitlines() if line]
    library.ngSpice_Circ((c_char_p * (len(lines) + 1))(*lines))
    return library, (gate, load, quiet)


def _bare_episode() -> int:
    """Play an episode as ngspice is usually stepped: stop at each period's end, and resume."""
    library, _ = _bare_library()
    for command in (b"delete all", b"destroy all", b"reset"):
        library.ngSpice_Command(command)
    for step in range(_STEPS):
        for cycle in range(round(_PERIOD / _CYCLE)):
            library.ngSpice_SetBkpt(step * _PERIOD + (cycle + _DUTY) * _CYCLE)
            library.ngSpice_SetBkpt(step * _PERIOD + (cycle + 1) * _CYCLE)
        library.ngSpice_Command(b"delete all")
        library.ngSpice_Command(f"stop when time ge {(step + 1) * _PERIOD - 2e-11!r}".encode())
        library.ngSpice_Command(b"resume" if step else b"run")
        library.ngGet_Vec_Info(b"out")
    return _STEPS
