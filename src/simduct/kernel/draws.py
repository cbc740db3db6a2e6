"""A counter-based random number generator, which has no state to store.

In the loop, a draw is a hash of the seed, the episode, the step and a stream that is named after
its signal. So it cannot depend on the batch, the threads, or any other draw. Live tasks use
`uniform_array`. Stored seeds rely on these exact numbers.
"""

import hashlib
import math
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.values import Array, Floats
from simduct.kernel import rows
from simduct.kernel.primitives import cosine

# The constants of SplitMix64 (Steele, Lea and Flood, 2014), and two more odd ones.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_PER_EPISODE = np.uint64(0xC2B2AE3D27D4EB4F)
_PER_STEP = np.uint64(0xD1B54A32D192ED03)

_Words = TypeVar("_Words", np.uint64, Array)


def stream_of(purpose: str, name: str) -> int:
    """Return the number that sets a signal's random draws for one `purpose` apart from others.

    It is a hash of both names, and serves the signal's first element. Further elements count up.
    """
    digest = hashlib.blake2b(f"{purpose} {name}".encode(), digest_size=7).digest()
    return int.from_bytes(digest, "little")


# Whether an episode of a `PreparedTask` begins at one of its points, and at which.
SHARE_STREAM, POINT_STREAM = stream_of("points", "share"), stream_of("points", "choice")


def _mix(z: _Words) -> _Words:
    """Return SplitMix64's output function of a 64-bit word, or of each word in an array."""
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    mixed: _Words = z ^ (z >> np.uint64(31))
    return mixed


def key_of(x: Floats, i: int) -> np.uint64:
    """Return the key for all draws of lane `i` of the block `x` in its present step."""
    seed = np.uint64(int(x[rows.SEED_HIGH, i])) << np.uint64(32) | np.uint64(
        int(x[rows.SEED_LOW, i])
    )
    episode, step = np.uint64(int(x[rows.EPISODE, i])), np.uint64(int(x[rows.STEP, i]))
    return _mix(seed * _GOLDEN + episode * _PER_EPISODE + step * _PER_STEP)


def uniform(key: np.uint64, stream: int) -> float:
    """Return a draw that is uniform on [0, 1)."""
    word = _mix(key + np.uint64(np.int64(stream)) * _GOLDEN)
    return float(np.int64(word >> np.uint64(11))) * 2.0**-53


def normal(key: np.uint64, stream: int) -> float:
    """Return a draw from the standard normal distribution, by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(key, stream)))
    return radius * cosine(math.tau * uniform(key, ~stream))


def uniform_array(seeds: ArrayLike, *counters: ArrayLike) -> Floats:
    """Return draws on [0, 1) that depend only on `seeds` and `counters`, which broadcast."""
    words = _mix(np.array(seeds, np.uint64, ndmin=1) + _GOLDEN)
    for counter in counters:
        words = _mix((words ^ np.asarray(counter).astype(np.uint64)) + _GOLDEN)
    return np.asarray((words >> 11) * 2.0**-53)
