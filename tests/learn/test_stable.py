import dataclasses

import numpy as np
import pytest
import torch
from echo import Echo
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from plants import SLIDER, simduct, slider_task

import simduct as sd
from simduct.learn.algorithms import STABLE
from simduct.learn.devices import one_thread
from simduct.learn.stable import StableLearner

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
