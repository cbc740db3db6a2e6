"""Without faults, `supervise` is `SyncVectorEnv`."""

import os
import textwrap
import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from plants import python
from troubled import Rich, Walk, assert_same

import simduct as sd


def run_both(ours, theirs, steps, seed=0):
    """Random actions, with masked resets and calls in between. Returns the episodes that ended."""
    dice, episodes = np.random.default_rng(seed), 0
    ours.action_space.seed(seed)
    assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
    for _ in range(steps):
        actions = ours.action_space.sample()
        assert_same(result := ours.step(actions), theirs.step(actions))
        mask = result[2] | result[3]
        episodes += mask.sum()
        if ours.metadata["autoreset_mode"] is not AutoresetMode.DISABLED:
            mask = np.zeros_like(mask)
        if (mask := mask | (dice.random(len(mask)) < 0.03)).any():
            seeds = [int(each) if each % 2 else None for each in dice.integers(99, size=len(mask))]
            assert_same(
                *(e.reset(seed=seeds, options={"reset_mask": mask.copy()}) for e in (ours, theirs))
            )
    return episodes


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("make", [Walk, Rich])
def test_it_equals_sync_vector_env(supervise, mode, make):
    ours = supervise([make] * 5, autoreset_mode=mode, replay=True)
    theirs = SyncVectorEnv([make] * 5, autoreset_mode=mode)
    for name in ("observation_space", "action_space", "metadata", "render_mode", "num_envs"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert run_both(ours, theirs, 80) > 20
    assert not ours.faults


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1", "Taxi", "simduct/CartPole-v0"])
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_so_do_registered_environments(supervise, name):
    factories = [lambda: gymnasium.make(name, max_episode_steps=15)] * 3
    ours = supervise(factories, autoreset_mode="SameStep", workers=1)
    assert run_both(ours, SyncVectorEnv(factories, autoreset_mode="SameStep"), 50) > 5


def test_calls_attributes_options_and_actions_pass_as_they_are(supervise):
    def session(envs):
        envs.set_attr("gain", [1, 2, 3])
        yield envs.reset(seed=2**70, options={"position": 4.0})
        yield envs.step(np.full((3, 1), 0.1))  # float64, which the space is not.
        yield envs.call("push", 2, times=3), envs.get_attr("gain"), envs.render()
        envs.set_attr("gain", 0.5)
        yield envs.step([[0.1], [0.2], [0.3]])
        yield envs.reset(options={"reset_mask": np.array([False, True, False]), "position": 1.0})
        yield envs.np_random_seed, [each.random() for each in envs.np_random]

    assert_same([*session(supervise([Walk] * 3))], [*session(SyncVectorEnv([Walk] * 3))])


def test_results_belong_to_the_caller(supervise):
    ours, theirs = supervise([Rich] * 2, workers=1), SyncVectorEnv([Rich] * 2)
    actions = ours.action_space.sample()
    kept = [ours.reset(seed=0), *(ours.step(actions) for _ in range(3))]
    assert_same(kept, [theirs.reset(seed=0), *(theirs.step(actions) for _ in range(3))])


def test_instances_share_workers_and_none_is_made_in_the_parent(supervise):
    pids = supervise([Walk] * 5).get_attr("pid")
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [3, 2]
    assert os.getpid() not in pids


def test_equal_spaces_may_list_their_keys_in_different_orders(supervise):
    def make(keys):
        space = gymnasium.spaces.Dict([(key, gymnasium.spaces.Discrete(9)) for key in keys])
        return gymnasium.wrappers.TransformObservation(Walk(), lambda _: {"a": 1, "b": 2}, space)

    observations, _ = supervise([partial(make, "ab"), partial(make, "ba")]).reset()
    assert (observations["a"].tolist(), observations["b"].tolist()) == ([1, 1], [2, 2])


def test_gymnasiums_wrappers_work_on_it(supervise):
    wrappers = gymnasium.wrappers.vector
    ours, theirs = (
        wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.ClipAction(each)))
        for each in (supervise([Walk] * 3), SyncVectorEnv([Walk] * 3))
    )
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    for _ in range(20):
        assert_same(ours.step(np.full((3, 1), 5.0)), theirs.step(np.full((3, 1), 5.0)))


