"""The names and types through which a controller's C is called."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simduct.core.values import Array
from simduct.policy.controller.interface import INPUTS, OUTPUTS, STATE, ControllerProgram, Port
from simduct.policy.export.c.names import cleaned, field_names
from simduct.policy.export.c.syntax import BOOL, INT16, INT32, REALS, Index, Type, subscripts
from simduct.program.program import Kind, Terminal

PLACEHOLDER = "unused"  # The one field of a struct without ports, because C99 has no empty struct.

_IN_SELF_TEST = "results", "case", "cases", "tolerances", "agrees"


class Field(NamedTuple):
    """A port as a field of a struct. `key` is its name among the program's inputs or outputs."""

    port: Port
    key: str
    identifier: str
    type: Type

    def element(self, struct: str, index: Index) -> str:
        """Return an element by its flat index. `struct` ends in "." or "->"."""
        return struct + self.identifier + subscripts(index.along(self.port.shape))


@dataclass(frozen=True)
class Interface:
    """The three structs of a controller.

    Attributes:
        name: The identifier with which the names of its types and functions begin.
    """

    name: str
    real: Type
    inputs: Sequence[Field]
    outputs: Sequence[Field]
    state: Sequence[Field]

    @property
    def structs(self) -> dict[str, Sequence[Field]]:
        return {"inputs": self.inputs, "outputs": self.outputs, "state": self.state}

    @property
    def reserved(self) -> list[str]:
        """The names of its types, its functions and their parameters."""
        own = (*self.structs, "reset", "step", "self_test", *_IN_SELF_TEST)
        return [*self.structs, *(f"{self.name}_{each}" for each in own)]

    def macro(self, what: str) -> str:
        return f"{self.name.upper()}_{what}"


def interface_of(controller: ControllerProgram, stem: str, dtype: str) -> Interface:
    """Return the interface of a controller whose files have that stem."""
    name, real, program = cleaned(stem, "controller").rstrip("_"), REALS[dtype], controller.program
    macros = [f"{name.upper()}_{each}" for each in ("PERIOD", "NO_SELF_TEST", "INCLUDED")]

    def fields(prefix: str, ports: Sequence[Port], ends: Mapping[str, Terminal]) -> list[Field]:
        identifiers = field_names([port.name for port in ports], macros)
        kinds = [program.operations[ends[prefix + port.name].position].kind for port in ports]
        return [
            Field(
                port, prefix + port.name, identifier, type_of(kind, INT32 if port.whole else real)
            )
            for port, identifier, kind in zip(ports, identifiers, kinds, strict=True)
        ]

    return Interface(
        name,
        real,
        fields(INPUTS, controller.inputs, program.inputs),
        fields(OUTPUTS, controller.outputs, program.outputs),
        fields(STATE, controller.state, program.outputs),
    )


def type_of(kind: Kind, real: Type) -> Type:
    return {Kind.BOOLEAN: BOOL, Kind.INT16: INT16, Kind.REAL: real}[kind]


def layout_of(fields: Sequence[Field]) -> np.dtype[Any]:
    """Return a struct as a padded record of NumPy, whose fields are named by their keys."""
    members = [(each.key, each.type.dtype, (each.port.size,)) for each in fields]
    return np.dtype(members or [(PLACEHOLDER, "bool", (1,))], align=True)


def packed(fields: Sequence[Field], values: Mapping[str, Array], rows: int) -> Array:
    """Return an array of structs, given rows of flat elements by the fields' keys."""
    structs = np.zeros(rows, layout_of(fields))
    for field in fields:
        structs[field.key] = field.type.converted(values[field.key]).reshape(rows, -1)
    return structs
