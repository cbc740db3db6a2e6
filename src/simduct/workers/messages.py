"""The requests that the parent sends to a worker, and the replies that come back.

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
    "get_rng": "step",
    "close": "close",
}
"""Each operation, and the timeout that it falls under."""

_HEADER_SIZE = 8  # The bytes that give the length of a request's header.
_SENT_WHOLE = 1 << 15  # Bytes. A smaller array is quicker to send to every worker than to divide.

Arguments: TypeAlias = Array | Sequence[bytes] | Mapping[int, bytes]
"""The arguments of a request: for each instance, a row of an array or a pickle."""

Attributes: TypeAlias = Mapping[str, tuple[bytes, int]]
"""Assignments by attribute name: the pickled name and value, and how many wrappers deep it went."""


class EnvDescription(NamedTuple):
    """The answer to "open": an environment's spaces, metadata and generator state.

    `spec` is JSON from which Gymnasium can make the environment again, if there is such a recipe.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    metadata: dict[str, Any]
    render_mode: str | None
    spec: str | None
    rng: Any


class EpisodeStart(NamedTuple):
    """The argument of "reset". If `rng` is given, the generator is first set to that state."""

    seed: int | None = None
    options: dict[str, Any] | None = None
    rng: Any = None


class StepExtras(NamedTuple):
    """The parts of a reset's or step's result that do not fit the `ResultBuffer`.

    Most steps have none, and then send no answer.

    Attributes:
        objects: The parts of the observation that are not arrays.
        rng: The generator's state after an episode's last step.
        final: The observation of an episode's last step, as the environment returned it.
    """

    info: dict[str, Any]
    objects: tuple[Any, ...]
    rng: Any = None
    final: Any = None


class ReplayScript(NamedTuple):
    """The argument of "replay": everything that has been done in an episode so far.

    Attributes:
        digests: The checksums of the results of the reset and of each step.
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
    """The results of one request, by the index of the instance.

    Attributes:
        answers: What the instances that succeeded returned, unless that was None.
        failures: Why the instances that faulted have no answer.
        bystanders: A failure for each other instance of the workers that died, asked or not.
    """

    def __init__(self) -> None:
        self.answers: dict[int, Any] = {}
        self.failures: dict[int, Failure] = {}
        self.bystanders: dict[int, Failure] = {}

    def take(self, answers: Mapping[int, bytes]) -> None:
        """Unpickle a worker's answers. One that cannot be unpickled becomes a failure."""
        for index, content in answers.items():
            try:
                self.answers[index] = unpickled(content)
            except Exception as error:  # An object's own __setstate__ may raise anything.
                cause = f"what the environment returned cannot be unpickled: {error!r}"
                self.failures[index] = Failure("error", cause)

    def record_death(self, culprit: int, failure: Failure, members: Sequence[int]) -> None:
        """Record that the worker which held `members` died while it was serving `culprit`."""
        self.failures.setdefault(culprit, failure)
        cause = f"it shared a worker with instance {culprit}: {failure.cause}"
        for index in set(members) - set(self.failures):
            self.bystanders[index] = Failure(failure.kind, cause, bystander=True)

    def merge(self, other: "Replies") -> None:
        """Add the answers and failures of another request, but not its bystanders."""
        self.answers |= other.answers
        self.failures |= other.failures


def write_request(operation: str, indices: Sequence[int], arguments: Arguments) -> bytes:
    """Encode a request as a header followed by the arguments.

    Only the arguments change from step to step, so the header is cached.
    """
    if not isinstance(arguments, np.ndarray):
        own = pickle.dumps([arguments[index] for index in indices])
        return _write_header(operation, tuple(indices), None, None) + own
    if arguments.nbytes > _SENT_WHOLE:
        return write_request(operation, indices, {i: pickle.dumps(arguments[i]) for i in indices})
    header = _write_header(operation, tuple(indices), arguments.shape, arguments.dtype)
    return header + arguments.tobytes()


def read_request(message: bytes) -> tuple[str, Sequence[int], Array | dict[int, bytes]]:
    """Decode a request into its operation, its instances and their arguments."""
    end = _HEADER_SIZE + int.from_bytes(message[:_HEADER_SIZE])
    operation, indices, shape, dtype = _read_header(message[_HEADER_SIZE:end])
    if shape is None:
        return operation, indices, dict(zip(indices, pickle.loads(message[end:]), strict=True))
    return operation, indices, np.ndarray(shape, dtype, bytearray(message[end:]))


@functools.lru_cache(256)
def _write_header(*parts: Any) -> bytes:
    content = pickle.dumps(parts)
    return len(content).to_bytes(_HEADER_SIZE) + content


_read_header = functools.lru_cache(16)(pickle.loads)
