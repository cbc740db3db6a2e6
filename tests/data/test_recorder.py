import functools
from collections import Counter
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given, settings
from hypothesis import strategies as st
from plants import SLIDER, slider_task
from stock import NAME, NESTED, batch, fields, load
from troubled import Walk

import simduct as sd
from simduct.data import recorder
from simduct.data.recorder import Recording, recorded_spaces
from simduct.data.writing import DatasetWriter
from simduct.learn.algorithms.ppo.stagger import Staggered

WANDER = {
    "horizon": 6,
    "start": {"position": sd.Uniform(-1, 1, "m")},
    "observations": {"position": sd.Signal("m", noise=0.1)},
    "ends": [lambda position: abs(position) > 1.5],
}


def recording(envs, **options):
    writer = DatasetWriter(NAME, *recorded_spaces(envs), overwrite=True)
    return closing(Recording(envs, writer, **options))


def sliders(count=3, mode="NextStep", **changes):
    task = slider_task(**WANDER | changes)
    options = {"compile": False, "copy": False, "incidents": False}
    return sd.make_vec(task, SLIDER, count, autoreset_mode=mode, **options)


def play(envs, steps, seed=0):
    """Returns how many episodes ended."""
    envs.reset(seed=seed)
    envs.action_space.seed(seed)
    ended = 0
    for _ in range(steps):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        ended += np.count_nonzero(over := terminated | truncated)
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and over.any():
            envs.reset(options={"reset_mask": over})
    return ended


def replayed(env, episode, details):
    """A plain Gymnasium loop, as the docs give it."""
    if "rng" in details:
        env.np_random.bit_generator.state = details["rng"]["np_random"]
    first, _ = env.reset(seed=details.get("seed"))
    for _ in range(details.get("episode", 0)):
        first, _ = env.reset()
    actions = list(iterate(batch_space(env.action_space, len(episode)), episode.actions))
    seen, *rest = zip(*(env.step(action)[:4] for action in actions), strict=True)
    values = batch(env.observation_space, [first, *seen]), episode.actions, *map(np.array, rest)
    return dict(zip(fields(episode), values, strict=True))


def assert_replays(env):
    for episode, details in (stored := load()):
        np.testing.assert_equal(fields(episode), replayed(env, episode, details))
    return stored


@functools.cache
def one_slider():
    return sd.make(slider_task(**WANDER), SLIDER, compile=False)


@pytest.mark.parametrize("mode", AutoresetMode)
@settings(max_examples=3)
@given(count=st.integers(1, 4), seed=st.integers(0, 2**40))
def test_each_episode_that_ended_replays_from_its_seed(mode, count, seed):
    with recording(sliders(count, mode)) as envs:
        ended = play(envs, 15, seed)
        stored = assert_replays(one_slider())  # Before it is closed.
        assert len(stored) == ended == envs.flush() >= 2 * count
    assert all(details["seed"] == seed + details["instance"] for _, details in stored)


def test_recording_changes_nothing_of_the_batch():
    with recording(sliders()) as envs:
        play(envs, 20)
        play(plain := sliders(), 20)
        np.testing.assert_equal(envs.unwrapped.signals(), plain.signals())


def test_an_episode_that_a_reset_cuts_is_dropped():
    with recording(sliders(ends=[])) as envs:
        play(Staggered(envs, 6), 12)
    stored = assert_replays(sd.make(envs.unwrapped.task, SLIDER, compile=False))
    assert [(each["instance"], each["episode"]) for _, each in stored] == [(0, 0), (1, 1), (2, 1)]


@pytest.mark.slow
def test_it_records_under_stable_baselines3():
    with recording(sliders()) as envs:
        (adapted := sd.to_sb3(envs)).reset()
        ended = sum(adapted.step(np.full((3, 1), 0.3))[2].sum() for _ in range(20))
    assert len(assert_replays(one_slider())) == ended


def test_abandoned_episodes_are_not_written():
    with recording(sliders(ends=[])) as envs:
        play(envs, 6)
        envs.unwrapped.reset(seed=50)  # Behind its back, as a restored checkpoint is.
        envs.abandon()
        for _ in range(13):
            envs.step(np.zeros((3, 1)))
    assert [(each["seed"], each["episode"]) for _, each in load()][2:4] == [(2, 0), (50, 1)]


