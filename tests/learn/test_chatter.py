"""Chatter and idle play, against plain loops over recorded episodes."""

import dataclasses
import functools
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from plants import EVERYTHING, SLIDER, SWING, slider_task

import simduct as sd
from simduct.learn.algorithms.ppo.learner import PPO
from simduct.learn.command_reader import CommandReader
from simduct.learn.evaluation.chatter import ChatterSums, chatter_of
from simduct.learn.evaluation.scoring import Evaluator, evaluate
from simduct.learn.playing import Playing
from simduct.targets.finding import find_target
from simduct.targets.foreign import ForeignTarget
from simduct.targets.simulated import SimulatedTarget


def plain_chatter(episodes, width):
    """The mean change, travel and reversals of one element, from each episode's commands."""
    changes = [np.diff(each) for each in episodes]
    signs = [np.sign(each[np.abs(each) > 1e-4 * width]) for each in changes]
    count, change = sum(map(len, changes)), np.abs(np.hstack(changes)).mean()
    return change, change / width, sum(np.count_nonzero(np.diff(each)) for each in signs) / count


def in_python(scripted, **changes):
    problem = sd.Problem(slider_task(**changes), SLIDER, scripted=scripted, compile=False)
    return evaluate(SimulatedTarget("slider", problem), None, 4, 0)


