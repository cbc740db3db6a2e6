import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given
from hypothesis import strategies as st
from plants import python, simduct

from simduct.core.errors import InputError
from simduct.data.reading import Transitions
from simduct.learn.algorithms.learner import NonFiniteError
from simduct.learn.algorithms.offline.examples import ScaledRewards, action_rows
from simduct.learn.algorithms.offline.learner import OfflineLearner
from simduct.learn.algorithms.offline.settings import SETTINGS
from simduct.learn.training.checkpoint import load_checkpoint, save_checkpoint
from simduct.policy.policy import state_values
from simduct.spaces.coding import ActionDecoder

pytestmark = pytest.mark.filterwarnings("error")  # A user would see each of them.

CPU = torch.device("cpu")
LEVER = spaces.Box(-1, 1, (1,))
SWITCH = spaces.Discrete(2)
SKEWED = spaces.Box(np.float32([[0, -30, 2]]), np.float32([[4, -10, 2]]))
NESTED = spaces.Dict(
    gear=spaces.Discrete(3, start=1), pose=spaces.Tuple([spaces.Box(5, 9, (2,)), SWITCH])
)
KINDS = [("bc", LEVER), ("iql", LEVER), ("iql", SWITCH), ("cql", LEVER), ("cql", SWITCH)]


def drawn(space, count, seed=0):
    batch = batch_space(space, count)
    batch.seed(seed)
    return batch.sample()


def dataset(action_space=LEVER, observation_space=NESTED, count=64, **columns):
    """Each transition is an episode. What `columns` leaves out is random."""
    random = np.random.default_rng(0)
    columns = {
        "observations": drawn(observation_space, count),
        "next_observations": drawn(observation_space, count, 1),
        "actions": drawn(action_space, count, 2),
        "rewards": random.normal(size=count),
        "terminated": random.random(count) < 0.2,
    } | columns
    return Transitions(
        **columns,
        truncated=~columns["terminated"],
        episodes=np.arange(count),
        observation_space=observation_space,
        action_space=action_space,
        target=None,
        model=None,
    )


def table(action_space, *rows):
    """From rows of state, action, reward, next state, and whether that terminates."""
    states, actions, rewards, following, terminated = map(np.array, zip(*rows, strict=True))
    return dataset(
        action_space,
        spaces.Discrete(3),
        len(rows),
        observations=states,
        actions=actions.reshape(-1, *action_space.shape).astype(action_space.dtype),
        rewards=rewards.astype(float),
        next_observations=following,
        terminated=terminated,
    )


def learner(algorithm, transitions, seed=0, **changes):
    small = {"steps": 3, "minibatch": 32, "hidden": (16,), "learning_rate": 0.03}
    settings = dataclasses.replace(SETTINGS[algorithm], **small | changes)
    return OfflineLearner(algorithm, transitions, settings, seed, CPU)


def trained(*arguments, **changes):
    new = learner(*arguments, **changes)
    assert [*new.learn()][-1].steps == new.settings.steps
    return new.policy()


@given(st.integers(0, 999), st.floats(0, 0.99), st.floats(-100, 100))
def test_scaled_rewards_give_every_state_its_own_value(seed, discount, offset):
    random = np.random.default_rng(seed)
    data = dataset(count=8, rewards=offset + random.normal(size=8))
    moves = np.eye(8)[random.integers(8, size=8)] * ~data.terminated[:, None]
    values = np.linalg.inv(np.eye(8) - discount * moves)
    rewards = ScaledRewards.of(data, discount)
    assert rewards.baseline + rewards.unit * values @ rewards.scaled == pytest.approx(
        values @ data.rewards
    )
    assert (rewards.scaled.mean(), rewards.scaled.std()) == pytest.approx((0, 1), abs=1e-6)


def test_rewards_that_are_all_the_same_favour_nothing():
    data = dataset(rewards=np.full(64, 0.1), terminated=np.zeros(64, bool))
    assert ScaledRewards.of(data, 0.99).scaled == pytest.approx(0, abs=1e-6)


@given(st.integers(0, 999), st.floats(-1e4, 1e4), st.floats(0.01, 1e4))
def test_decoding_undoes_the_coding_of_continuous_actions(seed, low, width):
    lows, highs = np.array([[low, low, low, -np.inf], [low + width, low, np.inf, np.inf]])
    space = spaces.Box(lows, highs, dtype=np.float64)
    actions = drawn(space, 64, seed)
    rows = action_rows(dataset(space, actions=actions))
    assert ActionDecoder(space)(rows) == pytest.approx(actions)
    assert abs(rows[:, :2]).max() <= 1


