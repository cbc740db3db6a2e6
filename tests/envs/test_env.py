import copy
import pickle
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.utils.env_checker import check_env
from plants import SLIDER, python, slider, slider_task
from stable_baselines3.common import env_checker

import simduct as sd


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CartPoleContinuous", "PointNav", "MotorSpeed"])
def test_both_checkers_pass_without_warnings(name):
    env = gymnasium.make(f"simduct/{name}-v0")
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
        env_checker.check_env(env)


def test_both_flags_are_evaluated_on_the_last_step():
    env = slider(horizon=2, ends={"far": lambda position: position > 1.5}, details=True)
    assert env.step([1])[2:4] == (False, False)
    assert env.step([1])[2:] == (True, True, {"rewards": {"far": 2}, "ends": {"far": True}})
    with pytest.raises(ResetNeeded):
        env.step([1])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([np.nan], 'action "speed" is nan, but must be finite'),
        ([np.inf], "must be finite"),
        ([1, 1], r"must have the shape \(1,\), not \(2,\)"),
        ("fast", "must be an array of numbers"),
        (None, "must be an array of numbers"),
    ],
)
def test_a_bad_action_raises_before_anything_advances(action, message):
    env = slider()
    with pytest.raises(sd.InputError, match=message):
        env.step(action)
    assert env.signals()["time"] == 0
    assert env.step([1])[1] == 1


@pytest.mark.parametrize("action", [2, -1, 0.5, np.nan, 2**32])
def test_a_bad_discrete_action(action):
    env = sd.make("simduct/CartPole-v0")
    env.reset()
    with pytest.raises(sd.InputError):
        env.step(action)


def test_use_before_reset_and_after_close():
    env = sd.make(slider_task(), SLIDER, compile=False)
    with pytest.raises(ResetNeeded):
        env.step([0])
    env.close()
    env.close()
    with pytest.raises(ClosedEnvironmentError):
        env.reset()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_like_its_original(clone):
    env = sd.make("simduct/CartPole-v0")
    env.reset(seed=3)
    env.step(1)
    twin = clone(env)
    assert env.step(0)[0].tolist() == twin.step(0)[0].tolist()
    assert env.reset()[0].tolist() == twin.reset()[0].tolist()


@pytest.mark.slow
def test_gymnasium_can_change_the_horizon():
    env = gymnasium.make("simduct/Pendulum-v0", max_episode_steps=300)
    envs = gymnasium.make_vec("simduct/Pendulum-v0", 2, max_episode_steps=300)
    env.reset(), envs.reset()
    assert [env.step([0])[3] for _ in range(300)].index(True) == 299
    assert [envs.step([[0], [0]])[3].all() for _ in range(300)].index(True) == 299


def test_importing_simduct_loads_nothing_heavy():
    heavy = {"torch", "numba", "pint", "pygame", "mujoco", "ray", "stable_baselines3"}
    done = python("-c", f"import sys, simduct; print({heavy} & set(sys.modules))")
    assert done.stdout == "set()\n"