@pytest.mark.slow
def test_the_applied_commands_are_counted_in_the_compiled_loop_and_outside_it():
    target = SimulatedTarget("swing", sd.Problem(EVERYTHING, SWING))
    env, episodes = sd.make(EVERYTHING, SWING, compile=False), []
    policy = PPO(sd.make_vec(EVERYTHING, SWING, num_envs=2), sd.Preset(hidden=(16,)), 0).policy()
    policy.weights["actor.1.weight"] *= 300
    policy.weights["actor.1.bias"][0] = 0.5  # So that episodes end early, at different steps.
    policy = type(policy)(policy.weights, policy.observation_space, policy.action_space)
    for seed in range(5, 35):
        observation, ended = env.reset(seed=seed)[0], False
        episodes.append([])
        while not ended:
            observation, _, *ends, _ = env.step(policy(observation))
            episodes[-1].append([env.signals()["torque"], *env.signals()["push"]])
            ended = any(ends)
    assert len(set(map(len, episodes))) > 2
    with closing(Evaluator(target, 30, 5, False, chatter=True)) as evaluator:
        both = evaluator.learned(policy), evaluator.play(lambda: policy)
    for column, (name, width) in enumerate({"torque": 18_000, "push[0]": 2, "push[1]": 3}.items()):
        wanted = plain_chatter([np.array(each)[:, column] for each in episodes], width)
        assert min(wanted) > 0
        for played in both:
            assert dataclasses.astuple(played.score.chatter[name]) == pytest.approx(wanted, 1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_sums_do_not_depend_on_how_an_episode_is_cut_into_parts(seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([0, 1e-7, 1e-4, 0.01, 1], (90, 6, 2))
    commands, lengths = (
        np.cumsum(sizes * random.normal(size=sizes.shape), 0),
        random.integers(1, 91, 6),
    )
    counted, sums = np.arange(90)[:, None] < lengths, ChatterSums(np.tile([2.0, 50], (6, 1)))
    for part in np.split(np.arange(90), np.unique(random.integers(1, 90, 5))):
        sums.add(commands[part], counted[part])
    for column, width in enumerate((2, 50)):
        wanted = plain_chatter([commands[:n, k, column] for k, n in enumerate(lengths)], width)
        assert sums.sums[..., column].sum(0) / (lengths - 1).sum() == pytest.approx(wanted)


def alternating(size):
    return sd.Controller(lambda odd: (1 + size * odd, 1 - odd), memory=["odd"])


@pytest.mark.parametrize(
    ("signal", "size", "wanted"),
    [
        (sd.Signal("m/s", -2, 2), 1, (1, 0.25, 8 / 9)),
        (sd.Signal("m/s", -2, 2), 1e-6, (1e-6, 2.5e-7, 0)),
        (sd.Signal("m/s", -2, 2, slew=0.1), 1, (0.05, 0.0125, 0)),
        (sd.Signal("m/s", levels=[3, -1, 1]), 2, (2, 0.5, 8 / 9)),
        (sd.Signal("m/s", scaled=False), 3, (3, None, 8 / 9)),
    ],
)
def test_an_alternating_command(signal, size, wanted):
    scores = in_python(alternating(size), actions={"speed": signal})
    assert dataclasses.astuple(scores["scripted"].chatter["speed"]) == pytest.approx(wanted)
    assert scores["idle"].chatter["speed"].change == 0


def test_an_episode_of_one_step_has_no_chatter():
    assert in_python(alternating(1), horizon=1)["scripted"].chatter == {}


class Anything(gymnasium.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}


def test_a_foreign_environments_requests_are_counted():
    open_end = np.finfo(np.float32).max
    space = spaces.Dict(gear=spaces.Discrete(5, start=2), push=spaces.Box(0, open_end, (1,)))
    envs = SyncVectorEnv([functools.partial(Anything, space)])
    actions = iter({"gear": np.array([k]), "push": np.float32([[k]])} for k in (2, 6, 6, 4))
    reader = CommandReader(envs)
    steps, sums = (
        Playing(envs, 0, commands=reader).take(lambda _: next(actions), 4),
        ChatterSums(reader.ranges),
    )
    sums.add(steps.commands, steps.valid)
    found = chatter_of(reader, sums.sums, np.array([4.0]))
    assert {name: dataclasses.astuple(each) for name, each in found.items()} == {
        "action['gear']": (2, 0.5, 1 / 3),
        "action['push'][0]": (2, None, 1 / 3),
    }


@pytest.mark.parametrize("space", [spaces.Text(3), spaces.Box(0, 1, (129,)), spaces.Dict()])
def test_other_actions_are_not_counted(space):
    assert CommandReader(SyncVectorEnv([functools.partial(Anything, space)])).names == []


def test_idle_play_gives_the_safe_command():
    scores = in_python(lambda: 2.0, actions={"speed": sd.Signal("m/s", -2, 2, safe=1)})
    assert [*scores] == ["random", "idle", "scripted"]
    assert scores["idle"].mean_return == pytest.approx(sum(0.5 * k for k in range(1, 11)))
    assert scores["scripted"].leads["idle"].mean == pytest.approx(27.5)


def test_each_agent_has_its_own_safe_command_and_range():
    model = sd.Equations(
        lambda speed: speed,
        states={"position": sd.Signal("m", shape=(2,))},
        inputs={"speed": sd.Signal("m/s", shape=(2,))},
    )
    task = slider_task(
        agents=["near", "far"],
        actions={"speed": sd.Signal("m/s", [-1, -4], [1, 4], safe=[1, 3])},
        observations={"position": sd.Signal("m", shape=(2,))},
    )
    scripted = sd.Controller(lambda odd: (np.ones(2) * odd, 1 - odd), memory=["odd"])
    problem = sd.Problem(task, model, scripted=scripted, compile=False)
    scores = evaluate(SimulatedTarget("pair", problem), None, 4, 0)
    assert scores["idle"].mean_return == pytest.approx(2 * 27.5)
    assert scores["scripted"].chatter["speed"].travel == pytest.approx((1 / 2 + 1 / 8) / 2)
    assert scores["scripted"].leads["idle"].episodes == 2


def test_idle_play_that_reaches_the_fault_limit_costs_no_other_its_score(caplog):
    task = slider_task(
        horizon=100,
        start={"luck": sd.Uniform(0, 1)},
        rewards={"pace": lambda speed, luck: 1 / (abs(speed) + (luck > 0.9) * 1e-9)},
    )
    problem = sd.Problem(task, SLIDER, scripted=lambda: 2.0, compile=False)
    scores = evaluate(SimulatedTarget("slider", problem), None, 20, 0, incidents=False)
    assert [*scores] == ["random", "scripted"]
    assert (scores["scripted"].mean_return, scores["scripted"].faults) == (pytest.approx(50), 0)
    assert "idle play gets no score" in caplog.text


@pytest.mark.parametrize(
    ("space", "has_idle"),
    [
        (spaces.Box(-1, 1, (2,)), True),
        (spaces.Dict(a=spaces.Box(0, 1, ())), True),
        (spaces.Box(1, 2, (2,)), False),
        (spaces.Box(0, 3, (2,), np.int64), False),
        (spaces.Discrete(3), False),
    ],
)
def test_only_a_continuous_zero_is_idle_in_a_foreign_environment(space, has_idle):
    assert ForeignTarget("any", Anything).has_idle_action(space) == has_idle


@pytest.mark.slow
def test_idle_play_of_a_foreign_environment_matches_a_plain_loop():
    env, returns = gymnasium.make("Pendulum-v1"), []
    for seed in range(3):
        env.reset(seed=seed)
        returns.append(sum(env.step(np.zeros(1, np.float32))[1] for _ in range(200)))
    with closing(Evaluator(find_target("Pendulum-v1"), 3, 0, False)) as evaluator:
        assert evaluator.rivals()["idle"].returns == pytest.approx(returns)
