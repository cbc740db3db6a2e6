import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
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


def test_episodes_have_statistics_under_gymnasiums_recorder():
    makers = [lambda n=n: gymnasium.make("CartPole-v1", max_episode_steps=n) for n in (2, 3)]
    batch = gymnasium.vector.SyncVectorEnv(makers)
    envs = sd.to_sb3(gymnasium.wrappers.vector.RecordEpisodeStatistics(batch))
    envs.reset()
    infos = [info for _ in range(4) for info in envs.step(np.zeros(2, int))[3]]
    episodes = [info["episode"] for info in infos if "episode" in info]
    assert episodes == [{"r": n, "l": n} for n in (2, 3, 2)]


@pytest.mark.slow
def test_stable_baselines_learns_on_it():
    envs = VecNormalize(sd.to_sb3(sd.make_vec("simduct/CartPole-v0", num_envs=32)))
    learner = PPO("MlpPolicy", envs, 2e-3, n_steps=32, batch_size=256, n_epochs=4, seed=0)
    assert evaluate_policy(learner.learn(12_000), envs, 32)[0] > 80


class Counters(VectorEnv):
    """Instance i counts its steps, and ends at i + 2. `flaw` is what it does with a mask."""

    num_envs = 3
    single_observation_space, single_action_space = Box(0, 9, (1,)), Discrete(2)
    observation_space, action_space = Box(0, 9, (3, 1)), MultiDiscrete([2] * 3)

    def __init__(self, mode, flaw="", ends=(2, 3, 4)):
        self.metadata = {"autoreset_mode": mode} if mode else {}
        self.same_step = mode in (AutoresetMode.SAME_STEP, "SameStep") or flaw == "undeclared"
        self.flaw, self.ends, self.counts = flaw, np.array(ends), np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        mask = slice(None)
        if self.flaw not in ("ignores", "ignores unseen"):
            mask = dict(options or {}).get("reset_mask", mask)
        self.counts[slice(None) if self.flaw == "reads only" else mask] = 0
        return self.seen(), {}

    def step(self, actions):
        self.counts += 1
        ended, infos = self.counts == self.ends, {}
        if self.same_step:
            infos = {} if self.flaw == "no finals" else {"final_obs": self.seen()}
            self.counts[ended] = 0
        return self.seen(), np.ones(3), ended, np.zeros(3, bool), infos

    def seen(self):
        return self.counts[:, None] * (self.flaw != "ignores unseen")


def assert_counts(envs, ends=(2, 3, 4)):
    envs.reset()
    for step in range(1, 14):
        seen, _, done, infos = envs.step(np.zeros(3, int))
        assert seen.ravel().tolist() == [step % end for end in ends]
        assert done.tolist() == [step % end == 0 for end in ends]
        for index in np.flatnonzero(done):
            assert (
                infos[index]["terminal_observation"] == infos[index]["episode"]["l"] == ends[index]
            )


@pytest.mark.parametrize("mode", [*AutoresetMode, "SameStep", "NextStep", None])
def test_somebodys_batch_in_any_mode_however_it_is_declared(mode):
    assert_counts(sd.to_sb3(Counters(mode)))


@pytest.mark.parametrize("flaw", ["ignores", "ignores unseen", "reads only"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED, None])
def test_a_batch_that_resets_running_instances_is_refused(mode, flaw):
    envs = sd.to_sb3(Counters(mode, flaw))
    envs.reset()
    envs.step(np.zeros(3, int))
    with pytest.raises(sd.InputError, match=r"ignores options.*vectorization_mode"):
        envs.step(np.zeros(3, int))


def test_a_batch_needs_no_mask_if_it_resets_itself_or_all_end_together():
    assert_counts(sd.to_sb3(Counters(AutoresetMode.SAME_STEP, "ignores")))
    assert_counts(sd.to_sb3(Counters(None, "undeclared")))
    assert_counts(sd.to_sb3(Counters(AutoresetMode.NEXT_STEP, "ignores", [3] * 3)), [3] * 3)


def test_a_batch_that_loses_final_observations_is_refused():
    with pytest.raises(sd.InputError, match="final_obs"):
        assert_counts(sd.to_sb3(Counters(AutoresetMode.SAME_STEP, "no finals")))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_gymnasiums_own_batches_are_right_or_refused(mode):
    def play(envs):
        envs.seed(0)
        actions = np.random.default_rng(0).integers(2, size=(60, 4))
        return [envs.reset(), *(envs.step(each)[:3] for each in actions)]

    def make(mode):
        return gymnasium.make_vec("CartPole-v1", 4, "sync", vector_kwargs={"autoreset_mode": mode})

    batch = make(mode)
    make(AutoresetMode.SAME_STEP), make(AutoresetMode.NEXT_STEP)  # They may share its metadata.
    expected = play(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")] * 4))
    np.testing.assert_equal(play(sd.to_sb3(batch)), expected)
    native = sd.to_sb3(gymnasium.make_vec("CartPole-v1", 4))
    native.reset()
    with pytest.raises(sd.InputError, match="ignores options"):
        [native.step(np.array([0, 1, step % 2, 1 - step % 2])) for step in range(60)]
