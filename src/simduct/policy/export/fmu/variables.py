"""The variables of an FMU: one for each element of the controller's inputs, outputs and state."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from simduct.core.values import Floats
from simduct.policy.controller.interface import Port, UniqueNames
from simduct.policy.export.c.interface import Field, Interface

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Variable:
    """A field of the C, which the FMU shows as one scalar for each element.

    Attributes:
        struct: The struct that holds the field.
        reference: The value reference of the first element. The others follow it.
    """

    field: Field
    struct: Literal["inputs", "outputs", "state"]
    name: str
    reference: int

    @property
    def port(self) -> Port:
        return self.field.port

    @property
    def type(self) -> Literal["Real", "Integer", "Boolean"]:
        own = self.field.type
        return "Real" if own.is_real else "Boolean" if own.dtype == "bool" else "Integer"

    @property
    def references(self) -> range:
        return range(self.reference, self.reference + self.port.size)

    @property
    def starts(self) -> Floats:
        """Its elements before the first sample. A command starts at its safe value."""
        port = self.port
        if self.struct == "inputs":
            return np.zeros(port.size).clip(port.low, port.high)
        first = port.initial if self.struct == "state" else port.about.get("safe", 0.0)
        return np.broadcast_to(np.array(first, np.float64).ravel(), port.size)

    def element_names(self) -> Iterator[str]:
        """Yield the name of each element, with indices from 1, and the last running fastest."""
        for index in np.ndindex(self.port.shape):
            yield f"{self.name}[{','.join(str(i + 1) for i in index)}]" if index else self.name

    def description(self, element: int | slice = slice(None)) -> str:
        """Return its meaning and the range of some elements, which the FMU does not enforce."""
        port, facts = self.port, [self.port.meaning]
        if self.struct != "state" and self.name != port.name:
            facts.insert(0, f'The signal "{port.name}".')
        low, high = port.low[element].min(), port.high[element].max()
        if np.isfinite([low, high]).any() and not port.is_flag:
            facts.append(f"Its range is {low + 0:g} to {high + 0:g}.")
        if levels := port.about.get("levels"):
            facts.append(f"Its levels are {', '.join(f'{each:g}' for each in levels)}.")
        return printable(" ".join(filter(None, facts)))


def variables_of(interface: Interface) -> list[Variable]:
    """Return the inputs, the outputs and the state, in the order of their value references."""
    names, variables = UniqueNames(), list[Variable]()
    names.claim("time")  # Importers have a variable of their own with this name.

    def add(field: Field, struct: Literal["inputs", "outputs", "state"], name: str) -> None:
        reference = variables[-1].references.stop if variables else 0
        variables.append(Variable(field, struct, name, reference))

    for field in interface.inputs:
        add(field, "inputs", names.claim(_name_of(field), "input_"))
    for field in interface.outputs:
        add(
            field, "outputs", names.claim(_name_of(field), "is_" if field.port.is_flag else "next_")
        )
    group = names.claim("state", "controller_")
    for field in interface.state:
        add(field, "state", f"{group}.{field.identifier}")
    return variables


def first_reference(variables: Sequence[Variable], struct: str) -> int:
    """Return where the value references of a struct begin, or their number if it is empty."""
    end = variables[-1].references.stop
    return next((each.reference for each in variables if each.struct == struct), end)


def printable(text: str) -> str:
    """Return a text with spaces for control characters, which XML cannot hold."""
    return "".join(each if each.isprintable() else " " for each in text)


def _name_of(field: Field) -> str:
    """FMI's structured names, which arrays need, are in ASCII. Others are spelled as in the C."""
    return field.port.name if _PLAIN_NAME.fullmatch(field.port.name) else field.identifier
