import dataclasses
import functools

import gymnasium
import numpy as np
import pytest
import torch
from echo import Echo
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from plants import SLIDER, simduct, slider_task

import simduct as sd
from simduct.learn.algorithms.listing import STABLE
from simduct.learn.algorithms.sb3.learner import StableLearner
from simduct.policy.devices import one_thread

BOX = spaces.Box(10, 20, (1, 2)), [[[12, 18]], [[17, 13]]]
QUICK = {"steps": 1600, "warmup": 200, "minibatch": 32, "hidden": (16,), "learning_rate": 1e-2}


def learner(algorithm, envs, **changes):
    usual = STABLE[algorithm]
    changes = {name: each for name, each in (QUICK | changes).items() if name in vars(usual)}
    settings = dataclasses.replace(usual, num_envs=envs.num_envs, **changes)
    return StableLearner(algorithm, envs, settings, 0, torch.device("cpu"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "space", "answers"),
    [
        ("sac", *BOX),
        ("td3", *BOX),
        ("a2c", *BOX),
        ("a2c", spaces.MultiBinary(2), [[0, 1], [1, 0]]),
        ("dqn", spaces.Discrete(3, start=-1), [1, -1]),
    ],
)
def test_each_learns_and_its_stored_policy_acts_as_the_librarys_own(algorithm, space, answers):
    steps = 8000 if algorithm == "a2c" else 1600
    with one_thread():
        stable = learner(algorithm, SyncVectorEnv([lambda: Echo(space, answers)] * 4), steps=steps)
        *_, last = stable.learn()
    assert "losses/critic" in last.measures
    idle = np.random.default_rng(0).normal(0, 1e-3, (20, 2, 2))
    cues = {"cue": np.array([5, 6] * 10), "idle": idle * (np.arange(20) > 1)[:, None, None]}
    actions = stable.policy()(cues)
    np.testing.assert_allclose(actions[:2], answers, atol=1.5 if space is BOX[0] else 0)

    rows = np.array(
        [
            spaces.flatten(Echo.observation_space, {k: v[n] for k, v in cues.items()})
            for n in range(20)
        ]
    )
    theirs, _ = stable.model.predict(stable.model.env.normalize_obs(rows), deterministic=True)
    theirs = (
        15 + 5 * theirs.reshape(20, 1, 2)
        if space is BOX[0]
        else theirs + getattr(space, "start", 0)
    )
    np.testing.assert_allclose(actions, theirs, atol=1e-4)


def test_exploration_falls_over_the_whole_run():
    envs = SyncVectorEnv([lambda: Echo(spaces.Discrete(2), [0, 1])] * 4)
    stable = learner(
        "dqn", envs, steps=1000, rollout=25, updates=32, exploring=0.5, epsilon=0.0, warmup=2000
    )
    rates = [progress.measures["learning/epsilon"] for progress in stable.learn()]
    assert rates == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0, 0, 0, 0, 0])


