import json

import numpy as np
import pytest
from gymnasium.vector.utils import batch_space, iterate
from stock import NAME, NESTED, PLAIN, batch, create, load, random_episode

import simduct as sd
from simduct.data import reading
from simduct.data.reading import read_transitions
from simduct.data.store import Source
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
        with DatasetWriter(NAME, *PLAIN, Source("motor.py:task", model), append=True) as writer:
            writer.write(**random_episode(PLAIN, 3, 0))
    found = read_transitions(NAME)
    assert (len(found), found.target, found.model) == (6, "motor.py:task", "spice")


@pytest.mark.parametrize("steps", [2**15 - 1, 2**15])
def test_episodes_may_differ_in_their_types_but_not_come_in_parts(steps):
    ends = np.arange(steps) == steps - 1
    arrays = np.ones((steps + 1, 2), "f"), np.ones((steps, 1), "f"), np.arange(steps), ends, ends
    short = random_episode(PLAIN, 3, 0)
    create(PLAIN, [short, dict(zip(short, arrays, strict=True))], data_format="arrow")
    if steps == 2**15:
        with pytest.raises(sd.InputError, match="their order is not stored"):
            read_transitions(NAME)
    else:
        np.testing.assert_equal(read_transitions(NAME).rewards, [*short["rewards"], *range(steps)])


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
