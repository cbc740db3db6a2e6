import json

import gymnasium
import numpy as np
import pyarrow.dataset
import pyarrow.parquet
import pytest
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space, iterate
from stock import NAME, NESTED, PLAIN, batch, create, load, random_episode

import simduct as sd
from simduct.data import reading
from simduct.data.reading import read_transitions
from simduct.data.store import Provenance
from simduct.data.writing import DatasetWriter


def each(space, values, count):
    return list(iterate(batch_space(space, count), values))


def edit(datasets, **changes):
    file = datasets / NAME / "data/metadata.json"
    metadata = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({k: value for k, value in metadata.items() if value is not None}))


@pytest.mark.parametrize("jpeg", [False, True])
@pytest.mark.parametrize("kind", ["arrow", "hdf5", "parquet"])
def test_transitions_are_minaris_episodes_step_by_step(kind, jpeg):
    written = [random_episode(NESTED, steps, steps) for steps in (3, 1, 5)]
    create(NESTED, written, data_format=kind, jpeg_encoding=jpeg)
    seen, taken = NESTED
    rows = []
    for episode, _ in load():
        states = each(seen, episode.observations, len(episode) + 1)
        actions = each(taken, episode.actions, len(episode))
        ends = episode.terminations, episode.truncations
        numbers = [episode.id] * len(episode)
        rows += zip(states[:-1], actions, episode.rewards, states[1:], *ends, numbers, strict=True)
    before, actions, rewards, after, *rest = zip(*rows, strict=True)
    expected = batch(seen, before), batch(taken, actions), rewards, batch(seen, after), *rest
    found = read_transitions(NAME)
    np.testing.assert_equal([*vars(found).values()][:7], list(expected))
    assert (found.observation_space, found.action_space, found.target) == (*NESTED, None)
    assert list(found.observation_space) == list(found.observations) == list(seen)
    assert found.observations in batch_space(seen, 9)


def test_it_names_the_last_target():
    for model in (None, "spice"):
        with DatasetWriter(NAME, *PLAIN, Provenance("motor.py:task", model), append=True) as writer:
            writer.write(**random_episode(PLAIN, 3, 0))
    found = read_transitions(NAME)
    assert (len(found), found.target, found.model) == (6, "motor.py:task", "spice")


def create_long(datasets, kind, steps, arrange):
    """A short episode, and a long one whose parts are stored in the order that `arrange` gives."""
    ends = np.arange(steps) == steps - 1
    seen = np.linspace(0, 1, 2 * steps + 2, dtype="f").reshape(-1, 2)
    arrays = seen, np.ones((steps, 1), "f"), np.arange(steps), ends, ends
    short = random_episode(PLAIN, 3, 0)
    create(PLAIN, [short, dict(zip(short, arrays, strict=True))], data_format=kind)
    file = datasets / NAME / f"data/1/part-0.{kind}"
    table = pyarrow.dataset.dataset(file, format=kind).to_table()
    assert table["rewards"].num_chunks == steps // 2**15 + 1  # This is how Minari cuts it.
    parts = sorted(table.to_batches(), key=lambda part: part["observations"][0][0].as_py())
    writer = pyarrow.ipc.new_file if kind == "arrow" else pyarrow.parquet.ParquetWriter
    with writer(draft := file.with_name("draft"), table.schema) as output:
        for part in arrange(parts):
            output.write_batch(part)
    draft.replace(file)
    return [*short["rewards"], *range(steps)], seen


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
@pytest.mark.parametrize(
    ("version", "steps", "arrange"),
    [
        ("0.6.0", 40_000, list),
        ("0.10.1", 100_000, list),
        ("0.5.4", 2**15 - 1, list),
        ("0.5.4", 2**15, reversed),
        ("0.5.4", 40_000, list),
        ("0.5.4", 40_000, reversed),
        ("0.5.4", 2**16 - 1, reversed),
    ],
)
def test_a_long_episode_is_read_whole_and_in_order(datasets, kind, version, steps, arrange):
    rewards, seen = create_long(datasets, kind, steps, arrange)
    edit(datasets, minari_version=version)
    found = read_transitions(NAME)
    assert np.array_equal(found.rewards, rewards)
    assert np.array_equal(found.next_observations[3:], seen[1:])


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_parts_whose_order_is_unknown_are_refused(datasets, kind):
    create_long(datasets, kind, 2**16, list)
    edit(datasets, minari_version="0.5.4")
    with pytest.raises(sd.InputError, match="3 parts, whose order Minari did not keep"):
        read_transitions(NAME)


