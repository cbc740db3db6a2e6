"""Random numbers without a generator's state.

A draw is a hash of the seed, the episode, the step and a stream that is named after its signal.
So it cannot depend on the batch, the threads, or any other draw.
"""

import hashlib
import math

import numpy as np

from simduct.core.values import Floats
from simduct.kernel import rows
from simduct.kernel.primitives import cosine

# The constants of SplitMix64 (Steele, Lea and Flood, 2014), and two more odd ones.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_PER_EPISODE = np.uint64(0xC2B2AE3D27D4EB4F)
_PER_STEP = np.uint64(0xD1B54A32D192ED03)


def stream_of(purpose: str, name: str) -> int:
    """The stream of a signal's first element. Its other elements count up from there."""
    digest = hashlib.blake2b(f"{purpose} {name}".encode(), digest_size=7).digest()
    return int.from_bytes(digest, "little")


def _mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


def key_of(x: Floats, i: int) -> np.uint64:
    """The key for all draws of lane `i` in its present step."""
    seed = np.uint64(int(x[rows.SEED_HIGH, i])) << np.uint64(32) | np.uint64(
        int(x[rows.SEED_LOW, i])
    )
    episode, step = np.uint64(int(x[rows.EPISODE, i])), np.uint64(int(x[rows.STEP, i]))
    return _mix(seed * _GOLDEN + episode * _PER_EPISODE + step * _PER_STEP)


def uniform(key: np.uint64, stream: int) -> float:
    """From 0 up to, but never, 1."""
    return float(np.int64(_mix(key + np.uint64(stream) * _GOLDEN) >> np.uint64(11))) * 2.0**-53


def normal(key: np.uint64, stream: int) -> float:
    """A standard Gaussian, by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(key, stream)))
    return radius * cosine(math.tau * uniform(key, ~stream))
