import dataclasses
import itertools

import numpy as np
import pytest
from echo import Echo
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import TransformObservation
from hypothesis import given
from hypothesis import strategies as st
from plants import EVERYTHING, SLIDER, SWING, slider_task
from scipy import special, stats

import simduct as sd
from simduct.learn.algorithms.ppo.advantages import estimate_advantages
from simduct.learn.algorithms.ppo.agent import Agent
from simduct.learn.algorithms.ppo.learner import PPO
from simduct.learn.algorithms.ppo.rollouts import Rollout
from simduct.policy.normaliser import Moments
from simduct.policy.policy import Form, Policy

SMALL = sd.Preset(steps=6000, num_envs=8, rollout=32, minibatch=128, learning_rate=1e-2)


def learner(envs, preset=SMALL, device="cpu"):
    return PPO(envs, preset, 0, device)


def estimates(rewards, terminated, valid, values, gae_lambda=1.0):
    columns = (np.array(each)[:, None] for each in (rewards, terminated, valid, values))
    rewards, terminated, valid, values = columns
    rollout = Rollout(None, None, rewards, terminated.astype(bool), valid.astype(bool))
    return estimate_advantages(rollout, values, 0.5, gae_lambda)[:, 0].tolist()


def test_advantages_bootstrap_on_truncation_and_not_on_termination():
    rewards, valid, values = [1, 2, 0, 4], [1, 1, 0, 1], [10, 20, 40, 80, 160]
    assert estimates(rewards, [0, 0, 0, 0], valid, values) == [1 + 1 + 10 - 10, 2 + 20 - 20, 0, 4]
    assert estimates(rewards, [0, 1, 0, 0], valid, values) == [1 + 1 - 10, 2 - 20, 0, 4]
    assert estimates(rewards, [0, 1, 0, 0], valid, values, 0.0) == [1 + 10 - 10, 2 - 20, 0, 4]


def test_resets_and_faults_are_no_transitions():
    task = slider_task(horizon=5, rewards=[lambda time: 1.0 if time < 1.2 else np.nan])
    ppo = learner(sd.make_vec(task, SLIDER, 8, compile=False))
    rollout, returns, _ = ppo.collect()
    assert rollout.valid.T.tolist() == [[True, True, False, False] * 8] * 8
    assert (ppo.faults, returns) == (64, [])
    poisoned = dataclasses.replace(
        rollout,
        actions=np.where(rollout.valid[..., None], rollout.actions, np.nan),
        rewards=np.where(rollout.valid, rollout.rewards, np.nan),
    )
    ppo.agent.update(poisoned, 1e-3, 0)
    assert all(np.isfinite(weights).all() for weights in ppo.policy().weights.values())


@given(st.lists(st.integers(0, 20), min_size=2, max_size=6), st.floats(-1e4, 1e4))
def test_running_moments_equal_those_of_all_rows(sizes, centre):
    random, moments = np.random.default_rng(0), Moments(2)
    pieces = [centre + random.normal(size=(size, 2)) for size in (2, *sizes)]
    for piece in pieces:
        moments.update(piece)
    assert moments.mean == pytest.approx(np.vstack(pieces).mean(axis=0))
    assert moments.variance == pytest.approx(np.vstack(pieces).var(axis=0))


@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (5,)), spaces.MultiDiscrete([2, 3])])
def test_actions_are_drawn_with_the_probabilities_that_the_update_assumes(space):
    envs = SyncVectorEnv([lambda: Echo(space, np.zeros((2, *space.shape)))] * 8)
    ppo = learner(envs, sd.Preset(num_envs=8, rollout=400, hidden=(), log_std=-0.7))
    policy, outputs = ppo.policy(), np.array([0.5, -0.5, 1.0, 0.0, -1.0])
    policy.weights["actor.0.weight"][:], policy.weights["actor.0.bias"][:] = 0, outputs
    ppo.adopt(policy)
    rollout = ppo.collect()[0]
    actions, inputs = np.vstack(rollout.actions), np.vstack(rollout.observations).astype("f")
    if isinstance(space, spaces.Box):
        law = stats.norm(outputs, np.exp(-0.7))
        wanted = law.logpdf(actions).sum(axis=1)
        assert stats.kstest(law.cdf(actions).ravel(), "uniform").pvalue > 0.01
    else:
        joint = np.outer(special.softmax(outputs[:2]), special.softmax(outputs[2:])).ravel()
        pairs = (actions @ [3, 1]).astype(int)
        wanted = np.log(joint[pairs])
        assert stats.chisquare(np.bincount(pairs), joint * len(pairs)).pvalue > 0.01
    np.testing.assert_allclose(ppo.agent.log_probabilities(inputs, actions), wanted, atol=1e-5)


def trained(threads=1, device="cpu", state=None, updates=3):
    preset = sd.Preset(num_envs=64, rollout=24, minibatch=300, budgets={"travel": 1.0})
    ppo = learner(sd.make_vec(EVERYTHING, SWING, num_envs=64), preset, device)
    ppo.agent = Agent(ppo.learned, threads)
    if state:
        ppo.restore(state | {"playing": None})
    *_, last = itertools.islice(ppo.learn(), updates)
    return ppo.state(), last.measures


