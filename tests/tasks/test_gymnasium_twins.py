"""CartPole, Pendulum and Ant against Gymnasium's, transition by transition."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

import simduct  # noqa: F401

STATES = {"CartPole": ["position", "velocity", "angle", "spin"], "Pendulum": ["angle", "spin"]}


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", pytest.param("Ant-v5", marks=pytest.mark.slow)]
)
def test_spaces_and_horizon(name):
    ours, theirs = gymnasium.make(f"simduct/{name[:-3]}-v0"), gymnasium.make(name)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
    assert ours.spec.reward_threshold == theirs.spec.reward_threshold


@pytest.mark.parametrize("name", STATES)
def test_transitions_rewards_and_endings(name):
    ours, theirs = gymnasium.make(f"simduct/{name}-v0"), gymnasium.make(f"{name}-v1")
    ours.action_space.seed(0)
    for episode in range(30):
        theirs.reset(seed=episode)
        theirs.unwrapped.state = theirs.unwrapped.state * (1, 4)[episode % 2]
        start = dict(zip(STATES[name], theirs.unwrapped.state, strict=True))
        ours.reset(options=start)
        ended = False
        while not ended:
            theirs.unwrapped.state = np.array([ours.unwrapped.signals()[s] for s in STATES[name]])
            action = ours.action_space.sample() * (1.5 if name == "Pendulum" else 1)
            found, expected = ours.step(action), theirs.step(action)
            np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=1e-6)
            assert found[1] == pytest.approx(expected[1], abs=1e-6)
            assert found[2:] == expected[2:]
            ended = found[2] or found[3]


def test_ant_plays_whole_episodes_bit_for_bit():
    ours, theirs, falls = gymnasium.make("simduct/Ant-v0"), gymnasium.make("Ant-v5"), 0
    ours.action_space.seed(0)
    for episode in range(6):
        first, _ = theirs.reset(seed=episode)
        data = theirs.unwrapped.data
        start = {"coordinates": data.qpos, "velocities": data.qvel}
        np.testing.assert_array_equal(ours.reset(options=start)[0], first)
        ended = False
        while not ended:
            action = ours.action_space.sample()
            found, expected = ours.step(action), theirs.step(action)
            np.testing.assert_array_equal(found[0], expected[0])
            assert found[1] == pytest.approx(expected[1], abs=1e-6)
            assert found[2:4] == expected[2:4]
            ended, falls = found[2] or found[3], falls + found[2]
    assert falls


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Ant-v5"])
def test_start_distributions(name):
    ours, env = gymnasium.make(f"simduct/{name[:-3]}-v0"), gymnasium.make(name)
    ours, theirs = ([each.reset(seed=seed)[0] for seed in range(1000)] for each in (ours, env))
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 0.001
