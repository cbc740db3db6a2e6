import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from plants import EVERYTHING, SWING
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import simduct as sd


@pytest.mark.parametrize("mode", AutoresetMode)
def test_it_equals_stable_baselines_own_batch(mode):
    ours = sd.to_sb3(sd.make_vec(EVERYTHING, SWING, 4, autoreset_mode=mode, copy=False))
    theirs = DummyVecEnv([lambda: Monitor(sd.make(EVERYTHING, SWING))] * 4)
    ours.seed(3), theirs.seed(3)
    found, expected = [ours.reset()], [theirs.reset()]
    episodes = 0
    for actions in np.random.default_rng(0).uniform(-1, 1, (40, 4, 3)):
        (*own, own_infos), (*other, other_infos) = ours.step(actions), theirs.step(actions)
        found, expected = found + own, expected + other
        for info, reference in zip(own_infos, other_infos, strict=True):
            assert info.keys() == reference.keys()
            assert info["TimeLimit.truncated"] == reference["TimeLimit.truncated"]
            if "episode" in info:
                episodes += 1
                assert np.array_equal(
                    info["terminal_observation"], reference["terminal_observation"]
                )
                assert info["episode"]["l"] == reference["episode"]["l"]
                assert info["episode"]["r"] == pytest.approx(reference["episode"]["r"], abs=1e-5)
    assert episodes > 8
    for pair in zip(found, expected, strict=True):
        assert np.array_equal(*pair)


@pytest.mark.slow
def test_stable_baselines_learns_on_it():
    envs = VecNormalize(sd.to_sb3(sd.make_vec("simduct/CartPole-v0", num_envs=32)))
    learner = PPO("MlpPolicy", envs, 2e-3, n_steps=32, batch_size=256, n_epochs=4, seed=0)
    assert evaluate_policy(learner.learn(12_000), envs, 32)[0] > 80