@pytest.mark.slow
def test_values_go_on_through_truncation_and_stop_at_termination():
    data = table(LEVER, (0, 0, 2, 0, False), (1, 0, 1, 0, True), (2, 0, 1, 0, False))
    policy = trained("iql", data, steps=160, discount=0.6, target_rate=0.5)
    assert state_values(policy, np.eye(3)) == pytest.approx([2 / 0.4, 1, 1 + 0.6 * 5], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize(("algorithm", "space"), KINDS[1:], ids=str)
def test_a_reward_is_put_off_only_for_a_future_that_exists(algorithm, space, terminates):
    """Taking is worth 1. Waiting is worth 0.6 * 2 / 0.4 = 3, unless it ends the task."""
    take, wait = (0, 1) if space is SWITCH else (-0.8, 0.8)
    later = [(1, action, 2, 1, False) for action in (take, wait)]
    data = table(space, (0, take, 1, 2, True), (0, wait, 0, 1, terminates), *later)
    action = trained(algorithm, data, steps=100, discount=0.6, target_rate=0.5)(0)
    assert (action > (take + wait) / 2) != terminates


@pytest.mark.slow
def test_discrete_cql_bootstraps_from_its_target_network():
    """One that stands still hides the future, so the greater reward wins."""
    rows = (0, 0, 1, 1, False), (0, 1, 0, 2, False)
    later = [(state, action, 9 * state, state, False) for state in (1, 2) for action in (0, 1)]
    data = table(SWITCH, *rows, *later)
    chosen = [trained("cql", data, steps=80, discount=0.5, target_rate=r)(0) for r in (1e-6, 1)]
    assert chosen == [0, 1]


@pytest.mark.slow
def test_conservatism_shuns_an_action_that_the_data_lacks():
    """The action 2 is never tried, and an untrained value is above that of the others."""
    rows = (0, 0, -2, 0, True), (0, 1, -1, 0, True), (1, 2, 9, 0, True)
    assert trained("cql", table(spaces.Discrete(3), *rows), steps=60)(0) == 1


@pytest.mark.slow
def test_cloning_recovers_a_controller_whatever_the_size_of_its_actions():
    sensor, force = spaces.Box(0, 1e-3, (2,)), spaces.Box(-np.inf, np.inf, (1,))
    seen, unseen = drawn(sensor, 256), drawn(sensor, 20, 9)
    gains = np.float32([[2e6], [-1e6]])
    data = dataset(force, sensor, 256, observations=seen, actions=5000 + seen @ gains)
    assert trained("bc", data, steps=150)(unseen) == pytest.approx(5000 + unseen @ gains, abs=100)


@pytest.mark.slow
def test_iql_finds_the_best_of_several_choices_where_cloning_copies_the_commonest():
    space = spaces.MultiDiscrete([2, 3], start=[0, 5])
    rows = (0, [0, 5], 0, 0, True), (0, [1, 7], 1, 0, True)
    data = table(space, rows[0], rows[0], rows[1])
    assert trained("bc", data, steps=40)(0).tolist() == [0, 5]
    assert trained("iql", data, steps=40, target_rate=1)(0).tolist() == [1, 7]


@pytest.mark.parametrize("algorithm", ["iql", "cql"])
def test_the_unit_of_rewards_changes_nothing(algorithm):
    data = dataset()
    other = dataclasses.replace(data, rewards=data.rewards * 1e6)
    one, two = (trained(algorithm, each)(data.observations) for each in (data, other))
    assert one == pytest.approx(two, abs=1e-5)


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_the_numpy_policy_is_the_actor_for_continuous_actions(algorithm):
    data = dataset(SKEWED)
    outputs, policy = _both_actors(algorithm, data)
    if algorithm == "cql":
        expected = SKEWED.low + (SKEWED.high - SKEWED.low) * (np.tanh(outputs) + 1) / 2
    else:
        expected = data.actions.mean(0) + data.actions.std(0) * outputs
    expected = expected.clip(SKEWED.low, SKEWED.high)[:, None]
    assert policy(data.observations) == pytest.approx(expected, abs=1e-4)
    assert policy.weights["log_std"].shape == (3,)


@pytest.mark.parametrize(
    ("algorithm", "space", "first"),
    [
        ("bc", spaces.MultiBinary((2, 2)), 0),
        ("iql", spaces.MultiDiscrete([3, 3], start=[4, -1]), [4, -1]),
        ("cql", spaces.Discrete(4, start=-2), -2),
    ],
    ids=str,
)
def test_the_numpy_policy_is_the_actor_for_discrete_actions(algorithm, space, first):
    data = dataset(space)
    outputs, policy = _both_actors(algorithm, data)
    expected = outputs.reshape(*data.actions.shape, -1).argmax(-1) + first
    assert np.array_equal(policy(data.observations), expected)


def _both_actors(algorithm, data):
    """What PyTorch's gives for observations that Gymnasium has flattened, and the policy."""
    new = learner(algorithm, data)
    next(new.learn())
    each = iterate(batch_space(NESTED, len(data)), data.observations)
    rows = np.array([spaces.flatten(NESTED, observation) for observation in each])
    seen = torch.tensor((rows - rows.mean(0)) / rows.std(0), dtype=torch.float32)
    return new.algorithm.actor(seen).detach().numpy(), new.policy()


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "space"), KINDS, ids=str)
def test_a_restored_run_ends_as_an_uninterrupted_one(algorithm, space, tmp_path):
    whole, stopped, restored = (learner(algorithm, dataset(space), steps=25) for _ in range(3))
    expected = [*whole.learn()]
    first = next(stopped.learn())
    save_checkpoint(tmp_path / "checkpoint", stopped.state())
    torch.rand(1)
    restored.restore(load_checkpoint(tmp_path / "checkpoint"))
    assert [first, *restored.learn()] == expected
    np.testing.assert_equal(restored.policy().weights, whole.policy().weights)


