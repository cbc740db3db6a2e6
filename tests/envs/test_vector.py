import dataclasses

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from hypothesis import given
from hypothesis import strategies as st
from plants import EVERYTHING, SWING, trajectory

import simduct as sd


def batch(count, **options):
    return sd.make_vec(EVERYTHING, SWING, count, **options)


def singles(count, mode=AutoresetMode.NEXT_STEP, **options):
    factories = [lambda: sd.make(EVERYTHING, SWING, **options)] * count
    return SyncVectorEnv(factories, autoreset_mode=mode)


@pytest.mark.parametrize("details", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_it_equals_gymnasiums_batch_of_single_environments(mode, details):
    ours, theirs = batch(5, autoreset_mode=mode, details=details), singles(5, mode, details=details)
    assert data_equivalence(ours.reset(seed=7), theirs.reset(seed=7), exact=True)
    ours.action_space.seed(0)
    endings = np.zeros(2)
    for _ in range(60):
        actions = ours.action_space.sample()
        result = ours.step(actions)
        assert data_equivalence(result, theirs.step(actions), exact=True)
        endings += result[2].sum(), result[3].sum()
        if mode is AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            with pytest.raises(ResetNeeded):
                ours.step(actions)
            resets = (envs.reset(options={"reset_mask": ended}) for envs in (ours, theirs))
            assert data_equivalence(*resets, exact=True)
    assert endings.all()


@given(st.integers(0, 2**63), st.integers(1, 200), st.integers(1, 3), st.data())
def test_an_instance_depends_on_its_seed_and_actions_alone(seed, count, threads, data):
    index = data.draw(st.integers(0, count - 1))
    actions = np.random.default_rng(0).uniform(-1, 1, (30, count, 3))
    together = trajectory(batch(count, threads=threads), 30, seed, actions)
    alone = trajectory(batch(1), 30, seed + index, actions[:, [index]])
    for many, one in zip(together, alone, strict=True):
        assert np.array_equal(many[:, index], one[:, 0])


def test_adding_a_random_signal_changes_no_other():
    more = dataclasses.replace(
        EVERYTHING,
        start={"bonus": sd.Uniform(0, 1), **EVERYTHING.start},
        rewards=[lambda bonus: bonus],
    )
    usual, other = (sd.make_vec(task, SWING, 3, compile=False) for task in (EVERYTHING, more))
    assert np.array_equal(trajectory(usual, 30)[0], trajectory(other, 30)[0])


def test_seeds():
    envs = batch(3)
    first = envs.reset(seed=5)[0]
    assert np.array_equal(envs.reset(seed=[7, 6, 5])[0], first[::-1])
    assert not np.array_equal(envs.reset()[0], first[::-1])
    assert not np.array_equal(batch(3).reset()[0], batch(3).reset()[0])
    for seed in (-1, 1.5, [1, 2]):
        with pytest.raises(sd.InputError, match="seed"):
            envs.reset(seed=seed)


def test_options_for_each_instance_and_a_mask():
    envs = batch(3)
    envs.reset(seed=0, options={"angle": [1, 2, 3]})
    options = {"angle": 9, "reset_mask": np.array([False, True, False])}
    envs.reset(options=options)
    assert envs.signals()["angle"] == pytest.approx([1, 9, 3])
    assert "reset_mask" in options


def test_results_belong_to_the_caller_unless_copy_is_off():
    for copy in (True, False):
        envs = batch(4, copy=copy)
        envs.reset(seed=0)
        first, second = (envs.step(np.zeros((4, 3)))[:4] for _ in range(2))
        assert [np.shares_memory(*pair) for pair in zip(first, second, strict=True)] == [
            not copy
        ] * 4


def test_actions_of_any_layout_and_type():
    actions = np.random.default_rng(0).integers(-1, 2, (5, 4, 3))
    expected = trajectory(batch(4), 5, actions=actions.astype(float))[0]
    for given_as in (actions.tolist(), np.asfortranarray(actions, np.float32)):
        assert np.array_equal(trajectory(batch(4), 5, actions=given_as)[0], expected)


def test_one_bad_action_advances_no_instance():
    envs = batch(100, threads=2)
    envs.reset(seed=0)
    actions = np.zeros((100, 3))
    actions[99, 2] = np.nan
    with pytest.raises(sd.InputError, match='action "push" of instance 99 is nan'):
        envs.step(actions)
    assert not envs.signals()["time"].any()


def test_gymnasiums_vector_wrappers():
    def wrapped(envs):
        envs = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(envs))
        return wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.ClipAction(envs)))

    ours, theirs = wrapped(batch(4)), wrapped(singles(4))
    for pair in zip(trajectory(ours, 40), trajectory(theirs, 40), strict=True):
        assert np.array_equal(*pair)
    statistics = [envs.env.env.env.env.return_queue for envs in (ours, theirs)]
    assert statistics[0] == statistics[1]
    assert len(statistics[0]) > 8