def test_actions_are_recorded_as_they_were_taken():
    with recording(sliders(1, horizon=1, dtype="float32")) as envs:
        for action in (7.0, 0.1):
            envs.reset(seed=0, options={"position": 0.5})
            envs.step([[action]])
        with pytest.raises(sd.InputError, match="must be finite"):
            envs.step([[np.inf]])
        with pytest.raises(sd.InputError, match=r"has the shape \(1,\)"):
            envs.step([0.5])
    for (episode, details), action in zip(load(), np.float32([1, 0.1]).tolist(), strict=True):
        assert (episode.actions.item(), episode.rewards.item()) == (action, 0.5 + action)
        assert details["options"] == {"position": 0.5}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_fault_costs_its_own_step_alone(mode):
    sane = {"position": sd.Signal("m", sane=2.7)}
    with recording(sliders(2, mode, observations=sane, ends=[]), most=1) as envs:
        envs.reset(seed=0, options={"position": np.array([0.0, 2.5])})
        for _ in range(3):
            envs.step(np.array([[1.0], [0.0]]))
    ((episode, details),) = load()
    assert episode.observations.ravel().tolist() == [0, 1, 2]
    assert (episode.truncations.tolist(), details["fault"]) == ([False, True], "diverged")
    assert not episode.terminations.any()


def test_faults_in_resets_and_first_steps_leave_no_wrong_episode():
    risky = {"observations": {"position": sd.Signal("m", sane=0.7)}, "horizon": 2}
    with recording(sliders(**risky)) as envs:
        ended = play(envs, 15)
    env = sd.make(envs.unwrapped.task, SLIDER, compile=False)
    for episode, details in (stored := load()):
        env.draws = details["seed"], details["episode"]
        np.testing.assert_equal(replayed(env, episode, {})["observations"], episode.observations)
    assert 0 < len(stored) < ended < len(stored) + envs.unwrapped.faults.total()


def test_an_endless_episode_comes_in_parts(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_BYTES", 100 * 24)
    with recording(sliders(1, horizon=None, ends=[], start={})) as envs:
        envs.reset(seed=0)
        for _ in range(250):
            envs.step([[1.0]])
    parts, details = zip(*load(), strict=True)
    assert np.concatenate([part.rewards for part in parts]).tolist() == [*range(1, 201)]
    assert parts[0].observations[-1] == parts[1].observations[0]
    assert [(each["cut"], each.get("first_step")) for each in details] == [(1, None), (1, 100)]


BOTH = sd.Signal("m", -2, 2, shape=(2,))
CARTS = sd.Equations(
    lambda speed: speed, states={"position": BOTH}, inputs={"speed": sd.Signal("m/s", shape=(2,))}
)
PAIR = sd.Task(
    period=0.5,
    horizon=6,
    agents=["left", "right"],
    actions={"speed": sd.Signal("m/s", -1, 1, shape=(2,))},
    observations={"position": BOTH},
    start={"position": sd.Uniform(-0.5, 0.5, "m")},
    rewards={"far": lambda position: position},
    ends={"fell": lambda position: np.abs(position) > 0.6},
)


def test_each_agent_has_the_episode_that_pettingzoo_gives():
    with recording(sd.make_vec(PAIR, CARTS, 2, compile=False)) as envs:
        play(envs, 6)
    stored = {(d["seed"], d["agent"]): each for each, d in load() if d["episode"] == 0}
    env = sd.make_parallel(PAIR, CARTS, compile=False)
    for seed in range(2):
        env.reset(seed=seed)
        for step in range(6):
            own = {agent: stored[seed, agent] for agent in env.agents}
            results = env.step({a: each.actions[step] for a, each in own.items()}) if own else ()
            for agent, each in own.items():
                expected = each.observations[1:], each.rewards, each.terminations, each.truncations
                assert [part[agent] for part in results[:4]] == [part[step] for part in expected]
    assert len(Counter(map(len, stored.values()))) > 1


def test_what_cannot_be_recorded_is_refused():
    with pytest.raises(sd.InputError, match="outside the recording"):
        recorded_spaces(Staggered(sliders(), 6))
    with pytest.raises(sd.InputError, match="another autoreset_mode"):
        recorded_spaces(sd.make_vec(PAIR, CARTS, autoreset_mode="SameStep", compile=False))


def nested():
    class Nested(Walk):
        observation_space = NESTED[0]
        action_space = NESTED[1]

        def step(self, action):
            return super().step(action[1][0] * action[0][0])

        def observe(self):
            self.observation_space.seed(int(self.np_random.integers(2**30)))
            return self.observation_space.sample()

    return Nested()


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
def test_foreign_episodes_are_lossless_and_replay(supervise, mode):
    with recording(supervise([nested] * 2, workers=1, autoreset_mode=mode)) as envs:
        ended = play(envs, 30)
    assert len(assert_replays(nested())) == ended > 4


@pytest.mark.slow
def test_an_unseeded_foreign_episode_replays_too(supervise):
    make = functools.partial(gymnasium.make, "CartPole-v1")
    with recording(supervise([make] * 2, workers=1)) as envs:
        play(envs, 100, seed=None)
    assert assert_replays(make())
