"""The comparison of a compiled loop with plain Python raises no alarm where rounding decides."""

import math

import numpy as np
import pytest
from expressions import make, task_with

from simduct.check.environment.compiled import _compared_env
from simduct.check.environment.contract import FlawError

TENTHS, PRIZES = np.full(10, 0.1), np.array([1.0, 2.0, 3.0])


def tied_at_whole_seconds(time):
    """NumPy adds in pairs, which gives 1, and compiled code in order, which gives a little less."""
    return float(np.sum(TENTHS) * time >= 1) + (math.cos(math.pi * time / 3) > 0.5)


def differs_in_a_cell(x):
    """Compiled, a variable has one type, here float, whichever value it holds."""
    prize = 5 if x == 2 else PRIZES[int(x)]
    return prize + 10 * (not isinstance(prize, int))


@pytest.mark.slow
def test_a_tie_at_whole_numbers_is_no_flaw_but_a_difference_at_an_index_is():
    task = task_with(rewards=[tied_at_whole_seconds, differs_in_a_cell])
    env = _compared_env(lambda: make(task, compile=True))
    env.reset(options={"x": 1})
    for _ in range(5):
        env.step([1.0])
    env.reset(options={"x": 2})
    with pytest.raises(FlawError, match=r'"differs_in_a_cell" is 15 compiled, but 5'):
        env.step([1.0])
