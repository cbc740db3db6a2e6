"""A policy that corrects a scripted controller: how it is played, stored and loaded."""

import json
import math

import numpy as np
import pytest
import safetensors.numpy
from corrections import PI, TASK, corrected_policy, pi, proportional
from deployed import policy_for

import simduct as sd
from simduct.core.catalogue import PROBLEMS
from simduct.envs.agents.instances import Shared, Team
from simduct.io import formats
from simduct.policy import runs
from simduct.policy.scripted import ScriptedPolicy
from simduct.spaces.signals import observation_space
from simduct.targets.finding import locate_target

SEEN = np.random.default_rng(0).uniform(-1, 1, (6, 5, 2)).astype(np.float32)


def test_the_action_is_the_controllers_plus_the_networks_within_the_limits():
    policy = corrected_policy(size=1)
    player, memory, clipped = policy.start(), (0.0, 0.0), 0
    for seen in SEEN.reshape(-1, 2):
        command, *memory = pi(2.0 * float(seen[0]), float(seen[1]), *memory)
        proposed = (np.clip(command, -2, 3) - 0.5) / 2.5
        total = proposed + policy.network(np.float32([*seen, proposed, *memory]))
        np.testing.assert_allclose(player(seen), total.clip(-1, 1), atol=1e-6)
        clipped += abs(total[0]) > 1
    assert 0 < clipped < 30


@pytest.mark.parametrize("name", PROBLEMS)
def test_without_a_correction_it_is_exactly_the_scripted_controller(name):
    problem = locate_target(name).problem
    if problem.task.discrete:
        return
    task, space = problem.task, observation_space(problem.task)
    player = corrected_policy(task, problem.scripted, size=0).start()
    player = Shared(Team(task), player) if task.agents else player
    scripted, random = ScriptedPolicy(task, problem.scripted), np.random.default_rng(0)
    for step in range(6):
        seen = random.normal(0, 0.3, (4, *space.shape)).clip(space.low, space.high)
        seen = seen.astype(space.dtype)
        np.testing.assert_allclose(player(seen), scripted(seen), rtol=0, atol=1e-7)
        for each in (player, scripted):
            each.forget(np.arange(4) == step)


def test_a_policy_with_memory_is_no_plain_function_and_one_without_is():
    with pytest.raises(sd.InputError, match=r"integral, count.*policy\.start\(\).*player\.reset"):
        corrected_policy()(SEEN[0])
    for policy in (corrected_policy(controller=proportional), policy_for(TASK)):
        player = policy.start()
        player.reset()
        assert not policy.has_memory
        np.testing.assert_array_equal(player(SEEN[0]), policy(SEEN[0]))
        player.reset([True] * 5)
        np.testing.assert_array_equal(player(SEEN[1, 0]), policy(SEEN[1, 0]))


def test_each_instance_and_each_player_has_its_own_memory_until_it_is_reset():
    policy = corrected_policy()
    batch, singles = policy.start(), [policy.start() for _ in range(5)]
    for step, seen in enumerate(SEEN):
        batch.reset(np.arange(5) == step - 1)
        if step:
            singles[step - 1] = policy.start()
        expected = [player(row) for player, row in zip(singles, seen, strict=True)]
        np.testing.assert_allclose(batch(seen), expected, atol=1e-6)
    assert not np.allclose(batch(SEEN[0]), policy.start()(SEEN[0]), atol=1e-3)
    batch.reset()
    np.testing.assert_array_equal(batch(SEEN[0, :2]), policy.start()(SEEN[0, :2]))


def test_a_player_refuses_another_batch_size_and_a_mask_that_does_not_fit():
    player = corrected_policy().start()
    player(SEEN[0])
    with pytest.raises(sd.InputError, match="5 observations at a time, and got 1"):
        player(SEEN[0, 0])
    for mask in ([True], [0, 1, 2, 3, 4]):
        with pytest.raises(sd.InputError, match="5 booleans"):
            player.reset(mask)


def test_a_teams_controller_needs_the_rows_of_all_agents():
    fleet = locate_target("simduct/Fleet-v0").problem
    policy = corrected_policy(fleet.task, fleet.scripted)
    assert policy(np.zeros((8, *policy.observation_space.shape))).shape == (8, 2)
    with pytest.raises(sd.InputError, match="4 agents together"):
        policy(np.zeros(policy.observation_space.shape))


def root(x):
    return math.sqrt(x)


def test_where_the_controller_would_raise_the_policy_does():
    policy = corrected_policy(controller=root)
    assert policy([0.5, 0]).shape == (1,)
    with pytest.raises(sd.InputError, match=r"raises an error.*\[-0.5"):
        policy([-0.5, 0])


def test_a_saved_policy_plays_as_it_did_and_an_older_release_refuses_it(tmp_path):
    runs.save_policy(file := tmp_path / runs.BEST, policy := corrected_policy(controller=PI))
    loaded = sd.load_policy(tmp_path)
    assert loaded.weights.keys() == policy.weights.keys()
    assert loaded.controller.digest == policy.controller.digest
    assert loaded.observation_space == observation_space(TASK)
    np.testing.assert_array_equal(*([*map(each.start(), SEEN)] for each in (loaded, policy)))
    with pytest.raises(sd.InputError, match="Upgrade simduct"):
        formats.Format(formats.RUN.name, 1).read_safetensors(file)


@pytest.mark.parametrize(
    "damage",
    [
        {"memory": ["integral"]},
        {"memory": 3},
        {"agents": 2},
        {"agents": 1.0},
        {"program": {}},
        {"action_space": {"kind": "Discrete", "n": 2, "start": 0}},
        {"observation_space": {"kind": "Box", "shape": [], "dtype": "f4", "low": [0], "high": [1]}},
    ],
    ids=str,
)
def test_a_damaged_controller_is_refused(damage, tmp_path):
    runs.save_policy(file := tmp_path / runs.BEST, corrected_policy())
    header, arrays = formats.RUN.read_safetensors(file)
    header["controller"] |= damage
    safetensors.numpy.save_file(arrays, file, {"simduct": json.dumps(header)})
    with pytest.raises(sd.InputError, match="damaged"):
        sd.load_policy(tmp_path)
