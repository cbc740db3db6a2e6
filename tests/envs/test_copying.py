"""A pickled or copied environment goes on exactly as its original does."""

import copy
import pickle
import textwrap

import gymnasium
import numpy as np
import pytest
from foreign import Cart
from plants import ROOT, SLIDER, python, slider_task
from troubled import Walk

import simduct as sd
from simduct.core.catalogue import LIVE_TASKS, PROBLEMS
from simduct.faults.incidents import load_incident

ON_EQUATIONS = [name for name in PROBLEMS if name != "simduct/Ant-v0"]


def round_trip(env):
    return pickle.loads(pickle.dumps(env))


def assert_continues(env, twin, steps=4):
    env.action_space.seed(0)
    for _ in range(2):
        for _ in range(steps):
            action = env.action_space.sample()
            np.testing.assert_equal(twin.step(action), env.step(action))
        np.testing.assert_equal(twin.reset(), env.reset())


@pytest.mark.parametrize("name", [*ON_EQUATIONS, *LIVE_TASKS])
@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_every_catalogue_task_is_pickled_in_mid_episode(name, make):
    env = make(name, **({"compile": False} if name in PROBLEMS else {}))
    env.reset(seed=3)
    env.action_space.seed(1)
    env.step(env.action_space.sample())
    assert_continues(env, round_trip(env))


@pytest.mark.slow
def test_a_task_on_a_simulator_is_pickled_before_its_first_reset():
    env = sd.make("simduct/Ant-v0", compile=False)
    twin = round_trip(env)
    np.testing.assert_equal(twin.reset(seed=0), env.reset(seed=0))
    assert_continues(env, twin)


def test_agents_are_pickled_in_mid_episode():
    env = sd.make_parallel("simduct/Fleet-v0", compile=False)
    env.reset(seed=0)
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}
    env.step(actions)
    np.testing.assert_equal(round_trip(env).step(actions), env.step(actions))


@pytest.mark.parametrize("clone", [round_trip, copy.deepcopy])
def test_lambdas_and_closures_are_copied(clone):
    gain = 3.0
    model = sd.Equations(
        lambda position, speed: gain * speed, states={"position": "m"}, inputs={"speed": "m/s"}
    )
    task = slider_task(rewards=[lambda position: -gain * position], horizon=3)
    envs = sd.make_vec(task, model, 3, compile=False, copy=False)
    envs.reset(seed=0)
    envs.step(np.ones((3, 1)))
    assert_continues(envs, clone(envs), steps=9)


def test_the_incident_of_a_copy_names_its_task():
    twin = round_trip(sd.make("simduct/CartPole-v0", compile=False))
    twin.reset(seed=0, options={"pole_mass": -1})
    twin.step(1)
    assert load_incident(twin.incidents[0]).target == "simduct/CartPole-v0"


def test_what_runs_elsewhere_is_refused(supervise):
    env = sd.make(slider_task(), Cart(thread_safe=True), compile=False)
    env.reset()
    for clone in (round_trip, copy.deepcopy):
        with pytest.raises(sd.InputError, match=r"^An environment cannot be copied while"):
            clone(env)
    with pytest.raises(sd.InputError, match="call supervise again"):
        round_trip(supervise([Walk]))


@pytest.mark.slow
def test_a_compiled_task_whose_variable_has_changed_is_not_copied():
    gain = 1.0
    env = sd.make(slider_task(rewards=[lambda position: gain * position]), SLIDER)
    env.reset(seed=0)
    gain = 2.0
    for clone in (round_trip, copy.deepcopy):
        with pytest.raises(sd.InputError, match="has changed since"):
            clone(env)
    gain = 1.0
    assert_continues(env, round_trip(env))


SCRIPT = """
    import math, pickle, sys, simduct
    from plants import SLIDER, slider_task
    GAIN = 0.3
    def helper(x):
        return math.tanh(GAIN * x)
    env = simduct.make(slider_task(rewards=[lambda position: helper(position)]), SLIDER)
    env.reset(seed=5)
    env.step([1.0])
    with open(sys.argv[1], "wb") as file:
        pickle.dump(env, file)
        pickle.dump([env.step([0.5]), env.reset()], file)
"""


@pytest.mark.slow
def test_a_scripts_compiled_task_goes_on_in_another_process(tmp_path):
    done = python("-c", textwrap.dedent(SCRIPT), tmp_path / "env", cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr
    with (tmp_path / "env").open("rb") as file:
        env, expected = pickle.load(file), pickle.load(file)
    np.testing.assert_equal([env.step([0.5]), env.reset()], expected)