SCRIPT = """
    import enum, gymnasium, simduct

    class Mood(enum.Enum):
        GOOD = 1

        def now(self):
            return weather

    class Counter(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(9)
        def __init__(self, first=0):
            self.first = first
        def reset(self, *, seed=None, options=None):
            print("from the worker")
            return self.first, {"mood": Mood.GOOD}

    gymnasium.register("ByClass-v0", Counter, kwargs={"first": 1})
    gymnasium.register("ByName-v0", "__main__:Counter", kwargs={"first": 2})
    ids = [lambda name=name: gymnasium.make(name) for name in ("ByClass-v0", "ByName-v0")]
    observations, infos = simduct.supervise([Counter, *ids], workers=1).reset()
    assert infos["mood"][0] is Mood.GOOD
    weather = "fine"
    assert Mood.GOOD.now() == "fine"  # The class is still this process's own.
    print(observations.tolist())
"""


@pytest.mark.parametrize("as_file", [True, False], ids=["unguarded script", "notebook"])
def test_it_takes_what_main_defines_and_registers(tmp_path, as_file):
    (tmp_path / "main.py").write_text(script := textwrap.dedent(SCRIPT))
    done = python(tmp_path / "main.py") if as_file else python("-c", script)
    assert "[0, 1, 2]" in done.stdout, done.stderr
    assert done.stdout.count("from the worker") == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*do not accept options")
def test_an_old_gym_environment_comes_in_through_shimmy_and_can_be_recycled(supervise):
    shimmy, gym = pytest.importorskip("shimmy"), pytest.importorskip("gym")

    class Old(gym.Env):
        observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

        def __init__(self):
            self.seed()

        def seed(self, seed=None):
            self.np_random = np.random.RandomState(seed)

        def reset(self):
            return self.np_random.normal(size=1)

        def step(self, action):
            return self.reset(), action[0], self.np_random.rand() < 0.2, {}

    factories = [lambda: shimmy.GymV21CompatibilityV0(env=Old())] * 2
    ours = supervise(factories, workers=1, recycle_episodes=4)
    assert run_both(ours, SyncVectorEnv(factories), 50) > 10


def test_stable_baselines_reaches_single_instances(supervise):
    envs = sd.to_sb3(supervise([Walk] * 3))
    envs.reset()
    envs.set_attr("gain", 7, indices=[1])
    assert envs.get_attr("gain") == [1, 7, 1]
    assert len(envs.env_method("push", 1, indices=-1)) == 1
    assert envs.has_attr("push")
    assert not envs.has_attr("pull")


def test_misuse_raises_and_harms_nothing(supervise):
    envs = supervise([Walk] * 2, autoreset_mode="Disabled", workers=1)
    with pytest.raises(ResetNeeded):
        envs.step(np.zeros((2, 1)))
    envs.reset(seed=0)
    with pytest.raises(AttributeError, match="gian"):
        envs.get_attr("gian")
    for misuse, message in [
        (lambda: envs.step(np.zeros((3, 1))), "2 instances, but 3 actions"),
        (lambda: envs.step(0.5), "do not fit"),
        (lambda: envs.set_attr("gain", [1]), "one for each of 2"),
        (lambda: envs.set_attr("gain", threading.Lock()), "cannot be sent"),
        (lambda: envs.reset(seed=[1]), "one for each of 2"),
        (lambda: envs.reset(options={"reset_mask": [True, False]}), "reset_mask must be"),
    ]:
        with pytest.raises(sd.InputError, match=message):
            misuse()
    while not envs.step(np.zeros((2, 1)))[3].any():
        assert not envs.faults
    with pytest.raises(ResetNeeded, match="reset_mask"):
        envs.step(np.zeros((2, 1)))
    envs.close()
    with pytest.raises(ClosedEnvironmentError):
        envs.render()


@pytest.mark.parametrize(
    ("factories", "options", "message"),
    [
        ([], {}, "a list of functions"),
        (Walk, {}, "a list of functions"),
        ([Walk()], {}, "a list of functions"),
        ([partial(Walk, threading.Lock())], {}, "cannot be sent"),
        ([dict], {}, "no gymnasium.Env"),
        ([Walk, Rich], {"workers": 1}, "Instance 1 .* must be equal"),
        ([Walk], {"workers": 0}, "workers must be"),
        ([Walk], {"step_timeout": -1}, "step_timeout must be"),
        ([Walk], {"recycle_megabytes": "1 GB"}, "positive number"),
        ([Walk], {"reset_timout": 1}, 'Did you mean "reset_timeout"'),
    ],
)
def test_bad_arguments(factories, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.supervise(factories, **options)


def test_a_hosted_tasks_own_fault_stays_in_sight_when_it_is_reset_in_the_same_step(supervise):
    def make():
        return sd.make("simduct/CartPole-v0", compile=False, incidents=False)

    envs = supervise([make], autoreset_mode="SameStep")
    envs.reset(seed=0, options={"pole_mass": -1})
    infos = envs.step(np.ones(1, int))[4]
    assert infos["fault"].tolist() == infos["final_info"]["fault"].tolist() == ["diverged"]
