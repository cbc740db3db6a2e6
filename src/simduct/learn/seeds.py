"""Seeds for training and for evaluation that never meet.

Instance `i` of a batch has the seed `s + i`, so the seeds 0 and 1 would share all instances but
one. Each is therefore spread out: training over the lower half of the range and evaluation over
the upper. All stay below 2^32, which is the most that older environments accept.
"""

import numpy as np

from simduct.core.errors import require_count

_HALF = 2**31
_ROOM = 2**24  # For the instances and episodes that count up from a first seed.


def training_seed(seed: int) -> int:
    return _spread(seed, 0)


def evaluation_seed(seed: int) -> int:
    return _HALF + _spread(seed, 1)


def _spread(seed: int, purpose: int) -> int:
    seed = require_count("The seed", seed, 2**64 - 1, least=0)
    (word,) = np.random.SeedSequence(seed, spawn_key=[purpose]).generate_state(1)
    return int(word) % (_HALF - _ROOM)
