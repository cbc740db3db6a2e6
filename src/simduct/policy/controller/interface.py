"""A controller program, and the description of its inputs, outputs and state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simduct.core.values import Floats, Shape
from simduct.policy.wiring import as_json
from simduct.program.program import Program

INPUTS, OUTPUTS, STATE = "inputs.", "outputs.", "state."
"""What precedes a port's name among a program's inputs and outputs."""

FORECAST = "forecast"  # Only a controller without named signals has one.
FLAGS = {
    "valid": "Whether every input was a finite number, or one of its choices.",
    "guarded": "Whether the guard changed the policy's action.",
    "familiar": "Whether the guard's dataset has an observation near this one.",
}


@dataclass(frozen=True, kw_only=True)
class Port:
    """An input, an output or a part of the state. Its arrays have a value for each element.

    Attributes:
        name: A user's text. It is unique among the inputs, the outputs or the state.
        whole: Whether it holds integers. A program has them as reals.
        is_flag: Whether it is a boolean.
        is_remainder: Whether it is what rounding left of a sum, which no two precisions share.
        initial: For a part of the state, its value after a reset.
        about: What the metadata says of it, besides its name, shape and range.
    """

    name: str
    shape: Shape
    low: Floats
    high: Floats
    whole: bool = False
    is_flag: bool = False
    is_remainder: bool = False
    initial: Floats | None = None
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def unit(self) -> str | None:
        """Its unit. None stands for SI, or for a plain number."""
        return self.about.get("unit")

    @property
    def meaning(self) -> str:
        """A sentence that says what it is, or "" if its name does."""
        return str(self.about.get("meaning", ""))

    def describe(self, dtype: str) -> dict[str, Any]:
        """Return its metadata as JSON, given the type of the reals."""
        ends = {"low": as_json(self.low, self.shape), "high": as_json(self.high, self.shape)}
        own = "bool" if self.is_flag else "int64" if self.whole else dtype
        first = {} if self.initial is None else {"initial": as_json(self.initial, self.shape)}
        form = {"dtype": own, "shape": list(self.shape)}
        return {"name": self.name, **form, **ends, **first, **self.about}


def unbounded_port(name: str, shape: Shape, meaning: str, **fields: Any) -> Port:
    ends = np.full(math.prod(shape), math.inf)
    return Port(name=name, shape=shape, low=-ends, high=ends, about={"meaning": meaning}, **fields)


@dataclass(frozen=True)
class ControllerProgram:
    """One step of a controller, from its inputs and its state to its outputs and its next state.

    Attributes:
        program: Its inputs are named `INPUTS + name` and `STATE + name`, and its outputs
            `OUTPUTS + name` and `STATE + name`, after the ports.
        outputs: The commands, and then the flags and any forecast.
        period: The seconds between steps, if they are known.
    """

    program: Program
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    state: Sequence[Port] = ()
    period: float | None = None

    def initial_state(self, rows: int = 1) -> dict[str, Floats]:
        """Return the state after a reset, as inputs of the program for that many calls."""
        return {STATE + p.name: np.tile(np.asarray(p.initial), (rows, 1)) for p in self.state}


class UniqueNames:
    """Hands out names, and puts a prefix before any that is taken."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, name: str, prefix: str = "_") -> str:
        while name in self._taken:
            name = prefix + name
        self._taken.add(name)
        return name

    def flags(self) -> dict[str, str]:
        """Claim a name for each of `FLAGS`."""
        return {flag: self.claim(flag, "is_") for flag in FLAGS}
