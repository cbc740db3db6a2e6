"""PPO's interface to a network: a forward pass, a backward pass and an optimiser step.

Each is a list of operations on arrays that are allocated once. PPO chains them with its losses, and
the chain is one native loop if the back end is compiled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from simduct.core.values import Array
from simduct.kernel.cpu.routines import Chain, Operation, Routine

ACTOR, CRITIC, FORECASTER = "actor", "critic", "forecaster"
LOG_STD = "log_std"  # The name of the actor's further output, and of the parameter that it is.

BETAS, EPSILON = (0.9, 0.999), 1e-5  # Those of Adam.

_ROWS_TO_PREDICT = 512


class Parameter(NamedTuple):
    """One array of weights as policies store it, with the state that Adam keeps for it."""

    value: Array
    mean: Array
    square: Array
    steps: int

    @classmethod
    def untrained(cls, value: Array) -> "Parameter":
        value = np.asarray(value, np.float32)
        return cls(value, np.zeros_like(value), np.zeros_like(value), 0)


@dataclass(frozen=True)
class Workspace:
    """The passes of a network over a fixed number of rows, and the float32 arrays that they use.

    Attributes:
        inputs: What the caller fills before `forward`.
        outputs: What `forward` fills: an array for each head, and a Gaussian actor's `LOG_STD`.
        gradients: What the caller fills before `backward`: the loss's gradient for each output.
    """

    inputs: Array
    outputs: dict[str, Array]
    gradients: dict[str, Array]
    forward: list[Operation]
    backward: list[Operation]


class Network(Protocol):
    """One or more heads that share an optimiser. Different networks may train at the same time."""

    @property
    def heads(self) -> Sequence[str]: ...

    def workspace(self, rows: int, heads: Sequence[str], *, training: bool) -> Workspace:
        """Return the passes through these heads. Only one for `training` has a backward pass."""

    def optimiser_step(self, rate: float, max_norm: float, norms: Array) -> Operation:
        """Return Adam's step on the gradient of the last backward pass, clipped to `max_norm`.

        It writes the gradient's norm before clipping to `norms`, at its index.
        """

    def parameters(self) -> dict[str, Parameter]:
        """Return a copy of every parameter, by its stored name."""


@Routine
def take_rows(index: int, rows: Array, source: Array, target: Array) -> None:
    """Copy the rows of `source` that `rows[index]` lists into `target`."""
    for i in range(target.shape[0]):
        row = rows[index, i]
        for k in range(target.shape[1]):
            target[i, k] = source[row, k]


@Routine
def _put_rows(index: int, rows: Array, source: Array, target: Array) -> None:
    for i in range(source.shape[0]):
        row = rows[index, i]
        for k in range(source.shape[1]):
            target[row, k] = source[i, k]


def predict(network: Network, head: str, inputs: Array) -> dict[str, Array]:
    """Return a head's outputs for any number of rows, in pieces that fit the processor's cache."""
    workspace = network.workspace(_ROWS_TO_PREDICT, [head], training=False)
    pieces = -(-len(inputs) // _ROWS_TO_PREDICT)
    rows = np.arange(pieces * _ROWS_TO_PREDICT).clip(max=len(inputs) - 1).reshape(pieces, -1)
    results = np.empty((len(inputs), workspace.outputs[head].shape[1]), np.float32)
    take = take_rows.bind(rows, inputs, workspace.inputs)
    put = _put_rows.bind(rows, workspace.outputs[head], results)
    Chain([take, *workspace.forward, put]).repeat(0, pieces)
    return workspace.outputs | {head: results}