@pytest.mark.parametrize("kind", ["arrow", "hdf5", "parquet"])
def test_pictures_of_four_channels_are_never_jpeg(datasets, kind):
    """Minari 0.6 stores them as arrays, even in a dataset that says `jpeg_encoding`."""
    pair = Box(0, 255, (32, 32, 4), np.uint8), PLAIN[1]
    create(pair, [episode := random_episode(pair, 2, 0)], data_format=kind, jpeg_encoding=False)
    edit(datasets, jpeg_encoding=True, minari_version="0.6.0")
    assert np.array_equal(read_transitions(NAME).observations, episode["observations"][:-1])


def test_a_fault_that_minaris_collector_kept_is_not_learned_from(datasets):
    env, episodes = gymnasium.make("simduct/CartPole-v0", compile=False, incidents=False), []
    for mass, sound in ((0.1, 3), (-1, 0), (0.1, 0)):
        seen = [env.reset(seed=0, options={"pole_mass": mass})[0]]
        steps = [env.step(1) for _ in range(sound or 1)]
        if sound:  # The same fault, later in an episode.
            steps.append((steps[-1][0], 0.0, False, True, {"fault": "diverged"}))
        after, rewards, terminated, truncated, infos = map(list, zip(*steps, strict=True))
        assert ("fault" in infos[-1]) == (len(episodes) < 2)
        truncated[-1] = True
        arrays = seen + after, [1] * len(steps), rewards, terminated, truncated
        episodes.append(dict(zip(random_episode(PLAIN, 1, 0), map(np.array, arrays), strict=True)))
    create((env.observation_space, env.action_space), episodes)
    assert len(read_transitions(NAME)) == 6  # Another environment's steps are all kept.
    edit(datasets, env_spec=env.spec.to_json())
    found = read_transitions(NAME)
    assert (found.rewards.tolist(), found.episodes.tolist()) == ([1] * 4, [0, 0, 0, 2])
    assert found.truncated.tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("field", "row", "message"),
    [
        ("rewards", 2, "reward is nan in episode 1, step 2"),
        ("actions", 0, r"action\[0\] is nan in episode 1, step 0"),
        ("observations", 3, r"next observation\[0\] is nan in episode 1, step 2"),
    ],
)
def test_what_is_not_finite_is_refused(field, row, message):
    episodes = [random_episode(PLAIN, 3, seed) for seed in range(2)]
    episodes[1][field][row] = np.nan
    create(PLAIN, episodes)
    with pytest.raises(sd.InputError, match=f"{message}.*simduct audit {NAME}"):
        read_transitions(NAME)


def test_no_environment_that_it_names_is_made(datasets, tmp_path, monkeypatch):
    (tmp_path / "named.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    create(PLAIN, [random_episode(PLAIN, 3, 0)])
    edit(datasets, env_spec=json.dumps({"id": "N-v0", "entry_point": "named:Env"}))
    assert len(read_transitions(NAME)) == 3
    edit(datasets, action_space=None)
    with pytest.raises(sd.InputError, match="does not state its spaces"):
        read_transitions(NAME)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"total_steps": 10**12}, "the limit is 4 GB"),
        ({"total_episodes": 0}, "has no episodes"),
        ({"total_episodes": 2}, "Episode 1 .* is broken.*simduct audit"),
        ({"total_episodes": "many"}, "total_episodes must be a whole number"),
        ({"data_format": "csv"}, 'format is "csv"'),
        ({"action_space": "{"}, "metadata.json is damaged"),
        ({"simduct": {"format": "simduct dataset", "format_version": 9}}, "Upgrade simduct"),
    ],
)
def test_bad_metadata_is_explained(datasets, changes, message):
    create(PLAIN, [random_episode(PLAIN, 3, 0)])
    edit(datasets, **changes)
    with pytest.raises(sd.InputError, match=message):
        read_transitions(NAME)


def test_the_limit_holds_whatever_the_metadata_counts(datasets, monkeypatch):
    create(PLAIN, [random_episode(PLAIN, 30, 0)])
    edit(datasets, total_steps=1)
    monkeypatch.setattr(reading, "MOST_BYTES", 500)
    with pytest.raises(sd.InputError, match="too large"):
        read_transitions(NAME)


@pytest.mark.parametrize("name", ["walks", "../walks-v0", "/walks-v0", "aa//b/c-v0", "", "a b-v0"])
def test_an_id_is_no_path(name):
    with pytest.raises(sd.InputError, match="is no dataset ID"):
        read_transitions(name)


def test_a_misspelt_id_gets_a_suggestion():
    create(PLAIN, [random_episode(PLAIN, 3, 0)])
    with pytest.raises(sd.InputError, match=f'Did you mean "{NAME}"'):
        read_transitions("trial/walk-v0")
