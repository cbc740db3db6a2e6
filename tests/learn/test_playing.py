"""A policy inside the compiled loop does exactly what it does through Gymnasium's `step`."""

import dataclasses
import json

import numpy as np
import pytest
from echo import Echo
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from plants import EVERYTHING, SWING

import simduct as sd
from simduct.kernel import history
from simduct.learn.algorithms.ppo.learner import PPO
from simduct.learn.algorithms.ppo.stagger import Staggered
from simduct.learn.networks.actor import compiled_policy
from simduct.learn.playing import Playing
from simduct.learn.training.terms import RewardTermTotals

PRESET = sd.Preset(num_envs=70, rollout=40, hidden=(16,), budgets={"travel": 1.0})


def fragile(position, speed, flaw):
    """It fails at random in some resets, and in some steps."""
    return np.sqrt(flaw) + np.sqrt(1.5 - position) + 0 * speed


FRAGILE = sd.Task(
    period=0.1,
    horizon=None,
    actions={"speed": sd.Signal("m/s", levels=[-1, 0, 1.2])},
    observations={"position": sd.Signal("m")},
    start={"flaw": sd.Uniform(-0.1, 1), "position": sd.Uniform(0, 1)},
    derived={"travel": fragile},
    rewards={"up": lambda position: position},
    ends={"fell": lambda position: position < -2},
)
MOVING = sd.Equations(
    lambda speed: speed, states={"position": "m"}, inputs={"speed": "m/s"}, parameters={"flaw": 0.0}
)


class CountingSteps(VectorWrapper):
    """Counts the steps that Python takes. Without `compiled`, that is all of them."""

    def __init__(self, envs, compiled):
        super().__init__(envs)
        self.count = 0
        self.play_compiled = envs.play_compiled if compiled else None

    def step(self, actions):
        self.count += 1
        return self.env.step(actions)


@pytest.mark.parametrize(("task", "model"), [(EVERYTHING, SWING), (FRAGILE, MOVING)])
def test_rollouts_faults_and_incidents_are_the_same(task, model, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_DEEPEST", 64)  # So that episodes outlast the record of actions.

    def collected(compiled):
        folder = tmp_path / str(compiled)
        batch = sd.make_vec(task, model, num_envs=70, incidents=folder, fault_limit=1000)
        terms = RewardTermTotals(counting := CountingSteps(batch, compiled))
        ppo = PPO(Staggered(terms, 12 if task.horizon else 500), PRESET, 3)
        rollouts = [ppo.collect() for _ in range(5)]
        incidents = [json.loads(file.read_text()) | {"time": 0} for file in batch.incidents]
        whole = [(vars(rollout), returns, costs) for rollout, returns, costs in rollouts]
        results = whole, ppo.faults, dict(batch.faults), incidents, batch.snapshot()
        return counting.count, terms.take(), results

    (few, terms, results), (many, wanted_terms, wanted) = collected(True), collected(False)
    assert few < many / 3
    assert terms == pytest.approx(wanted_terms)
    np.testing.assert_equal(results, wanted)
    if task is FRAGILE:
        assert 0 < results[1] < results[2]["diverged"]  # The others are those of resets.
        assert len(results[3]) > 2


def test_playing_stops_with_the_last_wanted_episode():
    def played(compiled):
        batch = sd.make_vec(EVERYTHING, SWING, num_envs=5, details=True)
        actor = compiled_policy(PPO(batch, PRESET, 0).policy(), batch)
        playing = Playing(CountingSteps(batch, compiled), 0, ["angle"], ["ends_0"])
        return vars(playing.take(actor, 64, np.ones(5, bool)))

    steps = played(True)
    np.testing.assert_equal(steps, played(False))
    assert steps["taken"] == 1 + (steps["terminated"] | steps["truncated"]).argmax(axis=0).max()
    assert (steps["ends"][..., 0] == (np.abs(steps["signals"][..., 0]) > 35)).all()
    assert steps["ends"].any()


def test_a_policy_that_gives_nan_is_refused_and_nothing_advances():
    batch = sd.make_vec(EVERYTHING, SWING, num_envs=5)
    policy = PPO(batch, PRESET, 0).policy()
    policy.weights["actor.1.bias"][1] = np.nan
    with pytest.raises(sd.InputError, match='action "push" of instance 0 is nan'):
        Playing(batch, 0).take(compiled_policy(policy, batch), 3)
    assert not batch.signals()["time"].any()


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([[-3, 0.1]]), np.float32([[7, np.inf]])),
        spaces.Box(10, 20, (), np.float64),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]], start=[[5, 0]]),
        spaces.MultiBinary(2),
    ],
)
def test_a_compiled_policy_acts_as_the_stored_one(space):
    envs, random = SyncVectorEnv([lambda: Echo(space, None)] * 50), np.random.default_rng(0)
    own = PPO(envs, dataclasses.replace(PRESET, budgets={}), 0).policy()
    weights = {n: random.uniform(-1, 1, w.shape).astype(w.dtype) for n, w in own.weights.items()}
    policy = type(own)(weights, own.observation_space, space)
    observations = {"cue": random.integers(5, 7, 50), "idle": random.normal(size=(50, 2, 2))}
    actions, wanted = compiled_policy(policy, envs)(observations), policy(observations)
    assert (actions.dtype, actions.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_allclose(actions, wanted, atol=3e-5)
    assert len(np.unique(actions)) > 1
