"""An environment with spaces of every kind, which a learner solves in a moment."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Echo(gymnasium.Env):
    """Pays for the answer that belongs to the cue."""

    observation_space = spaces.Dict(cue=spaces.Discrete(2, start=5), idle=spaces.Box(0, 1, (2, 2)))

    def __init__(self, space, answers):
        self.action_space, self.answers = space, np.array(answers)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return {"cue": 5 + self.cue, "idle": np.zeros((2, 2), np.float32)}, {}

    def step(self, action):
        assert action in self.action_space
        reward = -np.abs(action - self.answers[self.cue]).sum()
        return self.reset()[0], float(reward), True, False, {}
