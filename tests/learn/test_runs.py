import dataclasses
import json
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from plants import python

import simduct as sd
from simduct.learn.evaluation.scoring import Score
from simduct.learn.seeds import evaluation_seed, training_seed, validation_seed
from simduct.learn.training.best.validation import Validated, Validation
from simduct.learn.training.plan import RunPlan
from simduct.learn.training.train import RunOptions, train
from simduct.policy.runs import read_record
from simduct.spaces.coding import space_from_json, space_to_json
from simduct.targets.finding import find_target


def trained(folder, seed=0, steps=5000, **options):
    target = find_target("simduct/CartPole-v0")
    preset = dataclasses.replace(target.preset, steps=steps)
    train(
        RunPlan(target=target, settings=preset, seed=seed, episodes=20),
        folder,
        RunOptions(**options),
    )
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("run"), steps=100_000)


def test_the_policy_moves_to_gymnasiums_cartpole(run):
    policy, env = sd.load_policy(str(run)), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    for _ in range(150):
        observation, _, terminated, _, _ = env.step(policy(observation))
        assert not terminated


def test_a_batch_gives_what_its_rows_give(run):
    policy, rows = sd.load_policy(run), np.random.default_rng(0).normal(0, 0.1, (4, 4))
    assert policy(rows).tolist() == [policy(row) for row in rows.tolist()]
    for bad in (np.zeros(3), [np.nan] * 4, "up"):
        with pytest.raises(sd.InputError, match="observation"):
            policy(bad)


def test_a_policy_runs_without_pytorch(run):
    code = "import simduct, sys; simduct.load_policy(sys.argv[1])([0] * 4); print(*sys.modules)"
    assert {"numpy", "torch"} & {*python("-c", code, run).stdout.split()} == {"numpy"}


def test_the_folder_says_how_it_was_made(run):
    names = {file.stem for file in run.glob("[!.]*")}
    assert names == {"policy", "last", "checkpoint", "controller", "run", "tensorboard"}
    record = json.loads((run / "run.json").read_text())
    assert (record["format_version"], record["seed"], record["settings"]["steps"]) == (
        2,
        0,
        100_000,
    )
    assert record["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize(
    ("means", "best"), [([1, 9, 8.9, 8.8], 3), ([1, 9, 8.9, 7], 2), ([9, 8.7, 8.4, 8.1], 1)]
)
def test_the_best_policy_is_the_latest_that_is_not_clearly_worse(
    tmp_path, monkeypatch, means, best
):
    policies, noise = [], np.tile([-1.0, 1.0], 8)  # Differences have the interval +-0.55.

    def played(_, policy):
        policies.append(policy)
        mean = means[len(policies) - 1]
        spread = noise * (mean < max(means))
        return Validated(Score(mean, 0, 1, 0, 16, 0, 0), mean + spread)

    monkeypatch.setattr(Validation, "played", played)
    target = find_target("simduct/CartPole-v0")
    preset = dataclasses.replace(target.preset, steps=2000, num_envs=8, epochs=1)
    record = train(RunPlan(target=target, settings=preset, episodes=1, validations=4), tmp_path)
    assert record["best_steps"] == record["validation"][best][0]
    for file, policy in ((tmp_path, policies[best]), (tmp_path / "last.safetensors", policies[3])):
        np.testing.assert_equal(sd.load_policy(file).weights, policy.weights)


def test_the_same_seed_gives_the_same_run(tmp_path):
    folders = [trained(tmp_path / str(n), seed) for n, seed in enumerate([1, 1, 2])]
    first, again, other = ((folder / "policy.safetensors").read_bytes() for folder in folders)
    assert first == again != other


def test_seeds_share_no_instances():
    firsts = sorted(each(seed) for seed in range(20) for each in (training_seed, evaluation_seed))
    firsts = sorted([*firsts, validation_seed(0), training_seed(0, 1), training_seed(0, 2)])
    assert np.diff(firsts).min() > 10_000


def test_a_run_is_not_overwritten_unasked(run, tmp_path):
    kept = shutil.copytree(run, tmp_path / "kept")
    with pytest.raises(sd.InputError, match="already holds a run"):
        trained(kept)
    assert read_record(trained(kept, overwrite=True))["settings"]["steps"] == 5000


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: data.replace(b": 2,", b": 9,", 1), "format version 9"),
    ],
)
@pytest.mark.parametrize(
    ("name", "read"), [("policy.safetensors", sd.load_policy), ("run.json", read_record)]
)
def test_a_damaged_or_newer_file_is_named(run, tmp_path, name, read, damage, message):
    (tmp_path / name).write_bytes(damage((run / name).read_bytes()))
    with pytest.raises(sd.InputError, match=f"{name}.*{message}"):
        read(tmp_path)


def test_spaces_survive_json():
    space = spaces.Dict(
        z=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])]),
        a=spaces.Box(np.array([0, -np.inf]), np.array([np.inf, 2.5]), dtype=np.float64),
        image=spaces.Box(0, 255, (2, 3), np.uint8),
        many=spaces.MultiDiscrete([2, 3], start=[1, 1]),
    )
    back = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert (back, list(back)) == (space, list(space))