def test_the_result_does_not_depend_on_the_number_of_threads():
    for threads in (2, 3):
        np.testing.assert_equal(trained(threads), trained(1))


def test_both_back_ends_make_the_same_update_and_resume_each_other():
    """PyTorch runs on "cpu:0", as it would on "cuda"."""
    state = trained(device="cpu:0", updates=1)[0]
    (ours, measures), (theirs, wanted) = (trained(2, d, state, 1) for d in ("cpu", "cpu:0"))
    assert measures == pytest.approx(wanted, rel=1e-3)
    for name, weights in theirs["network"].items():
        np.testing.assert_allclose(ours["network"][name], weights, atol=1e-4)
        assert np.abs(weights - state["network"][name]).max() > 1e-3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rate": 1, "entropy_weight": 10}, "first the .* or the entropy_weight"),
        ({}, "element 1 of the observation is not finite"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_non_finite_update_names_its_cause(changes, message):
    envs = sd.make_vec(slider_task(), SLIDER, 8, compile=False)
    if not changes:
        space = spaces.Box(-np.inf, np.inf, (2,))
        envs = TransformObservation(envs, lambda x: x * [1, np.nan], single_observation_space=space)
        envs.step = lambda actions, step=envs.step: step(np.nan_to_num(actions))
    with pytest.raises(sd.FaultError, match=message):
        list(learner(envs, dataclasses.replace(SMALL, anneal=False, **changes)).learn())


def test_it_takes_over_a_policy_of_another_form_and_first_teaches_the_critic():
    ppo, random = (
        learner(sd.make_vec(slider_task(), SLIDER, 8, compile=False)),
        np.random.default_rng(0),
    )
    own = ppo.policy()
    weights = {
        n: random.normal(0, 0.2, w.shape).astype("f")
        for n, w in own.weights.items()
        if "actor" in n
    }
    weights |= {"normaliser.mean": np.ones(1), "normaliser.deviation": np.full(1, 2.0)}
    weights |= {"log_std": np.full(1, -4.0)}
    given = Policy(weights, own.observation_space, own.action_space, Form("relu", squashed=True))
    ppo.adopt(given, critic_only_steps=400)
    rows, updates = random.normal(size=(50, 1)), ppo.learn()
    rollout = ppo.collect()[0]
    noise = np.vstack(rollout.actions) - given(np.vstack(rollout.observations[:-1]))
    assert (noise.mean(), noise.std()) == pytest.approx((0, np.exp(-4)), abs=3e-3)
    for same in (True, True, False):
        next(updates)
        assert np.allclose(ppo.policy()(rows), given(rows), atol=1e-5) == same
    assert not np.array_equal(
        ppo.policy().weights["critic.0.weight"], own.weights["critic.0.weight"]
    )


@pytest.mark.parametrize(
    ("space", "answers"),
    [
        (spaces.Box(10, 20, (1, 2)), [[[12, 18]], [[17, 13]]]),
        (spaces.Discrete(3, start=-1), [1, -1]),
        (spaces.MultiDiscrete([2, 3]), [[0, 2], [1, 1]]),
        (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
    ],
)
def test_it_learns_in_every_kind_of_space(space, answers):
    ppo = learner(SyncVectorEnv([lambda: Echo(space, answers)] * 8))
    *_, last = ppo.learn()
    assert last.steps >= 6000
    policy = ppo.policy()
    batch = {"cue": np.array([5, 6]), "idle": np.zeros((2, 2, 2))}
    np.testing.assert_allclose(policy(batch), answers, atol=0.5)
    assert policy({"cue": 6, "idle": np.zeros((2, 2))}) in space


def test_the_update_sees_the_inputs_on_which_the_policy_acted():
    ppo = learner(sd.make_vec(slider_task(), SLIDER, 8, compile=False))
    means, act, update = [], ppo.collect, ppo.agent.update
    ppo.collect = lambda: means.append(ppo.learned.normaliser().mean.item()) or act()
    ppo.agent.update = lambda *a, **k: (
        means.append(ppo.learned.normaliser().mean.item()) or update(*a, **k)
    )
    list(itertools.islice(ppo.learn(), 3))
    assert means[::2] == means[1::2]
    assert len(set(means)) == 3


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("normaliser.deviation", (2,)),
        ("normaliser.mean", (1, 1)),
        ("actor.1.weight", (64, 65)),
        ("critic.0.weight", (64, 300_000)),
        ("log_std", (3,)),
    ],
)
def test_weights_of_the_wrong_shape_never_reach_compiled_code(name, shape):
    ppo = learner(sd.make_vec(slider_task(), SLIDER, 8, compile=False))
    own = ppo.policy()
    weights = own.weights | {name: np.ones(shape, np.float32)}
    with pytest.raises((ValueError, sd.InputError), match=f"do not fit|{name}.* has the shape"):
        ppo.adopt(Policy(weights, own.observation_space, own.action_space))


def test_a_checkpoint_with_other_observations_is_refused():
    more = slider_task(observations={"position": sd.Signal("m"), "time": sd.Signal("s")})
    one, two = (learner(sd.make_vec(t, SLIDER, 8, compile=False)) for t in (slider_task(), more))
    with pytest.raises(sd.InputError, match="What the policy sees or commands has changed"):
        two.restore(one.state())
