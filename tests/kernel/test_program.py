"""Actions, observations and starts, each against values worked out by hand."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from plants import SLIDER, play, slider, slider_task
from scipy import stats

import simduct as sd


def actuated(*limits, **options):
    return slider(actions={"speed": sd.Signal("m/s", *limits, **options)}, horizon=None)


def test_actions_are_scaled_and_clipped():
    env = actuated(2, 10)
    assert env.action_space == spaces.Box(-1, 1, (1,), np.float64)
    assert play(env, [-1, 0, 0.5, 7], "speed") == [2, 6, 8, 10]


def test_physical_actions():
    env = actuated(2, 10, scaled=False)
    assert env.action_space == spaces.Box(2, 10, (1,), np.float64)
    assert play(env, [3, -5, 11], "speed") == [3, 2, 10]


def test_discrete_actions():
    env = actuated(levels=[5, -1, 2])
    assert env.action_space == spaces.Discrete(3)
    assert play(env, [0, 1, 2], "speed") == [5, -1, 2]
    both = slider(actions={"speed": sd.Signal(levels=[1, 2, 3]), "gain": sd.Signal(levels=[0, 4])})
    assert both.action_space == spaces.MultiDiscrete([3, 2])
    assert both.step([2, 1])[1] == 6


def test_slew_starts_from_the_safe_value_in_every_episode():
    env = actuated(-4, 4, slew=2, safe=-1)
    assert play(env, [1, 1, 1, -1], "speed") == [0, 1, 2, 1]
    env.reset()
    assert play(env, [1], "speed") == [0]


def test_a_delayed_action_waits_and_is_forgotten_by_a_reset():
    env = actuated(-1, 1, delay=1.0, safe=0.25)
    assert play(env, [1, -1, 0.5, 0.5], "speed") == [0.25, 0.25, 1, -1]
    env.reset()
    assert play(env, [0, 0, 0], "speed") == [0.25, 0.25, 0]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=10))
def test_no_actions_break_the_range_or_the_slew(actions):
    commands = np.array([0, *play(actuated(-1, 3, slew=1.5), actions, "speed")])
    assert ((commands >= -1) & (commands <= 3)).all()
    assert np.abs(np.diff(commands)).max() <= 0.75 + 1e-12


def test_the_applied_command_can_be_observed():
    speed = sd.Signal("m/s", -4, 4, slew=2)
    assert slider(actions={"speed": speed}, observations={"speed": speed}).step([1])[0] == 0.25


@pytest.mark.parametrize(
    ("options", "low", "high", "seen"),
    [
        ({}, -1, 1, [0, 1, 1]),
        ({"scaled": False}, 0, 2, [1, 2, 2]),
        ({"clipped": False}, -np.inf, np.inf, [0, 1, 2]),
    ],
)
def test_observations(options, low, high, seen):
    env = slider(observations={"position": sd.Signal("m", 0, 2, **options)}, dtype="float32")
    observations, rewards, *_ = zip(*(env.step([1]) for _ in range(3)), strict=True)
    assert env.observation_space == spaces.Box(low, high, (1,), np.float32)
    assert np.concatenate(observations).tolist() == seen
    assert observations[0].dtype == np.float32
    assert rewards == (1, 2, 3)


def many(**changes):
    envs = sd.make_vec(slider_task(**changes), SLIDER, 1000, compile=False)
    return envs, envs.reset(seed=0)[0][:, 0]


def test_noise_is_gaussian_fresh_and_only_in_the_observation():
    envs, first = many(observations={"position": sd.Signal("m", noise=0.3)})
    second, rewards, *_ = envs.step(np.zeros((1000, 1)))
    assert stats.kstest(first, stats.norm(0, 0.3).cdf).pvalue > 0.01
    assert abs(np.corrcoef(first, second[:, 0])[0, 1]) < 0.1
    assert not rewards.any()


@pytest.mark.parametrize(
    ("start", "law"),
    [(sd.Uniform(100, 300, "cm"), stats.uniform(1, 2)), (sd.Normal(5, 2), stats.norm(5, 2))],
)
def test_starts_follow_their_distribution(start, law):
    envs, positions = many(start={"position": start, "gain": sd.Uniform(0, 1)})
    assert stats.kstest(positions, law.cdf).pvalue > 0.01
    assert abs(np.corrcoef(positions, envs.signals()["gain"])[0, 1]) < 0.1


def test_choices_and_starts_that_follow_from_others():
    envs, positions = many(start={"position": lambda gain: 2 * gain, "gain": sd.Choice([1, 5, 7])})
    values, counts = np.unique(positions, return_counts=True)
    assert values.tolist() == [2, 10, 14]
    assert stats.chisquare(counts).pvalue > 0.01
    assert (envs.step(np.ones((1000, 1)))[0][:, 0] == 1.5 * positions).all()


def chasing(**options):
    return slider(
        start={"target": sd.Uniform(0, 1, "m", every=1.5)},
        observations={"target": "m"},
        rewards=[lambda target: target],
        **options,
    )


def test_a_changing_target_is_seen_before_it_is_rewarded():
    env = chasing()
    seen, rewards = [env.signals()["target"]], []
    for _ in range(7):
        observation, reward, *_ = env.step([0])
        seen, rewards = [*seen, observation[0]], [*rewards, reward]
    assert rewards == seen[:-1]
    assert np.flatnonzero(np.diff(seen)).tolist() == [2, 5]


def test_options_choose_start_values_for_one_episode():
    env = chasing(options={"target": "25 cm", "position": 3})
    assert play(env, [0] * 7, "target") == [0.25] * 7
    assert env.signals()["position"] == 3
    assert env.reset()[0] != 0.25
    assert env.signals()["position"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"postion": 1}, 'Did you mean "position"'),
        ({"position": [1, 2]}, "has the shape"),
        ({"position": np.nan}, "must be finite"),
        ({"position": "1 V"}, "cannot be converted"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sd.InputError, match=message):
        slider(options=options)
