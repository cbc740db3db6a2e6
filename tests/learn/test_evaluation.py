import gymnasium
import numpy as np
import pytest
from plants import SLIDER, slider_task

import simduct as sd
from simduct.learn.evaluation.scoring import evaluate
from simduct.targets.finding import find_target
from simduct.targets.simulated import SimulatedTarget


def scores(scripted, episodes=100, **changes):
    problem = sd.Problem(slider_task(**changes), SLIDER, scripted=scripted)
    return evaluate(SimulatedTarget("slider", problem), None, episodes, seed=0)


@pytest.mark.slow
def test_faulted_episodes_are_counted_apart():
    score = scores(
        lambda: 2.0,
        start={"luck": sd.Uniform(0, 1)},
        rewards=[lambda position, luck: position if luck > 0.3 or position < 3 else np.nan],
        episodes=1500,
    )["scripted"]
    assert (score.mean_return, score.std_return, score.mean_length) == (55, 0, 10)
    assert score.episodes + score.faults == 1500
    assert score.faults == pytest.approx(450, abs=60)


def test_random_play_matches_a_plain_loop():
    env, returns = gymnasium.make("CartPole-v1"), []
    env.action_space.seed(0)
    for seed in range(1000):
        env.reset(seed=seed)
        returns.append(1)
        while not env.step(env.action_space.sample())[2]:
            returns[-1] += 1
    score = evaluate(find_target("simduct/CartPole-v0"), None, 1000, 0)["random"]
    assert score.mean_return == pytest.approx(np.mean(returns), abs=1.5)


@pytest.mark.slow
def test_a_controller_sees_only_what_is_observed():
    with pytest.raises(sd.InputError, match='reads "gain", which is not observed'):
        scores(lambda gain: gain)
