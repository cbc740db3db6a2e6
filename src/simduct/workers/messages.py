"""What the parent and a worker say to each other.

A request is an operation, the instances that it is for, and an argument for each. The worker sends
a message at once for each instance that fails, so that a later crash cannot hide it, and then one
with all the answers. Pickles pass only between a parent and the children that it started.
"""

import functools
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from simduct.core.values import Array
from simduct.faults.failure import Failure
from simduct.workers.pickling import unpickled

DEADLINES = {
    "open": "start",
    "reset": "reset",
    "step": "step",
    "replay": "reset",
    "call": "reset",
    "assign": "reset",
    "recall": "step",
    "close": "close",
}
"""Each operation, and the timeout that it falls under."""

_HEADING = 8  # Bytes that give its length.
_SENT_WHOLE = 1 << 15  # Bytes. A smaller array is quicker to send to every worker than to divide.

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


class EpisodeStart(NamedTuple):
    """The argument of "reset". If there is an `rng`, the environment's is first set to it."""

    seed: int | None = None
    options: dict[str, Any] | None = None
    rng: Any = None


class Outcome(NamedTuple):
    """What the board cannot hold of a reset or a step. Most steps have none.

    Attributes:
        objects: The parts of the observation that are not arrays.
        rng: The generator's state after an episode's last step.
        final: That step's observation, as the environment returned it.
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

    start: EpisodeStart
    actions: Sequence[Any]
    digests: Sequence[int]
    events: Sequence[tuple[int, str, bytes]]


class Raised(NamedTuple):
    """The answer to a call or an assignment that raised, which is no fault of the simulation."""

    error: Exception


class Replies:
    """What came of a request. `orphans` are all other instances of the workers that died."""

    def __init__(self) -> None:
        self.answers: dict[int, Any] = {}
        self.failures: dict[int, Failure] = {}
        self.orphans: dict[int, Failure] = {}

    def take(self, answers: Mapping[int, bytes]) -> None:
        for index, content in answers.items():
            try:
                self.answers[index] = unpickled(content)
            except Exception as error:  # An object's own __setstate__ may raise anything.
                cause = f"what the environment returned cannot be unpickled: {error!r}"
                self.failures[index] = Failure("error", cause)

    def blame(self, culprit: int, failure: Failure, members: Sequence[int]) -> None:
        """For the death of the worker that held `members`."""
        self.failures.setdefault(culprit, failure)
        cause = f"it shared a worker with instance {culprit}: {failure.cause}"
        for index in set(members) - set(self.failures):
            self.orphans[index] = Failure(failure.kind, cause, bystander=True)

    def absorb(self, other: "Replies") -> None:
        self.answers |= other.answers
        self.failures |= other.failures


def write_request(operation: str, indices: Sequence[int], arguments: Arguments) -> bytes:
    """A heading, and then the arguments. From step to step, only those change."""
    if not isinstance(arguments, np.ndarray):
        own = pickle.dumps([arguments[index] for index in indices])
        return _write_heading(operation, tuple(indices), None, None) + own
    if arguments.nbytes > _SENT_WHOLE:
        return write_request(operation, indices, {i: pickle.dumps(arguments[i]) for i in indices})
    heading = _write_heading(operation, tuple(indices), arguments.shape, arguments.dtype)
    return heading + arguments.tobytes()


def read_request(message: bytes) -> tuple[str, Sequence[int], Array | dict[int, bytes]]:
    end = _HEADING + int.from_bytes(message[:_HEADING])
    operation, indices, shape, dtype = _read_heading(message[_HEADING:end])
    if shape is None:
        return operation, indices, dict(zip(indices, pickle.loads(message[end:]), strict=True))
    return operation, indices, np.ndarray(shape, dtype, bytearray(message[end:]))


@functools.lru_cache(256)
def _write_heading(*parts: Any) -> bytes:
    content = pickle.dumps(parts)
    return len(content).to_bytes(_HEADING) + content


_read_heading = functools.lru_cache(16)(pickle.loads)
