import numpy as np
from plants import SLIDER, slider_task

import simduct as sd
from simduct.learn.algorithms.ppo.stagger import Staggered


def test_first_episodes_are_cut_evenly_and_later_ones_are_whole():
    envs = Staggered(sd.make_vec(slider_task(horizon=8), SLIDER, 4, compile=False), 8)
    envs.reset(seed=0)
    steps = [envs.step(np.ones((4, 1))) for _ in range(20)]
    positions = np.array([step[0][:, 0] for step in steps]).T.tolist()
    for index, first in enumerate([8, 2, 4, 6]):
        assert positions[index] == [*range(1, first + 1), *range(9), *range(9)][:20]
        assert [step[1][index] for step in steps] == positions[index]
        ends = [count for count, step in enumerate(steps, 1) if step[3][index]]
        assert ends[:2] == [first, first + 9]
