"""Moves signals in and out of an FMU.

FMPy's own getters and setters build new C arrays at each call, which takes longer than a small
model's step. These call the same functions with arrays that are made once.
"""

import ctypes
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simduct.core.values import Value
from simduct.models.fmu.variables import Variable

WARNING = 1  # The worst status after which a simulation can go on.

_STATUSES = {2: "discard", 3: "error", 4: "fatal"}
_TYPES = {"Real": "float64", "Integer": "int32", "Boolean": "bool"}


class FmuError(RuntimeError):
    """The FMU has refused a call. It prints its reasons itself."""

    def __init__(self, function: str, status: int) -> None:
        super().__init__(f'{function} returned "{_STATUSES.get(status, status)}".')


class Access:
    """Reads or writes a fixed set of variables of one instance."""

    def __init__(self, fmu: Any, version: int, variables: Mapping[str, Variable]) -> None:
        kinds = dict.fromkeys(variable.kind for variable in variables.values())
        self._groups = [
            _Group(fmu, version, kind, {n: v for n, v in variables.items() if v.kind == kind})
            for kind in kinds
        ]

    def write(self, values: Mapping[str, Value]) -> None:
        for group in self._groups:
            buffer = group.buffer
            for name, place, shape in group.places:
                if shape:
                    each = np.ravel(values[name]).tolist()
                    buffer[place : place + len(each)] = (
                        each if group.floating else [*map(round, each)]
                    )
                else:
                    buffer[place] = values[name] if group.floating else round(float(values[name]))
            if (status := group.set()) > WARNING:
                raise FmuError(f"Setting {', '.join(name for name, _, _ in group.places)}", status)

    def read(self) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for group in self._groups:
            if (status := group.get()) > WARNING:
                raise FmuError(f"Getting {', '.join(name for name, _, _ in group.places)}", status)
            buffer = group.buffer
            for name, place, shape in group.places:
                values[name] = (
                    np.array(buffer[place : place + np.prod(shape)], np.float64).reshape(shape)
                    if shape
                    else float(buffer[place])
                )
        return values


class _Group:
    """The variables of one type, which take one call."""

    def __init__(
        self, fmu: Any, version: int, kind: str, variables: Mapping[str, Variable]
    ) -> None:
        self.places: list[tuple[str, int, tuple[int, ...]]] = []
        size = 0
        for name, variable in variables.items():
            self.places.append((name, size, variable.signal.shape))
            size += variable.signal.size
        dtype = np.dtype(
            "int32" if (version, kind) == (2, "Boolean") else _TYPES.get(kind, kind.lower())
        )
        self.floating = dtype.kind == "f"
        self.buffer: Any = (np.ctypeslib.as_ctypes_type(dtype) * size)()
        references = (ctypes.c_uint32 * len(variables))(*(v.reference for v in variables.values()))
        arguments = [references, ctypes.c_size_t(len(variables)), self.buffer]
        arguments += [ctypes.c_size_t(size)] * (version == 3)
        self.get, self.set = (
            raw(fmu, f"fmi{version}{verb}{kind}", *arguments) for verb in ("Get", "Set")
        )


def raw(fmu: Any, function: str, *arguments: object) -> Callable[..., int]:
    """A function of the instance, unchecked: each argument must already be a ctypes object."""
    return functools.partial(fmu.dll[function], ctypes.c_void_p(fmu.component), *arguments)
