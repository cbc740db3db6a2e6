"""Stored seeds must give the numbers that release 0.1.0 gave."""

import numpy as np

from simduct.kernel import draws


def test_a_draw_of_the_loop():
    with np.errstate(over="ignore"):
        assert draws.uniform(np.uint64(12345), draws.stream_of("start", "x")) == 0.6144263943245407


def test_the_draws_of_a_live_task():
    found = draws.uniform_array([0, 7, 2**64 - 1], [0, 1, 2], 3)
    assert found.tolist() == [0.32116735005664443, 0.8168582836174967, 0.2815569767288524]
