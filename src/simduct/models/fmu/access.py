"""Moves signals in and out of an FMU.

FMPy's own getters and setters build new C arrays at each call, which takes longer than a small
model's step. `Access` calls the same FMI functions with arrays that are made once.
"""

import ctypes
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simduct.core.units.conversion import Conversion
from simduct.core.values import Value
from simduct.models.fmu.variables import LARGEST_DEFAULT, Variable, dtype_of

WARNING = 1  # The worst status after which a simulation can go on.
DISCARD = 2

_STATUSES = {2: "discard", 3: "error", 4: "fatal", 5: "pending"}


class FmuError(RuntimeError):
    """The FMU has refused a call. It prints its reasons itself."""

    def __init__(self, function: str, status: int) -> None:
        super().__init__(f'{function} returned "{_STATUSES.get(status, status)}".')


class Access:
    """Reads or writes a fixed set of variables of one instance, in their signals' units."""

    def __init__(self, fmu: Any, version: int, variables: Mapping[str, Variable]) -> None:
        by_kind: dict[str, dict[str, Variable]] = {}
        for name, variable in variables.items():
            by_kind.setdefault(variable.declared.kind, {})[name] = variable
        self._groups = [_Group(fmu, version, kind, each) for kind, each in by_kind.items()]

    def write(self, values: Mapping[str, Value]) -> None:
        for group in self._groups:
            group.write(values)

    def read(self) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for group in self._groups:
            group.read(values)
        return values


class _Group:
    """The variables of one FMI type, which are read or written with one call."""

    def __init__(
        self, fmu: Any, version: int, kind: str, variables: Mapping[str, Variable]
    ) -> None:
        self._places: list[tuple[str, int, Variable, bool]] = []
        size = 0
        for name, variable in variables.items():
            plain = not variable.signal.shape and variable.to_signal == Conversion()
            self._places.append((name, size, variable, plain))
            size += variable.signal.size
        dtype = dtype_of("Integer" if (version, kind) == (2, "Boolean") else kind)
        self._floating = dtype.kind == "f"
        self._buffer: Any = (np.ctypeslib.as_ctypes_type(dtype) * size)()
        numbers = [variable.declared.reference for variable in variables.values()]
        references = (ctypes.c_uint32 * len(numbers))(*numbers)
        arguments = [references, ctypes.c_size_t(len(numbers)), self._buffer]
        arguments += [ctypes.c_size_t(size)] * (version == 3)
        self._get, self._set = (
            raw(fmu, f"fmi{version}{verb}{kind}", *arguments) for verb in ("Get", "Set")
        )

    def write(self, values: Mapping[str, Value]) -> None:
        for name, place, variable, plain in self._places:
            value = values[name]
            if not plain:
                self._buffer[place : place + variable.signal.size] = variable.numbers(value)
            elif self._floating and -LARGEST_DEFAULT < value < LARGEST_DEFAULT:
                self._buffer[place] = value
            else:
                self._buffer[place] = variable.number(float(value))
        if (status := self._set()) > WARNING:
            raise FmuError(f"Setting {self._names()}", status)

    def read(self, values: dict[str, Value]) -> None:
        if (status := self._get()) > WARNING:
            raise FmuError(f"Getting {self._names()}", status)
        for name, place, variable, plain in self._places:
            if plain:
                values[name] = float(self._buffer[place])
            else:
                numbers = np.array(self._buffer[place : place + variable.signal.size], np.float64)
                values[name] = variable.to_signal(numbers.reshape(variable.signal.shape))

    def _names(self) -> str:
        return ", ".join(name for name, *_ in self._places)


def raw(fmu: Any, function: str, *arguments: object) -> Callable[..., int]:
    """Return an FMI function with the instance and `arguments` bound, which checks nothing.

    Each argument must already be a ctypes object.
    """
    return functools.partial(fmu.dll[function], ctypes.c_void_p(fmu.component), *arguments)
