"""ngspice's shared library. It keeps its circuit in globals, so a process has room for one."""

import contextlib
import ctypes
import ctypes.util
import functools
import os
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_double, c_int, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from simduct.core.errors import MissingExtraError

_LOGGED_LINES = 200
_INSTALL = (
    "On Debian or Ubuntu: apt install libngspice0 ngspice. On macOS: brew install libngspice. "
    "If it is not found, set SIMDUCT_NGSPICE to its path; on Windows, to that of ngspice.dll."
)


class _Value(ctypes.Structure):
    _fields_: ClassVar = [("name", c_char_p), ("real", c_double)]  # And more that we don't read.


class _Values(ctypes.Structure):
    _fields_: ClassVar = [("count", c_int), ("index", c_int), ("each", POINTER(POINTER(_Value)))]


_Print = CFUNCTYPE(c_int, c_char_p, c_int, c_void_p)
_Exit = CFUNCTYPE(c_int, c_int, c_bool, c_bool, c_int, c_void_p)
# These two are called at every time point, so arguments that are not needed are left undeclared.
_Point = CFUNCTYPE(None, c_void_p)
_Source = CFUNCTYPE(None, c_void_p, c_double, c_char_p)
_Plot = CFUNCTYPE(c_int, c_void_p, c_int, c_void_p)


@functools.cache
def find_library() -> str:
    """Where it is, without loading it."""
    if found := os.environ.get("SIMDUCT_NGSPICE") or ctypes.util.find_library("ngspice"):
        return found
    raise MissingExtraError(f"Spice needs ngspice's shared library. {_INSTALL}")


def _load_library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(find_library())
    except OSError as error:
        raise MissingExtraError(f"ngspice cannot be loaded: {error}. {_INSTALL}") from None


class Library:
    """Its calls return 0 after most errors, so the log and the clock must be read instead.

    Attributes:
        levels: The value of each external source, by its name.
        on_point: Is given the address of the results at each accepted time. It must not raise.
        log: What ngspice has written to its standard error.
        ruined: It has asked to be unloaded, and cannot be trusted again in this process.
    """

    def __init__(self) -> None:
        self.levels: dict[bytes, float] = {}
        self.on_point: Callable[[int], None] = lambda _: None
        self.log: deque[str] = deque(maxlen=_LOGGED_LINES)
        self.ruined = self.taken = False
        self._c = _load_library()
        self._c.ngSpice_SetBkpt.argtypes = [c_double]
        self.break_at: Callable[[float], object] = self._c.ngSpice_SetBkpt
        self._callbacks = printed, gave_up, point, plot, source = self._make_callbacks()
        # It would run a .spiceinit from the working folder, or else from the home folder.
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path(".spiceinit").write_text("*\n")
            self._c.ngSpice_Init(printed, None, gave_up, point, plot, None, None)
        self._c.ngSpice_Init_Sync(source, source, None, None, None)

    def command(self, text: str) -> None:
        self._c.ngSpice_Command(text.encode())

    def load(self, lines: Sequence[str]) -> None:
        self._c.ngSpice_Circ((c_char_p * (len(lines) + 1))(*(line.encode() for line in lines)))

    def _make_callbacks(self) -> tuple[Any, ...]:
        levels, cell_at = self.levels, functools.lru_cache(16)(c_double.from_address)

        def printed(text: bytes, _id: int, _user: int) -> int:
            stream, _, line = text.decode(errors="replace").partition(" ")
            if stream == "stderr" or line.startswith(("Error", "Warning", "unrecognized")):
                self.log.append(line.strip())
            return 0

        def gave_up(*_: object) -> int:
            self.ruined = True
            return 0

        def point(results: int) -> None:
            self.on_point(results)

        def source(address: int, _time: float, name: bytes) -> None:
            cell_at(address).value = levels.get(name, 0.0)

        # Without a callback for new plots, it sends no points.
        return _Print(printed), _Exit(gave_up), _Point(point), _Plot(lambda *_: 0), _Source(source)


library = functools.cache(Library)


def cells_of(results: int) -> dict[str, c_double]:
    """Where each vector's newest value will be, for as long as this transient runs."""
    values = _Values.from_address(results)
    found = (values.each[k].contents for k in range(values.count))
    return {
        each.name.decode(errors="replace").lower().removeprefix("v(").removesuffix(")"): (
            c_double.from_address(ctypes.addressof(each) + _Value.real.offset)
        )
        for each in found
    }
