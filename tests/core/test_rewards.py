import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plants import slider

import simduct as sd


def test_tolerance():
    assert sd.tolerance(1.5, 1, 2, margin=3) == 1
    assert sd.tolerance(5, 1, 2, margin=3) == pytest.approx(0.1)
    assert sd.tolerance(-2, 1, 2, margin=3) == pytest.approx(0.1)
    assert sd.tolerance(2.001, 1, 2) == 0
    assert np.isnan(sd.tolerance(np.nan, 1, 2))


@given(st.floats(0, 1e6), st.floats(0, 1e6), st.floats(1e-3, 1e3))
def test_tolerance_is_bounded_and_falls_with_distance(near, extra, margin):
    assert 0 <= sd.tolerance(near + extra, margin=margin) <= sd.tolerance(near, margin=margin) <= 1


@given(st.lists(st.floats(-1, 1), max_size=4))
def test_shaping_pays_the_same_on_every_way_to_an_end(detour):
    env = slider(
        horizon=None,
        rewards=[sd.Shaping(lambda position: 3 + position**2, discount=0.9)],
        ends=[lambda position: position > 7],
        start={"position": 2},
    )
    total, ended, step = 0.0, False, 0
    while not ended:
        _, reward, ended, _, _ = env.step([detour[step] if step < len(detour) else 1])
        total, step = total + 0.9**step * reward, step + 1
    assert total == pytest.approx(-(3 + 2**2))