def test_a_non_finite_loss_is_diagnosed():
    task = slider_task(rewards=[lambda position: 1e29])
    stable = learner("sac", sd.make_vec(task, SLIDER, 4, compile=False), learning_rate=1.0)
    with pytest.raises(sd.FaultError, match=r"sac became non-finite .* rewards of up to 1e\+29"):
        list(stable.learn())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["simduct/CartPole-v0", "--algo", "sac"], "needs continuous actions"),
        (["simduct/Pendulum-v0", "--algo", "DQN"], "one discrete choice"),
        (["simduct/Pendulum-v0", "--algo", "sak"], 'Did you mean "sac"'),
        (["simduct/Pendulum-v0", "--algo", "sac", "--set", "clip=1"], 'no setting "clip"'),
        (["simduct/Pendulum-v0", "--algo", "iql"], "needs --dataset"),
        (["--dataset", "some/data-v0"], "give --algo one of bc, iql, cql"),
    ],
)
def test_an_unsuited_algorithm_is_refused_before_anything_is_written(given, message, tmp_path):
    assert message in simduct("train", *given, "--out", tmp_path / "run", status=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_its_run_is_evaluated_watched_and_fine_tuned_like_any_other(tmp_path):
    run, short = tmp_path / "sac", ("--episodes", 20, "--json")
    given = "--algo", "sac", "--steps", 1400, "--set", "hidden=[16]"
    trained = simduct("train", "simduct/Pendulum-v0", *given, "--out", run, *short)
    assert simduct("eval", run, *short)["mean_return"] == trained["mean_return"]
    assert simduct("watch", run, "--out", tmp_path / "a.gif", "--steps", 3, "--json")["frames"] == 4
    rows = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    for algorithm, chosen in (("sac", ()), ("ppo", ("--algo", "ppo"))):
        given = (
            "--from",
            run / "last.safetensors",
            "--steps",
            100,
            "--out",
            tmp_path / f"then-{algorithm}",
            *chosen,
        )
        assert simduct("train", "simduct/Pendulum-v0", *given, *short)["algorithm"] == algorithm
        before, after = sd.load_policy(given[1]), sd.load_policy(given[5])
        np.testing.assert_allclose(after(rows), before(rows), atol=1e-4)


class Flaky(gymnasium.Env):
    """Every sound step costs 1 and moves on by 1. Some steps fault, as simduct reports it."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, action_space, chance):
        self.action_space, self.chance = action_space, chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.np_random.random() < self.chance:
            return np.float32([self.count]), 0.0, False, True, {"fault": "diverged"}
        self.count += 1
        return np.float32([self.count]), -1.0, False, self.count == 6, {}


def flaky(algorithm, chances, **changes):
    space = spaces.Discrete(2) if algorithm == "dqn" else spaces.Box(-1, 1, (1,))
    envs = SyncVectorEnv([functools.partial(Flaky, space, chance) for chance in chances])
    return learner(algorithm, envs, **changes)


@pytest.mark.parametrize("algorithm", ["sac", "td3", "dqn"])
@pytest.mark.parametrize("chances", [[0.3], [0.6, 0.3, 1.0]])
def test_a_replay_buffer_holds_no_faulted_transition(algorithm, chances):
    stable = flaky(algorithm, chances, steps=120, warmup=120, buffer=300)
    *_, last = stable.learn()
    kept = stable.state()["buffer"]
    assert last.faults > 20
    assert kept["rewards"].size >= last.steps - last.faults
    assert (kept["rewards"] == -1).all()
    assert (kept["next_observations"] == kept["observations"] + 1).all()
    assert (kept["timeouts"] == (kept["next_observations"][..., 0] == 6)).all()


def test_a_rollout_gives_no_faulted_step_and_ends_its_episode_before_it():
    stable = flaky("a2c", [0.3, 0.0], steps=60, rollout=30, gae_lambda=1.0, discount=0.5)
    scaled, buffer = stable.model.env, stable.model.rollout_buffer
    scaled.norm_reward = False
    for parameter in stable.model.policy.value_net.parameters():  # Every value is then 10.
        parameter.data.fill_(10 * (parameter.ndim == 1))
    (last,) = stable.learn()
    (samples,) = buffer.get()
    assert last.faults > 4
    assert len(samples.returns) == 60 - last.faults
    # k rewards of -1 and then a value of 10 are worth -2 + 12 / 2**k. A fault's own is 10 / 2.
    steps_left = np.log2(12 / (samples.returns.numpy() + 2))
    np.testing.assert_allclose(steps_left, steps_left.round(), atol=1e-4)
    assert set(steps_left.round()) == {1, 2, 3, 4, 5, 6}


@pytest.mark.parametrize("algorithm", STABLE)
def test_nothing_is_learned_while_every_step_faults(algorithm):
    stable = flaky(algorithm, [1.0, 1.0], steps=200, warmup=1)
    before = {name: each.clone() for name, each in stable.model.policy.state_dict().items()}
    *_, last = stable.learn()
    assert last.faults == last.steps
    torch.testing.assert_close(stable.model.policy.state_dict(), before)
