"""What the parent and a worker say to each other.

A request is an operation, the instances that it is for, and an argument for each. The worker sends
a message at once for each instance that raises, so that a later crash cannot hide it, and then one
with all the answers. Pickles pass only between a parent and the children that it started.
"""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
import gymnasium
import numpy as np

from simduct.core.errors import InputError
from simduct.engine.loop import Array

DEADLINES = {
    "open": "start",
    "reset": "reset",
    "step": "step",
    "replay": "reset",
    "call": "reset",
    "assign": "reset",
    "close": "close",
}
"""Each operation, and the timeout that it falls under."""

Arguments: TypeAlias = Array | Sequence[bytes] | Mapping[int, bytes]
"""For each instance, a row of an array or a pickle."""


class Description(NamedTuple):
    """The answer to "open". `spec` is JSON from which Gymnasium can make the environment again."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    metadata: dict[str, Any]
    render_mode: str | None
    spec: str | None
    rng: Any


class Start(NamedTuple):
    """The argument of "reset". If there is an `rng`, the environment's is first set to it."""

    seed: int | None = None
    options: dict[str, Any] | None = None
    rng: Any = None


class Outcome(NamedTuple):
    """What the board cannot hold of a reset or a step. Most steps have none.

    Attributes:
        objects: The parts of the observation that are not arrays.
        rng: The generator's state before a reset, or after an episode's last step.
        final: The last observation of an episode, as the environment returned it.
    """

    info: dict[str, Any]
    objects: tuple[Any, ...]
    rng: Any = None
    final: Any = None


class Script(NamedTuple):
    """The argument of "replay": an episode so far.

    Attributes:
        digests: Of the reset, and then of each step.
        events: Each call and assignment, as (steps before it, operation, pickled argument).
    """

    start: Start
    actions: Sequence[Any]
    digests: Sequence[int]
    events: Sequence[tuple[int, str, bytes]]


class Raised(NamedTuple):
    """The answer to a call or an assignment that raised, which is no fault of the simulation."""

    error: Exception


@dataclass(frozen=True)
class Failure:
    """Why an instance has no answer.

    Attributes:
        kind: "crash", "timeout", "error" or "diverged".
        log: What its worker wrote last.
        signal: What was not finite.
        bystander: It did nothing wrong, but shared a worker with one that did.
        bad_input: What it raised is for the user to correct.
    """

    kind: str
    cause: str
    log: str = ""
    signal: str | None = None
    bystander: bool = False
    bad_input: bool = False


@dataclass
class Replies:
    """What came of a request. `orphans` are all other instances of the workers that died."""

    answers: dict[int, Any] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    orphans: dict[int, Failure] = field(default_factory=dict)


def pickled(what: str, value: object) -> bytes:
    try:
        return cloudpickle.dumps(value)  # type: ignore[no-any-return]
    except Exception as error:  # An object's own __reduce__ may raise anything.
        raise InputError(
            f"{what} cannot be sent to another process: {error}. Create locks, files, "
            "connections and loaded libraries inside the environment, or in a module of their own."
        ) from None


def write_request(operation: str, indices: list[int], arguments: Arguments) -> bytes:
    if isinstance(arguments, np.ndarray):  # NumPy's own pickles take five times as long.
        rows = arguments.take(indices, 0)
        return pickle.dumps((operation, indices, (rows.shape, rows.dtype.str, rows.tobytes())))
    return pickle.dumps((operation, indices, [arguments[index] for index in indices]))


def read_request(message: bytes) -> tuple[str, list[int], Iterable[Any]]:
    operation, indices, arguments = pickle.loads(message)
    if isinstance(arguments, tuple):
        shape, dtype, content = arguments
        arguments = np.ndarray(shape, dtype, bytearray(content))
    return operation, indices, arguments


def unpickled(argument: Any) -> Any:
    """One of `Arguments`, as it was given."""
    return pickle.loads(argument) if type(argument) is bytes else argument