def test_only_its_seed_decides_a_run_and_the_global_generator_is_left_alone():
    before = torch.get_rng_state()
    one = trained("cql", dataset(), 1).weights
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    same, other = (trained("cql", dataset(), seed).weights for seed in (1, 2))
    np.testing.assert_equal(one, same)
    assert not np.array_equal(one["actor.0.weight"], other["actor.0.weight"])


def test_a_policy_is_a_copy():
    new = learner("iql", dataset())
    weights = new.policy().weights
    kept = {name: array.copy() for name, array in weights.items()}
    (progress,) = new.learn()
    np.testing.assert_equal(weights, kept)
    assert set(progress.measures) == {"losses/actor", "losses/critic", "losses/value"}


@pytest.mark.parametrize(("algorithm", "space"), KINDS, ids=str)
def test_a_non_finite_loss_stops_with_a_diagnosis(algorithm, space):
    new = learner(algorithm, dataset(space))
    new.algorithm.actor.layers[0].bias.data[0] = np.nan
    with pytest.raises(NonFiniteError, match=r'loss "\w+" .* after 0 gradient .* learning_rate'):
        next(new.learn())


@pytest.mark.parametrize(
    ("algorithm", "data", "changes", "message"),
    [
        ("cql", dataset(spaces.MultiBinary(2)), {}, "is several. Use iql or bc"),
        ("cql", dataset(spaces.Box(0, np.inf, (1,))), {}, "lacks a bound. Use iql or bc"),
        ("bc", dataset(spaces.Dict(lever=LEVER)), {}, "cannot act in Dict"),
        ("bc", table(SWITCH, (0, 1, 0, 0, True), (0, 2, 0, 0, True)), {}, "action 2 in episode 1"),
        ("iql", table(SWITCH, (0, 0, 1, 0, False)), {"discount": 1}, "Set a discount below 1"),
        ("iql", dataset(), {"expectile": 1}, "expectile must be from 0.5 to 0.99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_learned_is_refused(algorithm, data, changes, message):
    with pytest.raises(InputError, match=message):
        learner(algorithm, data, **changes)


def test_an_algorithm_takes_its_own_settings():
    with pytest.raises(InputError, match='Did you mean "iql"'):
        OfflineLearner("iqll", dataset(), SETTINGS["iql"], 0, CPU)
    with pytest.raises(InputError, match="bc takes Offline settings"):
        OfflineLearner("bc", dataset(), SETTINGS["iql"], 0, CPU)


@pytest.mark.slow
def test_the_settings_need_no_torch():
    code = "import simduct.learn.algorithms.offline.settings, sys; print('torch' in sys.modules)"
    assert python("-c", code).stdout.strip() == "False"


@pytest.mark.slow
def test_a_recording_teaches_a_policy_that_ppo_takes_over(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    task, data, run = "simduct/CartPole-v0", ("--dataset", "clumsy-v0"), tmp_path / "run"
    simduct("record", task, *data, "--episodes", 20, "--policy", "scripted", "--noise", 0.3)
    simduct("train", *data, "--algo", "iql", "--steps", 120, "--out", run)
    short = "--episodes", 20, "--json"
    assert simduct("eval", run, *short)["mean_return"] > 450
    tuning = "--from", run, "--out", tmp_path / "tuned", "--steps", 10_000, "--validations", 0
    assert simduct("train", task, *tuning, "--no-videos", *short)["mean_return"] > 450
