"""Derives seeds for training, validation and evaluation from ranges that never overlap.

Instance `i` of a batch has the seed `s + i`, so the seeds 0 and 1 would share all instances but
one. Each is therefore spread out over a range of its purpose's own. All stay below 2^32, which is
the most that older environments accept.
"""

import numpy as np

from simduct.core.errors import require_count

_HALF = 2**31
_ROOM = 2**24  # For the instances and episodes that count up from a first seed.


def training_seed(seed: int, restarts: int = 0) -> int:
    """Return the first seed of training. Each restart that loses its episodes gets another."""
    return _spread(seed, [0, restarts] if restarts else [0]) % (_HALF - _ROOM)


def refinement_seed(seed: int) -> int:
    """Return the first seed of training's last stage, from the same range as `training_seed`."""
    return _spread(seed, [3]) % (_HALF - _ROOM)


def evaluation_seed(seed: int) -> int:
    """Return the first seed of the final evaluation, from the upper half of all seeds."""
    return _HALF + _spread(seed, [1]) % (_HALF - _ROOM)


def validation_seed(seed: int) -> int:
    """Return the first seed of validation, from a range that training leaves unused."""
    return _HALF - _ROOM // 2 + _spread(seed, [2]) % (_ROOM // 4)


def _spread(seed: int, purpose: list[int]) -> int:
    seed = require_count("The seed", seed, 2**64 - 1, least=0)
    return int(np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1)[0])
